#include "tests/engines/churn.h"

#include "block/base/loop.h"
#include "block/base/memory.h"

#include <inttypes.h>
#include <string.h>

#define LANES 16
#define MAX_LENGTH_BITS 17
#define TIMEOUT (30 * LG_SECOND)

/* Has a slice to itself, so that it knows the answers. Slices meet in the middle of blocks. */
struct churn_lane {
    struct lg_request request;
    struct churn *churn;
    struct lg_range slice;
    struct iovec data;
    int64_t send_time;
    char buffer[1 << MAX_LENGTH_BITS];
};

static char *model_of(const struct churn_lane *lane)
{
    return lane->churn->model + (lane->request.range.offset - lane->churn->range.offset);
}

static void done(struct lg_request *request, int result);

static void choose(struct churn_lane *lane)
{
    static const enum lg_kind kinds[] = {LG_READ,  LG_READ,  LG_READ, LG_WRITE,
                                         LG_WRITE, LG_WRITE, LG_ZERO, LG_DISCARD};
    GRand *random = lane->churn->random;
    uint64_t skip = g_rand_int(random) % lane->slice.length;
    uint64_t limit = (uint64_t)1 << g_rand_int_range(random, 8, MAX_LENGTH_BITS + 1);
    uint64_t length = 1 + g_rand_int(random) % MIN(limit, lane->slice.length - skip);

    lane->request = (struct lg_request){
        .kind = kinds[g_rand_int(random) % G_N_ELEMENTS(kinds)],
        .range = {lane->slice.offset + skip, length},
        .data = {&lane->data, 1},
        .done = done,
    };
    lane->send_time = 0;
    if (lane->request.kind == LG_WRITE) {
        uint32_t value = g_rand_int(random);

        for (uint64_t i = 0; i < length; i++)
            lane->buffer[i] = (char)((value = value * 1664525 + 1013904223) >> 24);
        memcpy(model_of(lane), lane->buffer, length);
    } else if (lane->request.kind != LG_READ) {
        memset(model_of(lane), 0, length);
    }
}

static void done(struct lg_request *request, int result)
{
    struct churn_lane *lane = lg_container_of(request, struct churn_lane, request);
    struct churn *churn = lane->churn;

    if (is_retryable(result)) {
        lane->send_time = lg_now() + CHURN_RETRY_DELAY;
        return;
    }

    bool wrong = !result && request->kind == LG_READ &&
                 memcmp(lane->buffer, model_of(lane), request->range.length) != 0;

    if ((result || wrong) && !churn->failure)
        churn->failure =
            g_strdup_printf("request of kind %d for %" PRIu64 " bytes at %" PRIu64 ": %s (%s)",
                            request->kind, request->range.length, request->range.offset,
                            wrong ? "wrong data" : g_strerror(-result),
                            lg_disk_status(churn->disk).trouble ?: "ready");
    churn->completed++;
    if (churn->stopping || churn->failure)
        churn->active--;
    else
        choose(lane);
}

void churn_start(struct churn *churn, struct lg_disk *disk, struct lg_range range, uint32_t seed)
{
    *churn = (struct churn){
        .disk = disk,
        .range = range,
        .model = g_malloc0(range.length),
        .random = g_rand_new_with_seed(seed),
        .lanes = g_new0(struct churn_lane, LANES),
        .active = LANES,
    };
    for (unsigned i = 0; i < LANES; i++) {
        struct churn_lane *lane = &churn->lanes[i];
        uint64_t length = (range.length / LANES - 1) | 1;

        lane->churn = churn;
        lane->slice = (struct lg_range){range.offset + i * length, length};
        lane->data = (struct iovec){lane->buffer, sizeof(lane->buffer)};
        choose(lane);
    }
}

void churn_run(struct churn *churn)
{
    int64_t now = lg_now();

    for (unsigned i = 0; churn->lanes && i < LANES; i++) {
        struct churn_lane *lane = &churn->lanes[i];

        if (lane->send_time > now)
            continue;
        lane->send_time = LG_NEVER;
        lane->request.deadline = now + TIMEOUT;
        lg_disk_submit(churn->disk, &lane->request);
    }
}

bool churn_is_due(const struct churn *churn)
{
    for (unsigned i = 0; churn->lanes && i < LANES; i++) {
        if (!churn->lanes[i].send_time)
            return true;
    }
    return false;
}

void churn_clear(struct churn *churn)
{
    g_free(churn->model);
    g_free(churn->lanes);
    g_free(churn->failure);
    g_rand_free(churn->random);
    *churn = (struct churn){0};
}
