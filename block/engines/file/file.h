/* The file engine: a raw image in a local file system. engine.h has the rules on threads. */
#pragma once

#include "block/base/memory.h"
#include "block/engines/engine.h"

struct file_volume {
    struct lg_volume volume;
    const struct lg_address *address;
    char *path; /* of the volume, or of the snapshot that the address names */
    int fd;
    struct file_io *io;
    /* Stands in for extended attributes on a file system without them. The lock is protection
     * enough there, since a file has one gateway. */
    GHashTable *unstored_records;
};

static inline struct file_volume *file_of(struct lg_volume *volume)
{
    return lg_container_of(volume, struct file_volume, volume);
}

/* Snapshots are reflinked copies in a folder beside the volume. For g_free(); NULL on failure. */
char *file_snapshot_path(const struct lg_address *address, const char *name, GError **error);

extern const struct lg_management file_management;
