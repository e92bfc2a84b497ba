#include "tests/sim/workload.h"

#define HOT_SECTORS 16

static struct worker {
    struct host *host;
    struct event burst;
    int64_t longest_pause;
    unsigned write_percent;
    bool trickling;
    bool has_written;
    /* A sequential reader, one read at a time. */
    unsigned stream_next, stream_step, stream_reads;
} workers[MAX_HOSTS];

static void issue(struct worker *worker, enum lg_kind kind, unsigned first, unsigned count)
{
    struct host *host = worker->host;
    /* A counter that a power loss could set back would prove nothing. */
    bool force = (kind == LG_UPDATE && setup.address.write_back) || one_in(8);

    if (kind != LG_UPDATE && lg_kind_writes(kind))
        first = MAX(first, COUNTERS);
    if (host->depth < HOST_DEPTH && first < host->sectors)
        host_issue(host, kind, first, MIN(count, host->sectors - first), force, NULL);
}

static bool wants_to_write(const struct worker *worker)
{
    return between(1, 100) <= worker->write_percent;
}

static enum lg_kind choose_kind(const struct worker *worker)
{
    if (!wants_to_write(worker))
        return one_in(12) ? LG_MAP : LG_READ;
    return !one_in(5) ? LG_WRITE : one_in(2) ? LG_ZERO : LG_DISCARD;
}

static void continue_stream(struct worker *worker)
{
    worker->stream_reads--;
    issue(worker, LG_READ, worker->stream_next, worker->stream_step);
    worker->stream_next += worker->stream_step;
    /* Into what is being read ahead. */
    if (wants_to_write(worker) && one_in(2))
        issue(worker, LG_WRITE, worker->stream_next + between(0, 40), between(1, 8));
}

/* Any host, through any gateway: the likeliest way to meet a cache that should not be trusted. */
static void read_back(const struct intent *intent)
{
    struct host *host = &hosts[between(0, setup.hosts - 1)];
    struct route *route = &host->routes[between(0, setup.gateways - 1)];

    if (route->usable && host->depth < HOST_DEPTH)
        host_issue(host, LG_READ, intent->first, intent->count, false, route->gateway);
}

static void succeeded(struct host *host, const struct intent *intent)
{
    struct worker *worker = &workers[host->index];

    worker->has_written |= intent->kind == LG_WRITE;
    if (lg_kind_writes(intent->kind) && !worker->trickling && one_in(3))
        read_back(intent);
    if (worker->stream_reads && intent->kind == LG_READ &&
        intent->first + intent->count == worker->stream_next)
        continue_stream(worker);
}

static void issue_mixture(struct worker *worker)
{
    bool in_a_row = one_in(4);
    enum lg_kind kind = choose_kind(worker);
    unsigned next = between(0, worker->host->sectors - 1);

    for (int left = spread(1, 8); left; left--) {
        unsigned count = spread(1, one_in(8) ? 32 : 8);

        if (!in_a_row) {
            kind = choose_kind(worker);
            next = between(0, one_in(4) ? worker->host->sectors - 1 : HOT_SECTORS - 1);
        }
        issue(worker, kind, next, count);
        next += count;
    }
}

static void burst(struct event *event)
{
    struct worker *worker = lg_container_of(event, struct worker, burst);

    if (worker->trickling) {
        issue(worker, LG_WRITE, between(0, HOT_SECTORS), 1);
        schedule(event, between(100 * MS, 2 * SECOND));
        return;
    }
    if (one_in(12)) {
        worker->stream_next = between(0, worker->host->sectors / 2);
        worker->stream_step = spread(2, 8);
        worker->stream_reads = between(4, 16);
        continue_stream(worker);
    } else if (one_in(6) && wants_to_write(worker)) {
        for (int left = between(1, 4); left; left--)
            issue(worker, LG_UPDATE, between(0, COUNTERS - 1), 1);
    } else {
        issue_mixture(worker);
    }
    if (one_in(setup.address.write_back ? 2 : 12) && wants_to_write(worker))
        issue(worker, LG_FLUSH, 0, 0);
    schedule(event, one_in(4) ? spread(MS, 20 * MS) : between(0, worker->longest_pause));
}

void workload_start(void)
{
    static const unsigned write_percents[] = {50, 80, 20, 0};

    for (unsigned i = 0; i < setup.hosts; i++) {
        workers[i] = (struct worker){.host = &hosts[i], .burst.fire = burst};
        workers[i].longest_pause = spread(700 * MS, 4 * SECOND);
        /* A host that only reads stays with a gateway that has lost the LUN. */
        workers[i].write_percent = write_percents[between(0, i ? 3 : 2)];
        hosts[i].succeeded = succeeded;
        schedule(&workers[i].burst, between(0, SECOND));
    }
}

void workload_surge(void)
{
    for (unsigned i = 0; i < setup.hosts; i++)
        hasten(&workers[i].burst, 0);
}

void workload_trickle(void)
{
    for (unsigned i = 0; i < setup.hosts; i++) {
        workers[i].trickling = true;
        workers[i].has_written = false;
    }
}

void workload_stop(void)
{
    for (unsigned i = 0; i < setup.hosts; i++) {
        cancel(&workers[i].burst);
        workers[i].stream_reads = 0;
    }
}

bool workload_has_written(void)
{
    bool all = true;

    for (unsigned i = 0; i < setup.hosts; i++)
        all &= workers[i].has_written;
    return all;
}
