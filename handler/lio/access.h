/*
 * Who may reach a backstore, by its mappings in configfs. `folder` is the backstore's.
 *
 * Never call these on a LUN's thread. While the kernel removes a mapping it keeps that folder
 * locked until the mapping's commands have been answered.
 */
#pragma once

#include "handler/scsi/scsi.h"

struct scsi_access access_read(const char *folder);
/*
 * Whether `writers` would be SCSI_NO_HOST. It stops at the first writer, so it suits polling.
 * Returns 0, or the negative errno of a read that has failed.
 */
int access_read_write_protection(const char *folder, bool *write_protected);
