/*
 * All that the block layer needs from its surroundings: a clock, threads, a log and settings.
 * loop.h is the real one; tests supply their own and so control time and every race.
 */
#pragma once

#include <stdint.h>

/* Times are in microseconds. */
#define LG_MILLISECOND ((int64_t)1000)
#define LG_SECOND (1000 * LG_MILLISECOND)
#define LG_NEVER INT64_MAX

/* Belongs to the host from being handed over until `run` starts. */
struct lg_task {
    void (*run)(struct lg_task *task);
    struct lg_task *next;
};

enum lg_log_level {
    LG_LOG_ERROR,
    LG_LOG_NOTICE
};

struct lg_host {
    /* Monotonic, and keeps counting while the machine is suspended. Any thread. */
    int64_t (*now)(struct lg_host *host);
    /* Runs the task later on the disk's thread. Any thread. */
    void (*post)(struct lg_host *host, struct lg_task *task);
    /* Runs the task later on a thread where it may block. The disk's thread. */
    void (*offload)(struct lg_host *host, struct lg_task *task);
    /*
     * The changes to its export that this gateway has applied, as an export record lists them, for
     * g_free(). NULL if they cannot be read just now. Only for a LUN; in an offloaded task.
     */
    char *(*read_changes)(struct lg_host *host);
    /* The disk's thread. */
    void (*log)(struct lg_host *host, enum lg_log_level level, const char *message);
};
