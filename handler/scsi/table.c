/* The commands that the device server knows, and the checks that they all share. */
#include "handler/scsi/command.h"

enum traits {
    HAS_ACTION = 1 << 0, /* byte 1 holds a service action */
    WRITES = 1 << 1,
    IGNORES_ATTENTION = 1 << 2,
};

static const struct entry {
    uint8_t opcode;
    uint8_t action;
    enum traits traits;
    void (*run)(struct scsi_command *command);
} table[] = {
    /* Searched in order, so the busiest come first. */
    {0x28, 0, 0, scsi_read},
    {0x2a, 0, WRITES, scsi_write},
    {0x88, 0, 0, scsi_read},
    {0x8a, 0, WRITES, scsi_write},
    {0x00, 0, 0, scsi_test_unit_ready},
    {0x03, 0, IGNORES_ATTENTION, scsi_request_sense},
    {0x08, 0, 0, scsi_read},
    {0x0a, 0, WRITES, scsi_write},
    {0x12, 0, IGNORES_ATTENTION, scsi_inquiry},
    {0x1a, 0, 0, scsi_mode_sense},
    {0x25, 0, 0, scsi_read_capacity_10},
    {0x35, 0, 0, scsi_synchronize_cache},
    {0x41, 0, WRITES, scsi_write_same},
    {0x42, 0, WRITES, scsi_unmap},
    {0x5a, 0, 0, scsi_mode_sense},
    {0x91, 0, 0, scsi_synchronize_cache},
    {0x93, 0, WRITES, scsi_write_same},
    {0x9e, 0x10, HAS_ACTION, scsi_read_capacity_16},
    {0xa3, 0x0a, HAS_ACTION | IGNORES_ATTENTION, scsi_report_target_port_groups},
    {0xa8, 0, 0, scsi_read},
    {0xaa, 0, WRITES, scsi_write},
};

/* NULL if there is none; *opcode_known then says whether only the service action is wrong. */
static const struct entry *find_entry(uint8_t opcode, unsigned action, bool *opcode_known)
{
    *opcode_known = false;
    for (const struct entry *entry = table; entry < table + G_N_ELEMENTS(table); entry++) {
        if (entry->opcode != opcode)
            continue;
        *opcode_known = true;
        if (!(entry->traits & HAS_ACTION) || entry->action == action)
            return entry;
    }
    return NULL;
}

void scsi_execute(struct scsi_unit *unit, struct scsi_command *command, int64_t deadline)
{
    const uint8_t *cdb = command->cdb;
    unsigned control_byte = scsi_cdb_length(cdb[0]) - 1;
    bool opcode_known;
    enum sense attention;
    const struct entry *entry = find_entry(cdb[0], cdb[1] & 0x1f, &opcode_known);

    command->unit = unit;
    command->request.deadline = deadline;
    if (!opcode_known) {
        answer_sense(command, SENSE_BAD_OPCODE);
    } else if (!entry) {
        answer_bad_field(command, 1);
    } else if (cdb[control_byte] & 0x05) { /* NACA, LINK */
        answer_bad_field(command, control_byte);
    } else if (!(entry->traits & IGNORES_ATTENTION) && (attention = take_attention(unit))) {
        answer_sense(command, attention);
    } else if (entry->traits & WRITES && unit->readonly) {
        answer_sense(command, SENSE_WRITE_PROTECTED);
    } else {
        entry->run(command);
    }
}
