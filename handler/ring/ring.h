/*
 * The kernel's command ring (linux/target_core_user.h), taken over from the daemon.
 * One thread at a time, and no lock.
 */
#pragma once

#include "block/base/memory.h"
#include "block/io/zero_copy.h"
#include "handler/scsi/scsi.h"
#include "handler/tcmu.h"

struct ring {
    int fd; /* readable when there may be new commands */
    struct tcmu_mailbox *mailbox;
    uint32_t cursor;      /* the next entry to read */
    uint32_t tail;        /* the next entry to answer in */
    unsigned outstanding; /* commands read, and not yet answered */
    bool unannounced;
    struct lg_pool commands;
    /* For commands' buffers. The engine may give some back after ring_release(). */
    struct lg_zero_copy zero_copy;
};

/* Call it from `open`, before the daemon starts its thread for the device. 0 or a negative errno.
 */
int ring_take(struct ring *ring, struct tcmu_device *device);
/* Every command has been answered. */
void ring_release(struct ring *ring);

/* Call it when `fd` was readable, before ring_next(). */
void ring_clear_wakeup(struct ring *ring);
/* The next command, or NULL. Whatever it comes to, it must be given to ring_answer(). */
struct scsi_command *ring_next(struct ring *ring);
/* Frees the command. Its buffers go back to the kernel. */
void ring_answer(struct ring *ring, struct scsi_command *command);
/* Tells the kernel of all answers so far, with one system call. */
void ring_announce(struct ring *ring);
