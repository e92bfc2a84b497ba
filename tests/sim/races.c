/* Scenarios in which the LUN changes hands at the worst moment. */
#include "tests/sim/staging.h"

/* Leaves the LUN released, and an old write in the socket of A, which is paused. */
static void supersede_a_write_in_a_socket(void)
{
    start();
    gateway_set(a, DRAINED, true);
    await_owner(b, PATIENCE);
    gateway_set(a, DRAINED, false);
    run_for(3 * SECOND);
    gateway_set(a, MACHINE_FROZEN, true);
    write_through(0, a);
    finish_io();
    write_through(0, b);
    finish_io();
    stop(b);
}

static void old_write_in_the_socket_after_a_thaw(void)
{
    supersede_a_write_in_a_socket();
    gateway_set(a, MACHINE_FROZEN, false);
    take_over(a, false);
    await_owner(a, PATIENCE);
    run_for(2 * SECOND);
}

static void old_write_in_the_socket_after_a_restart(void)
{
    setup.preferred = a->index;
    supersede_a_write_in_a_socket();
    gateway_set(a, CRASHED, true);
    gateway_set(a, CRASHED, false);
    gateway_set(a, MACHINE_FROZEN, false);
    await_owner(a, PATIENCE);
    run_for(2 * SECOND);
}

/* With one host in sight, nothing but the lease stands behind the cache. */
static void start_with_an_unseen_host(void)
{
    start();
    gateway_set_login(a, 0, false);
    gateway_set_login(b, 0, false);
    run_for(SECOND);
}

static void read_behind_a_write_that_was_superseded(void)
{
    start_with_an_unseen_host();
    await_step(a, "lock", SERVED);
    run_for(50 * MS);
    write_through(0, a);
    await_step(a, "write", SERVED);
    gateway_set(a, PROCESS_FROZEN, true);
    gateway_reset_connection(a);
    take_over(b, false);
    finish_io();
    write_through(0, b);
    finish_io();
    host_issue(&hosts[1], LG_READ, BLOCK, 1, false, a);
    run_for(5 * MS);
    gateway_set(a, PROCESS_FROZEN, false);
}

static void cached_read_just_after_losing_the_lock(void)
{
    start_with_an_unseen_host();
    write_through(0, a);
    finish_io();
    gateway_set(a, CUT_FROM_STORE, true);
    gateway_reset_connection(a);
    write_through(0, b);
    finish_io();
    host_issue(&hosts[1], LG_READ, BLOCK, 1, false, a);
}

static void freeze_just_after_taking_the_lock(void)
{
    start();
    stop(a);
    await_step(b, "lock", SERVED);
    gateway_set(b, PROCESS_FROZEN, true);
    gateway_set(a, STOPPED, false);
    write_through(0, NULL);
}

static bool lock_is_held(void)
{
    return store_holder();
}

/* Hosts that lose the owner write through every standby, so these find it dead together. */
static void competitor_gets_the_lock_after_an_eviction(void)
{
    setup.gateways = 3;
    setup.lock_outlives_connection = true;
    start();
    gateway_set(a, POWERED_OFF, true);
    take_over(b, false);
    await_step(b, "evict", SERVED);
    gateway_set(b, PROCESS_FROZEN, true);
    take_over(c, false);
    run_until(lock_is_held, PATIENCE, "the competitor to get the lock");

    const struct connection *competitor = store_holder();

    gateway_set(c, PROCESS_FROZEN, true);
    gateway_set(b, PROCESS_FROZEN, false);
    run_for(SECOND);
    require(store_holder() == competitor,
            "the competitor was evicted for its predecessor's silence");
    gateway_set(c, PROCESS_FROZEN, false);
}

static void late_claim_without_a_fence(void)
{
    setup.abilities.fenced = false;
    start();
    stop(a);
    await_step(b, "set_record", BEGUN);
    gateway_set(b, PROCESS_FROZEN, true);
    gateway_reset_connection(b);
    gateway_set(a, STOPPED, false);
    run_for(6 * SECOND);
    gateway_set(b, PROCESS_FROZEN, false);
    run_for(20 * SECOND);
    write_through(0, NULL);
}

static void old_write_in_the_network_without_a_fence(void)
{
    setup.abilities.fenced = false;
    start();
    write_through(0, a);
    await_step(a, "write", BEGUN);
    gateway_delay_operations(a, 9 * SECOND);
    gateway_set(a, CRASHED, true);
    gateway_set(a, CRASHED, false);
    finish_io();
    write_through(0, a);
    finish_io();
    run_for(10 * SECOND);
}

static void confirm_takeover_from_a_crashed_owner(void)
{
    setup.abilities.fenced = false;
    start();
    gateway_set(a, CRASHED, true);
    store_note_gone(a->index);
    take_over(b, true);
}

/* The operator was right that the owner was dead, but it is back before the claim has landed. */
static void late_takeover_without_a_fence(void)
{
    confirm_takeover_from_a_crashed_owner();
    await_step(b, "lock", SERVED);
    /* It reads the owner's record and the intent, and would then write. */
    await_step(b, "get_record", SERVED);
    await_step(b, "get_record", SERVED);
    gateway_set(b, MACHINE_FROZEN, true);
    gateway_reset_connection(b);
    gateway_set(a, CRASHED, false);
    await_owner(a, PATIENCE);
    gateway_set(b, MACHINE_FROZEN, false);
    run_for(20 * SECOND);
    write_through(0, NULL);
}

