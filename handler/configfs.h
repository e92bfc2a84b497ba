/*
 * What LIO knows about a backstore. Any thread. The kernel can hold a read up while the backstore
 * is being removed, but not while it has a command outstanding.
 */
#pragma once

#include "handler/tcmu.h"

/* The backstore's folder, which ends in its name, or NULL. For g_free(). */
char *configfs_folder(struct tcmu_device *device);

/* Empty until it is set, which targetcli does only after the handler has opened the device. */
char *configfs_serial(const char *folder);
