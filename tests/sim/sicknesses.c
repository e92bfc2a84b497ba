/* Scenarios with a gateway that half works: stalled, paused, outdated or renamed. */
#include "tests/sim/staging.h"

static void keep_cut_from_data(void)
{
    setup.lock_outlives_connection = true;
    setup.host_timeout = 30 * SECOND;
    start();
    gateway_set(a, CUT_FROM_DATA, true);
}

static void owner_with_a_write_that_hangs(void)
{
    keep_cut_from_data();
    write_through(0, a);
    finish_io();
    require(b->role == LG_ROLE_OWNER, "the write did not move the LUN");
}

/* The sectors that are read are within reach, and those that are read ahead are not. */
static void hand_over_past_a_hung_read_ahead(void)
{
    gateway_set(a, CUT_FROM_DATA, true);
    for (unsigned sector = 0; sector < BLOCK; sector += 2) {
        host_issue(&hosts[0], LG_READ, sector, 2, false, a);
        run_for(100 * MS);
    }
    take_over(b, false);
    await_owner(b, 15 * SECOND);
}

static void hung_read_ahead_with_eviction(void)
{
    keep_cut_from_data();
    hand_over_past_a_hung_read_ahead();
}

static void hung_read_ahead_without_eviction(void)
{
    start();
    hand_over_past_a_hung_read_ahead();
}

static void start_strict_hosts(void)
{
    setup.strict_hosts = true;
    start();
}

static void strict_host_leaves_a_cut_off_owner(void)
{
    setup.host_timeout = 30 * SECOND;
    start_strict_hosts();
    gateway_set(a, CUT_FROM_STORE, true);
    write_through(0, NULL);
    run_until(hosts_are_idle, 25 * SECOND, "a write through the standby");
}

static void strict_host_leaves_an_owner_whose_writes_keep_failing(void)
{
    setup.client_timeout = 2 * SECOND;
    start_strict_hosts();
    gateway_set(a, CUT_FROM_DATA, true);
    write_through(0, NULL);
    finish_io();
}

static void strict_host_asks_only_gateways_that_are_cut_off(void)
{
    setup.gateways = 3;
    setup.host_timeout = 30 * SECOND;
    start_strict_hosts();
    gateway_set(a, CUT_FROM_STORE, true);
    gateway_set(b, CUT_FROM_STORE, true);
    write_through(0, NULL);
    finish_io();
}

static void strict_host_with_only_the_first_blocks_to_read(void)
{
    setup.gateways = 3;
    setup.hosts = 1;
    start_strict_hosts();
    gateway_set(a, OUTDATED, true);
    gateway_set(c, CUT_FROM_HOSTS, true);
    take_over(c, false);
    await_owner(c, PATIENCE);
    run_for(PATIENCE);
    host_issue(&hosts[0], LG_READ, 0, 4 * BLOCK, false, a);
    finish_io();
}

/* Ends with the block in A's cache, and A paused with its clock. */
static void pause_with_a_cached_block(unsigned sector)
{
    host_issue(&hosts[0], LG_WRITE, sector, 1, false, a);
    finish_io();
    gateway_set(a, MACHINE_FROZEN, true);
}

static void cached_read_after_a_hidden_pause(void)
{
    setup.hidden_pauses = true;
    setup.host_timeout = 30 * SECOND;
    start();
    pause_with_a_cached_block(BLOCK);
    write_through(0, b);
    finish_io();
    host_issue(&hosts[1], LG_READ, BLOCK, 1, false, a);
    run_for(10 * MS);
    gateway_set(a, MACHINE_FROZEN, false);
}

static void lone_host_returns_after_a_hidden_pause(void)
{
    setup.hosts = 1;
    setup.hidden_pauses = true;
    start();
    pause_with_a_cached_block(BLOCK);
    write_through(0, b);
    finish_io();
    gateway_set(a, CUT_FROM_STORE, true);
    gateway_set(a, MACHINE_FROZEN, false);
    run_for(10 * MS);
    schedule(&hosts[0].check, 0);
    run_for(100 * MS);
    require(!hosts[0].routes[a->index].usable, "a probe vouched for a lease that is over");
}

static void second_host_waits_for_a_paused_owners_only_one(void)
{
    setup.hidden_pauses = true;
    start();
    cancel(&hosts[0].check);
    gateway_set_login(a, 0, false);
    run_for(SECOND);
    gateway_set(a, MACHINE_FROZEN, true);
    write_through(0, b);
    run_for(25 * SECOND);
    require(!b->terms, "a second host wrote while the first could still read the old cache");
    finish_io();
    gateway_set(a, MACHINE_FROZEN, false);
    /* Until it has reconnected, it would turn the write away for that reason alone. */
    run_for(10 * SECOND);
    write_through(1, a);
    finish_io();
    require(a->terms == 1, "the old owner had the LUN back at once");
}

