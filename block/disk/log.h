/* What a disk says in the log: each change once, however many commands meet it. Its thread. */
#pragma once

#include "block/disk.h"

/* Zero it, and set the first two. */
struct lg_disk_log {
    struct lg_host *host;
    const char *location; /* outlives it */

    char *trouble;
    enum lg_role role;
    int64_t first_refusal, last_refusal; /* of the present run of them */
};

void lg_disk_log_clear(struct lg_disk_log *log);

/* `is_lun`: it has an owner to speak of. */
void lg_disk_log_status(struct lg_disk_log *log, const struct lg_disk_status *status, bool is_lun);

/*
 * A disk that is ready and yet gets no write done must not do so in silence. Call the first for
 * every answer, and the second when that returns true.
 */
bool lg_disk_log_note_answer(struct lg_disk_log *log, const struct lg_request *request,
                             int64_t now);
void lg_disk_log_refusals(struct lg_disk_log *log, const struct lg_disk_status *status);
