/* Reads that go straight into a shared buffer, which must be safe to reuse once they are answered.
 */
#include "tests/unit/scenario.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SLOTS 3

static uint8_t (*slots)[BLOCK];

static int set_up(void **state G_GNUC_UNUSED)
{
    int fd = memfd_create("ring", 0);
    size_t size = SLOTS * sizeof(*slots);

    assert_int_equal(ftruncate(fd, (off_t)size), 0);
    slots = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    start(LG_SYNC_ALWAYS, ";readahead=off");
    memset(fake.data, 7, SIZE);
    fake.abilities.can_borrow = true;
    host.zero_copy = (struct lg_zero_copy){.fd = fd, .base = slots, .size = size};
    virtual_host_settle(&host);
    return 0;
}

static int tear_down(void **state)
{
    stop(state);
    assert_int_equal(host.zero_copy.outstanding, 0);
    lg_zero_copy_revoke(&host.zero_copy);
    assert_null(host.zero_copy.alias);
    munmap(slots, host.zero_copy.size);
    return close(host.zero_copy.fd);
}

static struct job *read_into(unsigned slot, uint64_t block)
{
    struct job *job = queue_block(LG_READ, block, 0);

    job->part.iov_base = memset(slots[slot], 0, BLOCK);
    virtual_host_settle(&host);
    return job;
}

static void the_engine_fills_the_requests_own_buffer(void **state G_GNUC_UNUSED)
{
    struct job *job = read_into(1, 10);

    fake_finish(0, 100);
    assert_int_equal(slots[1][0], 7);
    virtual_host_settle(&host);
    finish(0);
    assert_int_equal(job->result, 0);
    assert_memory_equal(slots[1], fake.data, BLOCK);
}

static void a_late_read_leaves_its_buffer_and_the_cache_alone(void **state G_GNUC_UNUSED)
{
    struct job *late = read_into(0, 10);

    fake_finish(0, 100);
    virtual_host_pass(&host, 11 * LG_SECOND);
    assert_int_equal(late->result, -ENOTCONN);
    memset(slots[0], 0, BLOCK);
    finish(0);
    assert_true(lg_is_zero(slots[0], BLOCK));

    read_into(0, 10);
    finish(0);
    assert_memory_equal(slots[0], fake.data, BLOCK);
}

static void reads_beside_a_late_one_still_get_their_data(void **state G_GNUC_UNUSED)
{
    read_into(0, 10);
    virtual_host_pass(&host, 6 * LG_SECOND);

    struct job *before = read_into(1, 20);

    virtual_host_pass(&host, 5 * LG_SECOND);

    struct job *after = read_into(2, 30);

    while (fake.held->len)
        finish(fake.held->len - 1);
    assert_true(before->result == 0 && after->result == 0);
    assert_memory_equal(slots[1], fake.data, 2 * BLOCK);
}

int main(void)
{
#define zero_copy_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        zero_copy_test(the_engine_fills_the_requests_own_buffer),
        zero_copy_test(a_late_read_leaves_its_buffer_and_the_cache_alone),
        zero_copy_test(reads_beside_a_late_one_still_get_their_data),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
