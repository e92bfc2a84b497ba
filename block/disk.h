/*
 * A disk: one volume, served by a state machine that never blocks and has no lock.
 * Every call is made on the disk's thread, which is the one where its host runs posted tasks.
 *
 * The owner submits what it has, calls lg_disk_run(), and sleeps until a task is posted or the
 * returned time comes. Whatever was submitted together can be merged and completed together.
 */
#pragma once

#include "block/engine.h"
#include "block/request.h"

struct lg_disk_config {
    const struct lg_address *address; /* outlives the disk */
    const struct lg_engine *engine;   /* NULL: the address's module */
    uint64_t size;                    /* the volume must be at least as large */
};

struct lg_disk_status {
    int result;           /* what a probe would get */
    const char *trouble;  /* why it is not 0; valid until the next lg_disk_run() */
    uint64_t volume_size; /* as last seen; 0 while the volume is not open */
};

/* The volume is opened in the background, again and again until that works. */
struct lg_disk *lg_disk_new(struct lg_host *host, const struct lg_disk_config *config);

void lg_disk_submit(struct lg_disk *disk, struct lg_request *request);
/* Starts what can start, calls `done` for what has finished, and returns when to call again. */
int64_t lg_disk_run(struct lg_disk *disk);

struct lg_disk_status lg_disk_status(const struct lg_disk *disk);
/* Those of the volume as it was last open; all zero before that. */
const struct lg_abilities *lg_disk_abilities(const struct lg_disk *disk);
uint64_t lg_disk_size(const struct lg_disk *disk);
void lg_disk_grow(struct lg_disk *disk, uint64_t size);

/*
 * Fails every request, present and future, at the next lg_disk_run(). Keep running the disk until
 * it has closed: that takes as long as the engine keeps its operations.
 */
void lg_disk_close(struct lg_disk *disk);
bool lg_disk_is_closing(const struct lg_disk *disk);
bool lg_disk_is_closed(const struct lg_disk *disk);
void lg_disk_free(struct lg_disk *disk);
