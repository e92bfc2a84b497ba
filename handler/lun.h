/*
 * One LUN: a thread that joins a kernel ring to a device server and its disk.
 * These calls are for the daemon's main loop, and wait a few seconds at most.
 */
#pragma once

#include "block/disk.h"
#include "handler/tcmu.h"

/* Takes the address. Touches no volume: the LUN's thread does that. NULL on failure. */
struct lun *lun_open(struct tcmu_device *device, struct lg_address *address,
                     struct lg_cache_budget *budget, GError **error);

/*
 * Answers what is outstanding and lets go of the device. If the engine hangs, the LUN's thread
 * stays behind to close the volume when it can.
 */
void lun_close(struct lun *lun);

/* Every open LUN. It changes only in lun_open() and lun_close(). */
const GList *lun_list(void);
const char *lun_name(const struct lun *lun);
const struct lg_address *lun_address(const struct lun *lun);

/* Refuses to shrink, and to grow past a volume that it can see. 0 or a negative errno. */
int lun_resize(struct lun *lun, uint64_t size);

/* These return at once; the report shows what comes of them. disk.h explains both. */
void lun_set_drained(struct lun *lun, bool drained);
void lun_take_over(struct lun *lun, bool confirmed);

/* A plain value, a tenth of a second old at most. */
struct lun_report {
    int result;
    char trouble[512];    /* now */
    char last_error[512]; /* the last one that was logged */
    enum lg_role role;
    struct lg_gateway self;
    char owner[sizeof(((struct lg_gateway *)0)->name)];
    uint16_t owner_group;
    uint64_t generation;
    bool fenced;
    bool drained;
    uint64_t size;
    uint64_t volume_size; /* 0 while unknown */
    struct lg_stats stats;
};

void lun_report(struct lun *lun, struct lun_report *report);
