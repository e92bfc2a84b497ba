#include "block/io/path.h"

static bool serves_from_cache(const struct lg_path *path)
{
    return path->may_cache && path->lease_valid && !path->bypass_cache && path->cache.limit;
}

static void finish_from_cache(struct lg_path *path, struct lg_request *request)
{
    lg_cache_read(&path->cache, request->range, request->data);
    path->stats.cache_hits++;
    request->from_memory = true;
    lg_request_finish(&path->finished, request, 0);
}

static void update_cache(struct lg_path *path, const struct lg_batch *batch, int result)
{
    const struct lg_request *first = batch->members.head ? batch->members.head->data : NULL;
    bool small = first && first->range.length <= LG_MAX_CACHED_REQUEST;
    bool known = result == 0 && batch->cacheable && batch->buffer && !batch->writing_zeros;

    if (!lg_kind_writes(batch->kind)) {
        if (known && small)
            lg_cache_store(&path->cache, batch->range, batch->buffer, LG_CACHE_READ);
    } else if (known) {
        lg_cache_store(&path->cache, batch->range, batch->buffer,
                       small ? LG_CACHE_WRITE : LG_CACHE_WRITE_AROUND);
    } else {
        lg_cache_forget(&path->cache, batch->range);
    }
}

static void log_fault(struct lg_path *path, const struct lg_batch *batch, int result)
{
    if (result == path->logged_fault)
        return;

    g_autofree char *message =
        g_strdup_printf("a %s failed at byte %" G_GUINT64_FORMAT ": %s (repeats are not logged)",
                        batch->kind == LG_READ || batch->kind == LG_MAP ? "read" : "write",
                        batch->range.offset, g_strerror(-result));

    path->transfers.host->log(path->transfers.host, LG_LOG_ERROR, message);
    path->logged_fault = result;
}

static void batch_ended(struct lg_transfers *transfers, struct lg_batch *batch, int result)
{
    struct lg_path *path = lg_container_of(transfers, struct lg_path, transfers);
    int64_t now = transfers->host->now(transfers->host), engine_time = now - batch->start_time;

    update_cache(path, batch, result);
    if (result == -ENOTCONN || result == -EBUSY) {
        result = -ENOTCONN;
        path->broken(path);
    } else if (result && result != -ECANCELED) {
        if (batch->members.length > 1) {
            lg_queue_split(&path->queue, batch);
            return;
        }
        log_fault(path, batch, result);
    }
    if (batch->kind == LG_WRITE && !result)
        lg_anticipate(&path->anticipation, batch->range, batch->members.length, now, engine_time);
    for (struct lg_request *request; (request = lg_list_pop(&batch->members));) {
        lg_histogram_add(&path->stats.queue_time, batch->start_time - request->arrival_time);
        lg_histogram_add(&path->stats.engine_time, engine_time);
        lg_request_finish(&path->finished, request, result);
    }
    lg_queue_retire(&path->queue, batch);
}

static enum lg_verdict examine_write(struct lg_path *path, const struct lg_batch *batch)
{
    int64_t end = lg_anticipation_end(&path->anticipation, batch->range, path->now);

    if (!end)
        return LG_SEND;
    path->hold_end = MIN(path->hold_end, end);
    return LG_HOLD;
}

/* Nothing older overlaps the batch any more, so the cache is exactly what it should read. */
static enum lg_verdict examine_batch(void *context, struct lg_batch *batch)
{
    struct lg_path *path = context;

    if (batch->kind == LG_WRITE)
        return examine_write(path, batch);
    if (batch->kind != LG_READ || !serves_from_cache(path) ||
        ((struct lg_request *)batch->members.head->data)->force)
        return LG_SEND;
    if (!lg_cache_holds(&path->cache, batch->range))
        return lg_readahead_is_fetching(&path->readahead, batch->range) ? LG_HOLD : LG_SEND;
    for (struct lg_request *request; (request = lg_list_pop(&batch->members));)
        finish_from_cache(path, request);
    return LG_DONE;
}

static void start_batch(void *context, struct lg_batch *batch)
{
    struct lg_path *path = context;

    if (lg_kind_writes(batch->kind))
        lg_readahead_spoil(&path->readahead, batch->range);
    batch->start_time = path->now;
    batch->cacheable = path->may_cache;
    path->stats.batches++;
    path->stats.batched_requests += batch->members.length;
    lg_transfer_start(&path->transfers, batch);
}

/*
 * A read of just what an earlier write is bringing takes its data from that write, and completes
 * with it. In the queue it would wait for the write, and later writes would wait for it. Like
 * the cache it needs the lease: a write's late success does not show that nothing has replaced it.
 */
static bool follow_write(struct lg_request *read, struct lg_request *write)
{
    if (!write || write->kind != LG_WRITE || write->deadline > read->deadline ||
        lg_range_union(write->range, read->range).length != write->range.length)
        return false;
    lg_vector_copy(read->data, write->data, read->range.offset - write->range.offset,
                   read->range.length);
    read->from_memory = true;
    g_queue_push_tail_link(&write->followers, &read->link);
    return true;
}

