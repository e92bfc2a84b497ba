/* READ, WRITE and SYNCHRONIZE CACHE. */
#include "handler/scsi/command.h"

void scsi_read(struct scsi_command *command)
{
    struct lg_range range;

    if (!named_range(command, &range))
        return;
    /* A host that offers a short buffer gets what fits, as from LIO's own backstores. */
    range.length = MIN(range.length, command->data_length);
    if (!range.length)
        lg_vector_zero(command->data, 0, command->data_length);
    command->reply_length = range.length;
    submit_request(command, LG_READ, range, NULL);
}

void scsi_write(struct scsi_command *command)
{
    struct lg_range range;

    if (data_out_range(command, &range))
        submit_request(command, LG_WRITE, range, NULL);
}

void scsi_synchronize_cache(struct scsi_command *command)
{
    struct lg_range range;

    if (blocks_to_bytes(command, cdb_blocks(command->cdb), &range))
        submit_request(command, LG_FLUSH, (struct lg_range){0, 0}, NULL);
}
