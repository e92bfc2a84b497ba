/*
 * When a gateway may serve its LUN: the safety machine, on the disk's thread. claim.h does the
 * talking. placement.h decides where the LUN should be, and its one input here is a yield.
 *
 *   From      When                                                      To
 *   standby   the claim holds, its lease is valid, and the waits for    owner, in a new term
 *             the last owner and for old writes in our sockets are over
 *   owner     lg_tenure_yield()                                         yielding
 *   owner     the claim does not hold, or the volume has closed         standby
 *   yielding  the same, which a release brings about                    standby
 */
#pragma once

#include "block/ownership/claim.h"
#include "block/request.h"

enum lg_tenure_state {
    LG_TENURE_STANDBY,
    LG_TENURE_OWNER,
    LG_TENURE_YIELDING, /* the owner still, but only to finish what it has begun */
};

enum lg_tenure_event {
    LG_TENURE_UNCHANGED,
    LG_TENURE_BEGAN,
    LG_TENURE_ENDED,
};

/* Zero it, and set `anonymous`. The disk keeps `self` current. */
struct lg_tenure {
    struct lg_gateway self;
    bool anonymous;

    enum lg_tenure_state state;
    uint64_t number;        /* of this term as the owner; 0 on standby */
    uint64_t count;         /* of terms so far */
    int64_t start_times[3]; /* of the last terms, newest first */
    int64_t not_before;     /* until then, old writes may still come out of our sockets */
};

/*
 * Follows the claim, which is NULL while the volume is not open. Call it after submitting what has
 * arrived, so that nothing from before a term runs in it.
 */
enum lg_tenure_event lg_tenure_update(struct lg_tenure *tenure, const struct lg_claim *claim,
                                      int64_t now);
/* For an owner. */
void lg_tenure_yield(struct lg_tenure *tenure);

/* The process has just started, or has been frozen. */
void lg_tenure_wake(struct lg_tenure *tenure, int64_t now);
/* It has run late. That may have been a short freeze, in which no socket was emptied. */
void lg_tenure_note_delay(struct lg_tenure *tenure, int64_t since, int64_t now);

/*
 * A write that arrived at a non-owner may be an old one, which its host has long since retried
 * elsewhere and overwritten. So it never runs, even if the LUN is ours by now.
 */
static inline bool lg_tenure_may_write(const struct lg_tenure *tenure,
                                       const struct lg_request *request)
{
    return tenure->anonymous ||
           (tenure->state == LG_TENURE_OWNER && request->tenure == tenure->number &&
            (!request->origin_time || tenure->start_times[0] < request->origin_time));
}

/*
 * Whether the lease alone may vouch for the cache. A hypervisor can pause a machine with its clock,
 * and the lease then outlives a takeover. A lone host that has written elsewhere meanwhile comes
 * back only after a probe, but a second host would read on.
 */
bool lg_tenure_trusts_clock(const struct lg_tenure *tenure, const struct lg_claim *claim,
                            int64_t now);

/* Whether the term must wait for the last owner's only host to find its login dead. */
bool lg_tenure_needs_login_wait(const struct lg_tenure *tenure, const struct lg_claim *claim);
/* Whether this gateway has got the LUN twice in quick succession. */
bool lg_tenure_is_contested(const struct lg_tenure *tenure, int64_t now);
/* `terms_ago` is 0 for the newest term, and at most 2. */
bool lg_tenure_began_within(const struct lg_tenure *tenure, unsigned terms_ago, int64_t time,
                            int64_t now);
