/*
 * The Gluster engine: a raw image in a GlusterFS volume, through libgfapi.
 * engine.h has the rules on threads; libgfapi calls back on threads of its own.
 */
#pragma once

#include "block/engine.h"
#include "block/engines/gluster/connection.h"
#include "block/memory.h"

#include <stdatomic.h>

struct gluster_volume {
    struct lg_volume volume;
    const struct lg_address *address;
    struct gluster_connection *connection;
    uint64_t lock_owner;
    atomic_bool locked;
    int64_t next_brick_check;

    /* These change only while I/O is paused. */
    glfs_fd_t *fd;
    glfs_fd_t *seek_fd; /* completions move the offset of `fd`, which carries a seek's result */
    GMutex seek_lock;

    GMutex gate; /* guards the rest */
    GCond drained;
    unsigned in_flight;
    bool paused;
    GQueue held_back;
};

static inline struct gluster_volume *gluster_of(struct lg_volume *volume)
{
    return lg_container_of(volume, struct gluster_volume, volume);
}

/* Gluster has many ways to say that the bricks, the quorum or a descriptor are gone. */
int gluster_errno(int errnum);
/* Reports errno as "cannot ACTION the file". */
int gluster_fail(GError **error, const char *action, const struct lg_address *address);
/* Closes a descriptor, and leaves alone any lock that has moved to another. */
void gluster_close_fd(glfs_fd_t *fd);

/* io.c */
void gluster_submit(struct lg_volume *volume, struct lg_op *op);
/* Returns when no operation is under way. New ones wait for gluster_resume(). */
void gluster_pause(struct gluster_volume *gluster);
void gluster_resume(struct gluster_volume *gluster);

/* options.c: what the volume's configuration means for us. */
void gluster_set_abilities(struct gluster_volume *gluster);
int gluster_check(struct lg_volume *volume, GArray *findings, GError **error);

/* manage.c */
extern const struct lg_management gluster_management;
