/* What the families of commands share. Every path through a command ends in one answer. */
#pragma once

#include "handler/scsi/scsi.h"

/* Sense key, additional sense code and qualifier. */
enum sense {
    SENSE_NONE = 0,
    SENSE_BECOMING_READY = 0x020401,
    SENSE_NEEDS_OPERATOR = 0x020403,
    SENSE_PORT_ON_STANDBY = 0x02040b,
    SENSE_PORT_UNAVAILABLE = 0x02040c,
    SENSE_WRITE_ERROR = 0x030c00,
    SENSE_READ_ERROR = 0x031100,
    SENSE_BAD_LIST_LENGTH = 0x051a00,
    SENSE_BAD_OPCODE = 0x052000,
    SENSE_OUT_OF_RANGE = 0x052100,
    SENSE_BAD_CDB_FIELD = 0x052400,
    SENSE_BAD_LIST_FIELD = 0x052600,
    SENSE_CANNOT_SAVE = 0x053900,
    SENSE_CAPACITY_CHANGED = 0x062a09,
    SENSE_WRITE_PROTECTED = 0x072700,
    SENSE_NO_SPACE = 0x072707,
};

/* Limits that the Block Limits page states. Each command must fit well within its deadline. */
#define MAX_FILL_BYTES LG_GIB
#define MAX_UNMAP_DESCRIPTORS 256
/* Page caches and BlueStore alike must read before they can write less. */
#define PHYSICAL_BLOCK_SIZE 4096

static inline uint64_t get_be(const uint8_t *field, size_t size)
{
    uint64_t value = 0;

    for (size_t i = 0; i < size; i++)
        value = value << 8 | field[i];
    return value;
}

static inline void put_be(uint8_t *field, size_t size, uint64_t value)
{
    for (; size; value >>= 8)
        field[--size] = (uint8_t)value;
}

static inline uint64_t unit_blocks(const struct scsi_unit *unit)
{
    return lg_disk_size(unit->disk) / unit->block_size;
}

void format_sense(uint8_t buffer[SCSI_SENSE_LENGTH], enum sense sense);
/* The sense for a disk's negative errno. */
enum sense sense_of_result(const struct scsi_command *command, int result);

/* The pending unit attention, if any, which is then no longer pending. */
enum sense take_attention(struct scsi_unit *unit);

void answer_good(struct scsi_command *command);
void answer_sense(struct scsi_command *command, enum sense sense);
/* INVALID FIELD IN CDB, pointing at the byte. */
void answer_bad_field(struct scsi_command *command, unsigned byte);
/* Sends as much of the reply as the allocation length and the buffer allow. */
void answer_data(struct scsi_command *command, const void *reply, size_t length, size_t allocation);
/* Answers with a disk's result. The context is the command. */
void answer_result(void *context, int result);

/* The address and length fields that most block commands share, in blocks. */
struct lg_range cdb_blocks(const uint8_t *cdb);
/* Where such a command has its length. */
unsigned cdb_length_byte(const uint8_t *cdb);
/* Converts blocks to bytes. If they are not all on the disk, answers and returns false. */
bool blocks_to_bytes(struct scsi_command *command, struct lg_range blocks, struct lg_range *bytes);

/* Sends the command's own request, and answers with its result unless `done` is given. */
void submit_request(struct scsi_command *command, enum lg_kind kind, struct lg_range range,
                    void (*done)(struct lg_request *request, int result));
struct scsi_command *command_of(struct lg_request *request);

/* alua.c */
void scsi_report_target_port_groups(struct scsi_command *command);
/* inquiry.c */
void scsi_inquiry(struct scsi_command *command);
/* mode.c */
void scsi_mode_sense(struct scsi_command *command);
/* provisioning.c */
void scsi_unmap(struct scsi_command *command);
void scsi_write_same(struct scsi_command *command);
/* readwrite.c */
void scsi_read(struct scsi_command *command);
void scsi_write(struct scsi_command *command);
void scsi_synchronize_cache(struct scsi_command *command);
/* status.c */
void scsi_test_unit_ready(struct scsi_command *command);
void scsi_request_sense(struct scsi_command *command);
void scsi_read_capacity_10(struct scsi_command *command);
void scsi_read_capacity_16(struct scsi_command *command);
