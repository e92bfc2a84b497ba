#include "ring.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <linux/target_core_user.h>

#include "uio.h"

#define COMMAND_IDS 65536u
#define MAX_PAGES (256u * 1024) /* the kernel's default data area */
#define NONE UINT32_MAX
#define STALE_BYTE 0xa5

/* Hands out the lowest free number, as the kernel does with data pages and command ids. */
struct numbers {
    uint64_t taken[MAX_PAGES / 64];
    uint32_t count;
    uint32_t none_free_below;
};

struct ring {
    uint8_t *memory;
    size_t memory_bytes;
    struct tcmu_mailbox *mailbox;
    struct uio_state *uio;
    int interrupt;
    int kick;
    /* The first character of action/block_dev, seen as soon as the daemon writes it. */
    const volatile char *block_dev;

    /* Private copies: nothing that the daemon can write is trusted. */
    uint32_t size;
    uint32_t head;
    uint32_t cleaned;
    uint32_t data_offset;

    struct numbers ids;
    struct numbers pages;
    uint32_t next_page[MAX_PAGES];
    struct ring_cmd *in_flight[COMMAND_IDS];
    struct ring_cmd *done;
    struct ring_cmd **done_end;
    _Atomic uint64_t completions;
};

static uint32_t take_number(struct numbers *numbers, uint32_t at_least)
{
    bool lowest = at_least <= numbers->none_free_below;
    uint32_t number = lowest ? numbers->none_free_below : at_least;

    while (number < numbers->count) {
        uint64_t free_bits = ~numbers->taken[number / 64] >> (number % 64);
        if (free_bits) {
            number += __builtin_ctzll(free_bits);
            break;
        }
        number = (number / 64 + 1) * 64;
    }
    if (number >= numbers->count)
        return NONE;
    numbers->taken[number / 64] |= UINT64_C(1) << (number % 64);
    if (lowest)
        numbers->none_free_below = number + 1;
    return number;
}

static void return_number(struct numbers *numbers, uint32_t number)
{
    numbers->taken[number / 64] &= ~(UINT64_C(1) << (number % 64));
    if (number < numbers->none_free_below)
        numbers->none_free_below = number;
}

static void return_pages(struct ring *ring, const struct ring_cmd *cmd)
{
    for (uint32_t page = cmd->first_page; page != NONE; page = ring->next_page[page])
        return_number(&ring->pages, page);
}

/* Chains data pages to the command. Returns how many iovecs they make, or NONE. */
static uint32_t take_pages(struct ring *ring, struct ring_cmd *cmd)
{
    uint32_t *link = &cmd->first_page;
    uint32_t runs = 0, follower = NONE;

    *link = NONE;
    for (uint64_t covered = 0; covered < cmd->length; covered += UIO_PAGE) {
        bool leave_gap = (cmd->flags & RING_SCATTER) && runs > 0;
        uint32_t page = take_number(&ring->pages, leave_gap ? follower + 1 : 0);

        if (page == NONE)
            return NONE;
        runs += page != follower;
        follower = page + 1;
        *link = page;
        link = &ring->next_page[page];
        *link = NONE;
    }
    return runs;
}

/* Gives the adjacent pages at *page, up to `left` bytes, as an offset into the shared memory. */
static struct iovec next_run(const struct ring *ring, uint32_t *page, uint32_t left)
{
    uint32_t first = *page, last = first;

    while (ring->next_page[last] == last + 1)
        last++;
    *page = ring->next_page[last];
    size_t bytes = (size_t)(last - first + 1) * UIO_PAGE;
    return (struct iovec){.iov_base = (void *)(ring->data_offset + (size_t)first * UIO_PAGE),
                          .iov_len = bytes < left ? bytes : left};
}

static struct tcmu_cmd_entry *entry_at(const struct ring *ring, uint32_t position)
{
    return (struct tcmu_cmd_entry *)(ring->memory + sizeof(struct tcmu_mailbox) + position);
}

static uint32_t *mailbox_field(const struct ring *ring, size_t offset)
{
    return (uint32_t *)(ring->memory + offset);
}

static void advance_head(struct ring *ring, uint32_t bytes)
{
    ring->head = (ring->head + bytes) % ring->size;
    __atomic_store_n(mailbox_field(ring, offsetof(struct tcmu_mailbox, cmd_head)), ring->head,
                     __ATOMIC_RELEASE);
}

/* Makes `bytes` contiguous bytes available at the head, padding out the ring's end if need be. */
static bool make_room(struct ring *ring, uint32_t bytes)
{
    uint32_t used = (ring->head + ring->size - ring->cleaned) % ring->size;
    uint32_t to_end = ring->size - ring->head;
    uint32_t padding = to_end < bytes ? to_end : 0;

    if (used + padding + bytes >= ring->size)
        return false;
    if (padding) {
        entry_at(ring, ring->head)->hdr =
            (struct tcmu_cmd_entry_hdr){.len_op = padding | TCMU_OP_PAD};
        advance_head(ring, padding);
    }
    return true;
}

