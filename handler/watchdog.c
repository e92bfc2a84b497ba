#include "handler/watchdog.h"

#include "block/base/loop.h"
#include "handler/log.h"

#include <signal.h>
#include <time.h>

#define PROCESS_LIMIT_SECONDS 10
/* libgfapi can block one LUN's thread for a server's whole ping timeout; the others must live. */
#define THREAD_LIMIT (150 * LG_SECOND)

static GMutex lock;
static GList *clients;
/* The kernel delivers its SIGKILL even when no thread of ours can run. */
static timer_t timer;

static void set_timer(void)
{
    struct itimerspec time = {.it_value.tv_sec = clients ? PROCESS_LIMIT_SECONDS : 0};

    timer_settime(timer, 0, &time, NULL);
}

static bool a_thread_hangs(void)
{
    for (GList *link = clients; link; link = link->next) {
        if (lg_now() - ((struct watchdog_client *)link->data)->last_seen > THREAD_LIMIT)
            return true;
    }
    return false;
}

static void *watch(void *unused G_GNUC_UNUSED)
{
    for (bool warned = false;; g_usleep(LG_SECOND)) {
        g_mutex_lock(&lock);
        bool hung = a_thread_hangs();

        if (!hung)
            set_timer();
        g_mutex_unlock(&lock);
        if (hung && !warned)
            log_message(LG_LOG_ERROR, NULL,
                        "a LUN that has other gateways hangs; ending the daemon");
        warned = hung;
    }
    return NULL;
}

/* With the lock held. */
static bool start(void)
{
    static bool started;
    struct sigevent kill_us = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};

    if (!started && timer_create(CLOCK_MONOTONIC, &kill_us, &timer) == 0) {
        started = true;
        g_thread_unref(g_thread_new("lungate-watch", watch, NULL));
    }
    return started;
}

void watchdog_feed(struct watchdog_client *client, bool armed, int64_t now)
{
    atomic_store_explicit(&client->last_seen, now, memory_order_relaxed);
    if (armed == client->armed)
        return;

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);

    if (!start())
        return;
    client->armed = armed;
    clients = armed ? g_list_prepend(clients, client) : g_list_remove(clients, client);
    set_timer();
}
