#include "tests/sim/world.h"

#include "tests/sim/faults.h"
#include "tests/sim/store.h"
#include "tests/sim/workload.h"

#include <inttypes.h>
#include <string.h>

/* Enough for a host's timeout, an engine's, RBD's watch and a takeover, one after another. */
#define RECOVERY_LIMIT (120 * SECOND)
/*
 * A gateway that stays sick takes the LUN back four times before its absence is at its longest.
 * Without a fence that alone takes about two minutes.
 */
#define SICK_RECOVERY_LIMIT (240 * SECOND)
#define SETTLING_TIME (60 * SECOND)

struct setup setup;

static void choose_engine(void)
{
    struct lg_abilities *abilities = &setup.abilities;

    setup.lock_outlives_connection = one_in(2);
    abilities->fenced = !one_in(3);
    abilities->sync = between(LG_SYNC_ALWAYS, LG_SYNC_BY_FLUSH);
    abilities->max_transfer = (one_in(4) ? between(4, 16) : MAX_SECTORS) * SECTOR;
    abilities->quick_records = !one_in(4);
    abilities->discard_unit = SECTOR;
    abilities->queue_depth = one_in(4) ? between(1, 4) : 64;
    abilities->merge_window = between(1, 4);
    setup.lacks_zeroing = one_in(3);
    setup.has_fence_remedy = !abilities->fenced && setup.gateways == 1 && one_in(2);
    setup.server_timeout = between(SECOND, 7 * SECOND);
    setup.client_timeout = spread(2 * SECOND, 42 * SECOND);
}

static void choose_setup(void)
{
    setup = (struct setup){.address.location = "sim"};
    setup.gateways = one_in(8) ? 1 : one_in(3) ? 3 : 2;
    setup.hosts = one_in(3) ? 1 : 2;
    setup.preferred = one_in(4) ? MAX_GATEWAYS : 0;
    setup.pinned = setup.gateways == 1 ? !one_in(3) : one_in(30);
    choose_engine();
    setup.address.write_back = one_in(4);
    setup.address.readahead = !one_in(8);
    setup.address.merge = !one_in(8);
    setup.address.cache_limit = one_in(12) ? 0 : UINT64_MAX;
    setup.address.iops = one_in(16) ? between(8, 40) : 0;
    setup.cache_budget = (one_in(3) ? between(5, 80) : 1024) * LG_KIB;
    setup.command_time = spread(2 * SECOND, 25 * SECOND);
    setup.host_timeout = one_in(8) ? 30 * SECOND : between(5 * SECOND, 8 * SECOND);
    /* Reservations on several gateways are a mistake, which such a host gets errors for. */
    setup.strict_hosts = one_in(4) && !(setup.pinned && setup.gateways > 1);
    setup.hidden_pauses = one_in(3);
    setup.check_interval = one_in(8) ? 20 * SECOND : between(2 * SECOND, 6 * SECOND);
}

void world_start(void)
{
    trace("%u gateways, %u hosts, preferred %u, pinned %d, lasting lock %d, fenced %d, sync %d, "
          "write cache %d, checks every %d s, strict hosts %d, hidden pauses %d",
          setup.gateways, setup.hosts, setup.preferred, setup.pinned,
          setup.lock_outlives_connection, setup.abilities.fenced, setup.abilities.sync,
          setup.address.write_back, (int)(setup.check_interval / SECOND), setup.strict_hosts,
          setup.hidden_pauses);
    reference_start();
    store_start();
    gateways_start();
    hosts_start();
}

static int64_t recovery_limit(void)
{
    for (unsigned i = 0; i < setup.gateways; i++) {
        if (faults_last_at(&gateways[i]))
            return SICK_RECOVERY_LIMIT;
    }
    return RECOVERY_LIMIT;
}

static bool all_is_over(void)
{
    return gateways_have_ended() && engine_is_quiet();
}

