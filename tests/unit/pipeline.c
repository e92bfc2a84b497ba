/* The cache, read-ahead, limits and durability=flush, as a disk uses them. */
#include "tests/unit/scenario.h"

#include <string.h>

static void start_with(enum lg_sync sync, const char *options)
{
    start(sync, options);
    fake.expects_readahead = true;
    virtual_host_settle(&host);
}

static void finish_all(void)
{
    while (fake.held->len)
        finish(0);
}

/* Returns whether it was answered without the engine. */
static bool read_block(uint64_t block)
{
    struct job *job = send_block(LG_READ, block, 0xff);
    bool hit = job->result == 0;

    finish_all();
    assert_int_equal(job->result, 0);
    assert_memory_equal(job->buffer, fake.data + block * BLOCK, BLOCK);
    return hit;
}

static void writes_update_the_cache_and_failures_empty_it(void **state G_GNUC_UNUSED)
{
    start_with(LG_SYNC_ALWAYS, ";readahead=off");
    assert_false(read_block(7));
    send_block(LG_WRITE, 7, 1);
    finish(0);
    assert_true(read_block(7));

    send_block(LG_WRITE, 7, 2);
    memset(fake.data + 7 * BLOCK, 2, 100);
    fake_fail(0, EIO);
    virtual_host_settle(&host);
    assert_false(read_block(7));

    send_block(LG_DISCARD, 7, 0);
    finish(0);
    assert_false(read_block(7));
}

static void a_forced_read_goes_to_the_engine(void **state G_GNUC_UNUSED)
{
    start_with(LG_SYNC_ALWAYS, "");
    read_block(7);
    fake.data[7 * BLOCK] = 5;

    struct job *job = queue_block(LG_READ, 7, 0);

    job->request.force = true;
    virtual_host_settle(&host);
    finish(0);
    assert_int_equal(job->buffer[0], 5);
}

static void nothing_cached_is_served_without_the_lease(void **state G_GNUC_UNUSED)
{
    start_with(LG_SYNC_ALWAYS, "");
    read_block(7);
    host.calls_hang = true;
    virtual_host_pass(&host, 4 * LG_SECOND);
    assert_int_equal(send_block(LG_READ, 7, 0)->result, PENDING);
}

static void a_read_behind_a_write_completes_only_with_it(void **state G_GNUC_UNUSED)
{
    start_with(LG_SYNC_ALWAYS, "");
    send_block(LG_WRITE, 7, 1);

    struct job *read = send_block(LG_READ, 7, 0);

    send_block(LG_WRITE, 7, 2);
    assert_int_equal(read->result, PENDING);
    finish(0);
    assert_int_equal(read->result, 0);
    assert_int_equal(read->buffer[0], 1);
    assert_int_equal(fake.submitted[LG_OP_READ], 0);
}

static void interleaved_and_reordered_streams_are_read_ahead(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    unsigned hits = 0;

    start_with(LG_SYNC_ALWAYS, "");
    for (uint64_t at = 0; at < SIZE; at++)
        fake.data[at] = at / 1000;
    for (uint64_t step = 0; step < 400; step++) {
        for (uint64_t stream = 0; stream < 4; stream++)
            hits += read_block(stream * 512 + (step ^ 1));
        read_block(g_rand_int_range(random, 0, SIZE / BLOCK));
    }
    assert_in_range(hits, 1550, 1600);
}

static void random_reads_are_not_read_ahead(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);

    start_with(LG_SYNC_ALWAYS, "");
    for (int i = 0; i < 1000; i++)
        read_block(g_rand_int_range(random, 0, SIZE / BLOCK));
    assert_in_range(lg_disk_stats(host.disk).readahead_bytes, 0, 50 * BLOCK);
}

static void read_ahead_does_not_bring_back_overwritten_data(void **state G_GNUC_UNUSED)
{
    start_with(LG_SYNC_ALWAYS, "");
    read_block(0);
    read_block(1);
    send_block(LG_READ, 2, 0);

    /* The engine reads the old bytes now, and answers only after the write. */
    struct lg_op *ahead = g_ptr_array_steal_index(fake.held, 0);

    assert_int_equal(ahead->range.offset, 3 * BLOCK);
    memset(ahead->buffer, 0, ahead->range.length);
    send_block(LG_WRITE, 4, 9);
    finish_all();
    lg_op_complete(ahead, (int64_t)ahead->range.length);
    virtual_host_settle(&host);
    assert_true(read_block(3));
    assert_true(read_block(4));
}

/* How many of a burst of requests complete within this time. */
static unsigned completed_within(unsigned count, int64_t time)
{
    uint64_t before = lg_disk_stats(host.disk).writes;

    for (unsigned i = 0; i < count; i++)
        queue_block(LG_WRITE, i, 0);
    for (int64_t end = host.now + time; host.now < end; finish_all())
        virtual_host_pass(&host, 10 * LG_MILLISECOND);
    return lg_disk_stats(host.disk).writes - before;
}

static void a_limit_on_operations_allows_one_seconds_burst(void **state G_GNUC_UNUSED)
{
    start_with(LG_SYNC_ALWAYS, ";iops=100");
    virtual_host_pass(&host, 60 * LG_SECOND);
    assert_in_range(completed_within(1000, 2 * LG_SECOND), 295, 305);
    assert_int_equal(probe(), 0);
}

