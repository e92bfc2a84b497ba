/*
 * Random reads, writes, zeroes and discards of any alignment, many at once, each read checked. Like
 * a host, it sends again what fails for lack of a connection. The disk's thread.
 */
#pragma once

#include "block/disk.h"

struct churn {
    struct lg_disk *disk;
    struct lg_range range;
    char *model; /* what the range should hold, once nothing is active */
    GRand *random;
    struct churn_lane *lanes;
    unsigned active;
    bool stopping;
    uint64_t completed;
    char *failure; /* the first */
};

/* The range must read as zeros. */
void churn_start(struct churn *churn, struct lg_disk *disk, struct lg_range range, uint32_t seed);
/* Sends what is due. Call it before each lg_disk_run(), and at least every CHURN_RETRY_DELAY. */
void churn_run(struct churn *churn);
/* Whether churn_run() has a new request to send. */
bool churn_is_due(const struct churn *churn);
void churn_clear(struct churn *churn);

#define CHURN_RETRY_DELAY (50 * LG_MILLISECOND)

/* Whether a host would send the request again. */
static inline bool is_retryable(int result)
{
    return result == -ENOTCONN || result == -EAGAIN;
}