static void add_read(struct lg_path *path, struct lg_request *request)
{
    struct lg_range range = request->range;
    struct lg_request *write;
    bool behind_write = lg_queue_find_write(&path->queue, range, &write);
    bool hit = !behind_write && serves_from_cache(path) && lg_cache_holds(&path->cache, range);

    if (hit)
        finish_from_cache(path, request);
    else if (!path->lease_valid || !follow_write(request, write))
        lg_queue_add(&path->queue, request);
    if (path->reads_ahead && serves_from_cache(path) && range.length <= LG_MAX_CACHED_REQUEST)
        lg_readahead_follow(&path->readahead, path->transfers.volume, path->size, range,
                            hit || behind_write, path->now);
}

/* Even with nothing dirty: the last owner, or our own last process, may have left something. */
static bool needs_flushes(const struct lg_path *path)
{
    return path->transfers.write_back && path->queue.abilities.sync == LG_SYNC_PER_WRITE;
}

static void add(struct lg_path *path, struct lg_request *request)
{
    lg_limit_charge(&path->operations, 1, path->now);
    if (lg_kind_moves_data(request->kind))
        lg_limit_charge(&path->bytes, request->range.length, path->now);
    if (request->kind == LG_WRITE)
        lg_anticipation_note_write(&path->anticipation, request->range, path->now);

    if (request->kind == LG_FLUSH ? !needs_flushes(path) : !request->range.length)
        lg_request_finish(&path->finished, request, 0);
    else if (request->kind == LG_READ && !request->force)
        add_read(path, request);
    else
        lg_queue_add(&path->queue, request);
}

int64_t lg_path_advance(struct lg_path *path, struct lg_volume *volume)
{
    int64_t wake = LG_NEVER;

    path->transfers.volume = volume;
    path->queue.abilities = volume->abilities;
    while (path->waiting.length && lg_queue_has_room(&path->queue)) {
        int64_t opens = MAX(lg_limit_opens(&path->operations), lg_limit_opens(&path->bytes));

        if (opens > path->now) {
            /* In steps of a millisecond or more, so that there is something to merge. */
            wake = MAX(opens, path->now + LG_MILLISECOND);
            break;
        }
        add(path, lg_list_pop(&path->waiting));
    }
    path->queue.changed |= path->now >= path->hold_end;
    if (path->queue.changed)
        path->hold_end = LG_NEVER;
    lg_queue_start(&path->queue, examine_batch, start_batch, path);
    return MIN(wake, path->hold_end);
}

void lg_path_init(struct lg_path *path, struct lg_host *host, const struct lg_address *address,
                  struct lg_cache_budget *budget)
{
    *path = (struct lg_path){
        .operations.rate = address->iops,
        .bytes.rate = address->bandwidth,
        .hold_end = LG_NEVER,
        .reads_ahead = address->readahead,
        .readahead = {.host = host, .cache = &path->cache, .queue = &path->queue},
        .transfers = {.host = host, .write_back = address->write_back, .ended = batch_ended},
    };
    lg_queue_init(&path->queue, address->merge);
    lg_cache_init(&path->cache, budget, address->cache_limit);
}

void lg_path_clear(struct lg_path *path)
{
    lg_queue_clear(&path->queue);
    lg_cache_empty(&path->cache);
}

void lg_path_distrust(struct lg_path *path)
{
    lg_cache_empty(&path->cache);
    lg_readahead_spoil(&path->readahead, (struct lg_range){0, UINT64_MAX});
    for (GList *link = path->queue.batches.head; link; link = link->next)
        ((struct lg_batch *)link->data)->cacheable = false;
}

void lg_path_expire(struct lg_path *path, int64_t time, int result)
{
    lg_queue_expire(&path->queue, &path->finished, time, result);
    for (GList *link = path->queue.batches.head; link; link = link->next) {
        struct lg_batch *batch = link->data;

        if (batch->started && g_queue_is_empty(&batch->members))
            lg_transfer_abandon(batch);
    }
    /* One that only waited its turn shows no fault in the path, and is simply sent again. */
    lg_requests_expire(&path->waiting, &path->finished, time, time == LG_NEVER ? result : -EAGAIN);
}

bool lg_path_engine_is_idle(const struct lg_path *path)
{
    return path->queue.started_count == 0;
}

bool lg_path_is_writing(const struct lg_path *path)
{
    const struct lg_transfers *transfers = &path->transfers;

    return transfers->writer_count || transfers->syncing || transfers->unflushed.length;
}

bool lg_path_is_empty(const struct lg_path *path)
{
    return lg_path_engine_is_idle(path) && !path->queue.batches.length && !path->waiting.length;
}

int64_t lg_path_oldest_start(const struct lg_path *path)
{
    int64_t oldest = lg_readahead_oldest_start(&path->readahead);

    for (GList *link = path->queue.batches.head; link; link = link->next) {
        const struct lg_batch *batch = link->data;

        if (batch->started)
            oldest = MIN(oldest, batch->start_time);
    }
    return oldest;
}

struct lg_stats lg_path_stats(const struct lg_path *path)
{
    struct lg_stats stats = path->stats;

    stats.cache_bytes = lg_cache_bytes(&path->cache);
    stats.readahead_bytes = path->readahead.fetched_bytes;
    stats.wasted_readahead_bytes = path->cache.wasted_bytes;
    return stats;
}
