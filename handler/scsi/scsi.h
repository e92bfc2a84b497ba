/* The device server: SCSI commands in, requests to a disk out. The disk's thread alone. */
#pragma once

#include "block/disk/handle.h"

enum scsi_status {
    SCSI_GOOD = 0x00,
    SCSI_CHECK_CONDITION = 0x02,
    SCSI_BUSY = 0x08,
};

#define SCSI_SENSE_LENGTH 18

/* The transport owns it, and zeroes it before it fills in the first three fields. */
struct scsi_command {
    uint8_t cdb[16];
    struct lg_vector data; /* in or out: the kernel does not say which */
    size_t data_length;

    /* The answer. */
    enum scsi_status status;
    uint8_t sense[SCSI_SENSE_LENGTH];
    uint32_t reply_length; /* bytes of data in; 0 means the whole buffer */

    /* The device server's own. */
    struct scsi_unit *unit;
    struct lg_request request;
    uint32_t mismatch; /* the first byte that a comparison found different */
};

#define SCSI_MAX_PORT_GROUPS 32

/* An ALUA group, which stands for one gateway. */
struct scsi_port_group {
    uint16_t id;
    uint16_t port; /* its relative target port */
};

struct scsi_identity {
    char serial[256]; /* may be empty */
    struct scsi_port_group groups[SCSI_MAX_PORT_GROUPS];
    unsigned group_count;
    struct scsi_port_group local; /* the one that commands come through; id 0 if none */
    bool reservations;            /* LIO keeps them */
};

/* What LIO's mappings allow. A command does not say which of them it came through. */
struct scsi_access {
    enum scsi_writers {
        SCSI_SOME_HOSTS, /* also when in doubt */
        SCSI_EVERY_HOST,
        SCSI_NO_HOST,
    } writers;
    bool reserved;     /* some host holds a reservation */
    bool is_known;     /* `rules` covers every mapping, and there is one */
    uint8_t rules[32]; /* equal where the same hosts can do the same things */
};

/* A unit of this gateway, as another thread sees it. */
struct scsi_peer {
    struct lg_disk_handle *handle; /* a reference */
    uint32_t block_size;
    uint64_t size;
    bool readonly;
    struct scsi_access access;
};

#define SCSI_NAME_LENGTH 16

/*
 * Describes the unit with this NAA name, or with NULL the asker's own, as it is now. It leaves
 * `peer` alone if there is none. It may block, and is called on any thread, even after the asker
 * has closed.
 */
typedef void scsi_look_up(const struct lg_disk_handle *asker, const uint8_t *name,
                          struct scsi_peer *peer);

struct scsi_copy_status {
    enum scsi_copy_state {
        SCSI_COPY_UNKNOWN,
        SCSI_COPY_RUNNING,
        SCSI_COPY_DONE,
        SCSI_COPY_FAILED,
    } state;
    uint16_t segments;
    uint32_t bytes;
};

struct scsi_unit {
    struct lg_host *host;
    struct lg_disk *disk;
    struct lg_disk_handle *handle; /* to `disk` */
    uint32_t block_size;
    uint32_t max_transfer; /* bytes */
    bool readonly;
    bool write_protected; /* when last seen, every mapping was read-only */
    bool write_cache;
    struct scsi_identity identity;
    /* Called once for each command, on the disk's thread. */
    void (*answer)(struct scsi_unit *unit, struct scsi_command *command);
    /* Brings `identity` up to date, before a host is told of it. */
    void (*refresh_identity)(struct scsi_unit *unit);
    scsi_look_up *look_up;

    uint64_t announced_size;             /* a host is told when the disk has grown beyond it */
    GQueue jobs;                         /* those whose commands are unanswered */
    unsigned job_count;                  /* and those that have outlived them */
    struct scsi_copy_status copies[256]; /* by list identifier */
};

/* How many bytes of a CDB are surely there, given its first. */
size_t scsi_cdb_length(uint8_t opcode);

/* The NAA name that goes with a serial. Any thread. */
void scsi_name(const char *serial, uint8_t name[SCSI_NAME_LENGTH]);

void scsi_execute(struct scsi_unit *unit, struct scsi_command *command, int64_t deadline);

/*
 * Answers the commands that have waited on other threads until their deadline, or all of them if
 * the disk is closing. Returns when to call again.
 */
int64_t scsi_run(struct scsi_unit *unit, int64_t now);
