#include "block/disk/log.h"

/* Longer than any takeover that is going well. */
#define REFUSAL_TIME (40 * LG_SECOND)
/* Refusals that are further apart are not one run. */
#define REFUSAL_GAP (10 * LG_SECOND)

void lg_disk_log_clear(struct lg_disk_log *log)
{
    g_free(log->trouble);
}

void lg_disk_log_status(struct lg_disk_log *log, const struct lg_disk_status *status, bool is_lun)
{
    struct lg_host *host = log->host;
    g_autofree char *message = NULL;

    if (g_strcmp0(status->trouble, log->trouble) != 0) {
        if (status->trouble)
            message = g_strdup_printf("not ready: %s: %s", log->location, status->trouble);
        host->log(host, message ? LG_LOG_ERROR : LG_LOG_NOTICE, message ?: "ready");
        g_free(log->trouble);
        log->trouble = g_strdup(status->trouble);
    }
    if (status->role == log->role || !is_lun)
        return;
    if (status->role == LG_ROLE_OWNER)
        host->log(host, LG_LOG_NOTICE, "this gateway owns the LUN");
    else if (log->role == LG_ROLE_YIELDING && status->role == LG_ROLE_STANDBY)
        host->log(host, LG_LOG_NOTICE, "this gateway has released the LUN");
    log->role = status->role;
}

bool lg_disk_log_note_answer(struct lg_disk_log *log, const struct lg_request *request, int64_t now)
{
    if (!request->result && lg_kind_writes(request->kind))
        log->last_refusal = 0;
    if (request->result != -EAGAIN && request->result != -EREMOTE)
        return false;
    if (!log->last_refusal || now - log->last_refusal > REFUSAL_GAP)
        log->first_refusal = now;
    log->last_refusal = now;
    if (now - REFUSAL_TIME < log->first_refusal)
        return false;
    log->first_refusal = LG_NEVER;
    return true;
}

void lg_disk_log_refusals(struct lg_disk_log *log, const struct lg_disk_status *status)
{
    g_autofree char *message = NULL;

    if (status->role == LG_ROLE_OWNER)
        message = g_strdup("requests keep being sent back: the engine or a limit refuses them");
    else if (status->role == LG_ROLE_STANDBY && status->owner)
        message = g_strdup_printf("writes keep being sent back: %s has not given up the LUN",
                                  status->owner->name);
    else
        message = g_strdup("writes keep being sent back: the LUN is between two owners");
    log->host->log(log->host, LG_LOG_ERROR, message);
}
