#include "handler/log.h"

#include "handler/tcmu.h"

static GMutex lock;
static bool closed;

void log_message(enum lg_log_level level, const char *subject, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);

    /* The daemon cuts a line at 255 bytes, newline and all, so a long one goes in parts. */
    for (const char *rest = message; *rest && !closed;) {
        int length = (int)strnlen(rest, 180);

        (level == LG_LOG_ERROR ? tcmu_err_message : tcmu_info_message)(
            NULL, "lungate", 0, "%.48s: %s%.*s\n", subject ?: "handler",
            rest == message ? "" : "... ", length, rest);
        rest += length;
    }
}

void log_close(void)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);

    closed = true;
}
