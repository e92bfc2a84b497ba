#include "handler/scsi/command.h"

#include "block/base/memory.h"

#include <string.h>

size_t scsi_cdb_length(uint8_t opcode)
{
    /* By group. The reserved and vendor groups have no set length, and no command of ours. */
    static const uint8_t lengths[] = {6, 10, 10, 1, 16, 12, 1, 1};

    return lengths[opcode >> 5];
}

void format_sense(uint8_t buffer[SCSI_SENSE_LENGTH], enum sense sense)
{
    memset(buffer, 0, SCSI_SENSE_LENGTH);
    buffer[0] = 0x70; /* current, fixed format */
    buffer[2] = sense >> 16;
    buffer[7] = SCSI_SENSE_LENGTH - 8;
    put_be(buffer + 12, 2, sense);
}

enum sense sense_of_result(const struct scsi_command *command, int result)
{
    switch (-result) {
    case 0:
        return SENSE_NONE;
    case EAGAIN:
    case ENOTCONN:
        /*
         * Linux retries the second for minutes, so a short outage never reaches a file system. With
         * other gateways to try, it must fail the path instead.
         */
        return command->unit->identity.group_count > 1 ? SENSE_PORT_UNAVAILABLE
                                                       : SENSE_BECOMING_READY;
    case EREMOTE:
        return SENSE_PORT_ON_STANDBY;
    case ENODEV:
        return SENSE_NEEDS_OPERATOR;
    case ENOSPC:
        return SENSE_NO_SPACE;
    case EROFS:
        return SENSE_WRITE_PROTECTED;
    case ERANGE:
        return SENSE_OUT_OF_RANGE;
    default:
        return command->request.kind == LG_READ ? SENSE_READ_ERROR : SENSE_WRITE_ERROR;
    }
}

enum sense take_attention(struct scsi_unit *unit)
{
    uint64_t size = lg_disk_size(unit->disk);

    if (size == unit->announced_size)
        return SENSE_NONE;
    unit->announced_size = size;
    return SENSE_CAPACITY_CHANGED;
}

static void answer(struct scsi_command *command, enum scsi_status status)
{
    /* The kernel sends the rest of a data-in buffer too, and it holds earlier commands' data. */
    if (status == SCSI_GOOD && command->reply_length)
        lg_vector_zero(command->data, command->reply_length,
                       command->data_length - command->reply_length);
    command->status = status;
    command->unit->answer(command->unit, command);
}

void answer_good(struct scsi_command *command)
{
    answer(command, SCSI_GOOD);
}

void answer_sense(struct scsi_command *command, enum sense sense)
{
    format_sense(command->sense, sense);
    answer(command, SCSI_CHECK_CONDITION);
}

void answer_bad_field(struct scsi_command *command, unsigned byte)
{
    format_sense(command->sense, SENSE_BAD_CDB_FIELD);
    command->sense[15] = 0xc0; /* a pointer follows, into the CDB */
    put_be(command->sense + 16, 2, byte);
    answer(command, SCSI_CHECK_CONDITION);
}

void answer_miscompare(struct scsi_command *command, uint32_t offset)
{
    format_sense(command->sense, SENSE_MISCOMPARE);
    command->sense[0] |= 0x80; /* VALID: the information field follows */
    put_be(command->sense + 3, 4, offset);
    answer(command, SCSI_CHECK_CONDITION);
}

void answer_data(struct scsi_command *command, const void *reply, size_t length, size_t allocation)
{
    length = MIN(length, MIN(allocation, command->data_length));
    lg_scatter(command->data, 0, reply, length);
    if (!length)
        lg_vector_zero(command->data, 0, command->data_length);
    command->reply_length = length;
    answer_good(command);
}

void answer_result(void *context, int result)
{
    struct scsi_command *command = context;

    if (result == -EAGAIN)
        answer(command, SCSI_BUSY);
    else if (result)
        answer_sense(command, sense_of_result(command, result));
    else
        answer_good(command);
}

