/* What the engines that keep a volume in a POSIX file have in common. Any thread. */
#pragma once

#include "block/engines/engine.h"

#include <sys/stat.h>

/* A record is the extended attribute with this prefix and its name. */
#define RECORD_PREFIX "user.lungate."

static inline int image_size(const struct stat *status, const char *path, uint64_t *size,
                             GError **error)
{
    /* Writes to it would succeed, and vanish when it is closed. */
    if (status->st_nlink == 0)
        return lg_fail(error, ENOENT, "%s has been deleted", path);
    *size = status->st_size;
    return 0;
}

/* Answers LG_OP_MAP with a function that acts as lseek() does, errno included. */
static inline int64_t map_by_seeking(struct lg_op *op, off_t (*seek)(void *, off_t, int),
                                     void *file)
{
    off_t start = (off_t)op->range.offset;
    off_t end = seek(file, start, SEEK_DATA);

    op->hole = end > start || (end < 0 && errno == ENXIO);
    if (end == start)
        end = seek(file, start, SEEK_HOLE);
    if (end < 0 && errno != ENXIO && errno != EOPNOTSUPP && errno != EINVAL)
        return -errno;
    return (int64_t)(end > start ? MIN((uint64_t)(end - start), op->range.length)
                                 : op->range.length);
}
