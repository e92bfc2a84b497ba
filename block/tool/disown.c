/* Frees a volume from a gateway that is gone, so that it can be deleted or serve another LUN. */
#include "block/base/loop.h"
#include "block/tool/commands.h"
#include "block/tool/owner.h"
#include "block/tool/report.h"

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

static int require_silence(struct volume *volume, const struct lg_owner_record *record,
                           GError **error)
{
    int result = owner_ask(volume, record, LG_REASON_NONE, error);
    int64_t end = lg_now() + owner_silence_limit(volume, record);

    while (!result && lg_now() < end)
        result = owner_pause(error) ?: require_unchanged(volume, record, error);
    return result;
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
                     ?: owner_seize_lock(volume, &record, true, error)
                     ?: require_unchanged(volume, &record, error)
                     ?: volume_result(volume, lg_clear_records(volume->handle, error), error);

    if (!result)
        report_line("%s now belongs to no LUN", volume->address->location);
    return result;
}
