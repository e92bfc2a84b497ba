/* Frees a volume from a gateway that is gone, so that it can be deleted or serve another LUN. */
#include "block/loop.h"
#include "block/ownership/claim.h"
#include "block/tool/commands.h"
#include "block/tool/report.h"
#include "block/tool/watchdog.h"

#define POLL_INTERVAL (200 * LG_MILLISECOND)

static int require_unchanged(struct volume *volume, const struct lg_owner_record *record,
                             GError **error)
{
    struct lg_owner_record current;
    int result = volume_read_owner(volume, &current, error);

    if (result || lg_owner_records_equal(&current, record))
        return result;

    g_autofree char *owner = g_strescape(current.owner.name, NULL);

    return lg_fail(error, EBUSY, "%s: its owner %s is alive; delete the LUN there instead",
                   volume->address->location, owner);
}

/* A live owner notes each request in its record. A silent one's lease and writes end meanwhile. */
static int require_silence(struct volume *volume, const struct lg_owner_record *record,
                           GError **error)
{
    bool fenced = record->fenced && volume->handle->abilities.fenced;
    struct lg_request_record request = {.generation = record->generation, .nonce = ~record->heard};
    int result = volume_result(volume, lg_write_request(volume->handle, &request, error), error);
    int64_t end = lg_now() + LG_LEASE + (fenced ? LG_LEASE : LG_SETTLE_WAIT);

    while (!result && lg_now() < end) {
        g_usleep(POLL_INTERVAL);
        result = watchdog_check_signals(error) ?: require_unchanged(volume, record, error);
    }
    return result;
}

static int seize_lock(struct volume *volume, const struct lg_owner_record *record, GError **error)
{
    const struct lg_engine *engine = volume->engine;
    int result = engine->lock(volume->handle, error);

    /* An engine that fences can tell a dead holder, so one that is no gateway is a live program. */
    if (result == -EBUSY && engine->evict && (record->held || !volume->handle->abilities.fenced)) {
        g_clear_error(error);
        result = engine->evict(volume->handle, error) ?: engine->lock(volume->handle, error);
    }
    return volume_result(volume, result, error);
}

int command_disown(struct job *job, GError **error)
{
    struct volume *volume = &job->volume;
    struct lg_owner_record record = {0};

    if (!job->confirm)
        return lg_fail(error, EINVAL,
                       "a gateway that still has the volume could corrupt it; make sure that it is "
                       "stopped or powered off, then add --confirm");

    int result = volume_open(volume, error)
                     ?: volume_read_owner(volume, &record, error)
                     ?: (record.held ? require_silence(volume, &record, error) : 0)
                     ?: seize_lock(volume, &record, error)
                     ?: require_unchanged(volume, &record, error)
                     ?: volume_result(volume, lg_clear_records(volume->handle, error), error);

    if (!result)
        report_line("%s now belongs to no LUN", volume->address->location);
    return result;
}
