/* REPORT TARGET PORT GROUPS: implicit ALUA, which follows the gateway that really owns the LUN. */
#include "handler/scsi/command.h"

enum access_state {
    OPTIMIZED = 0x0,
    NON_OPTIMIZED = 0x1,
};

#define DESCRIPTOR 12
/* Seconds: how long taking over from a dead gateway can last. */
#define TRANSITION_TIME 60

static void report(struct lg_request *probe, int result G_GNUC_UNUSED)
{
    struct scsi_command *command = command_of(probe);
    struct scsi_unit *unit = command->unit;
    const struct scsi_identity *identity = &unit->identity;
    bool extended = command->cdb[1] >> 5;
    uint8_t reply[8 + SCSI_MAX_PORT_GROUPS * DESCRIPTOR] = {0};
    size_t length = extended ? 8 : 4;

    if (extended) {
        reply[4] = 0x10; /* the extended header */
        reply[5] = TRANSITION_TIME;
    }

    struct lg_disk_status status = lg_disk_status(unit->disk);
    /* Linux believes any path about every group, so one that is cut off speaks only for itself. */
    bool cut_off = identity->local.id && status.role == LG_ROLE_NONE && !status.optimized_group;

    lg_disk_check_owner(unit->disk);
    for (unsigned i = 0; i < identity->group_count; i++) {
        const struct scsi_port_group *group = &identity->groups[i];
        uint8_t *descriptor = reply + length;

        if (cut_off && group->id != identity->local.id)
            continue;
        length += DESCRIPTOR;
        /* No PREF bit: multipath would rank a preferred standby above the owner. */
        descriptor[0] =
            unit->readonly || group->id == status.optimized_group ? OPTIMIZED : NON_OPTIMIZED;
        descriptor[1] = 0x03; /* those two states are all that it reports */
        put_be(descriptor + 2, 2, group->id);
        descriptor[5] = 0x02; /* changed implicitly */
        descriptor[7] = 1;
        put_be(descriptor + 10, 2, group->port);
    }
    put_be(reply, 4, length - 4);
    answer_data(command, reply, length, get_be(command->cdb + 6, 4));
}

void scsi_report_target_port_groups(struct scsi_command *command)
{
    struct scsi_unit *unit = command->unit;
    unsigned format = command->cdb[1] >> 5;

    unit->refresh_identity(unit);
    /* The probe makes an owner that has been paused find out whether it still is one. */
    if (!unit->identity.group_count || format > 1)
        answer_bad_field(command, 1);
    else
        submit_request(command, LG_PROBE, (struct lg_range){0, 0}, report);
}
