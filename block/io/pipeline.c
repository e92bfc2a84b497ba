#include "block/io/pipeline.h"

static bool serves_from_cache(const struct lg_pipeline *pipeline)
{
    return pipeline->may_cache && pipeline->lease_valid && !pipeline->bypass_cache &&
           pipeline->cache.limit;
}

static void finish_from_cache(struct lg_pipeline *pipeline, struct lg_request *request)
{
    lg_cache_read(&pipeline->cache, request->range, request->data);
    pipeline->stats.cache_hits++;
    request->from_memory = true;
    lg_request_finish(&pipeline->finished, request, 0);
}

static void update_cache(struct lg_pipeline *pipeline, const struct lg_batch *batch, int result)
{
    const struct lg_request *first = batch->members.head ? batch->members.head->data : NULL;
    bool small = first && first->range.length <= LG_MAX_CACHED_REQUEST;
    bool known = result == 0 && batch->cacheable && batch->buffer && !batch->writing_zeros;

    if (!lg_kind_writes(batch->kind)) {
        if (known && small)
            lg_cache_store(&pipeline->cache, batch->range, batch->buffer, LG_CACHE_READ);
    } else if (known) {
        lg_cache_store(&pipeline->cache, batch->range, batch->buffer,
                       small ? LG_CACHE_WRITE : LG_CACHE_WRITE_AROUND);
    } else {
        lg_cache_forget(&pipeline->cache, batch->range);
    }
}

static void log_fault(struct lg_pipeline *pipeline, const struct lg_batch *batch, int result)
{
    if (result == pipeline->logged_fault)
        return;

    g_autofree char *message =
        g_strdup_printf("a %s failed at byte %" G_GUINT64_FORMAT ": %s (repeats are not logged)",
                        batch->kind == LG_READ || batch->kind == LG_MAP ? "read" : "write",
                        batch->range.offset, g_strerror(-result));

    pipeline->transfers.host->log(pipeline->transfers.host, LG_LOG_ERROR, message);
    pipeline->logged_fault = result;
}

static void batch_ended(struct lg_transfers *transfers, struct lg_batch *batch, int result)
{
    struct lg_pipeline *pipeline = lg_container_of(transfers, struct lg_pipeline, transfers);
    int64_t now = transfers->host->now(transfers->host), engine_time = now - batch->start_time;

    update_cache(pipeline, batch, result);
    if (result == -ENOTCONN || result == -EBUSY) {
        result = -ENOTCONN;
        pipeline->broken(pipeline);
    } else if (result && result != -ECANCELED) {
        if (batch->members.length > 1) {
            lg_queue_split(&pipeline->queue, batch);
            return;
        }
        log_fault(pipeline, batch, result);
    }
    if (batch->kind == LG_WRITE && !result)
        lg_plug_stream(&pipeline->plug, batch->range, batch->members.length, now, engine_time);
    for (struct lg_request *request; (request = lg_list_pop(&batch->members));) {
        lg_histogram_add(&pipeline->stats.queue_time, batch->start_time - request->arrival_time);
        lg_histogram_add(&pipeline->stats.engine_time, engine_time);
        lg_request_finish(&pipeline->finished, request, result);
    }
    lg_queue_retire(&pipeline->queue, batch);
}

static enum lg_verdict examine_write(struct lg_pipeline *pipeline, const struct lg_batch *batch)
{
    int64_t end = lg_plug_end(&pipeline->plug, batch->range, pipeline->now);

    if (!end)
        return LG_SEND;
    pipeline->hold_end = MIN(pipeline->hold_end, end);
    return LG_HOLD;
}

/* Nothing older overlaps the batch any more, so the cache is exactly what it should read. */
static enum lg_verdict examine_batch(void *context, struct lg_batch *batch)
{
    struct lg_pipeline *pipeline = context;

    if (batch->kind == LG_WRITE)
        return examine_write(pipeline, batch);
    if (batch->kind != LG_READ || !serves_from_cache(pipeline) ||
        ((struct lg_request *)batch->members.head->data)->force)
        return LG_SEND;
    if (!lg_cache_holds(&pipeline->cache, batch->range))
        return lg_readahead_is_fetching(&pipeline->readahead, batch->range) ? LG_HOLD : LG_SEND;
    for (struct lg_request *request; (request = lg_list_pop(&batch->members));)
        finish_from_cache(pipeline, request);
    return LG_DONE;
}

