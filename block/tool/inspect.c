/* The commands that only look. */
#include "block/base/loop.h"
#include "block/tool/commands.h"
#include "block/tool/io.h"
#include "block/tool/report.h"
#include "block/tool/stream.h"
#include "block/tool/watchdog.h"

#include <inttypes.h>

/* Some volumes can only be mapped by asking about each of millions of objects. */
#define MAP_LIMIT (3 * LG_SECOND)
#define UNKNOWN (-1)

static const char *yes_or_no(bool value)
{
    return value ? "yes" : "no";
}

/* Turns one particular failure into an answer. */
static int fails_with(int errnum, int result, bool *answer, GError **error)
{
    *answer = result == -errnum;
    if (!*answer)
        return result;
    g_clear_error(error);
    return 0;
}

static int count_allocated(struct volume *volume, int64_t *allocated, GError **error)
{
    int64_t deadline = lg_now() + MAP_LIMIT;

    *allocated = 0;
    for (uint64_t offset = 0, end; offset < volume->size; offset = end) {
        bool hole;

        if (lg_now() > deadline) {
            *allocated = UNKNOWN;
            break;
        }

        int result = io_map(volume, offset, &end, &hole, error) ?: watchdog_check_signals(error);

        if (result)
            return result;
        *allocated += hole ? 0 : (int64_t)(end - offset);
    }
    return 0;
}

static void report_space(const struct volume *volume, int64_t allocated)
{
    g_autofree char *size_text = describe_size(volume->size);
    g_autofree char *allocated_text = allocated == UNKNOWN
                                          ? g_strdup("unknown: counting would take too long")
                                          : describe_size(allocated);

    json_object_set_int_member(report_json(), "size", (int64_t)volume->size);
    if (allocated == UNKNOWN)
        json_object_set_null_member(report_json(), "allocated");
    else
        json_object_set_int_member(report_json(), "allocated", allocated);
    report_line("Size:          %s\nAllocated:     %s", size_text, allocated_text);
}

static void report_abilities(const struct volume *volume)
{
    static const char *const sync_names[] = {[LG_SYNC_ALWAYS] = "always",
                                             [LG_SYNC_PER_WRITE] = "per-write",
                                             [LG_SYNC_BY_FLUSH] = "by-flush"};
    const struct lg_abilities *abilities = &volume->handle->abilities;
    JsonObject *object = json_object_new();
    g_autofree char *discard_unit = describe_size(abilities->discard_unit);

    json_object_set_boolean_member(object, "fenced", abilities->fenced);
    json_object_set_string_member(object, "sync", sync_names[abilities->sync]);
    json_object_set_int_member(object, "discard_unit", abilities->discard_unit);
    json_object_set_int_member(object, "max_transfer", abilities->max_transfer);
    json_object_set_int_member(object, "queue_depth", abilities->queue_depth);
    json_object_set_object_member(report_json(), "abilities", object);
    report_line("Fenced:        %s\nSyncs:         %s\nDiscard unit:  %s",
                yes_or_no(abilities->fenced), sync_names[abilities->sync], discard_unit);
}

static void report_owner(const struct lg_owner_record *record)
{
    if (!record->generation && !record->held) {
        json_object_set_null_member(report_json(), "ownership");
        report_line("Owner:         none");
        return;
    }

    /* A record may hold any bytes. */
    g_autofree char *owner = g_strescape(record->owner.name, NULL);
    g_autofree char *serial = g_strescape(record->owner.serial, NULL);
    JsonObject *object = json_object_new();

    json_object_set_boolean_member(object, "held", record->held);
    json_object_set_boolean_member(object, "has_hosts", record->held && record->owner.hosts);
    json_object_set_string_member(object, "owner", owner);
    json_object_set_string_member(object, "serial", serial);
    json_object_set_int_member(object, "generation", (int64_t)record->generation);
    json_object_set_object_member(report_json(), "ownership", object);
    report_line("Owner:         %s%s\nLUN serial:    %s", owner, record->held ? "" : " (released)",
                serial);
}

static void report_export(const struct lg_export_record *record)
{
    if (!*record->serial) {
        json_object_set_null_member(report_json(), "export");
        return;
    }

    g_autofree char *serial = g_strescape(record->serial, NULL);
    g_autofree char *changes = g_strescape(record->changes, NULL);
    JsonObject *object = json_object_new();

    json_object_set_string_member(object, "serial", serial);
    json_object_set_string_member(object, "changes", changes);
    json_object_set_boolean_member(object, "retired", record->retired);
    json_object_set_object_member(report_json(), "export", object);
    if (record->retired)
        report_line("Export:        retired from LUN %s", serial);
    else
        report_line("Export:        LUN %s requires %s", serial, *changes ? changes : "no changes");
}

int command_address(struct job *job, GError **error G_GNUC_UNUSED)
{
    const struct lg_address *address = job->volume.address;

    json_object_set_string_member(report_json(), "engine", address->engine);
    json_object_set_string_member(report_json(), "location", address->location);
    json_object_set_boolean_member(report_json(), "readonly", address->readonly);
    report_line("%s is a valid %s address", address->text, address->engine);
    return 0;
}

