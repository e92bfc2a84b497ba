/* UNMAP and WRITE SAME. */
#include "block/jobs/fill.h"
#include "handler/scsi/job.h"

#define UNMAP_HEADER 8
#define UNMAP_DESCRIPTOR 16
/* WRITE SAME's flags. */
#define UNMAP_BIT 0x08
#define NO_DATA_BIT 0x01 /* NDOB */

static void fill(struct scsi_command *command, struct lg_fill_order order)
{
    command->request.kind = order.kind;
    note_origin(command);
    order.origin_time = command->request.origin_time;
    order.deadline = command->request.deadline;
    order.done = answer_result;
    order.context = command;
    lg_fill(command->unit->disk, &order);
}

/* Checks every descriptor before it unmaps any. */
static void unmap_descriptors(struct scsi_command *command, size_t count)
{
    struct lg_range ranges[MAX_UNMAP_DESCRIPTORS];
    uint64_t total = 0;

    for (size_t i = 0; i < count; i++) {
        uint8_t descriptor[UNMAP_DESCRIPTOR];

        lg_gather(descriptor, command->data, UNMAP_HEADER + i * UNMAP_DESCRIPTOR, UNMAP_DESCRIPTOR);

        struct lg_range blocks = {get_be(descriptor, 8), get_be(descriptor + 8, 4)};

        if (!blocks_to_bytes(command, blocks, &ranges[i]))
            return;
        total += ranges[i].length;
    }
    if (total > MAX_UNMAP_BYTES)
        answer_sense(command, SENSE_BAD_LIST_FIELD);
    else
        fill(command,
             (struct lg_fill_order){.kind = LG_DISCARD, .ranges = ranges, .range_count = count});
}

void scsi_unmap(struct scsi_command *command)
{
    size_t length = get_be(command->cdb + 7, 2);
    uint8_t header[UNMAP_HEADER];

    if (command->cdb[1] & 0x01) { /* ANCHOR */
        answer_bad_field(command, 1);
    } else if (has_parameter_list(command, length, UNMAP_HEADER)) {
        lg_gather(header, command->data, 0, UNMAP_HEADER);

        /* A last descriptor that is cut short is ignored. */
        size_t count = MIN(get_be(header + 2, 2), length - UNMAP_HEADER) / UNMAP_DESCRIPTOR;

        if (count > MAX_UNMAP_DESCRIPTORS)
            answer_sense(command, SENSE_BAD_LIST_FIELD);
        else
            unmap_descriptors(command, count);
    }
}

static void write_block(struct scsi_command *command)
{
    const uint8_t *cdb = command->cdb;
    uint32_t block_size = command->unit->block_size;
    uint8_t block[MAX_BLOCK_SIZE] = {0};
    struct lg_range range;

    if (!blocks_to_bytes(command, cdb_blocks(cdb), &range))
        return;
    if (range.length == 0 || range.length > max_fill_bytes(command->unit) ||
        command->data_length != (cdb[1] & NO_DATA_BIT ? 0 : block_size)) {
        answer_bad_field(command, cdb_length_byte(cdb));
        return;
    }
    lg_gather(block, command->data, 0, command->data_length);

    /* What is unmapped reads as zeros, so any other block must be written, UNMAP bit or not. */
    enum lg_kind zeroing = cdb[1] & UNMAP_BIT ? LG_DISCARD : LG_ZERO;

    fill(command, (struct lg_fill_order){.kind = lg_is_zero(block, block_size) ? zeroing : LG_WRITE,
                                         .ranges = &range,
                                         .range_count = 1,
                                         .pattern = block,
                                         .pattern_size = block_size});
}

/*
 * With no data, LIO takes the command for a read, and lets it past read-only mappings and Write
 * Exclusive reservations. A host that may write can send a block of zeros instead.
 */
static void write_block_if_all_may(struct scsi_command *command, struct scsi_access access)
{
    if (access.writers == SCSI_NO_HOST)
        answer_sense(command, SENSE_WRITE_PROTECTED);
    else if (access.writers == SCSI_SOME_HOSTS || access.reserved)
        answer_bad_field(command, 1);
    else
        write_block(command);
}

void scsi_write_same(struct scsi_command *command)
{
    uint8_t flags = command->cdb[1];

    if (flags & ~(UNMAP_BIT | (scsi_cdb_length(command->cdb[0]) == 16 ? NO_DATA_BIT : 0)))
        answer_bad_field(command, 1);
    else if (flags & NO_DATA_BIT)
        with_fresh_access(command, write_block_if_all_may);
    else
        write_block(command);
}
