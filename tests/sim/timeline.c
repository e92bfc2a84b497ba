#include "tests/sim/timeline.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#define MAX_PENDING 4096
/* Far more than any run needs, so that one that spins is a failure and not a hang. */
#define MAX_EVENTS 5000000
#define MAX_CPU_SECONDS 20

int64_t true_time;
bool tracing;

/* A binary heap, from index 1. */
static struct event *heap[MAX_PENDING];
static unsigned pending;
static uint64_t scheduled;
static uint64_t random_state;
static GPtrArray *allocations;
static char repeat_hint[128];

/* Also for the block layer's own assertions, for the sanitizers, and for an endless loop. */
static void name_the_run(int signal_number G_GNUC_UNUSED)
{
    _exit(write(STDERR_FILENO, repeat_hint, strlen(repeat_hint)) < 0 ? 2 : 1);
}

#ifdef __SANITIZE_ADDRESS__
const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "abort_on_error=1";
}

const char *__ubsan_default_options(void);
const char *__ubsan_default_options(void)
{
    return "abort_on_error=1";
}
#endif

void timeline_start(uint64_t seed, const char *name)
{
    if (!*repeat_hint) {
        signal(SIGABRT, name_the_run);
        signal(SIGVTALRM, name_the_run);
#ifndef __SANITIZE_ADDRESS__
        signal(SIGSEGV, name_the_run);
#endif
    }
    g_snprintf(repeat_hint, sizeof(repeat_hint), "to see it: lungate-sim %s --trace\n", name);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_sec = MAX_CPU_SECONDS}, NULL);
    true_time = 0;
    scheduled = 0;
    random_state = seed * 0xd1342543de82ef95;
    allocations = g_ptr_array_new_with_free_func(g_free);
}

void timeline_end(void)
{
    while (pending)
        cancel(heap[pending]);
    g_ptr_array_unref(allocations);
}

void *run_alloc(size_t size)
{
    void *memory = g_malloc0(size);

    g_ptr_array_add(allocations, memory);
    return memory;
}

static bool is_before(const struct event *a, const struct event *b)
{
    return a->time != b->time ? a->time < b->time : a->order < b->order;
}

static void put(struct event *event, unsigned slot)
{
    heap[slot] = event;
    event->slot = slot;
}

static void sift(struct event *event, unsigned slot)
{
    for (; slot > 1 && is_before(event, heap[slot / 2]); slot /= 2)
        put(heap[slot / 2], slot);
    for (unsigned child; (child = 2 * slot) <= pending; slot = child) {
        child += child < pending && is_before(heap[child + 1], heap[child]);
        if (!is_before(heap[child], event))
            break;
        put(heap[child], slot);
    }
    put(event, slot);
}

void schedule(struct event *event, int64_t delay)
{
    require(pending + 1 < MAX_PENDING && scheduled < MAX_EVENTS, "something spins");
    event->time = true_time + MAX(delay, 0);
    event->order = scheduled++;
    sift(event, event->slot ?: ++pending);
}

void hasten(struct event *event, int64_t delay)
{
    if (!event->slot || event->time > true_time + delay)
        schedule(event, delay);
}

void cancel(struct event *event)
{
    if (!event->slot)
        return;

    struct event *last = heap[pending--];

    if (last != event)
        sift(last, event->slot);
    event->slot = 0;
}

static bool fire_next(int64_t end)
{
    struct event *event = heap[1];

    if (!pending || event->time > end)
        return false;
    cancel(event);
    true_time = event->time;
    event->fire(event);
    return true;
}

void run_for(int64_t duration)
{
    int64_t end = true_time + duration;

    while (fire_next(end))
        continue;
    true_time = end;
}

void run_until(bool (*reached)(void), int64_t limit, const char *awaited)
{
    for (int64_t end = true_time + limit; !reached();)
        require(fire_next(end), "waited %d s in vain for %s", (int)(limit / SECOND), awaited);
}

/* SplitMix64: seeding glib's generator would cost more than a short run. */
static uint64_t next_random(void)
{
    uint64_t value = random_state += 0x9e3779b97f4a7c15;

    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

int64_t between(int64_t low, int64_t high)
{
    return low + (int64_t)((unsigned __int128)next_random() * (uint64_t)(high - low + 1) >> 64);
}

int64_t spread(int64_t low, int64_t high)
{
    int64_t base = low << between(0, g_bit_storage((high - 1) / low) - 1);

    return between(base, MIN(2 * base, high));
}

bool one_in(unsigned count)
{
    return between(1, count) == 1;
}

static void print_line(FILE *stream, const char *prefix, const char *format, va_list arguments)
{
    g_autofree char *text = g_strdup_vprintf(format, arguments);

    fprintf(stream, "%10.6f %s%s\n", (double)true_time / SECOND, prefix, text);
    fflush(stream);
}

void print_trace(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print_line(stdout, "", format, arguments);
    va_end(arguments);
}

void fail(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print_line(stderr, "FAILED: ", format, arguments);
    va_end(arguments);
    abort();
}