static void a_limit_on_bandwidth_counts_bytes(void **state G_GNUC_UNUSED)
{
    start_with(LG_SYNC_ALWAYS, ";bandwidth=400K");
    assert_in_range(completed_within(1000, 2 * LG_SECOND), 295, 305);
}

static void with_durability_flush_only_fua_and_flushes_sync(void **state G_GNUC_UNUSED)
{
    start_with(LG_SYNC_PER_WRITE, ";durability=flush");

    struct job *plain = send_block(LG_WRITE, 0, 1), *forced = queue_block(LG_WRITE, 9, 2);

    forced->request.force = true;
    virtual_host_settle(&host);
    finish_all();
    assert_true(plain->result == 0 && forced->result == 0);
    assert_true(fake.durable[0] == 0 && fake.durable[9 * BLOCK] == 2);

    struct job *flush = send_block(LG_FLUSH, 0, 0);

    finish_all();
    assert_int_equal(flush->result, 0);
    assert_int_equal(fake.durable[0], 1);
}

static void a_flush_reports_a_loss_that_another_sync_heard_of(void **state G_GNUC_UNUSED)
{
    start_with(LG_SYNC_PER_WRITE, ";durability=flush");
    send_block(LG_WRITE, 0, 1);
    finish(0);
    queue_block(LG_WRITE, 9, 2)->request.force = true;
    virtual_host_settle(&host);
    fake_fail(0, EIO);

    struct job *flush = send_block(LG_FLUSH, 0, 0);

    finish_all();
    assert_int_equal(flush->result, -EIO);
}

/* Sends 40 writes that do not touch, and returns how many asked to be synced. All must be. */
static unsigned count_self_syncing(unsigned blocks)
{
    unsigned count = 0;

    start(LG_SYNC_PER_WRITE, "");
    fake.abilities.merge_window = 40;
    virtual_host_settle(&host);
    for (unsigned write = 0; write < 40; write++) {
        for (unsigned block = 0; block < blocks; block++)
            queue_block(LG_WRITE, write * 2 * blocks + block, 1);
    }
    virtual_host_settle(&host);
    for (unsigned write = 0; write < 40; write++)
        count += fake_op(write)->sync;
    finish_all();
    for (unsigned write = 0; write < 40; write++)
        assert_int_equal(fake.durable[write * 2 * blocks * BLOCK], 1);
    return count;
}

static void many_small_writes_share_a_flush(void **state G_GNUC_UNUSED)
{
    assert_int_equal(count_self_syncing(15), 8);
}

static void large_writes_sync_themselves_while_they_can_be_told_apart(void **state G_GNUC_UNUSED)
{
    assert_int_equal(count_self_syncing(16), 31);
}

/* Blocks 0 to 3 go as one write, which takes 4 ms. */
static void write_a_stream(void)
{
    start_with(LG_SYNC_ALWAYS, "");
    for (unsigned block = 0; block < 4; block++)
        queue_block(LG_WRITE, block, 1);
    virtual_host_settle(&host);
    virtual_host_pass(&host, 4 * LG_MILLISECOND);
    finish(0);
}

static void a_streams_next_writes_wait_for_each_other(void **state G_GNUC_UNUSED)
{
    write_a_stream();
    for (unsigned block = 4; block < 8; block++) {
        assert_int_equal(fake.held->len, 0);
        send_block(LG_WRITE, block, 1);
    }
    assert_int_equal(fake_op(0)->range.length, 4 * BLOCK);
}

static void they_wait_only_briefly_and_hold_up_no_other(void **state G_GNUC_UNUSED)
{
    write_a_stream();
    send_block(LG_WRITE, 4, 1);
    send_block(LG_WRITE, 1000, 1);
    assert_int_equal(fake.held->len, 1);
    assert_int_equal(lg_disk_run(host.disk), host.now + LG_MILLISECOND);
    virtual_host_pass(&host, LG_MILLISECOND);
    assert_int_equal(fake_op(1)->range.offset, 4 * BLOCK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(writes_update_the_cache_and_failures_empty_it, stop),
        cmocka_unit_test_teardown(a_forced_read_goes_to_the_engine, stop),
        cmocka_unit_test_teardown(nothing_cached_is_served_without_the_lease, stop),
        cmocka_unit_test_teardown(a_read_behind_a_write_completes_only_with_it, stop),
        cmocka_unit_test_teardown(interleaved_and_reordered_streams_are_read_ahead, stop),
        cmocka_unit_test_teardown(random_reads_are_not_read_ahead, stop),
        cmocka_unit_test_teardown(read_ahead_does_not_bring_back_overwritten_data, stop),
        cmocka_unit_test_teardown(a_streams_next_writes_wait_for_each_other, stop),
        cmocka_unit_test_teardown(they_wait_only_briefly_and_hold_up_no_other, stop),
        cmocka_unit_test_teardown(a_limit_on_operations_allows_one_seconds_burst, stop),
        cmocka_unit_test_teardown(a_limit_on_bandwidth_counts_bytes, stop),
        cmocka_unit_test_teardown(with_durability_flush_only_fua_and_flushes_sync, stop),
        cmocka_unit_test_teardown(a_flush_reports_a_loss_that_another_sync_heard_of, stop),
        cmocka_unit_test_teardown(many_small_writes_share_a_flush, stop),
        cmocka_unit_test_teardown(large_writes_sync_themselves_while_they_can_be_told_apart, stop),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
