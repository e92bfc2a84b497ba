#include "tests/sim/scenarios.h"

#include "tests/sim/staging.h"

/* Each is run under this many choices of latencies and clocks. */
#define VARIATIONS 50

/* Two gateways and two hosts, on something like Gluster. */
static const struct setup usual_setup = {
    .gateways = 2,
    .hosts = 2,
    .preferred = MAX_GATEWAYS,
    .abilities = {.sync = LG_SYNC_PER_WRITE,
                  .fenced = true,
                  .quick_records = true,
                  .max_transfer = LG_MIB,
                  .queue_depth = 64,
                  .merge_window = 4},
    .server_timeout = 6 * SECOND,
    .client_timeout = 42 * SECOND,
    .address = {.location = "sim", .readahead = true, .merge = true, .cache_limit = UINT64_MAX},
    .cache_budget = LG_MIB,
    .command_time = 25 * SECOND,
    .host_timeout = 5 * SECOND,
    .check_interval = 5 * SECOND,
};

static unsigned run_list(const struct scenario *list, const char *pattern)
{
    unsigned count = 0;

    for (const struct scenario *scenario = list; scenario->name; scenario++) {
        if (!g_pattern_match_simple(pattern, scenario->name))
            continue;

        g_autofree char *name = g_strconcat("--scenario ", scenario->name, NULL);

        for (unsigned variation = 0; variation < VARIATIONS; variation++) {
            timeline_start(variation, name);
            setup = usual_setup;
            scenario->stage();
            world_end();
        }
        count++;
    }
    return count;
}

unsigned scenarios_run(const char *pattern)
{
    return run_list(races, pattern) + run_list(sicknesses, pattern);
}
