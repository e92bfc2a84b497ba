/*
 * A disk: one volume, served by a state machine that never blocks and has no lock.
 * Every call is made on the disk's thread, which is the one where its host runs posted tasks.
 *
 * The owner submits all that has arrived, calls lg_disk_run(), and sleeps until a task is posted
 * or the returned time comes. Whatever was submitted together can be merged and completed together.
 */
#pragma once

#include "block/io/cache.h"
#include "block/io/stats.h"
#include "block/io/zero_copy.h"
#include "block/ownership/record.h"
#include "block/request.h"

struct lg_disk_config {
    const struct lg_address *address; /* outlives the disk */
    const struct lg_engine *engine;   /* NULL: the address's module */
    uint64_t size;                    /* the volume must be at least as large */
    /*
     * For a LUN: share the volume with other gateways, one owner at a time, once
     * lg_disk_set_gateway() has said who this is. Otherwise, and if it is read-only, the disk
     * holds the engine's lock or is not ready.
     */
    bool is_lun;
    struct lg_cache_budget *budget; /* outlives the disk; NULL: no cache */
    struct lg_zero_copy *zero_copy; /* outlives the disk; NULL: every read is copied */
};

enum lg_role {
    LG_ROLE_NONE, /* the volume is not open */
    LG_ROLE_READER,
    LG_ROLE_STANDBY,
    LG_ROLE_CLAIMING,
    LG_ROLE_OWNER,
    LG_ROLE_YIELDING,
};

/* Its pointers are valid until the disk's thread next runs tasks or the disk. */
struct lg_disk_status {
    int result;           /* what a probe would get */
    const char *trouble;  /* why it is not 0 */
    uint64_t volume_size; /* as last seen; 0 while the volume is not open */
    enum lg_role role;
    const struct lg_gateway *owner; /* NULL if there is none, or it is not known */
    uint64_t generation;            /* counts its owners; 0 if it is not known */
    /*
     * The ALUA group that hosts should use; 0 if it is not known. During a handover it is still the
     * last owner's, since a host that finds all paths equal writes through them all.
     */
    uint16_t optimized_group;
    bool fenced;
    /* If this process froze, it might keep other gateways from the LUN until it ended. */
    bool blocks_takeover;
};

/* The volume is opened in the background, again and again until that works. */
struct lg_disk *lg_disk_new(struct lg_host *host, const struct lg_disk_config *config);

void lg_disk_submit(struct lg_disk *disk, struct lg_request *request);
/* Starts what can start, calls `done` for what has finished, and returns when to call again. */
int64_t lg_disk_run(struct lg_disk *disk);

struct lg_disk_status lg_disk_status(const struct lg_disk *disk);
struct lg_stats lg_disk_stats(const struct lg_disk *disk);
/* Those of the volume as it was last open; all zero before that. */
const struct lg_abilities *lg_disk_abilities(const struct lg_disk *disk);
/* It also grows by itself, when the LUN has grown through another gateway. */
uint64_t lg_disk_size(const struct lg_disk *disk);
void lg_disk_grow(struct lg_disk *disk, uint64_t size);

/* A host has asked for the optimized group. A standby then finds out whether the owner lives. */
void lg_disk_check_owner(struct lg_disk *disk);

void lg_disk_set_gateway(struct lg_disk *disk, const struct lg_gateway *gateway);
/* A drained disk gives the LUN up, takes nothing, and is not ready, so that hosts go elsewhere. */
void lg_disk_set_drained(struct lg_disk *disk, bool drained);
/*
 * Asks for the LUN. `confirmed`: an operator vouches that its recorded owner can write no more,
 * and that the volume is meant for this LUN. That lapses if the LUN gets another owner first.
 */
void lg_disk_take_over(struct lg_disk *disk, bool confirmed);

/*
 * Fails every request, present and future, at the next lg_disk_run(). Keep running the disk until
 * it has released the LUN and closed: that takes as long as the engine keeps its operations.
 */
void lg_disk_close(struct lg_disk *disk);
bool lg_disk_is_closing(const struct lg_disk *disk);
bool lg_disk_is_closed(const struct lg_disk *disk);
void lg_disk_free(struct lg_disk *disk);