static void attach_data(struct ring *ring, const struct ring_cmd *cmd, struct tcmu_cmd_entry *entry)
{
    uint32_t page = cmd->first_page;

    for (uint32_t done = 0; done < cmd->length;) {
        struct iovec run = next_run(ring, &page, cmd->length - done);
        uint8_t *buffer = ring->memory + (size_t)run.iov_base;

        if (cmd->flags & RING_DATA_OUT)
            memcpy(buffer, cmd->data + done, run.iov_len);
        else if (cmd->flags & RING_STALE)
            memset(buffer, STALE_BYTE, run.iov_len);
        entry->req.iov[entry->req.iov_cnt++] = run;
        done += run.iov_len;
    }
}

static void finish(struct ring *ring, struct ring_cmd *cmd, uint32_t status)
{
    cmd->status = status;
    cmd->next_done = NULL;
    *ring->done_end = cmd;
    ring->done_end = &cmd->next_done;
}

int ring_submit(struct ring *ring, struct ring_cmd *cmd)
{
    assert(cmd->cdb_length <= sizeof(cmd->cdb));
    cmd->received = 0;
    if (*ring->block_dev == '1') {
        finish(ring, cmd, RING_BUSY);
        return 0;
    }

    uint32_t iovecs = take_pages(ring, cmd);
    if (iovecs == NONE)
        goto no_room;
    uint32_t cdb_at = offsetof(struct tcmu_cmd_entry, req.iov) + iovecs * sizeof(struct iovec);
    if (cdb_at < sizeof(struct tcmu_cmd_entry))
        cdb_at = sizeof(struct tcmu_cmd_entry);
    uint32_t bytes = cdb_at + ((cmd->cdb_length + TCMU_OP_MASK) & ~TCMU_OP_MASK);
    if (!make_room(ring, bytes))
        goto no_room;
    uint32_t id = take_number(&ring->ids, 0);
    if (id == NONE)
        goto no_room;

    struct tcmu_cmd_entry *entry = entry_at(ring, ring->head);
    memset(entry, 0, bytes);
    entry->hdr.len_op = bytes | TCMU_OP_CMD;
    entry->hdr.cmd_id = id;
    entry->req.cdb_off = (uint8_t *)entry + cdb_at - ring->memory;
    memcpy(ring->memory + entry->req.cdb_off, cmd->cdb, cmd->cdb_length);
    attach_data(ring, cmd, entry);
    ring->in_flight[id] = cmd;
    advance_head(ring, bytes);
    if (!(cmd->flags & RING_PLUGGED))
        ring_wake(ring);
    return 0;

no_room:
    return_pages(ring, cmd);
    return -ENOSPC;
}

void ring_wake(struct ring *ring)
{
    if (!atomic_exchange(&ring->uio->interrupted, true) && write(ring->interrupt, "", 1) != 1)
        abort();
}

static struct ring_cmd *retire(struct ring *ring, uint32_t id)
{
    struct ring_cmd *cmd = ring->in_flight[id];

    ring->in_flight[id] = NULL;
    return_number(&ring->ids, id);
    return_pages(ring, cmd);
    return cmd;
}

static void take_answer(struct ring *ring, struct ring_cmd *cmd, const struct tcmu_cmd_entry *entry)
{
    bool unknown = entry->hdr.uflags & TCMU_UFLAG_UNKNOWN_OP;
    bool has_length = (entry->hdr.uflags & TCMU_UFLAG_READ_LEN) && entry->rsp.read_len;
    uint32_t status = unknown ? RING_CHECK_CONDITION : entry->rsp.scsi_status;

    if (status == RING_CHECK_CONDITION && !unknown)
        memcpy(cmd->sense, entry->rsp.sense_buffer, sizeof(cmd->sense));
    if (!(cmd->flags & RING_DATA_OUT) && !unknown &&
        (status != RING_CHECK_CONDITION || has_length)) {
        bool is_short = has_length && entry->rsp.read_len < cmd->length;
        uint32_t length = is_short ? entry->rsp.read_len : cmd->length;
        uint32_t page = cmd->first_page;

        while (cmd->received < length) {
            struct iovec run = next_run(ring, &page, length - cmd->received);
            memcpy(cmd->data + cmd->received, ring->memory + (size_t)run.iov_base, run.iov_len);
            cmd->received += run.iov_len;
        }
    }
    finish(ring, cmd, status);
}

