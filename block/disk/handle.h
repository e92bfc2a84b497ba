/*
 * The way to a disk's thread from any other, which stays safe to use after the disk has gone.
 * It is counted, and any thread may make these calls unless they say otherwise.
 */
#pragma once

#include "block/disk.h"

struct lg_disk_handle *lg_disk_handle_new(struct lg_host *host, struct lg_disk *disk);
struct lg_disk_handle *lg_disk_handle_ref(struct lg_disk_handle *handle);
void lg_disk_handle_unref(struct lg_disk_handle *handle);

/* False if the handle is closed, and the task is then still the caller's. */
bool lg_disk_handle_post(struct lg_disk_handle *handle, struct lg_task *task);
/* The disk's thread. NULL if the handle is closed. */
struct lg_disk *lg_disk_handle_disk(const struct lg_disk_handle *handle);
/* The disk's thread, which must afterwards run the tasks that had been posted. */
void lg_disk_handle_close(struct lg_disk_handle *handle);
