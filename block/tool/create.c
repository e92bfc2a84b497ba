/* The commands that make a volume. None leaves one behind that it could not finish. */
#include "block/base/units.h"
#include "block/tool/commands.h"
#include "block/tool/report.h"
#include "block/tool/stream.h"
#include "block/tool/watchdog.h"

static int create(struct volume *volume, uint64_t size, uint64_t planned_size, GError **error)
{
    return volume_require(volume, create, "create volumes", error)
               ?: watchdog_check_signals(error)
               ?: volume_result(volume, volume->management->create(volume->address, size, planned_size, error),
                                error);
}

static int remove_unfinished(struct volume *volume)
{
    g_autoptr(GError) error = NULL;

    /* The handle may be what failed. */
    volume_close(volume);
    return volume->engine->open(volume->address, &volume->handle, &error)
               ?: volume_claim(volume, &error)
               ?: volume->management->remove(g_steal_pointer(&volume->handle), &error);
}

/* Makes a volume and has `fill` write to it. */
static int create_and_fill(struct job *job, struct volume *volume, uint64_t size,
                           int (*fill)(struct job *job, GError **error), GError **error)
{
    /* An empty volume counts as unfinished, so it gets its size only once it has the mark. */
    int result = create(volume, 0, size, error);

    if (result)
        return result;

    g_autofree char *command = volume_delete_command(volume);
    g_autofree char *leftover =
        g_strdup_printf("; an unfinished volume is left, which this removes: %s", command);

    watchdog_set_epilogue(leftover);
    result = volume_open(volume, error)
                 ?: volume_claim(volume, error)
                 ?: volume_mark_unfinished(volume, true, error)
                 ?: volume_grow(volume, size, error)
                 ?: fill(job, error)
                 ?: volume_claim(volume, error)
                 ?: volume_mark_unfinished(volume, false, error);
    if (result && remove_unfinished(volume))
        append_to_error(error, leftover);
    watchdog_set_epilogue(NULL);
    return result;
}

static void report_new(const struct volume *volume, uint64_t size)
{
    g_autofree char *text = describe_size(size);

    json_object_set_int_member(report_json(), "size", (int64_t)size);
    report_line("Created %s: %s", volume->address->location, text);
}

static int preallocate(struct job *job, GError **error)
{
    return stream_preallocate(&job->volume, error);
}

int command_create(struct job *job, GError **error)
{
    int result = job->preallocate
                     ? create_and_fill(job, &job->volume, job->size, preallocate, error)
                     : create(&job->volume, job->size, job->size, error);

    if (result)
        return result;
    report_new(&job->volume, job->size);
    json_object_set_boolean_member(report_json(), "preallocated", job->preallocate);
    return 0;
}

static int open_source(struct volume *source, GError **error)
{
    int result = volume_open(source, error) ?: volume_claim(source, error);

    if (result == -EBUSY)
        append_to_error(error, source->management->snapshot_create
                                   ? "; stop serving it, or take a snapshot and add "
                                     ";snapshot=NAME to its address"
                                   : "; stop serving it first");
    if (!result && !source->size)
        return lg_fail(error, EINVAL, "%s: the volume is empty", source->address->location);
    return result ?: volume_require_finished(source, error);
}

int command_clone(struct job *job, GError **error)
{
    struct volume *source = &job->volume, *target = &job->target;

    if (source->engine != target->engine)
        return lg_fail(error, EOPNOTSUPP, "a clone stays in its engine; use copy from %s to %s",
                       source->address->engine, target->address->engine);

    int result =
        volume_require(source, clone, "clone volumes; use copy", error)
            ?: open_source(source, error)
            ?: volume_result(
                   target, source->management->clone(source->handle, target->address, error), error);

    if (!result)
        report_new(target, source->size);
    return result;
}

static int copy_data(struct job *job, GError **error)
{
    /* A source that lost its lock on the way may have been written to. */
    return stream_copy(&job->volume, &job->target, job->verify, &job->copied, error)
               ?: volume_claim(&job->volume, error);
}

int command_copy(struct job *job, GError **error)
{
    int result = open_source(&job->volume, error);
    uint64_t size = (job->volume.size + SECTOR_SIZE - 1) / SECTOR_SIZE * SECTOR_SIZE;

    result = result ?: create_and_fill(job, &job->target, size, copy_data, error);
    if (result)
        return result;

    g_autofree char *copied = lg_format_size(job->copied);

    report_new(&job->target, size);
    report_line("Copied %s of data%s", copied, job->verify ? ", and verified it" : "");
    json_object_set_int_member(report_json(), "copied", (int64_t)job->copied);
    json_object_set_boolean_member(report_json(), "verified", job->verify);
    return 0;
}
