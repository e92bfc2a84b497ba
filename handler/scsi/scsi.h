/* The device server: SCSI commands in, requests to a disk out. The disk's thread alone. */
#pragma once

#include "block/disk.h"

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
};

struct scsi_unit {
    struct lg_disk *disk;
    uint32_t block_size;
    uint32_t max_transfer; /* bytes */
    bool readonly;
    bool write_cache;
    struct scsi_identity identity;
    /* Called once for each command, from scsi_execute() or lg_disk_run(). */
    void (*answer)(struct scsi_unit *unit, struct scsi_command *command);
    /* Brings `identity` up to date, before a host is told of it. */
    void (*refresh_identity)(struct scsi_unit *unit);

    uint64_t announced_size; /* a host is told when the disk has grown beyond it */
};

/* How many bytes of a CDB are surely there, given its first. */
size_t scsi_cdb_length(uint8_t opcode);

void scsi_execute(struct scsi_unit *unit, struct scsi_command *command, int64_t deadline);

/* The owner's ALUA group; 0 if there is none, or it is not known. */
uint16_t scsi_optimized_group(const struct scsi_unit *unit);
