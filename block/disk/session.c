#include "block/disk/session.h"

#include "block/base/memory.h"

/* Opening can mean a whole new client, so a lasting fault is tried less often. */
#define FIRST_RETRY (200 * LG_MILLISECOND)
#define LAST_RETRY (3 * LG_SECOND)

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
    session->can_evict |= session->volume && session->engine->evict;
    if (session->state == LG_SESSION_CLOSING) {
        session->state = LG_SESSION_CLOSED;
        session->next_job_time = session->host->now(session->host) +
                                 MIN(FIRST_RETRY * session->failure_count, LAST_RETRY);
        return;
    }
    if (session->state == LG_SESSION_OPENING) {
        session->state = session->stopping ? LG_SESSION_DRAINING : LG_SESSION_OPEN;
        g_clear_error(&session->failure);
    } else if (!error) {
        session->failure_count = 0;
    }
    session->claim = session->job.claim;
    session->next_job_time = MIN(session->next_job_time, session->claim.next_round);
    /* A handle's abilities are fixed, and the next one may find that the settings were mended. */
    if (!error && session->job.goal.release && session->volume && session->volume->fence_remedy)
        lg_fail(&error, ENOTCONN, "reopening the volume");
    if (error)
        lg_session_break(session, error);
}

static void end_job(struct lg_session *session)
{
    session->job.task.run = job_ended;
    session->host->post(session->host, &session->job.task);
}

static void round_job(struct lg_task *task)
{
    struct lg_session *session = session_of(task);

    if (!session->job.error)
        lg_claim_round(&session->job.claim, &session->job.goal, session->job.volume, session->host,
                       &session->job.error);
    end_job(session);
}

static void open_job(struct lg_task *task)
{
    struct lg_session *session = session_of(task);
    GError **error = &session->job.error;

    session->job.claim = (struct lg_claim){0};
    if (!session->engine)
        session->engine = lg_engine_load(session->address->engine, error);
    if (session->engine && !session->engine->open(session->address, &session->job.volume, error))
        lg_require_finished(session->job.volume, session->address, error);
    round_job(task);
}

static void close_job(struct lg_task *task)
{
    struct lg_session *session = session_of(task);

    if (session->job.volume) {
        lg_claim_leave(&session->job.claim, &session->job.goal, session->job.volume, session->host);
        session->engine->close(g_steal_pointer(&session->job.volume));
    }
    end_job(session);
}

int64_t lg_session_due(const struct lg_session *session, bool idle)
{
    if (session->job_running)
        return LG_NEVER;
    if (session->state == LG_SESSION_DRAINING)
        return idle ? 0 : LG_NEVER;
    if (session->stopping)
        return LG_NEVER;
    if (session->state == LG_SESSION_CLOSED)
        return MAX(session->next_job_time, session->closed_until);
    return session->next_job_time;
}

void lg_session_start_job(struct lg_session *session, const struct lg_claim_goal *goal, int64_t now)
{
    if (session->state == LG_SESSION_DRAINING) {
        session->state = LG_SESSION_CLOSING;
        session->job.task.run = close_job;
    } else if (session->state == LG_SESSION_CLOSED) {
        session->state = LG_SESSION_OPENING;
        session->job.task.run = open_job;
    } else {
        session->job.task.run = round_job;
    }
    session->job_running = true;
    session->job_start_time = now;
    if (!goal->prove_only)
        session->next_job_time = LG_NEVER;
    session->job.goal = *goal;
    session->host->offload(session->host, &session->job.task);
}

void lg_session_hurry(struct lg_session *session)
{
    session->next_job_time = 0;
}

void lg_session_break(struct lg_session *session, GError *error)
{
    if (session->state != LG_SESSION_OPEN) {
        g_error_free(error);
        return;
    }
    session->state = LG_SESSION_DRAINING;
    session->failure = error;
    session->failure_count++;
}

void lg_session_stay_closed(struct lg_session *session, int64_t until)
{
    session->closed_until = until;
}

void lg_session_stop(struct lg_session *session)
{
    session->stopping = true;
    if (session->state == LG_SESSION_OPEN)
        session->state = LG_SESSION_DRAINING;
}
