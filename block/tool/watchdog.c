#include "block/tool/watchdog.h"

#include "block/base/loop.h"
#include "block/tool/report.h"

#include <signal.h>

#define TICK_NANOSECONDS 100000000
/* Signals closer together than this are one request, passed on by a shell or by sudo. */
#define REPEAT_GAP LG_SECOND
#define MAX_STORES 2

struct store {
    const struct lg_engine *engine;
    struct lg_address address;
    _Atomic int64_t answer_time;
    atomic_bool asking;
    int64_t question_time;
};

static struct store stores[MAX_STORES];
static atomic_uint store_count;
static int64_t limit;
static _Atomic int64_t feed_time;
static sigset_t signals;
static _Atomic int64_t signal_time;
static GMutex epilogue_lock;
static char *epilogue;

static void *ask(void *data)
{
    struct store *store = data;
    g_autoptr(GError) error = NULL;
    struct lg_volume *volume;

    if (store->engine->open(&store->address, &volume, &error) == 0) {
        store->engine->get_size(volume, &(uint64_t){0}, &error);
        store->engine->close(volume);
    }
    /* That there is no such volume is an answer too. */
    if (!error || error->code != ENOTCONN)
        store->answer_time = lg_now();
    store->asking = false;
    return NULL;
}

G_NORETURN static void give_up(GError *error)
{
    g_mutex_lock(&epilogue_lock);
    report_abort(g_error_new(LG_ERROR, error->code, "%s%s", error->message, epilogue ?: ""));
}

static void look_at(struct store *store, int64_t now)
{
    int64_t fed = feed_time, answered = store->answer_time;
    int64_t heard = MAX(fed, answered);

    if (now - heard >= limit)
        give_up(g_error_new(LG_ERROR, ENOTCONN, "%s: the store has not answered for %d s",
                            store->address.location, (int)(limit / LG_SECOND)));
    if (now - MAX(heard, store->question_time) >= limit / 4 && !store->asking) {
        store->asking = true;
        store->question_time = now;
        g_thread_unref(g_thread_new("probe", ask, store));
    }
}

static void *watch(void *unused G_GNUC_UNUSED)
{
    for (;;) {
        bool signalled =
            sigtimedwait(&signals, NULL, &(struct timespec){.tv_nsec = TICK_NANOSECONDS}) > 0;
        bool resumed = !signalled && errno == EINTR;
        int64_t now = lg_now();

        /* Time that the process spent stopped, as by Ctrl-Z, is not the store's fault. */
        if (resumed)
            feed_time = now;
        if (signalled && !signal_time)
            signal_time = now;
        else if (signalled && now - signal_time > REPEAT_GAP)
            give_up(g_error_new(LG_ERROR, ERROR_INTERRUPTED, "interrupted twice"));
        for (unsigned i = 0; i < store_count; i++)
            look_at(&stores[i], now);
    }
    return NULL;
}

void watchdog_start(int seconds)
{
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP};

    limit = seconds * LG_SECOND;
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    sigemptyset(&signals);
    for (size_t i = 0; i < G_N_ELEMENTS(endings); i++) {
        struct sigaction action;

        /* What nohup has set to be ignored stays so. */
        if (sigaction(endings[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&signals, endings[i]);
    }
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    g_thread_unref(g_thread_new("watchdog", watch, NULL));
}

void watchdog_watch(const struct lg_engine *engine, const struct lg_address *address)
{
    g_assert(store_count < MAX_STORES);

    struct store *store = &stores[store_count];

    store->engine = engine;
    store->address = *address;
    store->address.readonly = true;
    watchdog_feed();
    store_count++;
}

void watchdog_feed(void)
{
    feed_time = lg_now();
}

void watchdog_set_epilogue(const char *text)
{
    g_mutex_lock(&epilogue_lock);
    g_free(epilogue);
    epilogue = g_strdup(text);
    g_mutex_unlock(&epilogue_lock);
}

int watchdog_check_signals(GError **error)
{
    return signal_time ? lg_fail(error, ERROR_INTERRUPTED, "interrupted") : 0;
}
