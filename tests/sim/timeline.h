/* True time, chance and the verdict of one run. The whole simulator is on one thread. */
#pragma once

#include "block/base/host.h"
#include "block/base/memory.h"

#include <glib.h>
#include <stdbool.h>

#define MS LG_MILLISECOND
#define SECOND LG_SECOND

/* Zero it and set `fire`. */
struct event {
    void (*fire)(struct event *event);
    int64_t time;
    uint64_t order;
    unsigned slot; /* 0 unless it is pending */
};

extern int64_t true_time;
extern bool tracing;

/* `name` is the option that repeats the run. */
void timeline_start(uint64_t seed, const char *name);
void timeline_end(void);
/* Zeroed memory that lasts until the run ends. */
void *run_alloc(size_t size);

/* Moves the event if it is pending. */
void schedule(struct event *event, int64_t delay);
/* The same, but never to a later time. */
void hasten(struct event *event, int64_t delay);
void cancel(struct event *event);
void run_for(int64_t duration);
/* Fails the run, naming what it `awaited`, if that takes longer than `limit`. */
void run_until(bool (*reached)(void), int64_t limit, const char *awaited);

/* Both ends are included. */
int64_t between(int64_t low, int64_t high);
/* As likely to be in any power of two as in another. */
int64_t spread(int64_t low, int64_t high);
bool one_in(unsigned count);

G_GNUC_PRINTF(1, 2) void print_trace(const char *format, ...);
#define trace(...) (tracing ? print_trace(__VA_ARGS__) : (void)0)

G_GNUC_PRINTF(1, 2) G_GNUC_NORETURN void fail(const char *format, ...);
#define require(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))
