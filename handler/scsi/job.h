/*
 * Commands that wait on other threads: for a fresh look at LIO's access rules, and then perhaps for
 * a copy. Those threads can stall, so a job outlives its command if it must, and never touches the
 * command's buffers from another thread.
 */
#pragma once

#include "block/jobs/copy.h"
#include "handler/scsi/command.h"

/* For each unit. It bounds the threads and the buffers that they take; any more are told BUSY. */
#define MAX_JOBS 16
#define MAX_JOB_PEERS 8

struct scsi_job {
    struct scsi_command *command; /* NULL once it has been given up */
    struct scsi_unit *unit;
    /* Called on the unit's thread, with the peers filled in. It ends the job, now or later. */
    void (*resume)(struct scsi_job *job);
    /* Called if the command is given up, before it is answered. May be NULL. */
    void (*abandon)(struct scsi_job *job);

    struct scsi_peer self;
    size_t peer_count;
    uint8_t names[MAX_JOB_PEERS][SCSI_NAME_LENGTH];
    struct scsi_peer peers[MAX_JOB_PEERS]; /* by `names`; no handle if there is no such unit */

    /* job.c's own. */
    GList link;
    struct lg_task task;
    struct lg_disk_handle *home;
    scsi_look_up *look_up;
    bool looking;
};

/* Takes a zeroed job from g_malloc(), which may begin a larger structure. */
void job_start(struct scsi_job *job, struct scsi_command *command);
/* Frees the job, and returns its command for an answer. */
struct scsi_command *job_end(struct scsi_job *job);

/* Calls `resume` with the unit's own access rules, as they are now. */
void with_fresh_access(struct scsi_command *command,
                       void (*resume)(struct scsi_command *command, struct scsi_access access));
