/*
 * Keeps a disk's volume open and locked: connects, checks, and starts again after a failure.
 * The disk's thread; the engine's blocking calls are offloaded, one at a time.
 */
#pragma once

#include "block/engine.h"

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
    uint64_t needed_size;

    enum lg_session_state state;
    struct lg_volume *volume;
    uint64_t volume_size;
    GError *failure; /* why it is not open; NULL until the first attempt ends */
    bool stopping;
    int64_t next_job_time;

    /* While `job_running`, the job's thread has these, and `engine` too. */
    bool job_running;
    int64_t job_start_time;
    struct {
        struct lg_task task;
        struct lg_volume *volume;
        uint64_t needed_size;
        uint64_t volume_size;
        GError *error;
    } job;
};

/* Does what is due, and returns when to call again. `idle`: the engine holds no operation. */
int64_t lg_session_run(struct lg_session *session, int64_t now, bool idle);
/* Gives up an open volume, and takes the error. */
void lg_session_break(struct lg_session *session, GError *error);
/* Closes for good. Keep calling lg_session_run() until the state is LG_SESSION_CLOSED. */
void lg_session_stop(struct lg_session *session);
