/* An open VDI, as the parts of the Sheepdog engine share it. Threads are as in engine.h. */
#pragma once

#include "block/base/memory.h"
#include "block/engines/engine.h"
#include "block/engines/sheepdog/index.h"

struct sd_volume {
    struct lg_volume volume;
    const struct lg_address *address;
    struct sd_link *link;
    struct sd_index *index;
    struct sd_identity identity;
    uint64_t object_size;

    /* lock.c's own. */
    struct {
        char *token; /* NULL unless the cluster may have an attribute of ours */
        bool held;
        uint64_t oid;
        uint32_t vid; /* on which we have Sheepdog's own lock, or 0 */
    } lock;
};

static inline struct sd_volume *sd_volume_of(struct lg_volume *volume)
{
    return lg_container_of(volume, struct sd_volume, volume);
}

/* io.c */
void sd_submit(struct lg_volume *volume, struct lg_op *op);

/* lock.c */
int sd_lock(struct lg_volume *volume, GError **error);
int sd_unlock(struct lg_volume *volume, GError **error);
int sd_evict(struct lg_volume *volume, GError **error);
int sd_query_lock(struct lg_volume *volume, enum lg_lock_state *state, GError **error);
/* Unlocks, through another node if need be, or else leaves the lock to this process's next handle.
 */
void sd_give_up_lock(struct sd_volume *sd);
/*
 * Waits until the lock's holder can no longer be mending this snapshot (see lineage.h). To delete
 * or clone it before then would miscount the references to live data. -EAGAIN if that takes too
 * long.
 */
int sd_await_holder(struct sd_volume *sd, const struct sd_inode *snapshot, GError **error);

/* manage.c */
extern const struct lg_management sd_management;
