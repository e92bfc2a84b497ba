#include "tests/sim/initiator.h"

#include <string.h>

struct io {
    GList link;
    struct host *host;
    struct route *route;     /* where the next attempt goes, or the present one has gone */
    struct attempt *attempt; /* NULL between attempts, and once the gateway has lost it */
    bool in_flight;
    struct event event; /* the timeout, or the next attempt */
    struct intent intent;
};

struct attempt {
    struct command command;
    struct io *io; /* NULL once the login has died */
    struct route *route;
    struct iovec part;
};

struct host hosts[MAX_HOSTS];

static const char *const kinds[] = {"read",   "write", "zero", "discard",
                                    "update", "flush", "map",  "probe"};

static void trace_io(const struct io *io, const char *what, int result)
{
    const struct intent *intent = &io->intent;

    trace("h%u: #%u %s%s %u+%u via g%u %s %d", io->host->index, intent->number,
          intent->force ? "forced " : "", kinds[intent->kind], intent->first, intent->count,
          io->route->gateway->index, what, result);
}

static void free_io(struct io *io)
{
    if (io->intent.kind == LG_PROBE)
        io->route->probing = false;
    else
        io->host->depth--;
    if (io->attempt)
        io->attempt->io = NULL;
    cancel(&io->event);
    g_queue_unlink(&io->host->ios, &io->link);
    g_free(io);
}

static void retry(struct io *io, struct route *route, int64_t delay)
{
    if (io->attempt)
        io->attempt->io = NULL;
    io->attempt = NULL;
    io->in_flight = false;
    io->route = route;
    schedule(&io->event, delay);
}

static void end_login(struct route *route)
{
    trace("h%u: gives up its login to g%u", route->host->index, route->gateway->index);
    route->logged_in = route->usable = false;
    gateway_set_login(route->gateway, route->host->index, false);
    for (GList *link = route->host->ios.head, *next; link; link = next) {
        struct io *io = link->data;

        next = link->next;
        if (io->route == route && io->intent.kind == LG_PROBE)
            free_io(io);
        else if (io->route == route)
            retry(io, NULL, spread(50, 10 * MS));
    }
}

static void probe(struct route *route)
{
    if (route->logged_in && !route->probing) {
        route->probing = true;
        host_issue(route->host, LG_PROBE, 0, 0, false, route->gateway);
    }
}

static void ask_another_gateway(struct route *failed)
{
    struct route *routes = failed->host->routes;

    for (struct route *route = routes; route < routes + setup.gateways; route++) {
        if (route != failed && route->usable) {
            probe(route);
            return;
        }
    }
}

/* The simulator's assumption: a paused owner's only host has left it before anyone writes. */
static void leave_paused_gateways(const struct gateway *writer)
{
    for (unsigned i = 0; i < setup.gateways; i++) {
        if (&gateways[i] == writer || !gateway_trusts_a_stopped_clock(&gateways[i]))
            continue;
        for (unsigned j = 0; j < setup.hosts; j++)
            end_login(&hosts[j].routes[i]);
    }
}

static void probed(struct route *route, int result)
{
    struct host *host = route->host;
    uint16_t optimized = gateway_report_groups(route->gateway);

    route->usable = result == 0 || setup.strict_hosts;
    route->optimized = optimized == route->gateway->settings.group;
    for (unsigned i = 0; setup.strict_hosts && optimized && i < setup.gateways; i++)
        host->routes[i].optimized = optimized == gateways[i].settings.group;
    host->sectors = MAX(host->sectors, lg_disk_size(gateway_disk(route->gateway)) / SECTOR);
    for (GList *link = host->ios.head; link && route->usable; link = link->next) {
        struct io *io = link->data;

        if (!io->event.slot)
            schedule(&io->event, spread(50, 10 * MS));
    }
}

static void answered(struct io *io, const struct attempt *attempt, int result)
{
    const struct lg_request *request = &attempt->command.request;
    struct host *host = io->host;

    trace_io(io, "gets", result);
    if (io->intent.kind == LG_PROBE) {
        probed(io->route, result);
    } else if (result == -EAGAIN) {
        retry(io, io->route, spread(30 * MS, 500 * MS));
        return;
    } else if (setup.strict_hosts &&
               (result == -ENOTCONN || result == -ENODEV || result == -EREMOTE)) {
        if (result != -ENODEV)
            ask_another_gateway(io->route);
        retry(io, NULL, spread(200 * MS, 2 * SECOND));
        return;
    } else if (result == -ENOTCONN || result == -ENODEV || result == -EREMOTE) {
        io->route->usable = false;
        retry(io, NULL, spread(50, 10 * MS));
        return;
    } else if (result) {
        /* A gateway may not yet know of growth. */
        require(result == -EIO || result == -ENOSPC ||
                    (result == -ERANGE && lg_range_end(request->range) > FIRST_SECTORS * SECTOR),
                "an answer that nothing explains: %d", result);
        reference_abandon(&io->intent);
        host->failures++;
    } else {
        if (lg_kind_writes(io->intent.kind))
            leave_paused_gateways(io->route->gateway);
        reference_succeed(&io->intent, attempt->part.iov_base,
                          request->extent_is_hole ? request->extent_length / SECTOR : 0);
        if (host->succeeded)
            host->succeeded(host, &io->intent);
    }
    free_io(io);
}

static void command_ended(struct command *command, int result)
{
    struct attempt *attempt = lg_container_of(command, struct attempt, command);
    struct io *io = attempt->io;

    attempt->route->commands--;
    if (io)
        io->attempt = NULL;
    if (io && result != COMMAND_LOST &&
        gateway_is_reachable(attempt->route->gateway, io->host->index))
        answered(io, attempt, result);
    else
        trace("g%u: nobody hears the answer %d to a %s", attempt->route->gateway->index, result,
              kinds[command->request.kind]);
    g_free(attempt->part.iov_base);
    g_free(attempt);
}

