#include "block/io/queue.h"

#include <assert.h>

#define MAX_BATCHES 1024
/* Bounds the memory in started batches' buffers, and the time that the engine needs for them. */
#define MAX_STARTED_BYTES (64 * LG_MIB)

void lg_queue_init(struct lg_queue *queue, bool merges)
{
    *queue = (struct lg_queue){.merges = merges, .pool.size = sizeof(struct lg_batch)};
}

void lg_queue_clear(struct lg_queue *queue)
{
    assert(g_queue_is_empty(&queue->batches));
    lg_pool_clear(&queue->pool);
}

bool lg_queue_has_room(const struct lg_queue *queue)
{
    return queue->batches.length < MAX_BATCHES;
}

static bool takes_time_by_length(const struct lg_queue *queue, enum lg_kind kind)
{
    return lg_kind_moves_data(kind) || (kind == LG_ZERO && queue->abilities.slow_zero);
}

static uint64_t merge_limit(const struct lg_queue *queue, enum lg_kind kind)
{
    return takes_time_by_length(queue, kind) ? LG_MAX_MERGED_TRANSFER : LG_MAX_ZERO;
}

/* Zeroing needs a buffer only if it is emulated, but it occupies the engine as a write does. */
static uint64_t weight(const struct lg_queue *queue, const struct lg_batch *batch)
{
    return takes_time_by_length(queue, batch->kind) ? batch->range.length : LG_MIB;
}

static bool conflicts(const struct lg_batch *batch, enum lg_kind kind, struct lg_range range)
{
    return lg_ranges_overlap(batch->range, range) &&
           (lg_kind_writes(kind) || lg_kind_writes(batch->kind));
}

static bool can_take(const struct lg_queue *queue, const struct lg_batch *batch, enum lg_kind kind,
                     struct lg_range range)
{
    return lg_ranges_touch(batch->range, range) && batch->kind == kind && !batch->started &&
           !batch->alone && lg_range_union(batch->range, range).length <= merge_limit(queue, kind);
}

static bool is_mergeable(const struct lg_queue *queue, const struct lg_request *request)
{
    if (request->kind == LG_READ)
        return queue->merges && !request->force;
    return queue->merges && lg_kind_writes(request->kind) && request->kind != LG_UPDATE;
}

static void find_blocker(struct lg_batch *batch)
{
    batch->blocker = NULL;
    for (GList *link = batch->link.prev; link && !batch->blocker; link = link->prev) {
        if (conflicts(link->data, batch->kind, batch->range))
            batch->blocker = link->data;
    }
}

static struct lg_batch *new_batch(struct lg_queue *queue, struct lg_request *request)
{
    struct lg_batch *batch = lg_pool_take(&queue->pool);

    *batch = (struct lg_batch){.kind = request->kind,
                               .range = request->range,
                               .alone = !is_mergeable(queue, request),
                               .link.data = batch};
    g_queue_push_tail_link(&batch->members, &request->link);
    queue->changed = true;
    return batch;
}

static void remove_batch(struct lg_queue *queue, struct lg_batch *batch)
{
    GList *newer = batch->link.next;

    assert(g_queue_is_empty(&batch->members));
    g_queue_unlink(&queue->batches, &batch->link);
    for (; newer; newer = newer->next) {
        if (((struct lg_batch *)newer->data)->blocker == batch)
            find_blocker(newer->data);
    }
    lg_pool_give(&queue->pool, batch);
    queue->changed = true;
}

void lg_queue_add(struct lg_queue *queue, struct lg_request *request)
{
    struct lg_batch *blocker = NULL;

    for (GList *link = queue->batches.tail; link && !blocker; link = link->prev) {
        struct lg_batch *batch = link->data;

        if (can_take(queue, batch, request->kind, request->range) && is_mergeable(queue, request)) {
            batch->range = lg_range_union(batch->range, request->range);
            g_queue_push_tail_link(&batch->members, &request->link);
            if (!batch->blocker)
                find_blocker(batch);
            queue->changed = true;
            return;
        }
        if (conflicts(batch, request->kind, request->range))
            blocker = batch;
    }

    struct lg_batch *batch = new_batch(queue, request);

    batch->blocker = blocker;
    g_queue_push_tail_link(&queue->batches, &batch->link);
}