unsigned cdb_length_byte(const uint8_t *cdb)
{
    static const uint8_t bytes[] = {[6] = 4, [10] = 7, [12] = 6, [16] = 10};

    return bytes[scsi_cdb_length(cdb[0])];
}

struct lg_range cdb_blocks(const uint8_t *cdb)
{
    switch (scsi_cdb_length(cdb[0])) {
    case 6:
        return (struct lg_range){get_be(cdb + 1, 3) & 0x1fffff, cdb[4] ?: 256};
    case 10:
        return (struct lg_range){get_be(cdb + 2, 4), get_be(cdb + 7, 2)};
    case 12:
        return (struct lg_range){get_be(cdb + 2, 4), get_be(cdb + 6, 4)};
    default:
        return (struct lg_range){get_be(cdb + 2, 8), get_be(cdb + 10, 4)};
    }
}

bool blocks_to_bytes(struct scsi_command *command, struct lg_range blocks, struct lg_range *bytes)
{
    uint32_t block_size = command->unit->block_size;

    if (!lg_range_within(blocks, unit_blocks(command->unit))) {
        answer_sense(command, SENSE_OUT_OF_RANGE);
        return false;
    }
    *bytes = (struct lg_range){blocks.offset * block_size, blocks.length * block_size};
    return true;
}

bool accept_transfer_flags(struct scsi_command *command)
{
    uint8_t flags = scsi_cdb_length(command->cdb[0]) > 6 ? command->cdb[1] : 0;

    if (flags & 0xe0) {
        answer_bad_field(command, 1);
        return false;
    }
    command->request.force = flags & 0x08;
    return true;
}

bool named_range(struct scsi_command *command, struct lg_range *range)
{
    if (!accept_transfer_flags(command) ||
        !blocks_to_bytes(command, cdb_blocks(command->cdb), range))
        return false;
    if (range->length > command->unit->max_transfer) {
        answer_bad_field(command, cdb_length_byte(command->cdb));
        return false;
    }
    return true;
}

bool data_out_range(struct scsi_command *command, struct lg_range *range)
{
    if (!named_range(command, range))
        return false;
    /* The kernel does not compare the CDB's length with the transport's. */
    if (range->length > command->data_length) {
        answer_bad_field(command, cdb_length_byte(command->cdb));
        return false;
    }
    return true;
}

bool has_parameter_list(struct scsi_command *command, size_t length, size_t header)
{
    if (length == 0)
        answer_good(command);
    else if (length < header || length > command->data_length)
        answer_sense(command, SENSE_BAD_LIST_LENGTH);
    else
        return true;
    return false;
}

size_t first_difference(struct lg_vector vector, size_t skip, const uint8_t *bytes, size_t length)
{
    size_t same = 0;

    for (const struct iovec *part = vector.parts; same < length; part++) {
        size_t skipped = MIN(skip, part->iov_len);
        size_t size = MIN(part->iov_len - skipped, length - same);
        const uint8_t *theirs = (const uint8_t *)part->iov_base + skipped;

        skip -= skipped;
        if (memcmp(theirs, bytes + same, size) != 0) {
            while (size-- && *theirs++ == bytes[same])
                same++;
            break;
        }
        same += size;
    }
    return same;
}

void note_origin(struct scsi_command *command)
{
    struct lg_host *host = command->unit->host;

    command->request.origin_time = command->request.origin_time ?: host->now(host);
}

struct scsi_command *command_of(struct lg_request *request)
{
    return lg_container_of(request, struct scsi_command, request);
}

static void request_done(struct lg_request *request, int result)
{
    answer_result(command_of(request), result);
}

void submit_request(struct scsi_command *command, enum lg_kind kind, struct lg_range range,
                    void (*done)(struct lg_request *request, int result))
{
    command->request.kind = kind;
    command->request.range = range;
    command->request.data = command->data;
    command->request.done = done ?: request_done;
    lg_disk_submit(command->unit->disk, &command->request);
}
