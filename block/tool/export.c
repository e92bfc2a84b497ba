/* The commands that tell gateways, through the volume itself, whether they may serve it. */
#include "block/base/loop.h"
#include "block/tool/commands.h"
#include "block/tool/owner.h"
#include "block/tool/report.h"

#include <string.h>

/* Longer than the stores keep a dead client's lock: 42 s on Gluster, and 30 s on Ceph. */
#define RETIRE_PATIENCE (50 * LG_SECOND)

static bool is_retired(const struct lg_owner_record *owner)
{
    return g_str_equal(owner->owner.serial, LG_RETIRED_SERIAL);
}

static int set_serial(struct lg_export_record *record, const char *serial, GError **error)
{
    if (!serial || !*serial || g_str_equal(serial, LG_RETIRED_SERIAL) ||
        g_strlcpy(record->serial, serial, sizeof(record->serial)) >= sizeof(record->serial))
        return lg_fail(error, EINVAL, "--serial needs the LUN's serial, of up to %zu bytes",
                       sizeof(record->serial) - 1);
    return 0;
}

static int set_changes(struct lg_export_record *record, const char *changes, GError **error)
{
    /* Only a well-formed list includes itself. */
    if (!changes || !lg_changes_include(changes, changes) ||
        g_strlcpy(record->changes, changes, sizeof(record->changes)) >= sizeof(record->changes))
        return lg_fail(error, EINVAL,
                       "--changes needs AUTHOR=GENERATION entries with a space between them, of "
                       "up to %zu bytes in all",
                       sizeof(record->changes) - 1);
    return 0;
}

static int fail_other_lun(const struct volume *volume, const char *serial, GError **error)
{
    g_autofree char *printable = g_strescape(serial, NULL);

    return lg_fail(error, EBUSY,
                   "%s: the volume belongs to the LUN with serial %s (if that LUN is gone, see "
                   "lungate-volume disown)",
                   volume->address->location, printable);
}

static int require_same_lun(const struct volume *volume, const struct lg_owner_record *owner,
                            const char *serial, GError **error)
{
    if (!owner->generation || is_retired(owner) || g_str_equal(owner->owner.serial, serial))
        return 0;
    return fail_other_lun(volume, owner->owner.serial, error);
}

static int read_records(struct job *job, struct lg_owner_record *owner,
                        struct lg_export_record *export, GError **error)
{
    return volume_open(&job->volume, error)
               ?: volume_read_export(&job->volume, export, error)
               ?: volume_read_owner(&job->volume, owner, error)
               ?: require_same_lun(&job->volume, owner, job->serial, error);
}

static int write_export(struct volume *volume, const struct lg_export_record *record,
                        GError **error)
{
    return volume_result(volume, lg_write_export(volume->handle, record, error), error);
}

/* The caller has the lock. No request is left for a later owner to take as its own. */
static int replace_owner(struct volume *volume, const struct lg_owner_record *record,
                         GError **error)
{
    int result = lg_write_request(volume->handle, &(struct lg_request_record){0}, error)
                     ?: lg_write_intent(volume->handle, record, error)
                     ?: lg_write_owner(volume->handle, record, error);

    return volume_result(volume, result, error);
}

static int require_successor(const struct volume *volume, const struct lg_owner_record *owner,
                             const struct lg_export_record *old, const struct lg_export_record *new,
                             GError **error)
{
    bool same_lun = g_str_equal(old->serial, new->serial);
    g_autofree char *changes = g_strescape(old->changes, NULL);

    if (is_retired(owner) || (same_lun && old->retired))
        return lg_fail(error, EEXIST,
                       "%s: the volume is retired: its LUN has moved to another, and this data may "
                       "be out of date (--force serves it again)",
                       volume->address->location);
    if (same_lun && !lg_changes_include(new->changes, old->changes))
        return lg_fail(error, EEXIST,
                       "%s: the volume already requires changes that these do not include: %s "
                       "(--force replaces them)",
                       volume->address->location, changes);
    return 0;
}

static int end_retirement(struct volume *volume, GError **error)
{
    struct lg_owner_record owner;
    int result = volume_claim(volume, error) ?: volume_read_owner(volume, &owner, error);

    if (result || !is_retired(&owner))
        return result;
    return replace_owner(volume, &(struct lg_owner_record){0}, error);
}

