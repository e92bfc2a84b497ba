/* Whether the unit is ready, and how large it is. */
#include "handler/scsi/command.h"

void scsi_test_unit_ready(struct scsi_command *command)
{
    submit_request(command, LG_PROBE, (struct lg_range){0, 0}, NULL);
}

void scsi_request_sense(struct scsi_command *command)
{
    struct scsi_unit *unit = command->unit;
    enum sense sense =
        take_attention(unit) ?: sense_of_result(command, lg_disk_status(unit->disk).result);
    uint8_t reply[SCSI_SENSE_LENGTH] = {0x72};
    bool descriptor_format = command->cdb[1] & 0x01;

    if (descriptor_format)
        put_be(reply + 1, 3, sense);
    else
        format_sense(reply, sense);
    answer_data(command, reply, descriptor_format ? 8 : sizeof(reply), command->cdb[4]);
}

/* The capacity is the configured one, so a host that scans during an outage still finds it. */
void scsi_read_capacity_10(struct scsi_command *command)
{
    uint8_t reply[8];

    put_be(reply, 4, MIN(unit_blocks(command->unit) - 1, UINT32_MAX));
    put_be(reply + 4, 4, command->unit->block_size);
    answer_data(command, reply, sizeof(reply), sizeof(reply));
}

void scsi_read_capacity_16(struct scsi_command *command)
{
    uint8_t reply[32] = {0};

    put_be(reply, 8, unit_blocks(command->unit) - 1);
    put_be(reply + 8, 4, command->unit->block_size);
    reply[14] = 0xc0; /* LBPME, LBPRZ: thin, and what is unmapped reads as zeros */
    answer_data(command, reply, sizeof(reply), get_be(command->cdb + 10, 4));
}