/* An entry behind the tail answers the command whose id it now holds, not the one it carried. */
static int take_answers(struct ring *ring)
{
    uint32_t tail = __atomic_load_n(mailbox_field(ring, offsetof(struct tcmu_mailbox, cmd_tail)),
                                    __ATOMIC_ACQUIRE);

    while (ring->cleaned != tail) {
        const struct tcmu_cmd_entry *entry = entry_at(ring, ring->cleaned);
        uint32_t bytes = tcmu_hdr_get_len(entry->hdr.len_op);

        if (ring->cleaned == ring->head || bytes == 0)
            return -EPROTO;
        if (tcmu_hdr_get_op(entry->hdr.len_op) != TCMU_OP_PAD) {
            uint32_t id = entry->hdr.cmd_id;

            if (!ring->in_flight[id])
                return -EPROTO;
            take_answer(ring, ring->in_flight[id], entry);
            retire(ring, id);
            atomic_fetch_add_explicit(&ring->completions, 1, memory_order_relaxed);
        }
        ring->cleaned = (ring->cleaned + bytes) % ring->size;
    }
    return 0;
}

/* The tail is looked at only after a kick, so a handler that forgets one hangs here too. */
static int await_kick(struct ring *ring, int timeout_ms)
{
    struct pollfd kick = {.fd = ring->kick, .events = POLLIN};
    char kicks[UIO_PAGE];

    while (read(ring->kick, kicks, sizeof(kicks)) <= 0) {
        int ready = poll(&kick, 1, timeout_ms);

        if (ready == 0)
            return -ETIMEDOUT;
        if (ready < 0 && errno != EINTR)
            return -errno;
        if (ready > 0 && !(kick.revents & POLLIN))
            return -EPIPE;
    }
    return 0;
}

int ring_next_done(struct ring *ring, int timeout_ms, struct ring_cmd **cmd)
{
    while (!ring->done) {
        int error = await_kick(ring, timeout_ms);

        if (!error)
            error = take_answers(ring);
        if (error)
            return error;
    }
    *cmd = ring->done;
    ring->done = ring->done->next_done;
    if (!ring->done)
        ring->done_end = &ring->done;
    return 0;
}

static void fail_in_flight(struct ring *ring)
{
    for (uint32_t id = 0; id < COMMAND_IDS; id++)
        if (ring->in_flight[id])
            finish(ring, retire(ring, id), RING_BUSY);
}

void ring_reset(struct ring *ring)
{
    fail_in_flight(ring);
    ring->head = ring->cleaned = ring->mailbox->cmd_head = ring->mailbox->cmd_tail = 0;
    atomic_store(&ring->uio->interrupted, false);
}

void ring_abandon(struct ring *ring)
{
    fail_in_flight(ring);
    ring->done = NULL;
    ring->done_end = &ring->done;
}

uint64_t ring_completions(const struct ring *ring)
{
    return atomic_load_explicit(&ring->completions, memory_order_relaxed);
}

struct ring *ring_new(int memory, int interrupt, int kick, int block_dev, uint32_t ring_bytes,
                      uint32_t data_bytes)
{
    assert(ring_bytes % UIO_PAGE == 0 && data_bytes / UIO_PAGE <= MAX_PAGES);
    struct ring *ring = calloc(1, sizeof(*ring));

    if (!ring)
        return NULL;
    ring->memory_bytes = (size_t)ring_bytes + data_bytes + UIO_PAGE;
    ring->memory = mmap(NULL, ring->memory_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    ring->block_dev = mmap(NULL, 1, PROT_READ, MAP_SHARED, block_dev, 0);
    if (ring->memory == MAP_FAILED || ring->block_dev == MAP_FAILED ||
        ftruncate(memory, (off_t)ring->memory_bytes) != 0) {
        int error = errno;

        ring_free(ring);
        errno = error;
        return NULL;
    }
    ring->mailbox = (struct tcmu_mailbox *)ring->memory;
    ring->uio = (struct uio_state *)(ring->memory + ring->memory_bytes - UIO_PAGE);
    ring->interrupt = interrupt;
    ring->kick = kick;
    ring->size = ring_bytes - sizeof(struct tcmu_mailbox);
    ring->data_offset = ring_bytes;
    ring->pages.count = data_bytes / UIO_PAGE;
    ring->ids.count = COMMAND_IDS;
    take_number(&ring->ids, 0); /* the kernel never uses id 0 */
    ring->done_end = &ring->done;
    *ring->mailbox = (struct tcmu_mailbox){
        .version = TCMU_MAILBOX_VERSION,
        .flags =
            TCMU_MAILBOX_FLAG_CAP_OOOC | TCMU_MAILBOX_FLAG_CAP_READ_LEN | TCMU_MAILBOX_FLAG_CAP_TMR,
        .cmdr_off = sizeof(struct tcmu_mailbox),
        .cmdr_size = ring->size,
    };
    return ring;
}

void ring_free(struct ring *ring)
{
    if (ring->memory != MAP_FAILED)
        munmap(ring->memory, ring->memory_bytes);
    if (ring->block_dev != MAP_FAILED)
        munmap((void *)ring->block_dev, 1);
    free(ring);
}
