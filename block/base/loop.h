/* The real host: one thread that sleeps until it has tasks to run. */
#pragma once

#include "block/base/host.h"

#include <stdatomic.h>
#include <stdbool.h>

struct lg_loop {
    struct lg_host host; /* the owner sets host.log */
    _Atomic(struct lg_task *) inbox;
    atomic_bool sleeping;
    atomic_int posters; /* threads inside post(), which still need wake_fd */
    int wake_fd;
};

/* Returns 0 or a negative errno. */
int lg_loop_init(struct lg_loop *loop);
/* No task may be outstanding. */
void lg_loop_clear(struct lg_loop *loop);

/*
 * Sleeps until a task is posted, `fd` (unless -1) is readable or the clock reaches `until`, and
 * runs the posted tasks in order. Returns whether `fd` is readable. The loop's own thread.
 */
bool lg_loop_turn(struct lg_loop *loop, int fd, int64_t until);

/* The clock of every real host. Any thread. */
int64_t lg_now(void);
/* Runs the task on a shared thread where it may block. Any thread. */
void lg_offload(struct lg_task *task);
