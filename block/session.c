#include "block/session.h"

#include "block/memory.h"

#include <inttypes.h>

#define CHECK_INTERVAL LG_SECOND
#define RETRY_INTERVAL LG_SECOND

static struct lg_session *session_of(struct lg_task *task)
{
    return lg_container_of(task, struct lg_session, job.task);
}

static void job_ended(struct lg_task *task)
{
    struct lg_session *session = session_of(task);
    GError *error = g_steal_pointer(&session->job.error);

    session->job_running = false;
    session->volume = session->job.volume;
    session->next_job_time =
        session->host->now(session->host) + (session->volume ? CHECK_INTERVAL : RETRY_INTERVAL);
    if (session->state == LG_SESSION_CLOSING) {
        session->state = LG_SESSION_CLOSED;
        return;
    }
    session->volume_size = session->job.volume_size;
    if (session->state == LG_SESSION_OPENING) {
        session->state = session->stopping ? LG_SESSION_DRAINING : LG_SESSION_OPEN;
        g_clear_error(&session->failure);
    }
    if (error)
        lg_session_break(session, error);
}

static void end_job(struct lg_session *session)
{
    session->job.task.run = job_ended;
    session->host->post(session->host, &session->job.task);
}

static int check_volume(struct lg_session *session, GError **error)
{
    struct lg_volume *volume = session->job.volume;
    int result = volume->engine->get_size(volume, &session->job.volume_size, error);

    if (!result && session->job.volume_size < session->job.needed_size)
        return lg_fail(error, EFBIG,
                       "the volume is too small: it has %" PRIu64
                       " bytes, and the LUN needs %" PRIu64,
                       session->job.volume_size, session->job.needed_size);
    return result ?: volume->engine->lock(volume, error);
}

static void check_job(struct lg_task *task)
{
    struct lg_session *session = session_of(task);

    check_volume(session, &session->job.error);
    end_job(session);
}

static void open_job(struct lg_task *task)
{
    struct lg_session *session = session_of(task);
    GError **error = &session->job.error;

    if (!session->engine)
        session->engine = lg_engine_load(session->address->engine, error);
    if (session->engine && !session->engine->open(session->address, &session->job.volume, error))
        check_volume(session, error);
    end_job(session);
}

static void close_job(struct lg_task *task)
{
    struct lg_session *session = session_of(task);

    if (session->job.volume)
        session->engine->close(g_steal_pointer(&session->job.volume));
    end_job(session);
}

static void start_job(struct lg_session *session, enum lg_session_state state,
                      void (*run)(struct lg_task *task), int64_t now)
{
    session->state = state;
    session->job_running = true;
    session->job_start_time = now;
    session->job.needed_size = session->needed_size;
    session->job.task.run = run;
    session->host->offload(session->host, &session->job.task);
}

int64_t lg_session_run(struct lg_session *session, int64_t now, bool idle)
{
    if (session->job_running)
        return LG_NEVER;
    if (session->state == LG_SESSION_DRAINING) {
        if (idle)
            start_job(session, LG_SESSION_CLOSING, close_job, now);
    } else if (session->stopping) {
        return LG_NEVER;
    } else if (now < session->next_job_time) {
        return session->next_job_time;
    } else if (session->state == LG_SESSION_OPEN) {
        start_job(session, LG_SESSION_OPEN, check_job, now);
    } else {
        start_job(session, LG_SESSION_OPENING, open_job, now);
    }
    return LG_NEVER;
}

void lg_session_break(struct lg_session *session, GError *error)
{
    if (session->state != LG_SESSION_OPEN) {
        g_error_free(error);
        return;
    }
    session->state = LG_SESSION_DRAINING;
    session->failure = error;
}

void lg_session_stop(struct lg_session *session)
{
    session->stopping = true;
    if (session->state == LG_SESSION_OPEN)
        session->state = LG_SESSION_DRAINING;
}
