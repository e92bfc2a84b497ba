/*
 * Zeroes, discards or patterns ranges of any size, a few ordinary requests at a time, so that it
 * takes bounded memory and other I/O gets its turn. The disk's thread.
 */
#pragma once

#include "block/disk.h"

struct lg_fill_order {
    enum lg_kind kind; /* LG_ZERO, LG_DISCARD, or LG_WRITE to repeat the pattern */
    const struct lg_range *ranges;
    size_t range_count;
    const void *pattern;
    size_t pattern_size; /* a power of two, up to 1 MiB, that divides every range's length */
    int64_t origin_time; /* these two are as in a request */
    int64_t deadline;
    /* Called once, from lg_disk_run(), with the first failure if there was one. */
    void (*done)(void *context, int result);
    void *context;
};

/* Copies what it needs of the order. */
void lg_fill(struct lg_disk *disk, const struct lg_fill_order *order);