int command_info(struct job *job, GError **error)
{
    struct volume *volume = &job->volume;
    g_autoptr(GArray) snapshots = NULL;
    struct lg_owner_record record = {0};
    struct lg_export_record export = {0};
    int64_t allocated = UNKNOWN;
    enum lg_lock_state lock = LG_LOCK_FREE;
    bool unfinished = false;
    int result = volume_open(volume, error)
                     ?: fails_with(ERROR_UNFINISHED, volume_require_finished(volume, error),
                                   &unfinished, error)
                     ?: volume_snapshots(volume, &snapshots, error)
                     ?: count_allocated(volume, &allocated, error)
                     ?: volume_read_owner(volume, &record, error)
                     ?: volume_read_export(volume, &export, error)
                     ?: volume_query_lock(volume, &lock, error);
    bool in_use = record.held || lock != LG_LOCK_FREE;

    if (result)
        return result;
    json_object_set_string_member(report_json(), "engine", volume->address->engine);
    json_object_set_boolean_member(report_json(), "in_use", in_use);
    json_object_set_boolean_member(report_json(), "unfinished", unfinished);
    report_line("Volume:        %s%s", volume->address->text, unfinished ? " (UNFINISHED)" : "");
    report_space(volume, allocated);
    report_line("In use:        %s", yes_or_no(in_use));
    report_owner(&record);
    report_export(&export);
    report_abilities(volume);
    report_line("Snapshots:     %u", snapshots->len);
    report_snapshots(snapshots, "  ");
    return 0;
}

static void clear_finding(void *data)
{
    struct lg_finding *finding = data;

    g_free(finding->problem);
    g_free(finding->remedy);
}

static JsonObject *report_finding(const struct lg_finding *finding)
{
    static const char *const severities[] = {
        [LG_ADVICE] = "advice", [LG_ONE_GATEWAY] = "one-gateway", [LG_UNSAFE] = "unsafe"};
    g_auto(GStrv) commands = g_strsplit(finding->remedy ?: "", "\n", -1);
    JsonObject *object = json_object_new();
    JsonArray *remedy = json_array_new();

    report_line("%s: %s", severities[finding->severity], finding->problem);
    for (char **command = commands; *command; command++) {
        if (!**command)
            continue;
        json_array_add_string_element(remedy, *command);
        report_line("    %s", *command);
    }
    json_object_set_string_member(object, "severity", severities[finding->severity]);
    json_object_set_string_member(object, "problem", finding->problem);
    json_object_set_array_member(object, "remedy", remedy);
    return object;
}

static int gather_findings(struct volume *volume, GArray *findings, GError **error)
{
    bool unfinished;
    int result =
        fails_with(ERROR_UNFINISHED, volume_require_finished(volume, error), &unfinished, error);

    if (unfinished)
        lg_add_finding(findings, LG_UNSAFE, volume_delete_command(volume),
                       "the copy or create that made this volume has not completed");
    if (result || !volume->management->check)
        return result;
    return volume_result(volume, volume->management->check(volume->handle, findings, error), error);
}

int command_check(struct job *job, GError **error)
{
    struct volume *volume = &job->volume;
    g_autoptr(GArray) findings = g_array_new(FALSE, FALSE, sizeof(struct lg_finding));
    enum lg_severity worst = LG_ADVICE;

    g_array_set_clear_func(findings, clear_finding);

    int result = volume_open(volume, error) ?: gather_findings(volume, findings, error);

    if (result)
        return result;

    JsonArray *array = json_array_new();

    for (unsigned i = 0; i < findings->len; i++) {
        const struct lg_finding *finding = &g_array_index(findings, struct lg_finding, i);

        json_array_add_object_element(array, report_finding(finding));
        worst = MAX(worst, finding->severity);
    }
    json_object_set_array_member(report_json(), "findings", array);
    if (worst >= (job->several_gateways ? LG_ONE_GATEWAY : LG_UNSAFE))
        return lg_fail(error, ERROR_UNSAFE, "%s is not safe %s", volume->address->location,
                       worst == LG_UNSAFE ? "to serve" : "behind several gateways");
    report_line("%s is reachable, and safe behind %s", volume->address->location,
                worst == LG_ONE_GATEWAY ? "one gateway" : "one gateway or several");
    return 0;
}

int command_compare(struct job *job, GError **error)
{
    struct volume *first = &job->volume, *second = &job->target;
    int result = volume_open(first, error) ?: volume_open(second, error);

    if (result)
        return result;

    uint64_t size = job->size ?: MAX(first->size, second->size);
    const struct volume *shorter = first->size < second->size ? first : second;

    if (shorter->size < size)
        return lg_fail(error, ERROR_MISMATCH,
                       "%s and %s differ: %s ends at byte %" PRIu64 " of %" PRIu64,
                       first->address->location, second->address->location,
                       shorter->address->location, shorter->size, size);
    result = stream_compare(first, second, size, error);
    if (result)
        return result;

    g_autofree char *text = describe_size(size);

    json_object_set_boolean_member(report_json(), "equal", true);
    report_line("%s and %s hold the same %s", first->address->location, second->address->location,
                text);
    return 0;
}