static bool lone_read_hits_the_cache(void)
{
    setup.abilities.quick_records = false;
    start();
    write_through(0, a);
    finish_io();
    host_issue(&hosts[0], LG_READ, BLOCK, 1, false, a);
    finish_io();
    return lg_disk_stats(gateway_disk(a)).cache_hits > 0;
}

static void lone_read_spares_itself_a_slow_proof(void)
{
    require(!lone_read_hits_the_cache(), "it waited for a proof, where the engine is quicker");
}

static void lone_host_keeps_the_cache(void)
{
    setup.hosts = 1;
    require(lone_read_hits_the_cache(), "it went to the engine, though it needed no proof");
}

static void require_flush(struct gateway *gateway, bool fails)
{
    unsigned failures = hosts[0].failures;

    host_issue(&hosts[0], LG_FLUSH, 0, 0, false, gateway);
    finish_io();
    require(hosts[0].failures == failures + fails, "a flush did not fail for a lost write");
}

static void loss_in_a_handover(void)
{
    setup.address.write_back = true;
    start();
    write_through(0, a);
    finish_io();
    gateway_lose_next_flush(a);
    take_over(b, false);
    await_owner(b, PATIENCE);
    run_for(60 * SECOND);
    /* Hosts repeat a flush that fails. */
    for (unsigned i = 0; i < 6; i++)
        require_flush(b, true);
    write_through(0, b);
    run_for(35 * SECOND);
    require_flush(b, false);
    require(g_str_has_prefix(store_record("owner"), "version=1\n"), "the loss is still recorded");
}

static void loss_outlives_its_owner(void)
{
    setup.address.write_back = true;
    start();
    write_through(0, a);
    finish_io();
    gateway_lose_next_flush(a);
    require_flush(a, true);
    run_for(100 * MS);
    gateway_set(a, CRASHED, true);
    require_flush(b, true);
}

static void loss_in_a_flush_that_hung(void)
{
    setup.address.write_back = true;
    start();
    write_through(0, a);
    finish_io();
    gateway_lose_next_flush(a);
    take_over(b, false);
    await_step(a, "flush", BEGUN);
    gateway_delay_operations(a, 22 * SECOND);
    await_owner(b, PATIENCE);
    require_flush(b, true);
}

static void outdated_owner(void)
{
    start();
    gateway_set(a, OUTDATED, true);
    run_for(2 * SECOND);
    require(lg_disk_status(gateway_disk(a)).result, "an outdated gateway still serves");
    await_owner(b, PATIENCE);
    take_over(a, true);
    run_for(40 * SECOND);
    require(a->terms == 1 && !lg_disk_status(gateway_disk(b)).result, "it took the LUN back");
    gateway_set(a, OUTDATED, false);
    write_through(0, a);
    run_for(2 * SECOND);
    require(!lg_disk_status(gateway_disk(a)).result, "it has caught up, and does not serve");
}

static void renamed_owner(void)
{
    setup.abilities.fenced = false;
    start();
    g_strlcpy(a->settings.name, "new/lun", sizeof(a->settings.name));
    write_for(10 * SECOND);
    require(a->role == LG_ROLE_OWNER && a->terms == 1, "a new name cost it the LUN");
    gateway_set(a, CRASHED, true);
    g_strlcpy(a->settings.name, "newer/lun", sizeof(a->settings.name));
    gateway_set(a, CRASHED, false);
    await_owner(a, PATIENCE);
}

const struct scenario sicknesses[] = {
    SCENARIO(owner_with_a_write_that_hangs),
    SCENARIO(hung_read_ahead_with_eviction),
    SCENARIO(hung_read_ahead_without_eviction),
    SCENARIO(strict_host_leaves_a_cut_off_owner),
    SCENARIO(strict_host_leaves_an_owner_whose_writes_keep_failing),
    SCENARIO(strict_host_asks_only_gateways_that_are_cut_off),
    SCENARIO(strict_host_with_only_the_first_blocks_to_read),
    SCENARIO(cached_read_after_a_hidden_pause),
    SCENARIO(lone_host_returns_after_a_hidden_pause),
    SCENARIO(second_host_waits_for_a_paused_owners_only_one),
    SCENARIO(lone_read_spares_itself_a_slow_proof),
    SCENARIO(lone_host_keeps_the_cache),
    SCENARIO(loss_in_a_handover),
    SCENARIO(loss_outlives_its_owner),
    SCENARIO(loss_in_a_flush_that_hung),
    SCENARIO(outdated_owner),
    SCENARIO(renamed_owner),
    {0},
};
