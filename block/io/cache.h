/*
 * A disk's copy in RAM of what the engine holds. The disk's thread; only the budget is shared.
 * It knows nothing of ownership or order: the disk says what to keep, and when to trust it.
 *
 * New pages are on probation, and only those that are read twice are kept for longer. So a scan,
 * or a flood of writes, pushes out nothing but itself.
 */
#pragma once

#include "block/base/bytes.h"

#include <glib.h>
#include <stdatomic.h>

/* What all of a gateway's caches share. Any thread. Zero it and set `limit`. */
struct lg_cache_budget {
    uint64_t limit;
    atomic_uint_fast64_t used;
    atomic_uint users;
    atomic_uint complaints; /* by caches that found it spent, while below their share */
};

struct lg_cache {
    struct lg_cache_budget *budget;
    uint64_t limit;
    GHashTable *pages; /* NULL while it is empty */
    GQueue probation;
    GQueue proven;
    unsigned complaints_seen;
    uint64_t wasted_bytes; /* read ahead, and dropped unread */
};

/* With no budget or a limit of 0, it keeps nothing. */
void lg_cache_init(struct lg_cache *cache, struct lg_cache_budget *budget, uint64_t limit);
/* Frees all of its memory. It can be used again. */
void lg_cache_empty(struct lg_cache *cache);
uint64_t lg_cache_bytes(const struct lg_cache *cache);

bool lg_cache_holds(const struct lg_cache *cache, struct lg_range range);
/* The cache must hold the range. */
void lg_cache_read(struct lg_cache *cache, struct lg_range range, struct lg_vector to);

enum lg_cache_source {
    LG_CACHE_READ,
    LG_CACHE_READ_AHEAD,
    LG_CACHE_WRITE,
    LG_CACHE_WRITE_AROUND, /* changes the pages that it has, and takes no new ones */
};

/* `data` is what the engine holds in the range now. */
void lg_cache_store(struct lg_cache *cache, struct lg_range range, const void *data,
                    enum lg_cache_source source);
void lg_cache_forget(struct lg_cache *cache, struct lg_range range);

/* Gives memory back if it has more than its share and others are short. Call it now and then. */
void lg_cache_share(struct lg_cache *cache);