static bool increment(struct lg_request *request, void *data)
{
    struct stamp *stamp = data;

    *stamp_at(request->data.parts->iov_base, 0) = *stamp;
    *stamp = (struct stamp){stamp->value + 1, request->range.offset / SECTOR};
    return true;
}

static void send_attempt(struct io *io)
{
    const struct intent *intent = &io->intent;
    struct attempt *attempt = g_new(struct attempt, 1);
    unsigned sectors = lg_kind_moves_data(intent->kind) ? intent->count : 0;

    *attempt = (struct attempt){
        .command.request = {.kind = intent->kind,
                            .range = {intent->first * SECTOR, intent->count * SECTOR},
                            .data = {&attempt->part, 1},
                            .force = intent->force,
                            .modify = increment},
        .command.ended = command_ended,
        .io = io,
        .route = io->route,
        .part = {g_malloc(sectors * SECTOR), sectors * SECTOR},
    };
    /* A read's buffer starts as what no sector holds. */
    for (unsigned i = 0; i < sectors; i++)
        *stamp_at(attempt->part.iov_base, i) = (struct stamp){
            intent->number, intent->kind == LG_WRITE ? intent->first + i : MAX_SECTORS};
    io->attempt = attempt;
    io->in_flight = true;
    io->route->commands++;
    schedule(&io->event, setup.host_timeout);
    trace_io(io, "sent", 0);
    gateway_receive(io->route->gateway, io->host->index, &attempt->command);
}

/* Paths of one priority form a group, and share the load. A strict host takes the first. */
static struct route *choose_route(struct host *host)
{
    unsigned start = setup.strict_hosts ? 0 : between(0, setup.gateways - 1);
    struct route *best = NULL;

    for (unsigned i = 0; i < setup.gateways; i++) {
        struct route *route = &host->routes[(start + i) % setup.gateways];

        if (route->usable && (!best || route->optimized > best->optimized))
            best = route;
    }
    return best;
}

/* Linux hosts' checkers stand in for these. */
static bool meets_unit_attention(struct route *route)
{
    if (!setup.strict_hosts || route->news == route->gateway->news ||
        !gateway_is_reachable(route->gateway, route->host->index))
        return false;
    route->news = route->gateway->news;
    return true;
}

static void advance(struct event *event)
{
    struct io *io = lg_container_of(event, struct io, event);

    if (io->in_flight) {
        end_login(io->route);
        return;
    }
    if (!io->route || !io->route->logged_in)
        io->route = choose_route(io->host);
    if (!io->route)
        return;
    if (io->intent.kind != LG_PROBE && meets_unit_attention(io->route)) {
        probe(io->route);
        retry(io, NULL, spread(10 * MS, 500 * MS));
    } else {
        send_attempt(io);
    }
}

void host_issue(struct host *host, enum lg_kind kind, unsigned first, unsigned count, bool force,
                struct gateway *gateway)
{
    struct io *io = g_new(struct io, 1);

    /* The floors are large, and most of them are never needed. */
    memset(io, 0, offsetof(struct io, intent.floor));
    io->link.data = io;
    io->host = host;
    io->route = gateway ? &host->routes[gateway->index] : NULL;
    io->event.fire = advance;
    io->intent.kind = kind;
    io->intent.first = first;
    io->intent.count = count;
    io->intent.force = force;
    if (kind != LG_PROBE) {
        reference_begin(&io->intent);
        host->depth++;
    }
    g_queue_push_tail_link(&host->ios, &io->link);
    schedule(&io->event, one_in(2) ? 0 : spread(10, 4 * MS));
}

static void check_routes(struct event *event)
{
    struct host *host = lg_container_of(event, struct host, check);
    bool healthy = true;

    for (struct route *route = host->routes; route < host->routes + setup.gateways; route++) {
        bool reachable = gateway_is_reachable(route->gateway, host->index);

        /* LIO lets a new login in only when the last one's commands have been answered. */
        if (!route->logged_in && !route->commands && reachable) {
            route->logged_in = true;
            gateway_set_login(route->gateway, host->index, true);
        }
        /* For a strict host, the last stands for iSCSI's pings, which end a dead login. */
        if (!setup.strict_hosts || !route->usable || !reachable)
            probe(route);
        healthy &= route->usable;
    }
    /* multipathd looks four times as often at a path that has failed. */
    schedule(event, setup.check_interval / (healthy ? 1 : 4) + between(0, 100 * MS));
}

void host_mislead(struct host *host, const struct gateway *gateway)
{
    trace("h%u: FAULT takes g%u for the owner", host->index, gateway->index);
    for (unsigned i = 0; i < setup.gateways; i++)
        host->routes[i].optimized = i == gateway->index;
}

void hosts_start(void)
{
    for (unsigned i = 0; i < setup.hosts; i++) {
        hosts[i] = (struct host){.index = i, .sectors = FIRST_SECTORS, .check.fire = check_routes};
        for (unsigned j = 0; j < setup.gateways; j++)
            hosts[i].routes[j] = (struct route){.host = &hosts[i], .gateway = &gateways[j]};
        schedule(&hosts[i].check, between(0, 500 * MS));
    }
}

bool hosts_are_idle(void)
{
    unsigned depth = 0;

    for (unsigned i = 0; i < setup.hosts; i++)
        depth += hosts[i].depth;
    return !depth;
}

void hosts_stop(void)
{
    for (struct host *host = hosts; host < hosts + setup.hosts; host++) {
        cancel(&host->check);
        for (unsigned i = 0; i < setup.gateways; i++)
            end_login(&host->routes[i]);
    }
}
