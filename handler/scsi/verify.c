/* VERIFY, WRITE AND VERIFY and PRE-FETCH, which read blocks that the host does not get. */
#include "block/base/memory.h"
#include "handler/scsi/command.h"

#define STEP LG_MIB

/* The BYTCHK field. */
enum comparison {
    WITH_NOTHING,
    WITH_DATA,
    RESERVED_COMPARISON,
    WITH_ONE_BLOCK,
};

struct reading {
    struct lg_request request;
    struct scsi_command *command;
    enum comparison comparison;
    struct lg_range range;
    uint64_t progress;
    struct iovec part;
    uint8_t buffer[];
};

static enum comparison comparison_of(const struct scsi_command *command)
{
    return command->cdb[1] >> 1 & 3;
}

/* Where the step that was just read differs from the host's data; its length if it does not. */
static size_t find_mismatch(const struct reading *reading)
{
    const struct scsi_command *command = reading->command;
    size_t length = reading->request.range.length, block = command->unit->block_size;

    if (reading->comparison == WITH_DATA)
        return first_difference(command->data, reading->progress, reading->buffer, length);
    for (size_t at = 0; reading->comparison == WITH_ONE_BLOCK && at < length; at += block) {
        size_t same = first_difference(command->data, 0, reading->buffer + at, block);

        if (same < block)
            return at + same;
    }
    return length;
}

static void read_step(struct reading *reading)
{
    reading->request.range =
        (struct lg_range){reading->range.offset + reading->progress,
                          MIN(reading->range.length - reading->progress, STEP)};
    lg_disk_submit(reading->command->unit->disk, &reading->request);
}

static void step_done(struct lg_request *request, int result)
{
    struct reading *reading = lg_container_of(request, struct reading, request);
    size_t same = result ? 0 : find_mismatch(reading);

    reading->progress += same;
    if (result || reading->progress == reading->range.length) {
        answer_result(reading->command, result);
    } else if (same < request->range.length) {
        answer_miscompare(reading->command, reading->progress);
    } else {
        read_step(reading);
        return;
    }
    lg_free(reading);
}

static void start_reading(struct scsi_command *command, struct lg_range range,
                          enum comparison comparison, bool from_engine)
{
    size_t size = MIN(range.length, STEP);
    struct reading *reading = lg_alloc(sizeof(*reading) + size);

    command->request.kind = LG_READ;
    *reading = (struct reading){
        .request = {.kind = LG_READ,
                    .data = {&reading->part, 1},
                    .deadline = command->request.deadline,
                    .force = from_engine,
                    .done = step_done},
        .command = command,
        .comparison = comparison,
        .range = range,
        .part = {reading->buffer, size},
    };
    read_step(reading);
}

void scsi_verify(struct scsi_command *command)
{
    enum comparison comparison = comparison_of(command);
    struct lg_range range;

    if (comparison == RESERVED_COMPARISON) {
        answer_bad_field(command, 1);
    } else if (comparison == WITH_DATA) {
        if (data_out_range(command, &range))
            start_reading(command, range, comparison, true);
    } else if (accept_transfer_flags(command) &&
               blocks_to_bytes(command, cdb_blocks(command->cdb), &range)) {
        bool lacks_block = comparison == WITH_ONE_BLOCK && range.length &&
                           command->data_length != command->unit->block_size;

        /* No buffer limits these, and surface scans ask for more than a transfer. */
        if (range.length > LG_MAX_TRANSFER || lacks_block)
            answer_bad_field(command, cdb_length_byte(command->cdb));
        else
            start_reading(command, range, comparison, true);
    }
}

static void written(struct lg_request *request, int result)
{
    struct scsi_command *command = command_of(request);

    if (result)
        answer_result(command, result);
    else
        start_reading(command, request->range, comparison_of(command), true);
}

void scsi_write_and_verify(struct scsi_command *command)
{
    struct lg_range range;

    if (comparison_of(command) > WITH_DATA) {
        answer_bad_field(command, 1);
    } else if (data_out_range(command, &range)) {
        command->request.force = true;
        submit_request(command, LG_WRITE, range, written);
    }
}

/* GOOD, unlike CONDITION MET, does not claim that the cache has all the blocks. */
void scsi_prefetch(struct scsi_command *command)
{
    bool immediate = command->cdb[1] & 0x02;
    struct lg_range range;

    if (!blocks_to_bytes(command, cdb_blocks(command->cdb), &range))
        return;
    range.length = range.length ?: lg_disk_size(command->unit->disk) - range.offset;
    range.length = immediate ? 0 : MIN(range.length, LG_MAX_CACHED_REQUEST);
    start_reading(command, range, WITH_NOTHING, false);
}
