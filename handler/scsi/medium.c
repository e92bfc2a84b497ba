/*
 * Commands meant for a drive's motor, door and platters. They keep no state, which the other
 * gateways would not share: a unit never stops, and its medium is fixed.
 */
#include "handler/scsi/command.h"

void scsi_start_stop_unit(struct scsi_command *command)
{
    uint8_t flags = command->cdb[4];
    bool flushes = !(flags & 0x05); /* neither START nor NO_FLUSH */

    if (flags & 0xf2) /* a power condition, or LOEJ */
        answer_bad_field(command, 4);
    else
        submit_request(command, flushes ? LG_FLUSH : LG_PROBE, (struct lg_range){0, 0}, NULL);
}

void scsi_prevent_allow(struct scsi_command *command)
{
    if (command->cdb[4] & 0x02) /* for medium changers */
        answer_bad_field(command, 4);
    else
        answer_good(command);
}

/* Whichever lists are asked for, in whichever format, they are empty. */
void scsi_read_defect_data(struct scsi_command *command)
{
    const uint8_t *cdb = command->cdb;
    bool is_10 = scsi_cdb_length(cdb[0]) == 10;
    unsigned request_byte = is_10 ? 2 : 1;
    uint8_t reply[8] = {0, cdb[request_byte] & 0x1f};

    if ((cdb[request_byte] & 0x07) == 0x07) /* a reserved format */
        answer_bad_field(command, request_byte);
    else
        answer_data(command, reply, is_10 ? 4 : 8, cdb_blocks(cdb).length);
}