static void start_batch(void *context, struct lg_batch *batch)
{
    struct lg_pipeline *pipeline = context;

    if (lg_kind_writes(batch->kind))
        lg_readahead_spoil(&pipeline->readahead, batch->range);
    batch->start_time = pipeline->now;
    batch->cacheable = pipeline->may_cache;
    pipeline->stats.batches++;
    pipeline->stats.batched_requests += batch->members.length;
    lg_transfer_start(&pipeline->transfers, batch);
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

static void add_read(struct lg_pipeline *pipeline, struct lg_request *request)
{
    struct lg_range range = request->range;
    struct lg_request *write;
    bool behind_write = lg_queue_find_write(&pipeline->queue, range, &write);
    bool hit =
        !behind_write && serves_from_cache(pipeline) && lg_cache_holds(&pipeline->cache, range);

    if (hit)
        finish_from_cache(pipeline, request);
    else if (!pipeline->lease_valid || !follow_write(request, write))
        lg_queue_add(&pipeline->queue, request);
    if (pipeline->reads_ahead && serves_from_cache(pipeline) &&
        range.length <= LG_MAX_CACHED_REQUEST)
        lg_readahead_follow(&pipeline->readahead, pipeline->transfers.volume, pipeline->size, range,
                            hit || behind_write, pipeline->now);
}

/* Even with nothing dirty: the last owner, or our own last process, may have left something. */
static bool needs_flushes(const struct lg_pipeline *pipeline)
{
    return pipeline->transfers.write_back && pipeline->queue.abilities.sync == LG_SYNC_PER_WRITE;
}

static void add(struct lg_pipeline *pipeline, struct lg_request *request)
{
    lg_limit_charge(&pipeline->operations, 1, pipeline->now);
    if (lg_kind_moves_data(request->kind))
        lg_limit_charge(&pipeline->bytes, request->range.length, pipeline->now);
    if (request->kind == LG_WRITE)
        lg_plug_note_write(&pipeline->plug, request->range, pipeline->now);

    if (request->kind == LG_FLUSH ? !needs_flushes(pipeline) : !request->range.length)
        lg_request_finish(&pipeline->finished, request, 0);
    else if (request->kind == LG_READ && !request->force)
        add_read(pipeline, request);
    else
        lg_queue_add(&pipeline->queue, request);
}

int64_t lg_pipeline_advance(struct lg_pipeline *pipeline, struct lg_volume *volume)
{
    int64_t wake = LG_NEVER;

    pipeline->transfers.volume = volume;
    pipeline->queue.abilities = volume->abilities;
    while (pipeline->waiting.length && lg_queue_has_room(&pipeline->queue)) {
        int64_t opens =
            MAX(lg_limit_opens(&pipeline->operations), lg_limit_opens(&pipeline->bytes));

        if (opens > pipeline->now) {
            /* In steps of a millisecond or more, so that there is something to merge. */
            wake = MAX(opens, pipeline->now + LG_MILLISECOND);
            break;
        }
        add(pipeline, lg_list_pop(&pipeline->waiting));
    }
    pipeline->queue.changed |= pipeline->now >= pipeline->hold_end;
    if (pipeline->queue.changed)
        pipeline->hold_end = LG_NEVER;
    lg_queue_start(&pipeline->queue, examine_batch, start_batch, pipeline);
    return MIN(wake, pipeline->hold_end);
}

void lg_pipeline_init(struct lg_pipeline *pipeline, struct lg_host *host,
                      const struct lg_address *address, struct lg_cache_budget *budget)
{
    *pipeline = (struct lg_pipeline){
        .operations.rate = address->iops,
        .bytes.rate = address->bandwidth,
        .hold_end = LG_NEVER,
        .reads_ahead = address->readahead,
        .readahead = {.host = host, .cache = &pipeline->cache, .queue = &pipeline->queue},
        .transfers = {.host = host, .write_back = address->write_back, .ended = batch_ended},
    };
    lg_queue_init(&pipeline->queue, address->merge);
    lg_cache_init(&pipeline->cache, budget, address->cache_limit);
}

void lg_pipeline_clear(struct lg_pipeline *pipeline)
{
    lg_queue_clear(&pipeline->queue);
    lg_cache_empty(&pipeline->cache);
}

void lg_pipeline_distrust(struct lg_pipeline *pipeline)
{
    lg_cache_empty(&pipeline->cache);
    lg_readahead_spoil(&pipeline->readahead, (struct lg_range){0, UINT64_MAX});
    for (GList *link = pipeline->queue.batches.head; link; link = link->next)
        ((struct lg_batch *)link->data)->cacheable = false;
}

void lg_pipeline_expire(struct lg_pipeline *pipeline, int64_t time, int result)
{
    lg_queue_expire(&pipeline->queue, &pipeline->finished, time, result);
    for (GList *link = pipeline->queue.batches.head; link; link = link->next) {
        struct lg_batch *batch = link->data;

        if (batch->started && g_queue_is_empty(&batch->members))
            lg_transfer_abandon(batch);
    }
    /* One that only waited its turn shows no fault in the path, and is simply sent again. */
    lg_requests_expire(&pipeline->waiting, &pipeline->finished, time,
                       time == LG_NEVER ? result : -EAGAIN);
}

bool lg_pipeline_engine_is_idle(const struct lg_pipeline *pipeline)
{
    return pipeline->queue.started_count == 0;
}

bool lg_pipeline_is_writing(const struct lg_pipeline *pipeline)
{
    const struct lg_transfers *transfers = &pipeline->transfers;

    return transfers->writer_count || transfers->syncing || transfers->unflushed.length;
}

bool lg_pipeline_is_empty(const struct lg_pipeline *pipeline)
{
    return lg_pipeline_engine_is_idle(pipeline) && !pipeline->queue.batches.length &&
           !pipeline->waiting.length;
}

int64_t lg_pipeline_oldest_start(const struct lg_pipeline *pipeline)
{
    int64_t oldest = lg_readahead_oldest_start(&pipeline->readahead);

    for (GList *link = pipeline->queue.batches.head; link; link = link->next) {
        const struct lg_batch *batch = link->data;

        if (batch->started)
            oldest = MIN(oldest, batch->start_time);
    }
    return oldest;
}

struct lg_stats lg_pipeline_stats(const struct lg_pipeline *pipeline)
{
    struct lg_stats stats = pipeline->stats;

    stats.cache_bytes = lg_cache_bytes(&pipeline->cache);
    stats.readahead_bytes = pipeline->readahead.fetched_bytes;
    stats.wasted_readahead_bytes = pipeline->cache.wasted_bytes;
    return stats;
}
