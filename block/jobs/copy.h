/*
 * Copies ranges within a disk or between disks, a few ordinary requests at a time, so that it takes
 * bounded memory and other I/O gets its turn. Holes and runs of zeros are discarded, not written.
 *
 * The work moves between the disks' threads. These calls are made on the thread behind `home`.
 */
#pragma once

#include "block/disk/handle.h"

/* Within one disk the ranges may overlap, and the result is that of memmove(). */
struct lg_copy_segment {
    struct lg_disk_handle *from;
    struct lg_disk_handle *to;
    uint64_t from_offset;
    uint64_t to_offset;
    uint64_t length;
};

struct lg_copy_outcome {
    int result;      /* the first failure, as for a request; -ENODEV if a disk has gone */
    bool wrote;      /* a destination may have changed */
    size_t segments; /* how many were finished */
};

struct lg_copy_order {
    const struct lg_copy_segment *segments; /* each is finished before the next begins */
    size_t segment_count;
    int64_t origin_time; /* these two are as in a request */
    int64_t deadline;
    struct lg_disk_handle *home;
    /* Called once, from a task. If a disk's thread stalls, that can be after the deadline. */
    void (*done)(void *context, struct lg_copy_outcome outcome);
    void *context;
};

/* Copies what it needs of the order. The handle is valid until `done`, or until it is abandoned. */
struct lg_copy *lg_copy_start(const struct lg_copy_order *order);
/*
 * No further request is submitted, and `done` is not called. A copy must have ended or been
 * abandoned before its home is shut.
 */
void lg_copy_abandon(struct lg_copy *copy);
