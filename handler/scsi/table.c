/* The commands that the device server knows, and the checks that they all share. */
#include "handler/scsi/table.h"

#include "handler/scsi/job.h"

#define FIELD_2 0xff, 0xff
#define FIELD_4 FIELD_2, FIELD_2
#define FIELD_8 FIELD_4, FIELD_4
/* An address and a length, in each size of CDB. */
#define BLOCKS_6 0x1f, FIELD_2, 0xff
#define BLOCKS_10 FIELD_4, 0, FIELD_2
#define BLOCKS_12 FIELD_4, FIELD_4
#define BLOCKS_16 FIELD_8, FIELD_4
#define DPO_FUA 0x18
#define DPO_BYTCHK 0x16
#define RESERVE_IN(action) {0x5e, action, [7] = FIELD_2}, HAS_ACTION | RESERVATION, NULL
#define RESERVE_OUT(action) {0x5f, action, 0xff, [5] = FIELD_4}, HAS_ACTION | RESERVATION, NULL

const struct entry command_table[] = {
    /* Searched in order, so the busiest come first. */
    {{0x28, DPO_FUA, BLOCKS_10}, 0, scsi_read},
    {{0x2a, DPO_FUA, BLOCKS_10}, WRITES, scsi_write},
    {{0x88, DPO_FUA, BLOCKS_16}, 0, scsi_read},
    {{0x8a, DPO_FUA, BLOCKS_16}, WRITES, scsi_write},
    {{0x00}, 0, scsi_test_unit_ready},
    {{0x03, 0x01, [4] = 0xff}, IGNORES_ATTENTION, scsi_request_sense},
    {{0x08, BLOCKS_6}, 0, scsi_read},
    {{0x0a, BLOCKS_6}, WRITES, scsi_write},
    {{0x12, 0x01, 0xff, FIELD_2}, IGNORES_ATTENTION, scsi_inquiry},
    {{0x15, 0x10, [4] = 0xff}, 0, scsi_mode_select},
    {{0x1a, 0x08, 0xff, 0xff, 0xff}, 0, scsi_mode_sense},
    {{0x1b, 0x01, [4] = 0x05}, 0, scsi_start_stop_unit},
    {{0x1e, [4] = 0x01}, 0, scsi_prevent_allow},
    {{0x25}, 0, scsi_read_capacity_10},
    {{0x2e, 0x12, BLOCKS_10}, WRITES, scsi_write_and_verify},
    {{0x2f, DPO_BYTCHK, BLOCKS_10}, 0, scsi_verify},
    {{0x34, 0x02, BLOCKS_10}, 0, scsi_prefetch},
    {{0x35, 0x02, BLOCKS_10}, 0, scsi_synchronize_cache},
    {{0x37, 0, 0x1f, [7] = FIELD_2}, 0, scsi_read_defect_data},
    {{0x41, 0x08, BLOCKS_10}, WRITES, scsi_write_same},
    {{0x42, [7] = FIELD_2}, WRITES, scsi_unmap},
    {{0x55, 0x10, [7] = FIELD_2}, 0, scsi_mode_select},
    {{0x5a, 0x18, 0xff, 0xff, [7] = FIELD_2}, 0, scsi_mode_sense},
    /* It checks its own destinations, which need not include this unit. */
    {{0x83, 0x00, [10] = FIELD_4}, HAS_ACTION, scsi_extended_copy},
    {{0x84, 0x00, 0xff, [10] = FIELD_4}, HAS_ACTION, scsi_copy_status},
    {{0x84, 0x03, [10] = FIELD_4}, HAS_ACTION, scsi_copy_parameters},
    {{0x89, DPO_FUA, FIELD_8, [13] = 0xff}, WRITES, scsi_compare_and_write},
    {{0x8b, DPO_FUA, BLOCKS_16}, WRITES, scsi_orwrite},
    {{0x8e, 0x12, BLOCKS_16}, WRITES, scsi_write_and_verify},
    {{0x8f, DPO_BYTCHK, BLOCKS_16}, 0, scsi_verify},
    {{0x90, 0x02, BLOCKS_16}, 0, scsi_prefetch},
    {{0x91, 0x02, BLOCKS_16}, 0, scsi_synchronize_cache},
    {{0x93, 0x09, BLOCKS_16}, WRITES, scsi_write_same},
    {{0x9e, 0x10, [10] = FIELD_4}, HAS_ACTION, scsi_read_capacity_16},
    {{0x9e, 0x12, BLOCKS_16}, HAS_ACTION, scsi_get_lba_status},
    {{0xa3, 0x2a, [6] = FIELD_4}, HAS_ACTION | IGNORES_ATTENTION, scsi_report_target_port_groups},
    {{0xa3, 0x0c, 0x87, 0xff, FIELD_2, FIELD_4}, HAS_ACTION, scsi_report_opcodes},
    {{0xa8, DPO_FUA, BLOCKS_12}, 0, scsi_read},
    {{0xaa, DPO_FUA, BLOCKS_12}, WRITES, scsi_write},
    {{0xae, 0x12, BLOCKS_12}, WRITES, scsi_write_and_verify},
    {{0xaf, DPO_BYTCHK, BLOCKS_12}, 0, scsi_verify},
    {{0xb7, 0x1f, [6] = FIELD_4}, 0, scsi_read_defect_data},

    {{0xa0, 0, 0xff, [6] = FIELD_4}, 0, NULL}, /* REPORT LUNS */
    {{0x16}, RESERVATION, NULL},               /* RESERVE and RELEASE */
    {{0x17}, RESERVATION, NULL},
    {{0x56, [7] = FIELD_2}, RESERVATION, NULL},
    {{0x57, [7] = FIELD_2}, RESERVATION, NULL},
    {RESERVE_IN(0)},
    {RESERVE_IN(1)},
    {RESERVE_IN(2)},
    {RESERVE_IN(3)},
    {RESERVE_OUT(0)},
    {RESERVE_OUT(1)},
    {RESERVE_OUT(2)},
    {RESERVE_OUT(3)},
    {RESERVE_OUT(4)},
    {RESERVE_OUT(5)},
    {RESERVE_OUT(6)},
    {RESERVE_OUT(7)},
};

