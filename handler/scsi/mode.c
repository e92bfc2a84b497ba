/* MODE SENSE. No parameter can be changed or saved. */
#include "handler/scsi/command.h"

#include <string.h>

#define ALL_PAGES 0x3f

enum page_control {
    CURRENT_VALUES,
    CHANGEABLE_VALUES,
    DEFAULT_VALUES,
    SAVED_VALUES,
};

/* Each begins with its code and the length of what follows. */
static const uint8_t pages[][20] = {
    {0x01, 10},                         /* error recovery */
    {0x08, 18},                         /* caching */
    {0x0a, 10, 0x02, [8] = 0xff, 0xff}, /* control: GLTSD; BUSY may last any time */
    {0x1c, 10, 0x08},                   /* informational exceptions: none are reported */
};

static size_t put_block_descriptor(const struct scsi_unit *unit, bool long_form, uint8_t *field)
{
    if (long_form) {
        put_be(field, 8, unit_blocks(unit));
        put_be(field + 12, 4, unit->block_size);
        return 16;
    }
    put_be(field, 4, MIN(unit_blocks(unit), UINT32_MAX));
    put_be(field + 5, 3, unit->block_size);
    return 8;
}

static size_t put_pages(const struct scsi_unit *unit, unsigned code, enum page_control control,
                        uint8_t *field)
{
    size_t length = 0;

    for (size_t i = 0; i < G_N_ELEMENTS(pages); i++) {
        if (code != ALL_PAGES && code != pages[i][0])
            continue;
        memcpy(field + length, pages[i], control == CHANGEABLE_VALUES ? 2 : 2 + pages[i][1]);
        if (pages[i][0] == 0x08 && unit->write_cache && control != CHANGEABLE_VALUES)
            field[length + 2] |= 0x04; /* WCE */
        length += 2 + pages[i][1];
    }
    return length;
}

void scsi_mode_sense(struct scsi_command *command)
{
    const uint8_t *cdb = command->cdb;
    bool is_10 = scsi_cdb_length(cdb[0]) == 10;
    bool long_descriptor = is_10 && cdb[1] & 0x10;
    enum page_control control = cdb[2] >> 6;
    uint8_t reply[8 + 16 + sizeof(pages)] = {0};
    size_t header = is_10 ? 8 : 4;
    size_t descriptor =
        cdb[1] & 0x08 ? 0 : put_block_descriptor(command->unit, long_descriptor, reply + header);
    size_t body = put_pages(command->unit, cdb[2] & 0x3f, control, reply + header + descriptor);
    size_t length = header + descriptor + body;
    uint8_t device_flags = (command->unit->readonly ? 0x80 : 0) | 0x10; /* WP, DPOFUA */

    if (control == SAVED_VALUES) {
        answer_sense(command, SENSE_CANNOT_SAVE);
    } else if (!body) {
        answer_bad_field(command, 2);
    } else if (cdb[3] != 0 && cdb[3] != 0xff) { /* there are no subpages */
        answer_bad_field(command, 3);
    } else if (is_10) {
        put_be(reply, 2, length - 2);
        reply[3] = device_flags;
        reply[4] = descriptor == 16;
        put_be(reply + 6, 2, descriptor);
        answer_data(command, reply, length, get_be(cdb + 7, 2));
    } else {
        reply[0] = length - 1;
        reply[2] = device_flags;
        reply[3] = descriptor;
        answer_data(command, reply, length, cdb[4]);
    }
}
