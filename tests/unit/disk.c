/* The block layer's policies and races, one at a time. */
#include "block/jobs/fill.h"
#include "tests/unit/scenario.h"

#include <string.h>

static void a_stream_merges_behind_the_engine(void **state G_GNUC_UNUSED)
{
    start_ready(LG_SYNC_ALWAYS);
    for (unsigned block = 0; block < 50; block++)
        send_block(LG_WRITE, block, block);
    assert_int_equal(fake.held->len, 2);
    finish(1);
    assert_int_equal(fake_op(1)->range.offset, 2 * BLOCK);
    assert_int_equal(fake_op(1)->range.length, 48 * BLOCK);
}

static void random_requests_are_not_held_back(void **state G_GNUC_UNUSED)
{
    start_ready(LG_SYNC_ALWAYS);
    for (unsigned block = 0; block < 100; block += 2)
        send_block(block % 4 ? LG_READ : LG_WRITE, block, 0);
    assert_int_equal(fake.held->len, 50);
}

static void a_request_that_fills_a_gap_joins_both_sides(void **state G_GNUC_UNUSED)
{
    start_ready(LG_SYNC_ALWAYS);
    queue_block(LG_WRITE, 0, 1);
    queue_block(LG_WRITE, 2, 3);
    send_block(LG_WRITE, 1, 2);
    assert_int_equal(fake.held->len, 1);
    assert_int_equal(fake_op(0)->range.length, 3 * BLOCK);
}

static void a_write_waits_for_a_flush_that_began_after_it(void **state G_GNUC_UNUSED)
{
    start_ready(LG_SYNC_BY_FLUSH);

    struct job *first = send_block(LG_WRITE, 0, 1), *second = send_block(LG_WRITE, 9, 2);

    finish(0);
    finish(0);
    assert_int_equal(first->result, PENDING);
    finish(0);
    assert_int_equal(first->result, 0);
    assert_int_equal(second->result, PENDING);
    finish(0);
    assert_int_equal(second->result, 0);
}

static void a_failed_flush_repeats_the_writes_under_way(void **state G_GNUC_UNUSED)
{
    start_ready(LG_SYNC_BY_FLUSH);

    struct job *first = send_block(LG_WRITE, 0, 1), *second = send_block(LG_WRITE, 9, 2);

    finish(0);
    fake_fail(1, EIO);
    finish(0);
    finish(0);
    assert_int_equal(first->result, -EIO);
    assert_int_equal(second->result, PENDING);
    assert_int_equal(fake_op(0)->kind, LG_OP_WRITE);
    finish(0);
    finish(0);
    assert_int_equal(second->result, 0);
}

static void a_sync_counts_only_if_those_beside_it_succeed(void **state G_GNUC_UNUSED)
{
    start_ready(LG_SYNC_PER_WRITE);

    struct job *first = send_block(LG_WRITE, 0, 1), *second = send_block(LG_WRITE, 9, 2);

    assert_true(fake_op(0)->sync && fake_op(1)->sync);
    finish(0);
    assert_int_equal(first->result, PENDING);
    fake_fail(0, EIO);
    virtual_host_settle(&host);
    assert_int_equal(second->result, -EIO);
    assert_int_equal(fake_op(0)->range.offset, 0);
    finish(0);
    finish(0);
    assert_int_equal(first->result, 0);
}

static void a_late_write_blocks_its_range_but_frees_its_buffer(void **state G_GNUC_UNUSED)
{
    start_ready(LG_SYNC_ALWAYS);

    struct job *late = send_block(LG_WRITE, 0, 1), *read = send_block(LG_READ, 5, 7);

    virtual_host_pass(&host, 11 * LG_SECOND);
    assert_int_equal(late->result, -ENOTCONN);
    assert_int_equal(read->result, -ENOTCONN);
    memset(late->buffer, 9, BLOCK);

    struct job *retry = send_block(LG_WRITE, 0, 2);

    assert_int_equal(fake.held->len, 2);
    finish(1);
    assert_int_equal(read->buffer[0], 7);
    finish(0);
    assert_int_equal(fake.data[0], 1);
    finish(0);
    assert_int_equal(retry->result, 0);
    assert_int_equal(fake.data[0], 2);
}

static void a_stalled_engine_is_not_ready_until_it_answers(void **state G_GNUC_UNUSED)
{
    start_ready(LG_SYNC_ALWAYS);
    send_block(LG_WRITE, 0, 1);
    virtual_host_pass(&host, 30 * LG_SECOND);
    assert_int_equal(probe(), -ENOTCONN);
    finish(0);
    virtual_host_pass(&host, LG_SECOND);
    assert_int_equal(probe(), 0);
    assert_int_equal(virtual_host_logged(&host, "stopped answering"), 1);
}

static void a_hung_open_still_gets_requests_answered(void **state G_GNUC_UNUSED)
{
    start(LG_SYNC_ALWAYS, "");
    host.calls_hang = true;

    struct job *early = send_block(LG_PROBE, 0, 0);

    assert_int_equal(early->result, PENDING);
    virtual_host_pass(&host, 6 * LG_SECOND);
    assert_int_equal(early->result, -ENOTCONN);
}

static void each_cause_is_logged_once_and_mends_itself(void **state G_GNUC_UNUSED)
{
    start(LG_SYNC_ALWAYS, "");
    fake.open_errno = ENOENT;
    virtual_host_pass(&host, 10 * LG_SECOND);
    assert_int_equal(probe(), -ENODEV);
    fake.open_errno = 0;
    fake.size = SIZE - 1;
    virtual_host_pass(&host, 10 * LG_SECOND);
    assert_int_equal(probe(), -ENODEV);
    fake.size = SIZE;
    virtual_host_pass(&host, 2 * LG_SECOND);
    assert_int_equal(probe(), 0);
    assert_int_equal(virtual_host_logged(&host, "cannot open"), 1);
    assert_int_equal(virtual_host_logged(&host, "too small"), 1);
    assert_int_equal(virtual_host_logged(&host, "\n"), 3);
}

