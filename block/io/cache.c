#include "block/io/cache.h"

#include "block/base/memory.h"

#include <string.h>

#define SECTOR 512
#define PAGE 4096
/* With its header and its place in the table. */
#define PAGE_COST (PAGE + 96)

struct page {
    uint64_t index;
    char *data;
    GList link;
    /* One bit for each sector. */
    uint8_t valid;
    uint8_t seen; /* a host has read it */
    bool reused;
    bool proven;
    bool speculative;
};

/* The part of a range that lies in one page. */
struct slice {
    uint64_t index;
    uint32_t start; /* in the page */
    uint32_t length;
    uint64_t done; /* bytes of the range before it */
};

static bool next_slice(struct lg_range range, struct slice *slice)
{
    slice->done += slice->length;

    uint64_t offset = range.offset + slice->done;

    slice->index = offset / PAGE;
    slice->start = offset % PAGE;
    slice->length = MIN(range.length - slice->done, PAGE - slice->start);
    return slice->length > 0;
}

static uint8_t sectors_between(unsigned first, unsigned end)
{
    return end > first ? (1U << end) - (1U << first) : 0;
}

static uint8_t sectors_touched(struct slice slice)
{
    return sectors_between(slice.start / SECTOR,
                           (slice.start + slice.length + SECTOR - 1) / SECTOR);
}

static uint8_t sectors_covered(struct slice slice)
{
    return sectors_between((slice.start + SECTOR - 1) / SECTOR,
                           (slice.start + slice.length) / SECTOR);
}

static struct page *find(const struct lg_cache *cache, uint64_t index)
{
    return cache->pages ? g_hash_table_lookup(cache->pages, &index) : NULL;
}

static guint hash_index(const void *index)
{
    return *(const uint64_t *)index * 0x9e3779b97f4a7c15 >> 32;
}

void lg_cache_init(struct lg_cache *cache, struct lg_cache_budget *budget, uint64_t limit)
{
    *cache = (struct lg_cache){.budget = budget, .limit = budget ? MIN(limit, budget->limit) : 0};
}

uint64_t lg_cache_bytes(const struct lg_cache *cache)
{
    return (uint64_t)(cache->probation.length + cache->proven.length) * PAGE_COST;
}

static void take_out(struct lg_cache *cache, struct page *page)
{
    if (page->speculative && !page->seen)
        cache->wasted_bytes += PAGE;
    g_queue_unlink(page->proven ? &cache->proven : &cache->probation, &page->link);
    g_hash_table_remove(cache->pages, page);
}

static void drop(struct lg_cache *cache, struct page *page)
{
    take_out(cache, page);
    lg_free(page->data);
    lg_free(page);
    cache->budget->used -= PAGE_COST;
}

/* The cache must not be empty. */
static struct page *choose_victim(struct lg_cache *cache)
{
    for (;;) {
        /* Probation keeps a quarter, so that what is read ahead lasts until it is read. */
        GQueue *list =
            cache->probation.length * 3 > cache->proven.length ? &cache->probation : &cache->proven;
        struct page *page = list->head->data;

        if (!page->reused)
            return page;
        page->reused = false;
        page->proven = true;
        g_queue_push_tail_link(&cache->proven, g_queue_pop_head_link(list));
    }
}

void lg_cache_empty(struct lg_cache *cache)
{
    if (!cache->pages)
        return;
    while (lg_cache_bytes(cache))
        drop(cache, (cache->probation.head ?: cache->proven.head)->data);
    g_clear_pointer(&cache->pages, g_hash_table_unref);
    cache->budget->users--;
}

static uint64_t fair_share(const struct lg_cache *cache)
{
    return cache->budget->limit / MAX(cache->budget->users, 1);
}

static bool spend(struct lg_cache *cache)
{
    struct lg_cache_budget *budget = cache->budget;
    uint_fast64_t used = budget->used;

    if (lg_cache_bytes(cache) + PAGE_COST > cache->limit)
        return false;
    while (used + PAGE_COST <= budget->limit) {
        if (atomic_compare_exchange_weak(&budget->used, &used, used + PAGE_COST))
            return true;
    }
    if (lg_cache_bytes(cache) + PAGE_COST <= fair_share(cache))
        budget->complaints++;
    return false;
}

/* NULL if there is no memory for it. */
static struct page *add(struct lg_cache *cache, uint64_t index)
{
    struct page *page;

    if (!cache->pages) {
        cache->pages = g_hash_table_new(hash_index, g_int64_equal);
        cache->budget->users++;
    }
    if (spend(cache)) {
        page = lg_alloc(sizeof(*page));
        page->data = lg_alloc(PAGE);
    } else if (lg_cache_bytes(cache)) {
        page = choose_victim(cache);
        take_out(cache, page);
    } else {
        return NULL;
    }
    *page = (struct page){.index = index, .data = page->data, .link.data = page};
    g_queue_push_tail_link(&cache->probation, &page->link);
    g_hash_table_add(cache->pages, page);
    return page;
}

bool lg_cache_holds(const struct lg_cache *cache, struct lg_range range)
{
    for (struct slice slice = {0}; next_slice(range, &slice);) {
        const struct page *page = find(cache, slice.index);

        if (!page || sectors_touched(slice) & ~page->valid)
            return false;
    }
    return true;
}

/* Reading through a page in small steps is one use of it, not several. */
static void note_read(struct page *page, struct slice slice)
{
    page->reused |= (page->seen & sectors_touched(slice)) != 0;
    page->seen |= sectors_touched(slice);
}

void lg_cache_read(struct lg_cache *cache, struct lg_range range, struct lg_vector to)
{
    for (struct slice slice = {0}; next_slice(range, &slice);) {
        struct page *page = find(cache, slice.index);

        note_read(page, slice);
        lg_scatter(to, slice.done, page->data + slice.start, slice.length);
    }
}

void lg_cache_store(struct lg_cache *cache, struct lg_range range, const void *data,
                    enum lg_cache_source source)
{
    if (!cache->limit)
        return;
    for (struct slice slice = {0}; next_slice(range, &slice);) {
        struct page *page = find(cache, slice.index);

        if (!page && source != LG_CACHE_WRITE_AROUND && (page = add(cache, slice.index)))
            page->speculative = source == LG_CACHE_READ_AHEAD;
        if (!page)
            continue;
        memcpy(page->data + slice.start, (const char *)data + slice.done, slice.length);
        page->valid |= sectors_covered(slice);
        if (source == LG_CACHE_READ)
            note_read(page, slice);
    }
}

void lg_cache_forget(struct lg_cache *cache, struct lg_range range)
{
    for (struct slice slice = {0}; cache->pages && next_slice(range, &slice);) {
        struct page *page = find(cache, slice.index);

        if (page && !(page->valid &= ~sectors_touched(slice)))
            drop(cache, page);
    }
}

void lg_cache_share(struct lg_cache *cache)
{
    if (!cache->pages || cache->complaints_seen == cache->budget->complaints)
        return;
    cache->complaints_seen = cache->budget->complaints;

    /* A step at a time, since the others may need less than their share. */
    uint64_t goal = MAX(fair_share(cache), lg_cache_bytes(cache) / 4 * 3);

    while (lg_cache_bytes(cache) > goal)
        drop(cache, choose_victim(cache));
}
