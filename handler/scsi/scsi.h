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

struct scsi_unit {
    struct lg_disk *disk;
    uint32_t block_size;
    uint32_t max_transfer; /* bytes */
    bool readonly;
    /* Called once for each command, from scsi_execute() or lg_disk_run(). */
    void (*answer)(struct scsi_unit *unit, struct scsi_command *command);
    /* The unit serial number, perhaps empty, for g_free(). */
    char *(*read_serial)(struct scsi_unit *unit);

    uint32_t attention; /* a pending unit attention, or 0 */
};

/* How many bytes of a CDB are surely there, given its first. */
size_t scsi_cdb_length(uint8_t opcode);

void scsi_execute(struct scsi_unit *unit, struct scsi_command *command, int64_t deadline);

/* Tells a host, on its next command, that the capacity has changed. */
void scsi_unit_note_growth(struct scsi_unit *unit);
