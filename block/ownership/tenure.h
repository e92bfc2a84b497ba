/*
 * When a gateway wants its LUN, may serve it, and gives it up. Policy alone, on the disk's thread:
 * claim.h does the talking.
 */
#pragma once

#include "block/ownership/claim.h"
#include "block/request.h"

enum lg_tenure_state {
    LG_TENURE_STANDBY,
    LG_TENURE_OWNER,
    LG_TENURE_YIELDING, /* the owner still, but only to finish what it has begun */
};

#define LG_REFUSALS_KEPT 512

/* Zero it, and set `host` and `anonymous`. */
struct lg_tenure {
    struct lg_host *host;
    struct lg_gateway self;
    bool anonymous;
    bool drained;
    bool unfit; /* it must not have the LUN just now, whoever wants it */

    enum lg_tenure_state state;
    uint64_t number; /* of this term as the owner; 0 on standby */
    uint64_t count;  /* of terms so far */
    bool urgent;     /* the next round should not wait */

    int64_t not_before;
    int64_t start_times[3]; /* of the last terms, newest first */
    unsigned bounces;       /* terms in a row that began soon after the one before */
    int64_t last_write_time;
    int64_t bounce_log_time;

    /* Writes that were turned away, to tell a host that retries from one that is gone. */
    struct lg_refusal {
        uint64_t offset;
        int64_t time;
    } refusals[LG_REFUSALS_KEPT];
    int64_t writes_wait_until;

    int64_t operator_until;
    bool confirmed;
    uint64_t confirmed_generation;

    int64_t failback_possible_since;
    bool failing_back;
    unsigned failback_reversals;
    int64_t sticky_until;
    int64_t redirect_until;

    char last_owner[sizeof(((struct lg_gateway *)0)->name)];
    int64_t misdirected_until; /* writes that come before this were meant for a new owner */
    unsigned redirects_left;   /* how many more redirections they get */
};

/*
 * Follows the claim, which is NULL while the volume is not open. Call it after submitting what has
 * arrived, so that nothing from before a term runs in it.
 */
void lg_tenure_update(struct lg_tenure *tenure, const struct lg_claim *claim, int64_t now);

/*
 * Whether the lease alone may vouch for the cache. A hypervisor can pause a machine with its clock,
 * and the lease then outlives a takeover. A lone host that has written elsewhere meanwhile comes
 * back only after a probe, but a second host would read on.
 */
bool lg_tenure_trusts_clock(const struct lg_tenure *tenure, const struct lg_claim *claim,
                            int64_t now);

/* `drained`: the engine has none of our writes, and none waits to start. */
struct lg_claim_goal lg_tenure_goal(const struct lg_tenure *tenure, bool drained, int64_t now);

/*
 * Judges a write that arrived at a non-owner, and so must not run. Returns the error for it, or 0
 * if it may wait a moment first, so that its host does not spin while the LUN is being taken.
 */
int lg_tenure_refuse(struct lg_tenure *tenure, const struct lg_request *request, int64_t now);

/* The process has just started, or has been frozen. */
void lg_tenure_wake(struct lg_tenure *tenure, int64_t now);
/* It has run late. That may have been a short freeze, in which no socket was emptied. */
void lg_tenure_note_delay(struct lg_tenure *tenure, int64_t since, int64_t now);

/* An operator asks for the LUN, whose record was last seen at that generation. */
void lg_tenure_demand(struct lg_tenure *tenure, bool confirmed, uint64_t generation, int64_t now);
