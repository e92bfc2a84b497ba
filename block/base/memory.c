#include "block/base/memory.h"

#include <glib.h>
#include <stdlib.h>

/* A sanitizer sees only its own allocator, and cannot see the reuse of a pooled object. */
#ifdef LUNGATE_SANITIZED
#define tc_malloc malloc
#define tc_free free
#define MAX_SPARES 0
#else
#include <gperftools/tcmalloc.h>
#define MAX_SPARES 512
#endif

struct lg_spare {
    struct lg_spare *next;
};

void *lg_alloc(size_t size)
{
    void *memory = tc_malloc(size);

    if (!memory)
        g_error("out of memory for %zu bytes", size);
    return memory;
}

void lg_free(void *memory)
{
    tc_free(memory);
}

void *lg_pool_take(struct lg_pool *pool)
{
    struct lg_spare *spare = pool->spares;

    if (!spare)
        return lg_alloc(pool->size);
    pool->spares = spare->next;
    pool->spare_count--;
    return spare;
}

void lg_pool_give(struct lg_pool *pool, void *object)
{
    struct lg_spare *spare = object;

    if (pool->spare_count == MAX_SPARES) {
        lg_free(object);
        return;
    }
    spare->next = pool->spares;
    pool->spares = spare;
    pool->spare_count++;
}

void lg_pool_clear(struct lg_pool *pool)
{
    while (pool->spares)
        lg_free(lg_pool_take(pool));
}
