/* The commands that resize and remove a volume. */
#include "block/tool/commands.h"
#include "block/tool/report.h"

int command_grow(struct job *job, GError **error)
{
    struct volume *volume = &job->volume;
    int result = volume_open(volume, error);

    /* Growing an empty one is as good as creating it. */
    if (!result && volume->size)
        result = volume_require_finished(volume, error);

    uint64_t old_size = volume->size;
    g_autofree char *old_text = describe_size(old_size);
    g_autofree char *new_text = describe_size(job->size);

    if (!result && job->size < old_size)
        return lg_fail(error, EINVAL, "%s: the volume has %s, and is never shrunk to %s",
                       volume->address->location, old_text, new_text);
    if (!result && job->size > old_size)
        result = volume_grow(volume, job->size, error);
    if (result)
        return result;
    json_object_set_int_member(report_json(), "size", (int64_t)job->size);
    json_object_set_int_member(report_json(), "previous_size", (int64_t)old_size);
    report_line("%s %s %s", volume->address->location,
                job->size > old_size ? "now has" : "already has", new_text);
    return 0;
}

static int require_no_snapshots(struct volume *volume, GError **error)
{
    g_autoptr(GArray) snapshots = NULL;
    g_autoptr(GString) names = g_string_new(NULL);
    int result = volume_snapshots(volume, &snapshots, error);

    if (result || !snapshots->len)
        return result;
    for (unsigned i = 0; i < snapshots->len; i++)
        g_string_append_printf(names, "%s%s", i ? ", " : "",
                               g_array_index(snapshots, struct lg_snapshot, i).name);
    return lg_fail(error, ERROR_HAS_SNAPSHOTS,
                   "%s: the volume has snapshots (%s); delete them first, with "
                   "lungate-volume snapshot delete",
                   volume->address->location, names->str);
}

int command_delete(struct job *job, GError **error)
{
    struct volume *volume = &job->volume;
    int result = volume_require(volume, remove, "delete volumes", error)
                     ?: volume_open(volume, error)
                     ?: volume_claim(volume, error) ?: require_no_snapshots(volume, error);

    if (result)
        return result;
    result = volume->management->remove(g_steal_pointer(&volume->handle), error);
    if (!result)
        report_line("Deleted %s", volume->address->location);
    return volume_result(volume, result, error);
}
