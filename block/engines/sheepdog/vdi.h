/*
 * The cluster's objects, VDIs and attributes. Any thread. Calls that take a link block, and return
 * 0 or a negative errno.
 */
#pragma once

#include "block/engines/sheepdog/link.h"

struct sd_call sd_object_call(enum sd_opcode opcode, uint64_t oid, uint32_t offset, void *data,
                              uint32_t length);
int sd_read(struct sd_link *link, uint64_t oid, uint32_t offset, void *data, uint32_t length,
            GError **error);
int sd_write(struct sd_link *link, uint64_t oid, uint32_t offset, const void *data, uint32_t length,
             GError **error);
int sd_remove(struct sd_link *link, uint64_t oid, GError **error);

int sd_read_inode(struct sd_link *link, uint32_t vid, struct sd_inode *inode, GError **error);
int sd_read_entries(struct sd_link *link, uint32_t vid, uint32_t first, uint32_t count,
                    uint32_t *entries, GError **error);
/*
 * Points `count` entries at `holder`. The node forgets the references of every entry written, so
 * each must be a hole or be changing. It frees what they pointed at, some time after it answers.
 */
int sd_set_entries(struct sd_link *link, uint32_t vid, uint32_t first, uint32_t count,
                   uint32_t holder, GError **error);
/* The most entries to set in one call. */
#define SD_ENTRY_BATCH 256U

/* Fails if it is too long for Sheepdog. `what` is for the message. */
int sd_check_name(const char *what, const char *name, GError **error);
/* As in `dog`, a snapshot's name is its id if it is a number, and otherwise its tag. 0 for a tag.
 */
uint32_t sd_snapshot_id(const char *snapshot);
/* A call about a VDI, or one of its snapshots unless that is NULL. `names` is its storage. */
struct sd_call sd_vdi_call(enum sd_opcode opcode, struct sd_names *names, const char *vdi,
                           const char *snapshot);
/* The cluster runs this in turn with snapshots, so it never sees one half taken. */
int sd_find(struct sd_link *link, const char *vdi, const char *snapshot, uint32_t *vid,
            GError **error);
/* The same, for an inode whose layout the engine can serve. */
int sd_find_inode(struct sd_link *link, const char *vdi, const char *snapshot,
                  struct sd_inode *inode, GError **error);
/* How a snapshot's tag begins from when we start to empty it, which takes many calls. */
#define SD_HALF_DELETED "half-deleted-"
/* Reads a snapshot's inode. -ENOENT once its deletion has begun, as far as its header shows. */
int sd_read_snapshot(struct sd_link *link, uint32_t vid, struct sd_inode *inode, GError **error);
/* Replaces an inode with that of the VDI's generation before it. Returns 1 if there is none. */
int sd_step_back(struct sd_link *link, struct sd_inode *inode, GError **error);

/*
 * Sheepdog files attributes under a VDI's name, and keeps them when it is deleted. Our keys
 * therefore hold the time at which the VDI's first generation was made.
 */
struct sd_identity {
    const char *vdi;
    uint64_t born;
};

int sd_identify(struct sd_link *link, const char *vdi, const struct sd_inode *inode,
                struct sd_identity *identity, GError **error);
/*
 * Replaces the attribute whole. With `exclusive`, gives -EEXIST instead if there is one; the
 * cluster runs one such call at a time. `oid` gets its object, whose removal deletes it. Sheepdog's
 * own deletion would leave a tombstone each time, for every later call to read.
 */
int sd_set_attribute(struct sd_link *link, const struct sd_identity *identity, const char *key,
                     const char *value, bool exclusive, uint64_t *oid, GError **error);
/* The value is for g_free(), and NULL if there is no such attribute. */
int sd_get_attribute(struct sd_link *link, const struct sd_identity *identity, const char *key,
                     char **value, uint64_t *oid, GError **error);
/* The same for a known object, which does not hold up the rest of the cluster. */
int sd_read_attribute(struct sd_link *link, uint64_t oid, char **value, GError **error);

/* Turns one expected error into success. */
int sd_forgive(int errnum, int result, GError **error);
