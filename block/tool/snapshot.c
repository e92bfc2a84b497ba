/* The snapshot commands. */
#include "block/base/units.h"
#include "block/tool/commands.h"
#include "block/tool/report.h"

#include <string.h>

#define NAME_MAX_LENGTH 64

void report_snapshots(const GArray *snapshots, const char *indent)
{
    JsonArray *array = json_array_new();

    for (unsigned i = 0; i < snapshots->len; i++) {
        const struct lg_snapshot *snapshot = &g_array_index(snapshots, struct lg_snapshot, i);
        g_autoptr(GDateTime) time = g_date_time_new_from_unix_local(snapshot->created);
        g_autofree char *date = time ? g_date_time_format(time, "%F %T") : g_strdup("?");
        g_autofree char *size = lg_format_size(snapshot->size);
        g_autofree char *name = g_utf8_make_valid(snapshot->name, -1);
        JsonObject *object = json_object_new();

        json_object_set_string_member(object, "name", name);
        json_object_set_int_member(object, "size", (int64_t)snapshot->size);
        json_object_set_int_member(object, "created", snapshot->created);
        json_array_add_object_element(array, object);
        report_line("%s%s  %9s  %s", indent, date, size, name);
    }
    json_object_set_array_member(report_json(), "snapshots", array);
}

/* What every engine can store, and an address or a shell can carry without escapes. */
static int check_new_name(const char *name, GError **error)
{
    size_t length = strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-");

    if (g_ascii_isalnum(*name) && !name[length] && length <= NAME_MAX_LENGTH)
        return 0;
    return lg_fail(error, EINVAL,
                   "'%s' cannot name a snapshot: use up to %d letters, digits, dots, dashes and "
                   "underscores, beginning with a letter or digit",
                   name, NAME_MAX_LENGTH);
}

static int open_volume(struct volume *volume, GError **error)
{
    return volume_require(volume, snapshot_create, "keep snapshots", error)
               ?: volume_open(volume, error);
}

/* Other tools allow more names than we do, so an existing one is judged by the list alone. */
static int require_snapshot(struct job *job, GError **error)
{
    g_autoptr(GArray) snapshots = NULL;
    int result = volume_snapshots(&job->volume, &snapshots, error);

    for (unsigned i = 0; !result && i < snapshots->len; i++) {
        if (strcmp(g_array_index(snapshots, struct lg_snapshot, i).name, job->name) == 0)
            return 0;
    }
    return result
               ?: lg_fail(error, ENOENT, "%s: there is no snapshot named '%s'",
                          job->volume.address->location, job->name);
}

static int apply(struct job *job, int (*call)(struct lg_volume *, const char *, GError **),
                 const char *past_tense, GError **error)
{
    struct volume *volume = &job->volume;
    int result = volume_result(volume, call(volume->handle, job->name, error), error);

    if (result)
        return result;
    json_object_set_string_member(report_json(), "snapshot", job->name);
    report_line("%s snapshot %s of %s", past_tense, job->name, volume->address->location);
    return 0;
}

int command_snapshot_create(struct job *job, GError **error)
{
    return check_new_name(job->name, error)
               ?: open_volume(&job->volume, error)
               ?: volume_require_finished(&job->volume, error)
               ?: apply(job, job->volume.management->snapshot_create, "Created", error);
}

int command_snapshot_list(struct job *job, GError **error)
{
    g_autoptr(GArray) snapshots = NULL;
    int result =
        open_volume(&job->volume, error) ?: volume_snapshots(&job->volume, &snapshots, error);

    if (!result)
        report_snapshots(snapshots, "");
    return result;
}

int command_snapshot_restore(struct job *job, GError **error)
{
    return open_volume(&job->volume, error)
               ?: volume_require(&job->volume, snapshot_restore, "restore snapshots", error)
               ?: require_snapshot(job, error)
               ?: volume_claim(&job->volume, error)
               ?: apply(job, job->volume.management->snapshot_restore, "Restored", error);
}

int command_snapshot_delete(struct job *job, GError **error)
{
    return open_volume(&job->volume, error)
               ?: require_snapshot(job, error)
               ?: apply(job, job->volume.management->snapshot_delete, "Deleted", error);
}
