/*
 * Keeps a disk's volume open, runs the rounds of its claim, and starts again after a failure.
 * The disk's thread; the engine's blocking calls are offloaded, one job at a time.
 */
#pragma once

#include "block/ownership/claim.h"

enum lg_session_state {
    LG_SESSION_CLOSED,
    LG_SESSION_OPENING,
    LG_SESSION_OPEN,
    LG_SESSION_DRAINING, /* broken or stopped, and waiting for the engine to give back its I/O */
    LG_SESSION_CLOSING,
};

struct lg_session {
    /* Set by the disk. */
    struct lg_host *host;
    const struct lg_address *address;
    const struct lg_engine *engine; /* NULL: the address's module */

    enum lg_session_state state;
    struct lg_volume *volume;
    struct lg_claim claim; /* as of the last round; meaningful while open */
    GError *failure;       /* why it is not open; NULL until the first attempt ends */
    unsigned failure_count;
    bool stopping;
    bool can_evict; /* the engine can; false until a volume has been opened */
    int64_t next_job_time;
    int64_t closed_until; /* it is not opened again before this */

    /* While `job_running`, the job's thread has `job`, and `engine` too. */
    bool job_running;
    int64_t job_start_time;
    struct {
        struct lg_task task;
        struct lg_volume *volume;
        struct lg_claim_goal goal;
        struct lg_claim claim;
        GError *error;
    } job;
};

/* When lg_session_start_job() should be called. `idle`: the engine holds no operation. */
int64_t lg_session_due(const struct lg_session *session, bool idle);
void lg_session_start_job(struct lg_session *session, const struct lg_claim_goal *goal,
                          int64_t now);
/* Makes the next round, or attempt to open, due at once. */
void lg_session_hurry(struct lg_session *session);

/* Gives up an open volume without a clean release, and takes the error. */
void lg_session_break(struct lg_session *session, GError *error);
/* Once it has closed, it is not opened again before this time. */
void lg_session_stay_closed(struct lg_session *session, int64_t until);
/* Closes for good. Keep starting its jobs until the state is LG_SESSION_CLOSED. */
void lg_session_stop(struct lg_session *session);
