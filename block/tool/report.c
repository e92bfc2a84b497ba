#include "block/tool/report.h"

#include "block/base/units.h"
#include "block/tool/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

/* Programs depend on these names and statuses. The last takes every other errno. */
static const struct error_kind {
    const char *name;
    int status;
    int errnos[4];
} kinds[] = {
    {"invalid", 2, {EINVAL, ENAMETOOLONG, EFBIG, EISDIR}},
    {"not-found", 3, {ENOENT, ENOTDIR}},
    {"exists", 4, {EEXIST}},
    {"in-use", 5, {EBUSY}},
    {"unreachable", 6, {ENOTCONN, ETIMEDOUT}},
    {"denied", 7, {EACCES, EPERM, EROFS, ENOKEY}},
    {"unsupported", 8, {EOPNOTSUPP}},
    {"no-module", 9, {ENOPKG}},
    {"no-space", 10, {ENOSPC, EDQUOT}},
    {"has-snapshots", 11, {ERROR_HAS_SNAPSHOTS}},
    {"unsafe", 12, {ERROR_UNSAFE}},
    {"unfinished", 13, {ERROR_UNFINISHED}},
    {"mismatch", 14, {ERROR_MISMATCH}},
    {"interrupted", 130, {ERROR_INTERRUPTED}},
    {"failed", 1, {0}},
};

static bool wants_json;
static JsonObject *json;
static GString *text;

void report_init(bool as_json)
{
    wants_json = as_json;
    json = json_object_new();
    text = g_string_new(NULL);
}

JsonObject *report_json(void)
{
    return json;
}

void report_line(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_string_append_vprintf(text, format, arguments);
    va_end(arguments);
    g_string_append_c(text, '\n');
}

char *describe_size(uint64_t size)
{
    g_autofree char *rounded = lg_format_size(size);

    return g_strdup_printf("%s (%" PRIu64 " bytes)", rounded, size);
}

static const struct error_kind *kind_of(const GError *error)
{
    const struct error_kind *kind = kinds;

    for (; kind->errnos[0]; kind++) {
        for (size_t i = 0; i < G_N_ELEMENTS(kind->errnos) && kind->errnos[i]; i++) {
            if (kind->errnos[i] == error->code)
                return kind;
        }
    }
    return kind;
}

static void print_json(JsonObject *object, const GError *error)
{
    g_autoptr(JsonNode) root = json_node_init_object(json_node_alloc(), object);

    json_object_set_boolean_member(object, "ok", !error);
    if (error) {
        JsonObject *details = json_object_new();
        /* A message may quote whatever bytes were typed. */
        g_autofree char *message = g_utf8_make_valid(error->message, -1);

        for (char *c = message; *c; c++)
            *c = g_ascii_iscntrl(*c) && *c != '\n' ? '?' : *c;
        json_object_set_string_member(details, "kind", kind_of(error)->name);
        json_object_set_string_member(details, "message", message);
        json_object_set_object_member(object, "error", details);
    }

    g_autofree char *line = json_to_string(root, FALSE);

    puts(line);
}

G_NORETURN static void finish(JsonObject *object, const char *lines, const GError *error)
{
    /* Never released, so that only one thread has the last word. */
    static GMutex lock;
    int status = error ? kind_of(error)->status : 0;

    g_mutex_lock(&lock);
    progress_end();
    if (wants_json)
        print_json(object, error);
    else
        fputs(lines, stdout);
    if (fflush(stdout) != 0) {
        perror("lungate-volume: cannot print the result");
        status = status ?: 1;
    }
    if (error && !wants_json)
        fprintf(stderr, "lungate-volume: %s\n", error->message);
    /* The engines' threads are still running, and would trip over exit handlers. */
    _exit(status);
}

void report_exit(const GError *error)
{
    finish(json, text->str, error);
}

void report_abort(const GError *error)
{
    finish(json_object_new(), "", error);
}

void append_to_error(GError **error, const char *more)
{
    g_autofree char *message = (*error)->message;

    (*error)->message = g_strconcat(message, more, NULL);
}
