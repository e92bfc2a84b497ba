/* One request to a disk. The disk owns it and its buffers from submission until `done`. */
#pragma once

#include "block/base/bytes.h"

#include <glib.h>

/* The most that one request may move, and may zero. fill.h does more. */
#define LG_MAX_TRANSFER (32 * LG_MIB)
#define LG_MAX_ZERO (256 * LG_MIB)
/* Beyond this an engine's cost is in the bytes, and a larger batch would only add latency. */
#define LG_MAX_MERGED_TRANSFER LG_MIB
/* Larger transfers run at the engine's full speed already, and would only flush the cache. */
#define LG_MAX_CACHED_REQUEST (256 * LG_KIB)

enum lg_kind {
    LG_READ,
    LG_WRITE,
    LG_ZERO,    /* the range reads as zeros, and keeps its space where the engine can */
    LG_DISCARD, /* the range reads as zeros, and gives back what space it can */
    LG_UPDATE,  /* reads the range, calls `modify` and writes it, with nothing in between */
    LG_FLUSH,   /* every completed write is durable */
    LG_MAP,     /* how far the range begins with data, or with a hole */
    LG_PROBE,   /* succeeds if a read could be served */
};

/*
 * The result is 0 or a negative errno:
 *   -EAGAIN     it did not run; send it again
 *   -ENOTCONN   the engine is out of reach or too slow; a write may have landed in part
 *   -EREMOTE    it did not run; send it to the gateway that owns the LUN
 *   -ECANCELED  `modify` declined, and nothing was written
 *   -ENODEV     the volume is missing, too small or in use, which someone must put right
 *   -ENOSPC     the store is full
 *   -EROFS      the disk is read-only
 *   -ERANGE     the range is not within the disk
 * Any other is the engine's report of a fault in the data.
 */
struct lg_request {
    enum lg_kind kind;
    struct lg_range range;
    struct lg_vector data; /* reads and writes: at least range.length bytes */
    int64_t deadline;      /* by which it is answered, on the host's clock */
    /*
     * For a step of a longer job: when the job arrived. A write is refused unless this gateway has
     * owned the LUN ever since. 0 for a request that stands alone.
     */
    int64_t origin_time;
    bool force; /* a read comes from the engine, and a write is durable, whatever the options */
    /* For an update. Changes the range's data in place, or returns false. */
    bool (*modify)(struct lg_request *request, void *data);
    /* Called exactly once, from lg_disk_run(). It may submit more. */
    void (*done)(struct lg_request *request, int result);

    /* The answer to a map: this many bytes, at least one, from the start of the range. */
    uint64_t extent_length;
    bool extent_is_hole;

    /* The disk's own. */
    GList link;
    int result;
    bool from_memory; /* answered from what only the owner may trust */
    int64_t arrival_time;
    uint64_t tenure;  /* the term of ownership in which it arrived */
    GQueue followers; /* reads that have taken their data from this write */
};

static inline bool lg_kind_writes(enum lg_kind kind)
{
    return kind == LG_WRITE || kind == LG_ZERO || kind == LG_DISCARD || kind == LG_UPDATE;
}

static inline bool lg_kind_moves_data(enum lg_kind kind)
{
    return kind == LG_READ || kind == LG_WRITE || kind == LG_UPDATE;
}

/* Moves a request that is in no list to the list of those awaiting `done`. */
void lg_request_finish(GQueue *finished, struct lg_request *request, int result);

/* Takes the first item off a list that is made of embedded links. NULL if there is none. */
static inline void *lg_list_pop(GQueue *list)
{
    GList *link = g_queue_pop_head_link(list);

    return link ? link->data : NULL;
}

/* Finishes the requests of a list whose deadline is `now` or earlier. */
void lg_requests_expire(GQueue *list, GQueue *finished, int64_t now, int result);
