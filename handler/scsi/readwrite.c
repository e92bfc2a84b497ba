/* READ, WRITE and SYNCHRONIZE CACHE. */
#include "handler/scsi/command.h"

/* Checks a command that moves its blocks through the buffer. If it fails, it has been answered. */
static bool transfer_range(struct scsi_command *command, struct lg_range *range)
{
    const uint8_t *cdb = command->cdb;

    /* RDPROTECT or WRPROTECT: there is no protection information. */
    if (scsi_cdb_length(cdb[0]) > 6 && cdb[1] & 0xe0) {
        answer_bad_field(command, 1);
        return false;
    }
    command->request.force = scsi_cdb_length(cdb[0]) > 6 && cdb[1] & 0x08; /* FUA */
    if (!blocks_to_bytes(command, cdb_blocks(cdb), range))
        return false;
    /* The kernel does not compare the CDB's length with the transport's. */
    if (range->length > command->unit->max_transfer || range->length > command->data_length) {
        answer_bad_field(command, cdb_length_byte(cdb));
        return false;
    }
    return true;
}

void scsi_read(struct scsi_command *command)
{
    struct lg_range range;

    if (!transfer_range(command, &range))
        return;
    if (!range.length)
        lg_vector_zero(command->data, 0, command->data_length);
    command->reply_length = range.length;
    submit_request(command, LG_READ, range, NULL);
}

void scsi_write(struct scsi_command *command)
{
    struct lg_range range;

    if (transfer_range(command, &range))
        submit_request(command, LG_WRITE, range, NULL);
}

void scsi_synchronize_cache(struct scsi_command *command)
{
    struct lg_range range;

    if (blocks_to_bytes(command, cdb_blocks(command->cdb), &range))
        submit_request(command, LG_FLUSH, (struct lg_range){0, 0}, NULL);
}