static void confirmation_outlived_by_its_owner(void)
{
    confirm_takeover_from_a_crashed_owner();
    gateway_set(b, CUT_FROM_STORE, true);
    gateway_set(a, CRASHED, false);
    await_owner(a, PATIENCE);
    gateway_set(a, CUT_FROM_STORE, true);
    gateway_set(b, CUT_FROM_STORE, false);
    run_for(30 * SECOND);
}

/* Of three gateways, B gets the LUN. No path checker tells the hosts so. */
static void move_behind_the_hosts_backs(void)
{
    setup.gateways = 3;
    start();
    for (unsigned host = 0; host < setup.hosts; host++) {
        cancel(&hosts[host].check);
        hosts[host].routes[a->index].usable = false;
    }
    write_through(0, b);
    await_owner(b, PATIENCE);
    run_for(2 * SECOND);
}

/* Like a host that has no other path. */
static void insist_on_c(int64_t patience)
{
    int64_t end = true_time + patience;

    hosts[0].routes[b->index].usable = false;
    for (; c->role != LG_ROLE_OWNER; run_for(500 * MS)) {
        require(true_time < end, "the host is still being sent away");
        write_through(0, c);
    }
    schedule(&hosts[0].check, 0);
}

static void second_host_is_misdirected_late(void)
{
    move_behind_the_hosts_backs();
    for (unsigned host = 0; host < setup.hosts; host++) {
        write_through(host, c);
        finish_io();
        require(b->role == LG_ROLE_OWNER, "h%u has taken the LUN from its new owner", host);
        run_for(8 * SECOND);
    }

    /* Each host has had its turn, so this is one that cannot reach the owner. */
    insist_on_c(4 * SECOND);
}

static void misdirected_hosts_are_not_sent_to_a_dead_owner(void)
{
    move_behind_the_hosts_backs();
    gateway_set(b, CRASHED, true);
    insist_on_c(12 * SECOND);
}

static void misdirected_hosts_get_their_turn_while_the_lun_moves(void)
{
    move_behind_the_hosts_backs();
    write_through(1, a);
    await_owner(a, PATIENCE);
    run_for(2 * SECOND);
    insist_on_c(9 * SECOND);
}

static void failback_past_a_third_gateway(void)
{
    setup.gateways = 3;
    setup.preferred = a->index;
    setup.check_interval = 20 * SECOND;
    start();
    stop(a);
    write_through(0, b);
    await_owner(b, PATIENCE);
    run_for(21 * SECOND);
    gateway_set(a, STOPPED, false);
    await_owner(a, PATIENCE);

    unsigned terms = b->terms + c->terms;

    write_for(40 * SECOND);
    require(b->terms + c->terms == terms, "the failback was undone");
}

static bool b_has_let_go(void)
{
    return b->role == LG_ROLE_STANDBY;
}

/* The hosts that B sends away try C too, while A is slow to take what it has asked for. */
static void third_gateway_leaves_a_failback_alone(void)
{
    setup.gateways = 3;
    setup.preferred = a->index;
    start();
    stop(a);
    write_through(0, b);
    await_owner(b, PATIENCE);
    run_for(30 * SECOND);
    gateway_set(a, STOPPED, false);
    run_until(b_has_let_go, PATIENCE, "the release");
    gateway_set(a, PROCESS_FROZEN, true);
    write_through(0, c);
    run_for(2500 * MS);
    gateway_set(a, PROCESS_FROZEN, false);

    unsigned terms = b->terms + c->terms;

    await_owner(a, 5 * SECOND);
    require(!c->terms && b->terms == terms, "another gateway has got in first");
}

static void last_owner_soon_names_the_next(void)
{
    start();
    take_over(b, false);
    await_owner(b, PATIENCE);
    run_for(300 * MS);
    require(gateway_report_groups(a) != a->settings.group, "the last owner still draws the hosts");
}

static void death_just_after_a_move(void)
{
    start();
    take_over(b, false);
    await_owner(b, PATIENCE);
    gateway_set(b, CRASHED, true);
    run_for(4 * SECOND);
    write_through(0, a);
    run_until(hosts_are_idle, 10 * SECOND, "a write through the last owner");
}

static void hosts_that_disagree(void)
{
    /* Their checkers never put them right. */
    start();
    cancel(&hosts[0].check);
    cancel(&hosts[1].check);
    host_mislead(&hosts[1], b);
    write_for(90 * SECOND);

    unsigned terms = a->terms + b->terms;

    write_for(30 * SECOND);
    require(a->terms + b->terms == terms, "the LUN still bounces");
}

const struct scenario races[] = {
    SCENARIO(old_write_in_the_socket_after_a_thaw),
    SCENARIO(old_write_in_the_socket_after_a_restart),
    SCENARIO(read_behind_a_write_that_was_superseded),
    SCENARIO(cached_read_just_after_losing_the_lock),
    SCENARIO(freeze_just_after_taking_the_lock),
    SCENARIO(competitor_gets_the_lock_after_an_eviction),
    SCENARIO(late_claim_without_a_fence),
    SCENARIO(old_write_in_the_network_without_a_fence),
    SCENARIO(late_takeover_without_a_fence),
    SCENARIO(confirmation_outlived_by_its_owner),
    SCENARIO(second_host_is_misdirected_late),
    SCENARIO(misdirected_hosts_are_not_sent_to_a_dead_owner),
    SCENARIO(misdirected_hosts_get_their_turn_while_the_lun_moves),
    SCENARIO(failback_past_a_third_gateway),
    SCENARIO(third_gateway_leaves_a_failback_alone),
    SCENARIO(last_owner_soon_names_the_next),
    SCENARIO(death_just_after_a_move),
    SCENARIO(hosts_that_disagree),
    {0},
};
