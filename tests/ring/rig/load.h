/*
 * A load generator that addresses a ring as fio addresses one device. Every job starts at offset
 * 0. A sequential job has one cursor for reads and one for writes, which wrap on their own; a
 * random job visits every block once in each pass.
 *
 * scripts/lab/ring_native.py mirrors both structs.
 */
#ifndef LUNGATE_RIG_LOAD_H
#define LUNGATE_RIG_LOAD_H

#include <stdbool.h>
#include <stdint.h>

#include "ring.h"

struct load_spec {
    uint64_t size;
    uint64_t seed;
    double ramp_seconds;
    double seconds; /* 0: each job moves `size` bytes instead */
    uint32_t bs;
    uint32_t iodepth;
    uint32_t numjobs;
    uint32_t read_percent;
    uint32_t block_size; /* the LUN's */
    int32_t daemon_pid;
    int32_t timeout_ms;
    bool random;
    /*
     * Write the whole range first and read it all back last. Every read must return the last write
     * submitted before it, which holds only for a handler that keeps overlapping commands in order.
     */
    bool verify;
};

/* Figures for the time after the ramp. */
struct load_result {
    uint64_t commands;
    double seconds;
    double p99_seconds;
    double daemon_cpu_seconds;
    char error[256];
};

/* Runs on the calling thread, on an idle ring. Returns false with the first failure in `error`. */
bool load_run(struct ring *ring, const struct load_spec *spec, struct load_result *result);

#endif
