#include "block/tool/volume.h"

#include "block/tool/report.h"
#include "block/tool/watchdog.h"

#include <string.h>

int volume_init(struct volume *volume, const char *address, GError **error)
{
    static const struct lg_management no_management;

    volume->address = lg_address_parse(address, error);
    if (volume->address)
        volume->engine = lg_engine_load(volume->address->engine, error);
    if (!volume->engine) {
        g_prefix_error(error, "%s: ", address);
        return -EINVAL;
    }
    volume->management = volume->engine->management ?: &no_management;
    watchdog_watch(volume->engine, volume->address);
    return 0;
}

int volume_result(const struct volume *volume, int result, GError **error)
{
    if (result)
        g_prefix_error(error, "%s: ", volume->address->location);
    else
        watchdog_feed();
    return result;
}

int volume_open(struct volume *volume, GError **error)
{
    int result = volume->engine->open(volume->address, &volume->handle, error)
                     ?: volume->engine->get_size(volume->handle, &volume->size, error);

    return volume_result(volume, result, error) ?: watchdog_check_signals(error);
}

void volume_close(struct volume *volume)
{
    if (volume->handle)
        volume->engine->close(g_steal_pointer(&volume->handle));
}

int volume_grow(struct volume *volume, uint64_t size, GError **error)
{
    int result = volume_require(volume, grow, "grow volumes", error)
                     ?: volume->management->grow(volume->handle, size, error)
                     ?: volume->engine->get_size(volume->handle, &volume->size, error);

    return volume_result(volume, result, error);
}

/* Forgives an engine or a file system for lacking something that a command can do without. */
static int optional(const struct volume *volume, int result, GError **error)
{
    if (result != -EOPNOTSUPP)
        return volume_result(volume, result, error);
    g_clear_error(error);
    return 0;
}

int volume_read_owner(struct volume *volume, struct lg_owner_record *record, GError **error)
{
    *record = (struct lg_owner_record){0};

    int result = volume->address->snapshot ? 0 : lg_read_owner(volume->handle, record, error);

    if (result != -EBADMSG)
        return optional(volume, result, error);
    g_clear_error(error);
    *record = (struct lg_owner_record){.held = true, .owner.name = "an unknown gateway"};
    return 0;
}

int volume_read_export(struct volume *volume, struct lg_export_record *record, GError **error)
{
    *record = (struct lg_export_record){0};

    int result = volume->address->snapshot ? 0 : lg_read_export(volume->handle, record, error);

    if (result != -EBADMSG)
        return optional(volume, result, error);
    g_clear_error(error);
    *record = (struct lg_export_record){0};
    return 0;
}

int volume_query_lock(struct volume *volume, enum lg_lock_state *state, GError **error)
{
    *state = LG_LOCK_FREE;
    /* Nobody writes to a snapshot, and its readers share it. */
    if (volume->address->snapshot)
        return 0;
    return volume_require(volume, query_lock, "tell who has a lock", error)
               ?: volume_result(
                      volume, volume->management->query_lock(volume->handle, state, error), error);
}

/* A gateway that has lost its lock may still have writes under way, and hosts that await it. */
static int require_released(struct volume *volume, GError **error)
{
    struct lg_owner_record record;
    int result = volume_read_owner(volume, &record, error);

    if (result || !record.held)
        return result;

    g_autofree char *owner = g_strescape(record.owner.name, NULL);

    return lg_fail(error, EBUSY,
                   "%s: the volume is in use: %s has not released it (for a gateway that is gone, "
                   "see lungate-volume disown)",
                   volume->address->location, owner);
}

int volume_claim(struct volume *volume, GError **error)
{
    /* The record comes first too, so that the lock stays free for a gateway that is taking over. */
    int result = require_released(volume, error);

    if (result)
        return result;
    /* Whoever had it may have changed its size since it was opened. */
    result = volume->engine->lock(volume->handle, error)
                 ?: volume->engine->get_size(volume->handle, &volume->size, error);
    return volume_result(volume, result, error) ?: require_released(volume, error);
}

static void clear_snapshot(void *snapshot)
{
    g_free(((struct lg_snapshot *)snapshot)->name);
}

static int compare_snapshots(const void *first, const void *second)
{
    const struct lg_snapshot *a = first, *b = second;

    return (a->created > b->created) - (a->created < b->created) ?: strcmp(a->name, b->name);
}

int volume_snapshots(struct volume *volume, GArray **snapshots, GError **error)
{
    *snapshots = g_array_new(FALSE, FALSE, sizeof(struct lg_snapshot));
    g_array_set_clear_func(*snapshots, clear_snapshot);
    if (!volume->management->snapshot_list || volume->address->snapshot)
        return 0;

    int result = volume->management->snapshot_list(volume->handle, *snapshots, error);

    g_array_sort(*snapshots, compare_snapshots);
    return optional(volume, result, error);
}

int volume_mark_unfinished(struct volume *volume, bool unfinished, GError **error)
{
    const char *text = unfinished ? "yes" : "";

    return optional(volume,
                    volume->engine->set_record(volume->handle, LG_UNFINISHED_RECORD, text, error),
                    error);
}

int volume_require_finished(struct volume *volume, GError **error)
{
    if (!volume->size)
        return lg_fail(error, ERROR_UNFINISHED,
                       "%s: the volume is unfinished: it is empty, as when the copy or create that "
                       "made it was killed at once",
                       volume->address->location);
    return optional(volume, lg_require_finished(volume->handle, volume->address, error), error);
}

char *volume_delete_command(const struct volume *volume)
{
    g_autofree char *quoted = g_shell_quote(volume->address->text);

    return g_strdup_printf("lungate-volume delete %s", quoted);
}
