/* A limit on operations or bytes a second, which allows a burst of one second's worth. */
#pragma once

#include "block/base/host.h"

/* Zero it and set `rate`; 0 is no limit. One thread. */
struct lg_limit {
    uint64_t rate;
    double paid_until; /* the time by which all that was charged will have been earned */
};

/* When the next request may go. */
static inline int64_t lg_limit_opens(const struct lg_limit *limit)
{
    return (int64_t)limit->paid_until;
}

/* A request may overdraw, so that a large one is never stuck; those after it repay. */
static inline void lg_limit_charge(struct lg_limit *limit, uint64_t amount, int64_t now)
{
    if (!limit->rate)
        return;
    if (limit->paid_until < (double)(now - LG_SECOND))
        limit->paid_until = (double)(now - LG_SECOND);
    limit->paid_until += (double)amount * LG_SECOND / (double)limit->rate;
}
