#include "block/io/readahead.h"

#define SECTOR 512
#define MAX_FETCHES 16

struct fetch {
    struct lg_readahead *readahead;
    struct lg_op op;
    GList link;
    int64_t start_time;
    bool spoiled[LG_MAX_PREDICTION / SECTOR];
};

static void spoil(struct fetch *fetch, struct lg_range range)
{
    struct lg_range own = fetch->op.range;

    if (!lg_ranges_overlap(own, range))
        return;

    uint64_t start = MAX(range.offset, own.offset) - own.offset;
    uint64_t end = MIN(lg_range_end(range), lg_range_end(own)) - own.offset;

    for (uint64_t sector = start / SECTOR; sector * SECTOR < end; sector++)
        fetch->spoiled[sector] = true;
}

void lg_readahead_spoil(struct lg_readahead *readahead, struct lg_range range)
{
    for (GList *link = readahead->fetches.head; link; link = link->next)
        spoil(link->data, range);
}

bool lg_readahead_is_fetching(const struct lg_readahead *readahead, struct lg_range range)
{
    for (GList *link = readahead->fetches.head; link; link = link->next) {
        if (lg_ranges_overlap(((struct fetch *)link->data)->op.range, range))
            return true;
    }
    return false;
}

int64_t lg_readahead_oldest_start(const struct lg_readahead *readahead)
{
    const GList *oldest = readahead->fetches.head;

    return oldest ? ((const struct fetch *)oldest->data)->start_time : LG_NEVER;
}

/* A failure is nobody's concern: whoever wants the data will read it again, and hear of it. */
static void fetched(struct lg_task *task)
{
    struct fetch *fetch = lg_container_of(task, struct fetch, op.completion);
    struct lg_readahead *readahead = fetch->readahead;
    uint64_t sectors = MAX(fetch->op.result, 0) / SECTOR;

    for (uint64_t first = 0, end; first < sectors; first = end + 1) {
        for (end = first; end < sectors && !fetch->spoiled[end];)
            end++;
        lg_cache_store(
            readahead->cache,
            (struct lg_range){fetch->op.range.offset + first * SECTOR, (end - first) * SECTOR},
            (char *)fetch->op.buffer + first * SECTOR, LG_CACHE_READ_AHEAD);
    }
    readahead->fetched_bytes += sectors * SECTOR;
    g_queue_unlink(&readahead->fetches, &fetch->link);
    readahead->queue->started_count--;
    readahead->queue->changed = true;
    lg_free(fetch->op.buffer);
    lg_free(fetch);
}

static void start_fetch(struct lg_readahead *readahead, struct lg_volume *volume,
                        struct lg_range range, int64_t now)
{
    struct fetch *fetch = lg_alloc(sizeof(*fetch));

    *fetch = (struct fetch){
        .readahead = readahead,
        .op = {.kind = LG_OP_READ,
               .range = range,
               .buffer = lg_alloc(range.length),
               .host = readahead->host,
               .completion.run = fetched},
        .link.data = fetch,
        .start_time = now,
    };
    for (GList *link = readahead->queue->batches.head; link; link = link->next) {
        const struct lg_batch *batch = link->data;

        if (batch->started && lg_kind_writes(batch->kind))
            spoil(fetch, batch->range);
    }
    g_queue_push_tail_link(&readahead->fetches, &fetch->link);
    readahead->queue->started_count++;
    volume->engine->submit(volume, &fetch->op);
}

/* Drops from the front of the range what is in the cache or on its way there. */
static struct lg_range still_needed(const struct lg_readahead *readahead, struct lg_range range)
{
    while (range.length) {
        struct lg_range page = {range.offset, MIN(range.length, 4 * LG_KIB)};

        if (!lg_cache_holds(readahead->cache, page) && !lg_readahead_is_fetching(readahead, page))
            break;
        range.offset += page.length;
        range.length -= page.length;
    }
    return range;
}

/* Hosts' own requests come first. */
static bool engine_has_room(const struct lg_readahead *readahead)
{
    return readahead->fetches.length < MAX_FETCHES &&
           readahead->queue->started_count < readahead->queue->abilities.queue_depth / 2;
}

void lg_readahead_follow(struct lg_readahead *readahead, struct lg_volume *volume, uint64_t size,
                         struct lg_range read, bool hit, int64_t now)
{
    struct lg_stream *stream = lg_streams_follow(&readahead->streams, read, now);

    if (!stream)
        return;
    if (!hit && !lg_readahead_is_fetching(readahead, read))
        lg_stream_missed(stream, read);
    if (!engine_has_room(readahead))
        return;

    struct lg_range range = lg_stream_predict(stream);

    range.length = range.offset < size ? MIN(range.length, size - range.offset) : 0;
    range = still_needed(readahead, range);
    range.length = MIN(range.length, volume->abilities.max_transfer);
    if (range.length)
        start_fetch(readahead, volume, range, now);
}
