/*
 * Memory for the I/O path, from tcmalloc whether or not the process has it preloaded.
 * It must never be given to free() or g_free(), nor theirs to lg_free(): that aborts.
 * Running out of memory aborts too, as it does in glib.
 */
#pragma once

#include <stddef.h>

/* Any thread. The contents are undefined. */
void *lg_alloc(size_t size);
void lg_free(void *memory);

/* Spare objects of one size, for one thread. Zero it and set `size` to start. */
struct lg_pool {
    size_t size;
    size_t spare_count;
    struct lg_spare *spares;
};

/* The contents are undefined. */
void *lg_pool_take(struct lg_pool *pool);
void lg_pool_give(struct lg_pool *pool, void *object);
void lg_pool_clear(struct lg_pool *pool);

#define lg_container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
