/*
 * Overlap order and merging. The disk's thread alone.
 *
 * Requests that touch and are of one kind form a batch, which is one operation to the engine.
 * Batches stand in one list in arrival order, and none starts while an older one overlaps it and
 * either of the two writes. A request joins a batch only if it overtakes nothing by doing so.
 */
#pragma once

#include "block/base/memory.h"
#include "block/engines/engine.h"
#include "block/request.h"

struct lg_batch {
    enum lg_kind kind;
    struct lg_range range;
    GQueue members; /* requests in arrival order; those that expire leave early */
    bool started;
    bool alone;               /* of a kind that never merges, or retried after its batch failed */
    bool in_window;           /* counts against the merge window */
    struct lg_batch *blocker; /* an older batch that must finish first */
    GList link;

    int64_t start_time;
    bool cacheable; /* what it reads or writes may be kept */

    /* For transfer.c, once started. */
    struct lg_transfers *transfers;
    struct lg_op op;
    void *buffer;
    uint64_t progress;
    bool borrowed; /* the buffer is its one member's own: zero_copy.h */
    bool must_sync;
    unsigned sync_bit;
    unsigned concurrent_syncs;
    unsigned sync_failures; /* the count when it started */
    bool writing_zeros;     /* standing in for a zeroing that the engine lacks */
    GList sync_link;
};

struct lg_queue {
    GQueue batches;
    struct lg_abilities abilities;
    unsigned started_count;
    unsigned window_count;
    uint64_t started_bytes;
    bool merges;
    bool changed; /* since lg_queue_start() last looked */
    struct lg_pool pool;
};

void lg_queue_init(struct lg_queue *queue, bool merges);
/* The queue must be empty. */
void lg_queue_clear(struct lg_queue *queue);

/* Searching the list is linear, so its length is bounded: callers keep the excess. */
bool lg_queue_has_room(const struct lg_queue *queue);
void lg_queue_add(struct lg_queue *queue, struct lg_request *request);

/*
 * Whether any batch writes to the range. If so, *request is the last request to do that, or NULL if
 * that one has been given up.
 */
bool lg_queue_find_write(const struct lg_queue *queue, struct lg_range range,
                         struct lg_request **request);

enum lg_verdict {
    LG_SEND,
    LG_HOLD, /* until `changed` is set */
    LG_DONE, /* its members have been finished without the engine */
};

/*
 * Calls `examine` for each batch that nothing blocks, and `start` for those that should go to the
 * engine now. Both leave the queue alone.
 */
void lg_queue_start(struct lg_queue *queue,
                    enum lg_verdict (*examine)(void *context, struct lg_batch *batch),
                    void (*start)(void *context, struct lg_batch *batch), void *context);

/* Frees a started batch that has no members left, and lets those behind it go. */
void lg_queue_retire(struct lg_queue *queue, struct lg_batch *batch);
/* Replaces a started batch with one for each member, so that a fault hits only its own request. */
void lg_queue_split(struct lg_queue *queue, struct lg_batch *batch);

/*
 * Finishes the requests whose deadline is `now` or earlier. A started batch keeps its place and
 * its range until the engine gives it back, since its write may still land.
 */
void lg_queue_expire(struct lg_queue *queue, GQueue *finished, int64_t now, int result);