bool lg_queue_find_write(const struct lg_queue *queue, struct lg_range range,
                         struct lg_request **request)
{
    *request = NULL;
    for (GList *link = queue->batches.tail; link; link = link->prev) {
        const struct lg_batch *batch = link->data;

        if (!conflicts(batch, LG_READ, range))
            continue;
        for (GList *member = batch->members.tail; member && !*request; member = member->prev) {
            if (lg_ranges_overlap(((struct lg_request *)member->data)->range, range))
                *request = member->data;
        }
        return true;
    }
    return false;
}

/*
 * Takes in newer batches that have come to touch this one. Nothing blocks any of them, so they
 * conflict neither with each other nor with anything that they overtake.
 */
static void absorb_neighbours(struct lg_queue *queue, struct lg_batch *batch)
{
    for (GList *link = batch->link.next; link;) {
        struct lg_batch *other = link->data;

        link = link->next;
        if (other->blocker || other->started || other->alone ||
            !can_take(queue, batch, other->kind, other->range))
            continue;
        batch->range = lg_range_union(batch->range, other->range);
        for (GList *member; (member = g_queue_pop_head_link(&other->members));)
            g_queue_push_tail_link(&batch->members, member);
        remove_batch(queue, other);
        link = batch->link.next;
    }
}

/*
 * Whether waiting is likely to make the batch larger: it has room, and it has merged already or
 * continues one that the engine is working on. Random I/O is never held back.
 */
static bool gains_by_waiting(const struct lg_queue *queue, const struct lg_batch *batch)
{
    if (batch->alone || batch->range.length > merge_limit(queue, batch->kind) / 2)
        return false;
    if (batch->members.length > 1)
        return true;
    for (GList *link = queue->batches.head; link; link = link->next) {
        const struct lg_batch *other = link->data;

        if (lg_ranges_touch(other->range, batch->range) && other->started &&
            other->kind == batch->kind)
            return true;
    }
    return false;
}

void lg_queue_start(struct lg_queue *queue,
                    enum lg_verdict (*examine)(void *context, struct lg_batch *batch),
                    void (*start)(void *context, struct lg_batch *batch), void *context)
{
    if (!queue->changed)
        return;
    for (GList *link = queue->batches.head, *next; link; link = next) {
        struct lg_batch *batch = link->data;

        next = link->next;
        if (queue->started_count >= queue->abilities.queue_depth ||
            queue->started_bytes >= MAX_STARTED_BYTES)
            break;
        if (batch->started || batch->blocker)
            continue;

        enum lg_verdict verdict = examine(context, batch);

        if (verdict == LG_DONE)
            remove_batch(queue, batch);
        if (verdict != LG_SEND)
            continue;
        batch->in_window = gains_by_waiting(queue, batch);
        if (batch->in_window && queue->window_count >= queue->abilities.merge_window)
            continue;
        absorb_neighbours(queue, batch);
        next = link->next;
        batch->started = true;
        queue->started_count++;
        queue->window_count += batch->in_window;
        queue->started_bytes += weight(queue, batch);
        start(context, batch);
    }
    queue->changed = false;
}

void lg_queue_retire(struct lg_queue *queue, struct lg_batch *batch)
{
    assert(batch->started);
    queue->started_count--;
    queue->window_count -= batch->in_window;
    queue->started_bytes -= weight(queue, batch);
    remove_batch(queue, batch);
}

/* Puts the batch's members just ahead of it, each in a batch of its own. */
static void separate_members(struct lg_queue *queue, struct lg_batch *batch, bool alone)
{
    for (struct lg_request *request; (request = lg_list_pop(&batch->members));) {
        struct lg_batch *single = new_batch(queue, request);

        single->alone |= alone;
        g_queue_insert_before_link(&queue->batches, &batch->link, &single->link);
        find_blocker(single);
    }
}

void lg_queue_split(struct lg_queue *queue, struct lg_batch *batch)
{
    separate_members(queue, batch, true);
    lg_queue_retire(queue, batch);
}

void lg_queue_expire(struct lg_queue *queue, GQueue *finished, int64_t now, int result)
{
    for (GList *link = queue->batches.head, *next; link; link = next) {
        struct lg_batch *batch = link->data;
        unsigned count = batch->members.length;

        next = link->next;
        lg_requests_expire(&batch->members, finished, now, result);
        /* The members that are left may no longer cover the range, and a hole must not be sent. */
        if (!batch->started && batch->members.length < count) {
            separate_members(queue, batch, batch->alone);
            remove_batch(queue, batch);
        }
    }
}
