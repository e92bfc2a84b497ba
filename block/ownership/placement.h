/*
 * When a gateway wants its LUN, gives it up, or sends hosts elsewhere. The disk's thread.
 * It only reads the tenure, so a mistake here makes hosts wait and cannot harm their data. The
 * exception is an operator's confirmation, which it passes on to the claim.
 */
#pragma once

#include "block/ownership/tenure.h"

#define LG_REFUSALS_KEPT 512

/* Zero it, and set the first two. */
struct lg_placement {
    struct lg_host *host;
    const struct lg_tenure *tenure;

    /* The disk keeps these current. */
    bool drained;
    bool unfit;  /* it must not have the LUN just now, whoever wants it */
    bool urgent; /* the next round should not wait; the disk clears it */
    int64_t last_write_time;

    unsigned bounces; /* terms in a row that began soon after the one before */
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

/* Call it after lg_tenure_update(), with its claim and result. True if the owner should yield. */
bool lg_placement_update(struct lg_placement *placement, const struct lg_claim *claim,
                         enum lg_tenure_event event, int64_t now);

/* What the next round should do, except for a release: only the disk knows when that is safe. */
struct lg_claim_goal lg_placement_goal(const struct lg_placement *placement, int64_t now);

/*
 * Judges a write that arrived at a non-owner, and so must not run. Returns the error for it, or 0
 * if it may wait a moment first, so that its host does not spin while the LUN is being taken.
 */
int lg_placement_refuse(struct lg_placement *placement, const struct lg_request *request,
                        int64_t now);

/* An operator asks for the LUN, whose record was last seen at that generation. */
void lg_placement_demand(struct lg_placement *placement, bool confirmed, uint64_t generation,
                         int64_t now);
