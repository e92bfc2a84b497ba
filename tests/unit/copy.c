/* Copies on one disk, whose engine and thread the test holds up. */
#include "block/jobs/copy.h"

#include "tests/unit/scenario.h"

#include <string.h>

static struct lg_disk_handle *handle;
static struct lg_copy_outcome outcome;

static void done(void *context G_GNUC_UNUSED, struct lg_copy_outcome given)
{
    assert_int_equal(outcome.result, PENDING);
    outcome = given;
}

static int start_disk(void **state G_GNUC_UNUSED)
{
    start_ready(LG_SYNC_ALWAYS);
    handle = lg_disk_handle_new(&host.host, host.disk);
    return 0;
}

static int stop_disk(void **state)
{
    lg_disk_handle_close(handle);
    lg_disk_handle_unref(handle);
    return stop(state);
}

static struct lg_copy *start_copy(struct lg_disk_handle *to, uint64_t from_offset,
                                  uint64_t to_offset, uint64_t length)
{
    struct lg_copy_segment segment = {handle, to, from_offset, to_offset, length};

    outcome.result = PENDING;
    return lg_copy_start(&(struct lg_copy_order){.segments = &segment,
                                                 .segment_count = 1,
                                                 .deadline = host.now + 10 * LG_SECOND,
                                                 .home = handle,
                                                 .done = done});
}

static void finish_in_any_order(GRand *random)
{
    for (virtual_host_settle(&host); fake.held->len;)
        finish(g_rand_int_range(random, 0, (int)fake.held->len));
}

static void any_copy_is_a_memmove(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autofree uint8_t *expected = g_malloc(SIZE);

    for (int round = 0; round < 60; round++) {
        uint64_t length = g_rand_int_range(random, 0, SIZE / 1024) * 512UL;
        uint64_t from = g_rand_int_range(random, 0, (int)(SIZE - length) / 512) * 512UL;
        uint64_t to = g_rand_int_range(random, 0, (int)(SIZE - length) / 512) * 512UL;

        for (uint64_t at = 0, run; at < SIZE; at += run) {
            run = g_rand_int_range(random, 1, round % 2 ? 200000 : 3000000);
            run = MIN(run, SIZE - at);
            memset(fake.data + at, g_rand_boolean(random) ? (int)g_rand_int(random) : 0, run);
        }
        memcpy(expected, fake.data, SIZE);
        memmove(expected + to, expected + from, length);
        start_copy(handle, from, to, length);
        finish_in_any_order(random);
        assert_int_equal(outcome.result, 0);
        assert_int_equal(memcmp(fake.data, expected, SIZE), 0);
    }
}

static void a_hole_is_neither_read_nor_written(void **state G_GNUC_UNUSED)
{
    start_copy(handle, 0, SIZE / 2, SIZE / 2);
    virtual_host_settle(&host);
    finish(0);
    finish(0);
    assert_int_equal(outcome.result, 0);
    assert_int_equal(fake.submitted[LG_OP_DISCARD], 1);
    assert_int_equal(fake.submitted[LG_OP_READ] + fake.submitted[LG_OP_WRITE], 0);
}

static void an_abandoned_copy_writes_nothing_more(void **state G_GNUC_UNUSED)
{
    struct lg_copy *copy = start_copy(handle, 0, LG_MIB, BLOCK);

    virtual_host_settle(&host);
    lg_copy_abandon(copy);
    finish(0);
    assert_int_equal(fake.held->len, 0);
    assert_int_equal(outcome.result, PENDING);
}

static void a_destination_may_vanish(void **state G_GNUC_UNUSED)
{
    struct lg_disk_handle *other = lg_disk_handle_new(&host.host, host.disk);

    start_copy(other, 0, LG_MIB, BLOCK);
    virtual_host_settle(&host);
    lg_disk_handle_close(other);
    lg_disk_handle_unref(other);
    finish(0);
    assert_int_equal(outcome.result, -ENODEV);
    assert_false(outcome.wrote);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(any_copy_is_a_memmove, start_disk, stop_disk),
        cmocka_unit_test_setup_teardown(a_hole_is_neither_read_nor_written, start_disk, stop_disk),
        cmocka_unit_test_setup_teardown(an_abandoned_copy_writes_nothing_more, start_disk,
                                        stop_disk),
        cmocka_unit_test_setup_teardown(a_destination_may_vanish, start_disk, stop_disk),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
