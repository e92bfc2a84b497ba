/*
 * One LUN: a thread that joins a kernel ring to a device server and its disk.
 * These calls are for the daemon's main loop, and wait a few seconds at most.
 */
#pragma once

#include "block/address.h"
#include "handler/tcmu.h"

/* Takes the address. Touches no volume: the LUN's thread does that. NULL on failure. */
struct lun *lun_open(struct tcmu_device *device, struct lg_address *address, GError **error);

/* Refuses to shrink, and to grow past a volume that it can see. 0 or a negative errno. */
int lun_resize(struct lun *lun, uint64_t size);

/*
 * Answers what is outstanding and lets go of the device. If the engine hangs, the LUN's thread
 * stays behind to close the volume when it can.
 */
void lun_close(struct lun *lun);
