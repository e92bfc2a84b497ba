/* The inside of a disk, for disk.c and status.c alone. The disk's thread. */
#pragma once

#include "block/disk/log.h"
#include "block/disk/session.h"
#include "block/io/pipeline.h"
#include "block/ownership/placement.h"
#include "block/ownership/proof.h"
#include "block/ownership/steering.h"

#define STALLED "the engine has stopped answering"

struct lg_disk {
    struct lg_host *host;
    int64_t birth_time;
    int64_t arrival_time; /* of what has been submitted since the last run; 0 if nothing has */
    int64_t next_tick;
    int64_t wake_time; /* as the last run asked */
    int64_t probation_end;
    int64_t absence;
    bool io_stalled;
    bool call_stalled;
    bool check_owner; /* in the next round */
    bool was_ready;
    bool closing;

    unsigned unanswered; /* requests that have been submitted */
    GQueue arrivals;
    GQueue refused;
    uint64_t held_generation;     /* of the last claim that took the LUN */
    struct lg_request last_flush; /* before a release */
    bool flushing;

    struct lg_session session;
    struct lg_tenure tenure;
    struct lg_placement placement;
    struct lg_steering steering;
    struct lg_proof proof;
    struct lg_pipeline pipeline;
    struct lg_disk_log log;
};

static inline const struct lg_claim *claim_of(const struct lg_disk *disk)
{
    return disk->session.state == LG_SESSION_OPEN ? &disk->session.claim : NULL;
}

static inline bool is_shared(const struct lg_disk *disk)
{
    return !disk->tenure.anonymous && !disk->tenure.self.pinned;
}

/* Whether another gateway could take the LUN. */
static inline bool has_successor(const struct lg_disk *disk)
{
    return is_shared(disk) && !disk->tenure.self.sole;
}

enum lg_role lg_disk_role(const struct lg_disk *disk);
/* Returns 0 if the volume is fit to serve, even if the disk has been told not to. */
int lg_disk_find_fault(const struct lg_disk *disk, const char **trouble);
/* What requests get while the disk has that status. */
int lg_disk_result_for_hosts(const struct lg_disk *disk, const struct lg_disk_status *status);
