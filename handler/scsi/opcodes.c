/* REPORT SUPPORTED OPERATION CODES. */
#include "handler/scsi/table.h"

#include <string.h>

#define DESCRIPTOR 8
#define TIMEOUTS_DESCRIPTOR 12
/* Seconds. Every command is answered sooner. */
#define RECOMMENDED_TIMEOUT 30

enum reporting_option {
    ALL_COMMANDS,
    BY_OPCODE,
    BY_ACTION,
    BY_EITHER,
};

static bool is_offered(const struct scsi_unit *unit, const struct entry *entry)
{
    if (entry->run == scsi_report_target_port_groups)
        return unit->identity.group_count > 0;
    return !(entry->traits & RESERVATION) || unit->identity.reservations;
}

static bool wants_timeouts(const struct scsi_command *command)
{
    return command->cdb[2] & 0x80; /* RCTD */
}

static size_t put_timeouts(const struct scsi_command *command, uint8_t *descriptor)
{
    if (!wants_timeouts(command))
        return 0;
    put_be(descriptor, 2, TIMEOUTS_DESCRIPTOR - 2);
    put_be(descriptor + 8, 4, RECOMMENDED_TIMEOUT);
    return TIMEOUTS_DESCRIPTOR;
}

static void report_all(struct scsi_command *command, size_t allocation)
{
    g_autofree uint8_t *reply = g_malloc0(4 + command_count * (DESCRIPTOR + TIMEOUTS_DESCRIPTOR));
    size_t length = 4;

    for (size_t i = 0; i < command_count; i++) {
        const struct entry *entry = &command_table[i];
        uint8_t *descriptor = reply + length;

        if (!is_offered(command->unit, entry))
            continue;
        descriptor[0] = entry->usage[0];
        descriptor[3] = entry_action(entry);
        descriptor[5] = (wants_timeouts(command) ? 0x02 : 0) | (entry->traits & HAS_ACTION ? 1 : 0);
        descriptor[7] = scsi_cdb_length(entry->usage[0]);
        length += DESCRIPTOR + put_timeouts(command, descriptor + DESCRIPTOR);
    }
    put_be(reply, 4, length - 4);
    answer_data(command, reply, length, allocation);
}

static void report_one(struct scsi_command *command, enum reporting_option option,
                       size_t allocation)
{
    uint8_t opcode = command->cdb[3];
    unsigned action = option == BY_OPCODE ? 0 : get_be(command->cdb + 4, 2);
    uint8_t reply[4 + sizeof(command->cdb) + TIMEOUTS_DESCRIPTOR] = {0, 0x01}; /* not supported */
    size_t length = 4;

    for (size_t i = 0; i < command_count; i++) {
        const struct entry *entry = &command_table[i];

        if (entry->usage[0] != opcode || !is_offered(command->unit, entry))
            continue;
        if (option == (entry->traits & HAS_ACTION ? BY_OPCODE : BY_ACTION)) {
            answer_bad_field(command, 2);
            return;
        }
        if (entry_action(entry) != action)
            continue;
        reply[1] = (wants_timeouts(command) ? 0x80 : 0) | 0x03; /* as the standard has it */
        reply[3] = scsi_cdb_length(opcode);
        memcpy(reply + 4, entry->usage, reply[3]);
        length = 4 + reply[3] + put_timeouts(command, reply + 4 + reply[3]);
    }
    answer_data(command, reply, length, allocation);
}

void scsi_report_opcodes(struct scsi_command *command)
{
    enum reporting_option option = command->cdb[2] & 0x07;
    size_t allocation = get_be(command->cdb + 6, 4);

    command->unit->refresh_identity(command->unit);
    if (option > BY_EITHER)
        answer_bad_field(command, 2);
    else if (option == ALL_COMMANDS)
        report_all(command, allocation);
    else
        report_one(command, option, allocation);
}
