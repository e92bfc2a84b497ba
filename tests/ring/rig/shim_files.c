/* Keeps the daemon's view of the kernel, and all that it would share with others, in one folder. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shim.h"

#define UIO_PREFIX "/dev/uio"
#define MOVED(path) moved(path, (char[PATH_MAX]){0})

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static const char *moved(const char *path, char buffer[PATH_MAX])
{
    static const char *const prefixes[] = {
        UIO_PREFIX,  "/sys/class/uio", "/sys/kernel/config", "/sys/module/target_core_user",
        "/etc/tcmu", "/run/tcmu.lock", "/etc/machine-id",    "/var/lib/lungate",
    };
    bool is_ours = strcmp(path, "/dev") == 0;

    for (size_t i = 0; i < sizeof(prefixes) / sizeof(*prefixes); i++)
        is_ours |= starts_with(path, prefixes[i]);
    if (!is_ours)
        return path;
    const char *root = getenv("LUNGATE_RIG_ROOT");
    if (!root || snprintf(buffer, PATH_MAX, "%s%s", root, path) >= PATH_MAX)
        abort();
    return buffer;
}

int open(const char *path, int flags, ...)
{
    va_list arguments;
    mode_t mode = 0;

    if ((flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE) {
        va_start(arguments, flags);
        mode = va_arg(arguments, mode_t);
        va_end(arguments);
    }
    if (starts_with(path, UIO_PREFIX))
        return shim_open_uio(MOVED(path), flags);
    return NEXT(open)(MOVED(path), flags, mode);
}

int creat(const char *path, mode_t mode)
{
    return NEXT(creat)(MOVED(path), mode);
}

FILE *fopen(const char *path, const char *mode)
{
    return NEXT(fopen)(MOVED(path), mode);
}

DIR *opendir(const char *path)
{
    return NEXT(opendir)(MOVED(path));
}

int scandir(const char *path, struct dirent ***names, int (*filter)(const struct dirent *),
            int (*compare)(const struct dirent **, const struct dirent **))
{
    return NEXT(scandir)(MOVED(path), names, filter, compare);
}

int stat(const char *path, struct stat *status)
{
    return NEXT(stat)(MOVED(path), status);
}

int access(const char *path, int mode)
{
    return NEXT(access)(MOVED(path), mode);
}

ssize_t readlink(const char *path, char *target, size_t size)
{
    return NEXT(readlink)(MOVED(path), target, size);
}

int inotify_add_watch(int fd, const char *path, uint32_t mask)
{
    return NEXT(inotify_add_watch)(fd, MOVED(path), mask);
}

/* On a 64-bit system the large-file calls are the same functions. */
_Static_assert(sizeof(long) == 8, "the ring rig needs a 64-bit system");
__asm__(".globl open64, fopen64, scandir64, stat64\n"
        "open64 = open; fopen64 = fopen; scandir64 = scandir; stat64 = stat");

int kmod_module_new_from_lookup(void *context, const char *alias, void *list);
void __syslog_chk(int priority, int flag, const char *format, ...);

/* Told that there is no module folder, the daemon looks in /sys/module and loads nothing. */
int kmod_module_new_from_lookup(void *context, const char *alias, void *list)
{
    (void)context, (void)alias, (void)list;
    errno = ENOENT;
    return -ENOENT;
}

/* The daemon's own log file has every line, so the machine's journal is spared them. */
void __syslog_chk(int priority, int flag, const char *format, ...)
{
    (void)priority, (void)flag, (void)format;
}
