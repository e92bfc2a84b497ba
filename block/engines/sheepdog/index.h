/*
 * The allocation index: which generation holds each object of the VDI. Any thread.
 *
 * Every operation runs inside a visit, during which the VDI's vid stays put. Once the index is
 * stale, the next visitor waits for the others to leave and reloads it. So no write to the old
 * generation is still under way when the new one starts to copy its objects.
 *
 * The entries are cached only for the lock's holder and for a snapshot. Others read them each time.
 */
#pragma once

#include "block/engines/sheepdog/vdi.h"

struct sd_index;

/* What a visit sees. */
struct sd_view {
    uint32_t vid;
    uint64_t size;
    bool writable;
};

/* The link and the address outlive it. */
struct sd_index *sd_index_new(struct sd_link *link, const struct lg_address *address,
                              const struct sd_inode *inode);
void sd_index_free(struct sd_index *index);

/* These do not block. */

/* Fails unless the entries are cached and fresh. */
bool sd_index_try_enter(struct sd_index *index, struct sd_view *view);
void sd_index_leave(struct sd_index *index);
/* Leaves, having seen that the index no longer matches the cluster. */
void sd_index_leave_stale(struct sd_index *index);
/* Says whether this handle has the lock. Takes effect before the next visit. */
void sd_index_set_writable(struct sd_index *index, bool writable);
/*
 * In a visit: gives an object's holder, and returns how many objects from that one on, up to
 * `limit`, are likewise holes or likewise not. Blocks only if the entries are not cached, and then
 * may fail, with -ESTALE among others.
 */
int sd_index_look_up(struct sd_index *index, uint32_t object, uint32_t limit, uint32_t *holder);

/* These block. */

int sd_index_enter(struct sd_index *index, struct sd_view *view, GError **error);
/* Outside a visit: catches up with snapshots and growth, and gives the current inode. */
int sd_index_refresh(struct sd_index *index, struct sd_inode *inode, GError **error);
/* Outside a visit: goes on from this vid, after a rollback of our own. */
void sd_index_restart(struct sd_index *index, uint32_t vid);

/* Outside a visit: excludes others who would create this object. Other objects do not wait. */
void sd_index_claim(struct sd_index *index, uint32_t object);
void sd_index_release(struct sd_index *index, uint32_t object);

/*
 * In a visit: durably points up to SD_ENTRY_BATCH entries at the visit's vid, whose one new object
 * this takes charge of, or at 0. After -ESTALE, the operation must start again.
 */
int sd_index_update(struct sd_index *index, uint32_t first, uint32_t count, uint32_t holder);
