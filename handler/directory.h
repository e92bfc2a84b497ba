/* The gateway's LUNs, as a copy finds them by name. Any thread; it has a lock of its own. */
#pragma once

#include "handler/scsi/scsi.h"

/* On the unit's thread. Lists it, or brings its name and size up to date, unless its handle is
 * closed.
 */
void directory_publish(const struct scsi_unit *unit, const char *folder);
void directory_withdraw(const struct scsi_unit *unit);

scsi_look_up directory_look_up;
