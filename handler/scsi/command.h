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
    SENSE_TOO_MANY_TARGETS = 0x052606,
    SENSE_BAD_TARGET_TYPE = 0x052607,
    SENSE_TOO_MANY_SEGMENTS = 0x052608,
    SENSE_BAD_SEGMENT_TYPE = 0x052609,
    SENSE_INLINE_DATA_TOO_LONG = 0x05260b,
    SENSE_CANNOT_SAVE = 0x053900,
    SENSE_CAPACITY_CHANGED = 0x062a09,
    SENSE_WRITE_PROTECTED = 0x072700,
    SENSE_NO_SPACE = 0x072707,
    SENSE_COPY_ABORTED = 0x0a0000,
    SENSE_COPY_TARGET_UNREACHABLE = 0x0a0804,
    SENSE_COPY_TARGET_FAILED = 0x0a0d01,
    SENSE_COPY_TARGET_SILENT = 0x0a0d02,
    SENSE_COPY_INEXACT_SEGMENT = 0x0a260a,
    SENSE_MISCOMPARE = 0x0e1d00,
};

/* Limits that the Block Limits page states. Each command must fit well within its deadline. */
#define MAX_FILL_BYTES LG_GIB
#define MAX_SLOW_FILL_BYTES (8 * LG_MIB) /* a host may queue many, as it does writes */
#define MAX_UNMAP_BYTES (512 * LG_MIB)   /* libiscsi takes more than 2^20 blocks for a mistake */
#define MAX_UNMAP_DESCRIPTORS 256
/*
 * Page caches and BlueStore alike must read before they can write less. It is not the physical
 * block: a smaller write puts no neighbour at risk, and an adopted LUN must keep its geometry.
 */
#define TRANSFER_GRANULARITY 4096
#define MAX_BLOCK_SIZE 4096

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

static inline uint64_t max_fill_bytes(const struct scsi_unit *unit)
{
    return lg_disk_abilities(unit->disk)->slow_zero ? MAX_SLOW_FILL_BYTES : MAX_FILL_BYTES;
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
/* MISCOMPARE, at this byte of the data. */
void answer_miscompare(struct scsi_command *command, uint32_t offset);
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
/* Takes note of FUA. If the CDB asks for protection information, answers and returns false. */
bool accept_transfer_flags(struct scsi_command *command);
/* Both of those, for a command that moves its blocks through the buffer. */
bool named_range(struct scsi_command *command, struct lg_range *range);
/* The same, and the host must have sent all of the blocks. */
bool data_out_range(struct scsi_command *command, struct lg_range *range);
/* If the list is empty, shorter than its header or not all there, answers and returns false. */
bool has_parameter_list(struct scsi_command *command, size_t length, size_t header);

/* How many bytes are equal before the first that is not, starting `skip` bytes into the vector. */
size_t first_difference(struct lg_vector vector, size_t skip, const uint8_t *bytes, size_t length);

/* For a command of several steps, as it arrives. request.h says what `origin_time` does. */
void note_origin(struct scsi_command *command);
/* Sends the command's own request, and answers with its result unless `done` is given. */
void submit_request(struct scsi_command *command, enum lg_kind kind, struct lg_range range,
                    void (*done)(struct lg_request *request, int result));
struct scsi_command *command_of(struct lg_request *request);

/* allocation.c */
void scsi_get_lba_status(struct scsi_command *command);
/* alua.c */
void scsi_report_target_port_groups(struct scsi_command *command);
/* copy.c */
void scsi_extended_copy(struct scsi_command *command);
void scsi_copy_status(struct scsi_command *command);
void scsi_copy_parameters(struct scsi_command *command);
/* inquiry.c */
void scsi_inquiry(struct scsi_command *command);
/* medium.c */
void scsi_start_stop_unit(struct scsi_command *command);
void scsi_prevent_allow(struct scsi_command *command);
void scsi_read_defect_data(struct scsi_command *command);
/* mode.c */
void scsi_mode_select(struct scsi_command *command);
void scsi_mode_sense(struct scsi_command *command);
/* opcodes.c */
void scsi_report_opcodes(struct scsi_command *command);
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
/* update.c */
uint32_t max_compare_blocks(const struct scsi_unit *unit);
void scsi_compare_and_write(struct scsi_command *command);
void scsi_orwrite(struct scsi_command *command);
/* verify.c */
void scsi_verify(struct scsi_command *command);
void scsi_write_and_verify(struct scsi_command *command);
void scsi_prefetch(struct scsi_command *command);