static void a_lost_connection_drains_before_it_reopens(void **state G_GNUC_UNUSED)
{
    start_ready(LG_SYNC_ALWAYS);
    send_block(LG_WRITE, 0, 1);

    struct job *held = send_block(LG_WRITE, 9, 1);

    fake_fail(0, ENOTCONN);
    virtual_host_pass(&host, 5 * LG_SECOND);
    assert_int_equal(held->result, -ENOTCONN);
    assert_int_equal(probe(), -ENOTCONN);
    finish(0);
    virtual_host_pass(&host, 2 * LG_SECOND);
    assert_int_equal(probe(), 0);
}

static void a_loss_outlasts_the_repeats_of_a_flush(void **state G_GNUC_UNUSED)
{
    start(LG_SYNC_PER_WRITE, ";durability=flush");
    send_block(LG_WRITE, 0, 1);
    finish(0);

    struct job *flush = send_block(LG_FLUSH, 0, 0);

    fake_fail(0, EIO);
    virtual_host_settle(&host);
    assert_int_equal(flush->result, -EIO);
    flush = send_block(LG_FLUSH, 0, 0);
    finish(0);
    assert_int_equal(flush->result, -EIO);
    virtual_host_pass(&host, 31 * LG_SECOND);
    flush = send_block(LG_FLUSH, 0, 0);
    finish(0);
    assert_int_equal(flush->result, 0);
}

/* As Gluster does with mandatory locks. */
static void writes_that_keep_being_sent_back_are_logged(void **state G_GNUC_UNUSED)
{
    start_ready(LG_SYNC_ALWAYS);
    for (unsigned second = 1; second <= 60; second++) {
        struct job *write = send_block(LG_WRITE, 0, 1);

        fake_fail(0, EAGAIN);
        virtual_host_pass(&host, LG_SECOND);
        assert_int_equal(write->result, -EAGAIN);
        assert_int_equal(virtual_host_logged(&host, "keep being sent back"), second > 40);
    }
}

static void bad_requests_never_reach_the_engine(void **state G_GNUC_UNUSED)
{
    start(LG_SYNC_ALWAYS, ";readonly");
    assert_int_equal(send_block(LG_WRITE, 0, 1)->result, -EROFS);
    assert_int_equal(send_block(LG_DISCARD, 0, 1)->result, -EROFS);
    assert_int_equal(send_block(LG_READ, SIZE / BLOCK, 1)->result, -ERANGE);
    assert_int_equal(send_block(LG_READ, UINT64_MAX / BLOCK, 1)->result, -ERANGE);
    assert_int_equal(fake.held->len, 0);
}

static void note_result(void *result, int value)
{
    *(int *)result = value;
}

static void a_fill_goes_in_pieces_and_leaves_room(void **state G_GNUC_UNUSED)
{
    const struct lg_range range = {512, SIZE - 2 * BLOCK};
    int result = PENDING;

    start_ready(LG_SYNC_ALWAYS);
    lg_fill(host.disk, &(struct lg_fill_order){.kind = LG_WRITE,
                                               .ranges = &range,
                                               .range_count = 1,
                                               .pattern = "abcd",
                                               .pattern_size = 4,
                                               .deadline = LG_NEVER,
                                               .done = note_result,
                                               .context = &result});

    struct job *other = send_block(LG_READ, SIZE / BLOCK - 1, 1);

    assert_int_equal(fake.held->len, 5);
    finish(4);
    assert_int_equal(other->result, 0);
    while (result == PENDING)
        finish(0);
    assert_int_equal(result, 0);
    for (uint64_t at = 0; at < SIZE; at += 4) {
        bool inside = lg_ranges_overlap(range, (struct lg_range){at, 4});

        assert_memory_equal(fake.data + at, inside ? "abcd" : "\0\0\0", 4);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_stream_merges_behind_the_engine, stop),
        cmocka_unit_test_teardown(random_requests_are_not_held_back, stop),
        cmocka_unit_test_teardown(a_request_that_fills_a_gap_joins_both_sides, stop),
        cmocka_unit_test_teardown(a_write_waits_for_a_flush_that_began_after_it, stop),
        cmocka_unit_test_teardown(a_failed_flush_repeats_the_writes_under_way, stop),
        cmocka_unit_test_teardown(a_sync_counts_only_if_those_beside_it_succeed, stop),
        cmocka_unit_test_teardown(a_late_write_blocks_its_range_but_frees_its_buffer, stop),
        cmocka_unit_test_teardown(a_stalled_engine_is_not_ready_until_it_answers, stop),
        cmocka_unit_test_teardown(a_hung_open_still_gets_requests_answered, stop),
        cmocka_unit_test_teardown(each_cause_is_logged_once_and_mends_itself, stop),
        cmocka_unit_test_teardown(a_lost_connection_drains_before_it_reopens, stop),
        cmocka_unit_test_teardown(a_loss_outlasts_the_repeats_of_a_flush, stop),
        cmocka_unit_test_teardown(writes_that_keep_being_sent_back_are_logged, stop),
        cmocka_unit_test_teardown(bad_requests_never_reach_the_engine, stop),
        cmocka_unit_test_teardown(a_fill_goes_in_pieces_and_leaves_room, stop),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