int command_require(struct job *job, GError **error)
{
    struct volume *volume = &job->volume;
    struct lg_owner_record owner = {0};
    struct lg_export_record old = {0}, new = {0};
    int result = set_serial(&new, job->serial, error)
                     ?: set_changes(&new, job->changes, error)
                     ?: read_records(job, &owner, &old, error);

    if (!result && !job->force)
        result = require_successor(volume, &owner, &old, &new, error);
    /* This comes first, so that a retired volume is at no moment open to an outdated gateway. */
    if (!result)
        result = write_export(volume, &new, error);
    if (!result && is_retired(&owner))
        result = end_retirement(volume, error);
    if (!result)
        report_line("%s is now served only by gateways that have those changes",
                    volume->address->location);
    return result;
}

static int fail_held(const struct volume *volume, const struct lg_owner_record *owner,
                     const char *reason, GError **error)
{
    g_autofree char *name = g_strescape(owner->owner.name, NULL);

    return lg_fail(error, EBUSY, "%s: its owner %s %s", volume->address->location, name, reason);
}

/* One try for the lock. -EBUSY may pass. `silent`: the record has not changed for the limit. */
static int try_to_take(struct job *job, const struct lg_owner_record *owner, bool silent,
                       GError **error)
{
    struct volume *volume = &job->volume;
    struct lg_owner_record current;

    if (owner->held && !silent)
        return owner_ask(volume, owner, LG_REASON_OPERATOR, error)
                   ?: fail_held(volume, owner, "does not release it", error);

    int result = owner_seize_lock(volume, owner, silent && job->confirm, error)
                     ?: volume_read_owner(volume, &current, error);

    if (result || lg_owner_records_equal(&current, owner))
        return result;
    return volume_result(volume, volume->engine->unlock(volume->handle, error), error)
               ?: fail_held(volume, &current, "keeps taking it back", error);
}

/* Gateways that ignore the export record may pass the LUN among themselves meanwhile. */
static int take_from_gateways(struct job *job, struct lg_owner_record *owner, GError **error)
{
    struct volume *volume = &job->volume;
    int64_t change_time = lg_now(), deadline = change_time + RETIRE_PATIENCE;

    for (;;) {
        struct lg_owner_record before = *owner;
        bool silent = lg_now() - change_time >= owner_silence_limit(volume, owner);

        if (silent && owner->held && !owner_is_fenced(volume, owner) && !job->confirm)
            return fail_held(volume, owner,
                             "does not answer, and this volume cannot be fenced; make sure that "
                             "the owner is stopped or powered off, then add --confirm",
                             error);

        int result = try_to_take(job, owner, silent, error);

        if (result != -EBUSY || lg_now() >= deadline)
            return result;
        g_clear_error(error);
        result =
            owner_pause(error) ?: volume_read_owner(volume, owner, error) ?: require_same_lun(volume, owner, job->serial, error);
        if (result)
            return result;
        if (!lg_owner_records_equal(owner, &before))
            change_time = lg_now();
    }
}

static int retire_owner(struct job *job, struct lg_owner_record *owner, GError **error)
{
    struct lg_owner_record retired = {.owner = {.serial = LG_RETIRED_SERIAL, .name = "nobody"}};
    int result = take_from_gateways(job, owner, error);

    retired.generation = owner->generation + 1;
    return result ?: replace_owner(&job->volume, &retired, error);
}

int command_retire(struct job *job, GError **error)
{
    struct volume *volume = &job->volume;
    struct lg_owner_record owner = {0};
    struct lg_export_record old = {0}, new = {.retired = true};
    int result = set_serial(&new, job->serial, error) ?: read_records(job, &owner, &old, error);

    if (result)
        return result;
    if (g_str_equal(old.serial, new.serial))
        g_strlcpy(new.changes, old.changes, sizeof(new.changes));
    else if (*old.serial && !g_str_equal(owner.owner.serial, new.serial))
        return fail_other_lun(volume, old.serial, error);
    if (job->changes)
        result = set_changes(&new, job->changes, error);
    result = result ?: write_export(volume, &new, error);
    if (!result && !is_retired(&owner) && !job->record_only)
        result = retire_owner(job, &owner, error);
    if (!result)
        report_line("Retired %s", volume->address->location);
    return result;
}
