/*
 * The way to a disk's thread from any other, which stays safe to use after the disk has gone.
 * It is counted, and any thread may make these calls unless they say otherwise.
 */
#pragma once

#include "block/disk.h"

struct lg_door *lg_door_new(struct lg_host *host, struct lg_disk *disk);
struct lg_door *lg_door_ref(struct lg_door *door);
void lg_door_unref(struct lg_door *door);

/* False if the door is shut, and the task is then still the caller's. */
bool lg_door_post(struct lg_door *door, struct lg_task *task);
/* The disk's thread. NULL if the door is shut. */
struct lg_disk *lg_door_disk(const struct lg_door *door);
/* The disk's thread, which must afterwards run the tasks that had been posted. */
void lg_door_shut(struct lg_door *door);
