/* Getting a volume away from the gateway that its record names. Calls are as in volume.h. */
#pragma once

#include "block/tool/volume.h"

/* Whether the recorded owner's writes end with its lock. */
bool owner_is_fenced(const struct volume *volume, const struct lg_owner_record *record);
/* An owner that has not changed its record for this long has no lease and no writes under way. */
int64_t owner_silence_limit(const struct volume *volume, const struct lg_owner_record *record);

/* A live owner notes each request in its record. */
int owner_ask(struct volume *volume, const struct lg_owner_record *record,
              enum lg_handover_reason reason, GError **error);
/* Waits between two looks at the record. */
int owner_pause(GError **error);

/*
 * Takes the lock, from the recorded owner if need be, who must have been silent for the limit.
 * `confirmed`: an operator vouches that any other holder has stopped too.
 */
int owner_seize_lock(struct volume *volume, const struct lg_owner_record *record, bool confirmed,
                     GError **error);
