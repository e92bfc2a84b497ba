/*
 * What an engine implements. Each is a loadable module that exports `lg_engine_module`.
 *
 * `submit` is called on the disk's thread and must not block. Every other call may block, runs on
 * any thread and returns 0 or a negative errno with the error set. A volume has one such call at
 * a time, which may run alongside its operations.
 *
 * Three errors have a fixed meaning, in calls and operations alike:
 *   -ENOTCONN  the store is out of reach or this handle is finished; a write may yet land
 *   -EBUSY     someone else has the lock
 *   -ENOSPC    the store or a quota is full
 */
#pragma once

#include "block/address.h"
#include "block/bytes.h"
#include "block/host.h"

enum lg_op_kind {
    LG_OP_READ,
    LG_OP_WRITE,
    /* Both make exactly the range read as zeros, or fail with -EOPNOTSUPP. */
    LG_OP_ZERO,
    LG_OP_DISCARD, /* and gives back what space it can */
    /* Makes every completed operation durable. One at a time, and never on a durable volume. */
    LG_OP_FLUSH,
};

/* The engine owns an operation and its buffer from `submit` until it calls lg_op_complete(). */
struct lg_op {
    enum lg_op_kind kind;
    bool sync; /* be durable on completion; only for writes, and only with LG_SYNC_PER_WRITE */
    struct lg_range range;
    void *buffer;

    /* For the engine's own use. */
    struct lg_task engine_task;
    void *engine_data;

    /* For the submitter. */
    struct lg_host *host;
    struct lg_task completion;
    int64_t result;
};

/*
 * Any thread, also from within `submit`. The result is a negative errno, or the bytes done: fewer
 * than asked is fine, and the rest is sent again. A flush gives 0.
 */
static inline void lg_op_complete(struct lg_op *op, int64_t result)
{
    op->result = result;
    op->host->post(op->host, &op->completion);
}

enum lg_sync {
    LG_SYNC_ALWAYS,    /* whatever completes is durable */
    LG_SYNC_PER_WRITE, /* a write can ask for it; all else needs a flush */
    LG_SYNC_BY_FLUSH,
};

/* What a volume can do. Fixed while it is open. */
struct lg_abilities {
    enum lg_sync sync;
    uint32_t max_transfer; /* bytes in one read or write */
    uint32_t discard_unit; /* the least that a discard gives back, at that alignment */
    uint32_t queue_depth;  /* operations at once */
    uint32_t merge_window; /* operations at once, of those that gain by waiting for neighbours */
};

/* Engines embed this in their own handle. */
struct lg_volume {
    const struct lg_engine *engine;
    struct lg_abilities abilities;
};

#define LG_ENGINE_VERSION LUNGATE_VERSION

struct lg_engine {
    const char *version; /* LG_ENGINE_VERSION; modules are not mixed between releases */

    /* Never creates or changes a volume. The address outlives the handle. */
    int (*open)(const struct lg_address *address, struct lg_volume **volume, GError **error);
    /* Releases the lock. No operation is outstanding. */
    void (*close)(struct lg_volume *volume);
    void (*submit)(struct lg_volume *volume, struct lg_op *op);

    /* Asks the store, never a cache. */
    int (*get_size)(struct lg_volume *volume, uint64_t *size, GError **error);
    /*
     * Takes the lock without waiting, shared if the address is read-only. Called again, it
     * proves by a round trip that the lock is still held.
     */
    int (*lock)(struct lg_volume *volume, GError **error);
};

extern const struct lg_engine lg_engine_module;

/* Loads the module for an address's engine, for the life of the process. Any thread; may block. */
const struct lg_engine *lg_engine_load(const char *name, GError **error);
