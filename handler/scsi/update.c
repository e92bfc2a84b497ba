/* COMPARE AND WRITE and ORWRITE. The disk lets nothing come between their read and their write. */
#include "handler/scsi/command.h"

uint32_t max_compare_blocks(const struct scsi_unit *unit)
{
    return CLAMP(unit->max_transfer / 2 / unit->block_size, 1, UINT8_MAX);
}

static bool replace_if_equal(struct lg_request *request, void *stored)
{
    struct scsi_command *command = command_of(request);
    size_t length = request->range.length;

    command->mismatch = first_difference(command->data, 0, stored, length);
    if (command->mismatch < length)
        return false;
    lg_gather(stored, command->data, length, length);
    return true;
}

static void compared(struct lg_request *request, int result)
{
    struct scsi_command *command = command_of(request);

    if (result == -ECANCELED)
        answer_miscompare(command, command->mismatch);
    else
        answer_result(command, result);
}

void scsi_compare_and_write(struct scsi_command *command)
{
    const uint8_t *cdb = command->cdb;
    struct lg_range blocks = {get_be(cdb + 2, 8), cdb[13]}, range;

    if (!accept_transfer_flags(command) || !blocks_to_bytes(command, blocks, &range))
        return;
    if (blocks.length > max_compare_blocks(command->unit) ||
        command->data_length != 2 * range.length) {
        answer_bad_field(command, 13);
        return;
    }
    command->request.modify = replace_if_equal;
    submit_request(command, LG_UPDATE, range, compared);
}

static bool merge_bits(struct lg_request *request, void *stored)
{
    uint8_t *byte = stored, *end = byte + request->range.length;

    for (const struct iovec *part = request->data.parts; byte < end; part++) {
        for (size_t i = 0; i < part->iov_len && byte < end; i++)
            *byte++ |= ((const uint8_t *)part->iov_base)[i];
    }
    return true;
}

void scsi_orwrite(struct scsi_command *command)
{
    struct lg_range range;

    command->request.modify = merge_bits;
    if (data_out_range(command, &range))
        submit_request(command, LG_UPDATE, range, NULL);
}
