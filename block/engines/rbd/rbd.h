/* The RBD engine. engine.h has the rules on threads; librbd calls back on threads of its own. */
#pragma once

#include "block/base/memory.h"
#include "block/engines/engine.h"

#include <rbd/librbd.h>
#include <stdatomic.h>

/* A client of its own for each volume, because fencing shuts out a whole client. */
struct ceph_pool {
    rados_t cluster;
    rados_ioctx_t context;
};

struct ceph_volume {
    struct lg_volume volume;
    const struct lg_address *address;
    struct ceph_pool pool;
    rbd_image_t image;
    char *header; /* the name of the image's header object, which carries our records */
    uint64_t features;
    bool cached; /* the pool's or image's metadata has turned librbd's cache on */
    /* Reading through `image` without the lock could be stale, or could take the lock. */
    bool reads_need_lock;
    atomic_bool locked;
};

static inline struct ceph_volume *ceph_of(struct lg_volume *volume)
{
    return lg_container_of(volume, struct ceph_volume, volume);
}

/* cluster.c */
int ceph_connect(const struct lg_address *address, struct ceph_pool *pool, GError **error);
void ceph_disconnect(struct ceph_pool *pool);
/* The address's pool and namespace, in a cluster that is connected already. */
int ceph_open_pool(rados_t cluster, const struct lg_address *address, rados_ioctx_t *context,
                   GError **error);
/* Fails within seconds if the image is missing or the OSDs are away; librbd would wait for ever. */
int ceph_find_image(struct ceph_pool *pool, const struct lg_address *address, GError **error);
/* Turns librbd's negative errno into the one that engine.h asks for. */
int ceph_result(int result);
/* Returns 0 if the result is no failure. Otherwise reports "cannot ACTION the image". */
int ceph_check(int result, GError **error, const char *action, const struct lg_address *address);

/* io.c */
void ceph_submit(struct lg_volume *volume, struct lg_op *op);

/* lock.c */
int ceph_lock(struct lg_volume *volume, GError **error);
int ceph_unlock(struct lg_volume *volume, GError **error);
int ceph_evict(struct lg_volume *volume, GError **error);
int ceph_query_lock(struct lg_volume *volume, enum lg_lock_state *state, GError **error);
/* Call it before a resize or a change of snapshots, for which librbd takes the lock by itself. */
int ceph_prepare_change(struct ceph_volume *ceph, GError **error);
int ceph_refuse_if_snapshot_is_read(struct ceph_volume *ceph, const char *name, GError **error);
/* The clients that have the image open, or a negative errno. With an address, only those there. */
int ceph_count_watchers(struct ceph_volume *ceph, const char *client_address);

/* medium.c: false when in doubt. */
bool ceph_is_solid_state(const struct ceph_volume *ceph);

/* options.c */
int ceph_set_abilities(struct ceph_volume *ceph, GError **error);
int ceph_check_options(struct lg_volume *volume, GArray *findings, GError **error);

/* manage.c */
extern const struct lg_management ceph_management;
