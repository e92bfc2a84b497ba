#include "block/base/loop.h"

#include "block/base/memory.h"

#include <errno.h>
#include <glib.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

int64_t lg_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * LG_SECOND + now.tv_nsec / 1000;
}

static void run_task(void *data, void *unused G_GNUC_UNUSED)
{
    struct lg_task *task = data;

    task->run(task);
}

void lg_offload(struct lg_task *task)
{
    static GThreadPool *pool;

    /* No limit on threads: a call that hangs for one LUN must not hold up another's. */
    if (g_once_init_enter(&pool))
        g_once_init_leave(&pool, g_thread_pool_new(run_task, NULL, -1, FALSE, NULL));
    g_thread_pool_push(pool, task, NULL);
}

static int64_t host_now(struct lg_host *host G_GNUC_UNUSED)
{
    return lg_now();
}

static void host_offload(struct lg_host *host G_GNUC_UNUSED, struct lg_task *task)
{
    lg_offload(task);
}

static void host_post(struct lg_host *host, struct lg_task *task)
{
    struct lg_loop *loop = lg_container_of(host, struct lg_loop, host);

    loop->posters++;
    struct lg_task *newest = loop->inbox;
    do
        task->next = newest;
    while (!atomic_compare_exchange_weak(&loop->inbox, &newest, task));
    if (atomic_exchange(&loop->sleeping, false))
        eventfd_write(loop->wake_fd, 1);
    loop->posters--;
}

int lg_loop_init(struct lg_loop *loop)
{
    *loop = (struct lg_loop){
        .host = {.now = host_now, .post = host_post, .offload = host_offload},
        .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
    };
    return loop->wake_fd < 0 ? -errno : 0;
}

void lg_loop_clear(struct lg_loop *loop)
{
    while (loop->posters)
        sched_yield();
    close(loop->wake_fd);
}

static void run_inbox(struct lg_loop *loop)
{
    struct lg_task *oldest = NULL, *next;

    for (struct lg_task *task = atomic_exchange(&loop->inbox, NULL); task; task = next) {
        next = task->next;
        task->next = oldest;
        oldest = task;
    }
    for (struct lg_task *task = oldest; task; task = next) {
        next = task->next;
        task->run(task);
    }
}

bool lg_loop_turn(struct lg_loop *loop, int fd, int64_t until)
{
    struct pollfd fds[] = {{.fd = loop->wake_fd, .events = POLLIN}, {.fd = fd, .events = POLLIN}};

    /* Announce the sleep before the last look, so that a poster either is seen or wakes us. */
    loop->sleeping = true;
    if (!loop->inbox) {
        int64_t wait = CLAMP(until - lg_now(), 0, 60 * LG_SECOND);
        struct timespec timeout = {wait / LG_SECOND, wait % LG_SECOND * 1000};

        ppoll(fds, G_N_ELEMENTS(fds), &timeout, NULL);
    }
    loop->sleeping = false;
    if (fds[0].revents)
        eventfd_read(loop->wake_fd, &(eventfd_t){0});
    run_inbox(loop);
    return fds[1].revents != 0;
}
