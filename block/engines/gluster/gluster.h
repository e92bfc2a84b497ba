/*
 * The Gluster engine: a raw image in a GlusterFS volume, through libgfapi.
 * engine.h has the rules on threads; libgfapi calls back on threads of its own.
 */
#pragma once

#include "block/base/memory.h"
#include "block/engines/engine.h"
#include "block/engines/gluster/connection.h"
#include "block/engines/gluster/volfile.h"

#include <stdatomic.h>

#define GLUSTER_DISPERSE "cluster/disperse"
#define GLUSTER_SUPPORTED_LAYOUTS "use replica 3, or replica 3 with an arbiter"
/* An attribute that lists the bricks that hold a file and are up. */
#define GLUSTER_PATH_INFO "trusted.glusterfs.pathinfo"
#define GLUSTER_PATH_INFO_MAX 16384

struct gluster_volume {
    struct lg_volume volume;
    const struct lg_address *address;
    struct gluster_connection *connection;
    char *volfile; /* as it was when the abilities were last found to hold */
    ino_t inode;   /* from the file's gfid, which it keeps when it moves between bricks */
    uint64_t lock_owner;
    off_t lock_start;
    atomic_bool locked;
    _Atomic int64_t locked_out_since; /* reads have met a mandatory lock since then; or 0 */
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
/* Sets both descriptors, also on failure: each is open or NULL. */
int gluster_open_fds(const struct gluster_volume *gluster, glfs_fd_t **fd, glfs_fd_t **seek_fd,
                     GError **error);
/* Asks every brick about the path. Fails with -ENOTCONN if it now leads to another file. */
int gluster_look_up(const struct gluster_volume *gluster, struct stat *status, GError **error);

/* lock.c */
int gluster_lock(struct lg_volume *volume, GError **error);
int gluster_unlock(struct lg_volume *volume, GError **error);
int gluster_query_lock(struct lg_volume *volume, enum lg_lock_state *state, GError **error);

/* io.c */
void gluster_submit(struct lg_volume *volume, struct lg_op *op);
/* Returns when no operation is under way. New ones wait for gluster_resume(). */
void gluster_pause(struct gluster_volume *gluster);
void gluster_resume(struct gluster_volume *gluster);

/* options.c: what the volume's configuration means for us. */
int gluster_refuse_dispersed(const struct gluster_connection *connection,
                             const struct lg_address *address, GError **error);
void gluster_set_abilities(struct gluster_volume *gluster);
/* Fails with -ENOTCONN if the handle claims a fence that the volume's options no longer give. */
int gluster_confirm_fence(struct gluster_volume *gluster, GError **error);
int gluster_check(struct lg_volume *volume, GArray *findings, GError **error);
/* "gluster volume VERB VOLUME OPERANDS", for g_free(). */
char *gluster_volume_command(const struct lg_address *address, const char *verb,
                             const char *operands);

/* supported.c: appends a struct lg_finding for each refused part of a graph. */
void gluster_find_unsupported(const GPtrArray *graph, const struct lg_address *address,
                              GArray *findings);

/* getspec.c: the graph of the brick behind a protocol/client, or NULL if glusterd withholds it. */
GPtrArray *gluster_brick_graph(const struct lg_address *address,
                               const struct gluster_xlator *client);

/* manage.c */
extern const struct lg_management gluster_management;
