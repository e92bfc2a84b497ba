/*
 * With durability=flush: acknowledged writes that a failed sync may have lost. The disk's thread.
 *
 * A store reports such a loss once, to whichever sync asks first, which may be a handover's. Hosts
 * must hear of it, and they repeat a flush that fails. So it is kept, also in the owner's record,
 * until flushes have failed for longer than a host goes on repeating them.
 */
#pragma once

#include "block/base/host.h"

#include <stdbool.h>

#define LG_LOSS_REPORT_TIME (30 * LG_SECOND)

/* Zero it. */
struct lg_loss {
    int64_t report_until; /* LG_NEVER until the first flush has failed for it */
};

static inline void lg_loss_note(struct lg_loss *loss)
{
    loss->report_until = LG_NEVER;
}

static inline bool lg_loss_is_pending(const struct lg_loss *loss, int64_t now)
{
    return now < loss->report_until;
}

/* Whether a host's flush, which is being answered now, must fail. */
static inline bool lg_loss_report(struct lg_loss *loss, int64_t now)
{
    if (loss->report_until == LG_NEVER)
        loss->report_until = now + LG_LOSS_REPORT_TIME;
    return lg_loss_is_pending(loss, now);
}