const size_t command_count = G_N_ELEMENTS(command_table);

/* NULL if there is none; *opcode_known then says whether only the service action is wrong. */
static const struct entry *find_entry(const uint8_t *cdb, bool *opcode_known)
{
    *opcode_known = false;
    for (const struct entry *entry = command_table; entry < command_table + command_count;
         entry++) {
        if (entry->usage[0] != cdb[0] || !entry->run)
            continue;
        *opcode_known = true;
        if (!(entry->traits & HAS_ACTION) || entry_action(entry) == (cdb[1] & 0x1fU))
            return entry;
    }
    return NULL;
}

/* LIO lets a write through a read-only mapping if the host marks it as a read. */
static void write_unless_protected(struct scsi_command *command, struct scsi_access access)
{
    bool opcode_known;

    if (access.writers == SCSI_NO_HOST)
        answer_sense(command, SENSE_WRITE_PROTECTED);
    else
        find_entry(command->cdb, &opcode_known)->run(command);
}

void scsi_execute(struct scsi_unit *unit, struct scsi_command *command, int64_t deadline)
{
    const uint8_t *cdb = command->cdb;
    unsigned control_byte = scsi_cdb_length(cdb[0]) - 1;
    bool opcode_known;
    enum sense attention;
    const struct entry *entry = find_entry(cdb, &opcode_known);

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
    } else if (entry->traits & WRITES && unit->write_protected) {
        with_fresh_access(command, write_unless_protected);
    } else {
        entry->run(command);
    }
}
