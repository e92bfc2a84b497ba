#include "tests/sim/staging.h"

#include <string.h>

/* What run_until() is waiting for. */
static struct {
    const struct gateway *gateway;
    const char *step;
    unsigned skips;
} awaited;

static bool is_owner(void)
{
    return awaited.gateway->role == LG_ROLE_OWNER;
}

void await_owner(const struct gateway *gateway, int64_t patience)
{
    awaited.gateway = gateway;
    run_until(is_owner, patience, "a takeover");
}

static void watch_steps(unsigned gateway, const char *step)
{
    if (gateway == awaited.gateway->index && strcmp(step, awaited.step) == 0 && !awaited.skips--)
        engine_step_hook = NULL;
}

static bool has_stepped(void)
{
    return !engine_step_hook;
}

void await_step(const struct gateway *gateway, const char *step, enum stage stage)
{
    awaited.gateway = gateway;
    awaited.step = step;
    awaited.skips = stage;
    engine_step_hook = watch_steps;
    run_until(has_stepped, PATIENCE, step);
}

void finish_io(void)
{
    run_until(hosts_are_idle, PATIENCE, "the hosts' requests to end");
}

void write_through(unsigned host, struct gateway *gateway)
{
    host_issue(&hosts[host], LG_WRITE, BLOCK, 1, false, gateway);
}

void take_over(struct gateway *gateway, bool confirmed)
{
    lg_disk_take_over(gateway_disk(gateway), confirmed);
}

void start(void)
{
    world_start();
    for (unsigned i = 1; i < setup.gateways; i++)
        gateway_set(&gateways[i], STOPPED, true);
    await_owner(a, PATIENCE);
    for (unsigned i = 1; i < setup.gateways; i++)
        gateway_set(&gateways[i], STOPPED, false);
    run_for(5 * SECOND + setup.check_interval);
}

void stop(struct gateway *gateway)
{
    gateway_set(gateway, STOPPED, true);
    run_for(100 * MS);
}

void write_for(int64_t duration)
{
    for (int64_t end = true_time + duration; true_time < end; run_for(between(0, SECOND))) {
        unsigned host = between(0, setup.hosts - 1);

        if (!hosts[host].depth)
            write_through(host, NULL);
    }
}
