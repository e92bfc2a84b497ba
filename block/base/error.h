/* Errors that a person will read: a GError whose code is an errno. Any thread. */
#pragma once

#include <errno.h>
#include <glib.h>

#define LG_ERROR g_quark_from_static_string("lungate")

/* Sets *error, unless error is NULL, and returns -errnum. */
#define lg_fail(error, errnum, ...)                                                                \
    __extension__({                                                                                \
        int errnum_ = (errnum);                                                                    \
        g_set_error(error, LG_ERROR, errnum_, __VA_ARGS__);                                        \
        errnum_ > 0 ? -errnum_ : -EIO;                                                             \
    })

/* The same, with the system's words for errnum after the message. */
#define lg_fail_errno(error, errnum, format, ...)                                                  \
    lg_fail(error, errnum, format ": %s", ##__VA_ARGS__, g_strerror(errnum_))
