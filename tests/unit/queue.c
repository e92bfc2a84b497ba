/* How much work the queue gives the engine at once. */
#include "block/io/queue.h"
#include "tests/unit/check.h"

#define COUNT 32
#define LENGTH (8 * LG_MIB)

static enum lg_verdict send_all(void *context G_GNUC_UNUSED, struct lg_batch *batch G_GNUC_UNUSED)
{
    return LG_SEND;
}

static void note(void *started, struct lg_batch *batch)
{
    g_queue_push_tail(started, batch);
}

/* The bytes that go to the engine first, of a long run of adjacent requests. */
static uint64_t first_load(enum lg_kind kind, bool slow_zero)
{
    g_autofree struct lg_request *requests = g_new(struct lg_request, COUNT);
    struct lg_queue queue;
    GQueue started = G_QUEUE_INIT, finished = G_QUEUE_INIT;
    uint64_t bytes = 0;

    lg_queue_init(&queue, true);
    queue.abilities =
        (struct lg_abilities){.slow_zero = slow_zero, .queue_depth = 128, .merge_window = 2};
    for (unsigned i = 0; i < COUNT; i++) {
        requests[i] = (struct lg_request){
            .kind = kind, .range = {i * LENGTH, LENGTH}, .link.data = &requests[i]};
        lg_queue_add(&queue, &requests[i]);
    }
    lg_queue_start(&queue, send_all, note, &started);
    lg_queue_expire(&queue, &finished, LG_NEVER, -ENOTCONN);
    for (struct lg_batch *batch; (batch = g_queue_pop_head(&started));) {
        bytes += batch->range.length;
        lg_queue_retire(&queue, batch);
    }
    assert_int_equal(queue.started_bytes, 0);
    lg_queue_clear(&queue);
    return bytes;
}

/* More would keep an operation past the limit after which a healthy owner counts as stalled. */
static void slow_zeroing_is_rationed_as_writes_are(void **state G_GNUC_UNUSED)
{
    assert_int_equal(first_load(LG_ZERO, true), 64 * LG_MIB);
}

static void quick_zeroing_and_discards_go_at_once(void **state G_GNUC_UNUSED)
{
    assert_int_equal(first_load(LG_ZERO, false), COUNT * LENGTH);
    assert_int_equal(first_load(LG_DISCARD, true), COUNT * LENGTH);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slow_zeroing_is_rationed_as_writes_are),
        cmocka_unit_test(quick_zeroing_and_discards_go_at_once),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
