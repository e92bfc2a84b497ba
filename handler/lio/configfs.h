/*
 * What LIO and this machine say about a backstore. Any thread. The kernel can hold a read up while
 * the backstore is being removed, but not while it has a command outstanding.
 */
#pragma once

#include "handler/scsi/scsi.h"
#include "handler/tcmu.h"

#include <limits.h>

/* While this file exists, the gateway serves no LUN that another gateway could. */
#define DRAIN_FILE "/var/lib/lungate/drained"

/* A plain value. targetcli sets most of it after the handler has opened the device. */
struct settings {
    struct lg_gateway gateway;
    struct scsi_identity identity;
    char group_name[NAME_MAX + 1]; /* of `identity.local` */
    bool drained;
    int64_t kernel_timeout; /* after which the kernel fails a command; 0 if it never does */
};

/* The backstore's folder, which ends in its name, or NULL. For g_free(). */
char *configfs_folder(struct tcmu_device *device);

/*
 * Returns 0, -ENOENT if the backstore is gone or going, or the error of a read. A LUN's thread must
 * not ask for the hosts: while the kernel removes an ACL, it keeps their folder locked until that
 * host's commands are answered.
 */
int configfs_read_settings(const char *folder, bool with_hosts, struct settings *settings);

/* For lg_host's read_changes. `lungate apply` notes them in the backstore's alias. */
char *configfs_read_changes(const char *folder);

/*
 * Sets the state of one of the backstore's ALUA groups, and has LIO give a unit attention to every
 * host that is logged in to it, even if the state is the same. 0 or a negative errno.
 */
int configfs_announce_state(const char *folder, const char *group_name, bool optimized);
