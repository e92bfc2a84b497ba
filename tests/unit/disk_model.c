/*
 * Random overlapping requests, through an engine that reorders, shortens and fails operations,
 * against a reference disk that carries them out one by one in arrival order.
 * LUNGATE_SEED=N repeats one seed.
 */
#include "block/base/memory.h"
#include "tests/unit/check.h"
#include "tests/unit/fake_engine.h"
#include "tests/unit/virtual_host.h"

#include <stdlib.h>
#include <string.h>

#define SEEDS 400
#define REQUESTS 400
#define DISK_SIZE (32 * LG_KIB)
#define MAX_LENGTH 2048

struct trial {
    struct lg_request request;
    struct iovec parts[2];
    uint8_t buffer[MAX_LENGTH];
    /* For a read: who wrote each byte last, among the requests that arrived before it. */
    struct trial *sources[MAX_LENGTH];
    unsigned completions;
    int result;
};

static struct {
    GRand *random;
    guint32 seed;
    struct trial *last_writer[DISK_SIZE];
    bool faults; /* beyond the bad range */
    unsigned outstanding;
} model;

static unsigned below(unsigned limit)
{
    return g_rand_int_range(model.random, 0, (gint32)limit);
}

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition))                                                                          \
            fail_msg("seed %u: %s", model.seed, #condition);                                       \
    } while (0)

static uint8_t byte_written(const struct trial *writer, uint64_t offset)
{
    return writer && writer->request.kind == LG_WRITE
               ? writer->buffer[offset - writer->request.range.offset]
               : 0;
}

/* Such a read is told to come again, since the data that it would return never landed. */
static bool follows_bad_write(const struct trial *trial)
{
    return trial->request.kind == LG_READ && trial->sources[0] &&
           lg_ranges_overlap(trial->sources[0]->request.range, fake.bad);
}

static void done(struct lg_request *request, int result)
{
    struct trial *trial = lg_container_of(request, struct trial, request);
    struct lg_range range = request->range;

    REQUIRE(++trial->completions == 1);
    trial->result = result;
    model.outstanding--;
    if (lg_ranges_overlap(range, fake.bad))
        REQUIRE(result == -EIO || (result && (model.faults || follows_bad_write(trial))));
    else
        REQUIRE(result == 0 || model.faults || (result == -EAGAIN && follows_bad_write(trial)));
    if (result == 0 && lg_kind_writes(request->kind))
        REQUIRE(memcmp(fake.data + range.offset, fake.durable + range.offset, range.length) == 0);
}

static void submit_one(struct lg_disk *disk, struct trial *trial, const struct trial *previous,
                       int64_t now)
{
    static const enum lg_kind kinds[] = {LG_READ,  LG_READ,  LG_READ, LG_WRITE,
                                         LG_WRITE, LG_WRITE, LG_ZERO, LG_DISCARD};
    bool continues = previous && below(2);
    uint64_t length = 1 + below(below(2) ? 64 : MAX_LENGTH);
    uint64_t offset = continues ? lg_range_end(previous->request.range) : below(DISK_SIZE);
    size_t cut = below(length);

    offset = MIN(offset, DISK_SIZE - length);
    trial->parts[0] = (struct iovec){trial->buffer, cut};
    trial->parts[1] = (struct iovec){trial->buffer + cut, length - cut};
    trial->request = (struct lg_request){
        .kind = continues ? previous->request.kind : kinds[below(G_N_ELEMENTS(kinds))],
        .range = {offset, length},
        .data = {trial->parts, 2},
        .deadline = model.faults && !below(8) ? now + below(LG_SECOND) : LG_NEVER,
        .done = done,
    };
    for (uint64_t i = 0; i < length; i++) {
        trial->buffer[i] = g_rand_int(model.random);
        if (trial->request.kind == LG_READ)
            trial->sources[i] = model.last_writer[offset + i];
        else
            model.last_writer[offset + i] = trial;
    }
    model.outstanding++;
    lg_disk_submit(disk, &trial->request);
}

static void finish_one(void)
{
    static const int errors[] = {EIO, ENOSPC, EIO, ENOSPC, ENOTCONN};
    unsigned index = below(fake.held->len);

    if (model.faults && !below(40))
        fake_fail(index, errors[below(G_N_ELEMENTS(errors))]);
    else
        fake_finish(index, below(4) ? UINT64_MAX : 1 + below(MAX_LENGTH));
}

/* After a write that failed, its bytes may be anything. */
static void check_byte(uint8_t actual, const struct trial *writer, uint64_t offset)
{
    REQUIRE((writer && writer->result) || actual == byte_written(writer, offset));
}

static void check_results(const struct trial *trials)
{
    for (const struct trial *trial = trials; trial < trials + REQUESTS; trial++) {
        struct lg_range range = trial->request.range;

        REQUIRE(trial->completions == 1);
        if (trial->request.kind != LG_READ || trial->result)
            continue;
        for (uint64_t i = 0; i < range.length; i++)
            check_byte(trial->buffer[i], trial->sources[i], range.offset + i);
    }
    for (uint64_t offset = 0; offset < DISK_SIZE; offset++) {
        check_byte(fake.data[offset], model.last_writer[offset], offset);
        check_byte(fake.durable[offset], model.last_writer[offset], offset);
    }
}

static void run_seed(guint32 seed, bool faults)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    g_autofree struct trial *trials = g_new0(struct trial, REQUESTS);
    struct virtual_host host;

    memset(&model, 0, sizeof(model));
    model.random = random;
    model.seed = seed;
    model.faults = faults;
    fake_create(DISK_SIZE, below(3));
    fake.abilities.max_transfer = below(2) ? LG_MIB : 1000;
    fake.abilities.queue_depth = 1 + below(32);
    fake.abilities.merge_window = 1 + below(4);
    fake.cannot_zero = below(2);
    fake.bad = (struct lg_range){below(DISK_SIZE), 1};
    fake.expects_readahead = below(2);
    virtual_host_start(&host, fake.expects_readahead ? "" : ";readahead=off", DISK_SIZE);
    host.budget.limit = below(2) ? 0 : below(DISK_SIZE * 2);
    virtual_host_settle(&host);

    for (unsigned sent = 0, depth = 1 + below(100); sent < REQUESTS || model.outstanding;) {
        for (unsigned n = below(8); n && sent < REQUESTS && model.outstanding < depth; n--, sent++)
            submit_one(host.disk, &trials[sent], sent ? &trials[sent - 1] : NULL, host.now);
        for (unsigned n = below(4); n && fake.held->len; n--)
            finish_one();
        virtual_host_pass(&host, lg_disk_status(host.disk).result ? LG_SECOND / 2
                                 : faults                         ? 1 + below(20000)
                                                                  : 1);
    }
    virtual_host_stop(&host);
    check_results(trials);
    fake_destroy();
}

static void run_seeds(bool faults)
{
    const char *only = getenv("LUNGATE_SEED");
    guint32 first = only ? strtoul(only, NULL, 10) : 1;

    for (guint32 seed = first; seed < first + (only ? 1 : SEEDS); seed++)
        run_seed(seed, faults);
}

static void a_bad_range_fails_only_its_own_requests(void **state G_GNUC_UNUSED)
{
    run_seeds(false);
}

static void order_holds_through_faults_and_deadlines(void **state G_GNUC_UNUSED)
{
    run_seeds(true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bad_range_fails_only_its_own_requests),
        cmocka_unit_test(order_holds_through_faults_and_deadlines),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
