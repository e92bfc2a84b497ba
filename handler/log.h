/* The daemon's log. Any thread. */
#pragma once

#include "block/base/host.h"

#include <glib.h>

/* `subject` is a LUN's name, or NULL for the handler as a whole. */
G_GNUC_PRINTF(3, 4)
void log_message(enum lg_log_level level, const char *subject, const char *format, ...);

/* The daemon is about to free its log, and a LUN that waits for a hung engine may outlive it. */
void log_close(void);
