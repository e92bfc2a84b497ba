/*
 * Reads what streams will want next into the cache. The disk's thread.
 *
 * These reads stand outside the queue, so that they delay no write. Instead, each leaves out of
 * the cache whatever a write may have changed while it was under way.
 */
#pragma once

#include "block/io/cache.h"
#include "block/io/queue.h"
#include "block/io/streams.h"

/* Zero it, and set the first three fields. */
struct lg_readahead {
    struct lg_host *host;
    struct lg_cache *cache;
    struct lg_queue *queue; /* counts its operations among the engine's */

    struct lg_streams streams;
    GQueue fetches;
    uint64_t fetched_bytes;
};

/* Notes a host's read, which the cache did or did not hold, and perhaps reads on from it. */
void lg_readahead_follow(struct lg_readahead *readahead, struct lg_volume *volume, uint64_t size,
                         struct lg_range read, bool hit, int64_t now);

/* Whether a read that is under way will bring some of the range. */
bool lg_readahead_is_fetching(const struct lg_readahead *readahead, struct lg_range range);

/* When the oldest read that is under way began; LG_NEVER if there is none. */
int64_t lg_readahead_oldest_start(const struct lg_readahead *readahead);

/* The range is about to change, or what is under way can no longer be trusted for it. */
void lg_readahead_spoil(struct lg_readahead *readahead, struct lg_range range);
