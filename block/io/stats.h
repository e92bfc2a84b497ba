/* What a disk has done since it was made. Plain values, kept on the disk's thread. */
#pragma once

#include <stdint.h>

/* Bucket n counts times below 2^n microseconds, and the last one all the rest. */
#define LG_HISTOGRAM_BUCKETS 26

struct lg_histogram {
    uint64_t counts[LG_HISTOGRAM_BUCKETS];
    uint64_t total_time;
};

static inline void lg_histogram_add(struct lg_histogram *histogram, int64_t time)
{
    unsigned bucket = time > 0 ? 64 - __builtin_clzll(time) : 0;

    histogram->counts[bucket < LG_HISTOGRAM_BUCKETS ? bucket : LG_HISTOGRAM_BUCKETS - 1]++;
    histogram->total_time += time;
}

struct lg_stats {
    uint64_t reads, read_bytes;
    uint64_t writes, written_bytes;
    uint64_t zeroings, zeroed_bytes;
    uint64_t flushes;
    uint64_t errors;
    uint64_t batches, batched_requests; /* sent to the engine; their ratio is the merge factor */
    uint64_t cache_hits, cache_bytes;
    uint64_t readahead_bytes, wasted_readahead_bytes;
    uint64_t takeovers;
    /* For each request that reached the engine: its wait before that, and its time there. */
    struct lg_histogram queue_time, engine_time;
};
