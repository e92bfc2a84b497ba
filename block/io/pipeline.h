/*
 * The way of an admitted request: limits, overlap order, cache and read-ahead, merging, and the
 * engine. It knows nothing of ownership beyond what the disk sets here. The disk's thread.
 */
#pragma once

#include "block/io/limit.h"
#include "block/io/plug.h"
#include "block/io/readahead.h"
#include "block/io/stats.h"
#include "block/io/transfer.h"

struct lg_pipeline {
    /* The disk keeps these current. */
    int64_t now;
    uint64_t size;
    bool may_cache;    /* nobody else writes, so what passes through can be kept */
    bool lease_valid;  /* and that is still certain, so what is kept can be served */
    bool bypass_cache; /* the engine would be quicker */
    /* Called when the engine has lost its connection or its lock. */
    void (*broken)(struct lg_pipeline *pipeline);

    GQueue waiting;  /* for the limits, or for room in the queue */
    GQueue finished; /* the disk calls their `done` */
    struct lg_stats stats;

    struct lg_limit operations, bytes;
    struct lg_queue queue;
    struct lg_plug plug;
    int64_t hold_end; /* the earliest of the batches that are held for it; LG_NEVER if none is */
    struct lg_cache cache;
    bool reads_ahead;
    struct lg_readahead readahead;
    struct lg_transfers transfers;
    int logged_fault;
};

void lg_pipeline_init(struct lg_pipeline *pipeline, struct lg_host *host,
                      const struct lg_address *address, struct lg_cache_budget *budget);
/* It must be idle. */
void lg_pipeline_clear(struct lg_pipeline *pipeline);

/* Sends on what can go, and returns when the limits will let more go. */
int64_t lg_pipeline_advance(struct lg_pipeline *pipeline, struct lg_volume *volume);

/* Empties the cache, and keeps out of it what the engine is working on. */
void lg_pipeline_distrust(struct lg_pipeline *pipeline);
/* Finishes every request whose deadline is `time` or earlier. */
void lg_pipeline_expire(struct lg_pipeline *pipeline, int64_t time, int result);

/* Whether the engine holds none of its operations. */
bool lg_pipeline_engine_is_idle(const struct lg_pipeline *pipeline);
/* And no request is on its way there. */
bool lg_pipeline_is_empty(const struct lg_pipeline *pipeline);
/* Whether it holds any that is more than a read. */
bool lg_pipeline_is_writing(const struct lg_pipeline *pipeline);
/* When the engine was given the oldest operation that it still holds; LG_NEVER if there is none. */
int64_t lg_pipeline_oldest_start(const struct lg_pipeline *pipeline);
struct lg_stats lg_pipeline_stats(const struct lg_pipeline *pipeline);
