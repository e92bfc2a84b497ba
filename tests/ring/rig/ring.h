/*
 * The kernel's side of one TCMU ring, as target_core_user runs it.
 *
 * One thread at a time may use a ring; only ring_completions() is safe beside it.
 * scripts/lab/ring_native.py mirrors struct ring_cmd.
 */
#ifndef LUNGATE_RIG_RING_H
#define LUNGATE_RIG_RING_H

#include <stdint.h>

#define RING_SENSE_BYTES 96

enum ring_status {
    RING_GOOD = 0x00,
    RING_CHECK_CONDITION = 0x02,
    RING_BUSY = 0x08,
};

enum ring_flag {
    RING_DATA_OUT = 1 << 0, /* the data goes to the device; otherwise it comes from it */
    RING_PLUGGED = 1 << 1,  /* leave the daemon asleep until ring_wake() */
    RING_SCATTER = 1 << 2,  /* fragment the data area: an iovec for every page */
    RING_STALE = 1 << 3,    /* leave non-zero bytes in a data-in buffer, as an earlier user may */
};

/* The caller owns a command and its data, and keeps both until ring_next_done() returns it. */
struct ring_cmd {
    uint8_t cdb[32];
    uint32_t cdb_length;
    uint32_t flags;
    uint8_t *data;
    uint32_t length;

    /* The answer. */
    uint32_t received;
    uint32_t status;
    uint8_t sense[RING_SENSE_BYTES];

    /* The ring's own. */
    uint32_t first_page;
    struct ring_cmd *next_done;
};

struct ring;

/*
 * Takes descriptors of the files in uio.h and of the device's action/block_dev, which the caller
 * closes after ring_free(). `memory` is empty, and is sized here. Returns NULL with errno set.
 */
struct ring *ring_new(int memory, int interrupt, int kick, int block_dev, uint32_t ring_bytes,
                      uint32_t data_bytes);
void ring_free(struct ring *ring);

/* Returns 0, or -ENOSPC where the kernel would make the command wait for room. */
int ring_submit(struct ring *ring, struct ring_cmd *cmd);
void ring_wake(struct ring *ring);

/*
 * Gives one completed command, waiting for a kick if there is none. Returns 0, -ETIMEDOUT,
 * -EPIPE if the daemon has closed the device, or -EPROTO if it has corrupted the ring.
 */
int ring_next_done(struct ring *ring, int timeout_ms, struct ring_cmd **cmd);

/* Completes what is in flight with BUSY and empties the ring. No daemon may have it open. */
void ring_reset(struct ring *ring);

/* Forgets every command, so that its owner may free it. A late answer is then a corrupt ring. */
void ring_abandon(struct ring *ring);

uint64_t ring_completions(const struct ring *ring);

#endif
