/*
 * The ownership protocol, as rounds of blocking calls to an engine: see docs/architecture.md.
 * A claim is a plain value: a round works on a copy, off the disk's thread, and hands it back.
 */
#pragma once

#include "block/ownership/record.h"
#include "block/ownership/times.h"

/* What the disk wants of the next round. */
struct lg_claim_goal {
    bool anonymous; /* only hold the engine's lock, and keep no record */
    struct lg_gateway self;
    uint64_t size;
    bool abstain;                   /* take nothing, even what is vacant */
    enum lg_handover_reason reason; /* take the LUN from its owner, for this reason */
    bool confirmed; /* an operator vouches that the recorded owner can write no more */
    uint64_t confirmed_generation; /* the record that the operator meant */
    bool sticky;                   /* for the owner's record */
    bool lost;                     /* the same */
    bool release;                  /* the engine has none of our writes: let go */
    bool check_owner;              /* find out whether the owner lives */
    bool prove_only;               /* see whether the LUN is still ours, and do nothing else */
};

struct lg_claim {
    /* While holding: the lock and the record are ours. */
    bool holding;
    bool seized;                    /* the last owner did not release */
    bool inherited;                 /* another gateway may have served since this one last did */
    enum lg_handover_reason reason; /* of a gateway that is asking us for the LUN */
    int64_t reason_time;
    int64_t lease_end;
    int64_t start_time; /* before this, the last owner may still be serving or writing */
    uint64_t lone_host; /* the bit of a silent last owner's only host; otherwise 0 */

    struct lg_owner_record record;
    int64_t record_time; /* when it was last seen to change */
    uint64_t volume_size;
    int64_t volume_size_time;
    int64_t next_round;

    /* What the export record says of this gateway. NULL if it may serve. */
    const char *outdated;
    int64_t next_export_check;
    char met_changes[LG_CHANGES_SIZE]; /* the last requirement that it was seen to meet */

    /* Why the LUN cannot be served here: -ENOTCONN if that may pass, -ENODEV if not, or 0. */
    int obstacle;
    char obstacle_text[512];

    /* While asking for the LUN. */
    int64_t asking_since; /* 0 if we are not */
    int64_t ask_time;
    bool owner_answered;
    /* While finding out whether the owner lives, without asking for the LUN. */
    int64_t checking_since; /* 0 if we are not */
    bool owner_silent;

    bool watched; /* an earlier round has seen the record */
};

/* Start with a zeroed claim for each opening of the volume. After an error, close the volume. */
int lg_claim_round(struct lg_claim *claim, const struct lg_claim_goal *goal,
                   struct lg_volume *volume, struct lg_host *host, GError **error);
/* Just before the volume is closed: a last try to tell the next owner of writes that were lost. */
void lg_claim_leave(struct lg_claim *claim, const struct lg_claim_goal *goal,
                    struct lg_volume *volume, struct lg_host *host);