void world_end(void)
{
    run_until(hosts_are_idle, recovery_limit(), "the hosts' requests to end");
    for (unsigned i = 0; i < setup.gateways; i++) {
        if (hosts->routes[i].usable && gateway_disk(&gateways[i]))
            host_issue(hosts, LG_READ, 0, 32, false, &gateways[i]);
    }
    run_until(hosts_are_idle, recovery_limit(), "the last reads");
    hosts_stop();
    for (unsigned i = 0; i < setup.gateways; i++)
        gateway_set(&gateways[i], gateway_disk(&gateways[i]) ? STOPPED : POWERED_OFF, true);
    run_until(all_is_over, RECOVERY_LIMIT, "the daemons to end");
    for (unsigned i = 0; i < setup.gateways; i++) {
        gateway_set(&gateways[i], POWERED_OFF, true);
        for (unsigned j = 0; j < setup.hosts; j++)
            require(!hosts[j].routes[i].commands, "g%u never answered a request", i);
    }
    store_lose_power();
    timeline_end();
}

static unsigned count_terms(void)
{
    unsigned terms = 0;

    for (unsigned i = 0; i < setup.gateways; i++)
        terms += gateways[i].terms;
    return terms;
}

static bool takeover_is_under_way(void)
{
    for (unsigned i = 0; i < setup.gateways; i++) {
        if (gateways[i].role == LG_ROLE_CLAIMING)
            return true;
    }
    return false;
}

/* Until its successor serves, which without a fence is 10 s after it has put its name down. */
static bool sick_gateway_has_the_lun(void)
{
    const char *record = store_record("owner");

    for (unsigned i = 0; i < setup.gateways; i++) {
        g_autofree char *machine = g_strdup_printf("\nmachine=m%u\n", i);

        if (gateways[i].is[CUT_FROM_DATA] && takeover_is_under_way())
            return true;
        if (gateways[i].is[CUT_FROM_DATA] && strstr(record, machine))
            return strstr(record, "\nheld=1\n");
    }
    return false;
}

static void check_that_it_settles(void)
{
    uint64_t size = 0;

    run_for(SETTLING_TIME);
    /* The hosts' writes can succeed just before a sick gateway first gets stuck with the LUN. */
    if (sick_gateway_has_the_lun()) {
        workload_trickle();
        run_until(workload_has_written, recovery_limit() - SETTLING_TIME, "the sick owner to go");
        run_for(SETTLING_TIME);
    }

    unsigned terms = count_terms();
    bool failback_is_due =
        setup.preferred < setup.gateways && gateways[setup.preferred].role != LG_ROLE_OWNER;

    trace("ownership should have settled");
    run_for(SETTLING_TIME);
    require(count_terms() <= terms + failback_is_due || !faults_let_it_settle(),
            "ownership moved %u more times", count_terms() - terms);
    for (struct gateway *gateway = gateways; gateway < gateways + setup.gateways; gateway++) {
        struct lg_disk *disk = gateway_disk(gateway);

        if (!disk || faults_last_at(gateway) || (setup.pinned && gateway->role != LG_ROLE_OWNER))
            continue;
        require(!lg_disk_status(disk).result, "g%u has not recovered: %s", gateway->index,
                lg_disk_status(disk).trouble);
        size = size ?: lg_disk_size(disk);
        require(lg_disk_size(disk) == size, "the gateways disagree about the size");
    }
}

void world_run_seed(uint64_t seed)
{
    char name[40];

    g_snprintf(name, sizeof(name), "--seed %" PRIu64, seed);
    timeline_start(seed, name);
    choose_setup();
    world_start();
    workload_start();
    /* Now and then, faults that come and go although they outlast every timer. */
    if (one_in(16)) {
        faults_start(100 * SECOND);
        run_for(between(40 * SECOND, 150 * SECOND));
    } else {
        faults_start(18 * SECOND);
        run_for(spread(4 * SECOND, 40 * SECOND));
    }
    faults_end();
    workload_trickle();
    run_until(workload_has_written, recovery_limit(), "writes to succeed again");
    /* It costs as much as several other runs. */
    if (one_in(24))
        check_that_it_settles();
    workload_stop();
    world_end();
}
