/*
 * What a command has to say. It is gathered as text and as JSON, and one of them is printed as the
 * process ends. The main thread, but for report_abort().
 */
#pragma once

#include "block/engines/engine.h"

#include <json-glib/json-glib.h>
#include <stdbool.h>
#include <stdint.h>

/* Errors of the tool's own, under errnos that no engine gives. */
#define ERROR_HAS_SNAPSHOTS ENOTUNIQ
#define ERROR_UNSAFE ENOTRECOVERABLE
#define ERROR_MISMATCH EBADE
#define ERROR_UNFINISHED LG_UNFINISHED
#define ERROR_INTERRUPTED ECANCELED

void report_init(bool as_json);
/* The object that --json prints. */
JsonObject *report_json(void);
G_GNUC_PRINTF(1, 2) void report_line(const char *format, ...);
/* "1 GiB (1073741824 bytes)", for g_free(). */
char *describe_size(uint64_t size);

void append_to_error(GError **error, const char *more);

/* Prints the report, and the error if there is one, and exits with the status for its kind. */
G_NORETURN void report_exit(const GError *error);
/* The same without the report. Any thread. */
G_NORETURN void report_abort(const GError *error);
