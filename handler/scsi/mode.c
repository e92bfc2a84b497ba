/* MODE SENSE and MODE SELECT. No parameter can change, since other gateways would not follow. */
#include "handler/scsi/job.h"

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
    {0x01, 10}, /* error recovery */
    {0x08, 18}, /* caching */
    /* Control: GLTSD; TAS, since LIO aborts commands in that way; BUSY may last any time. */
    {0x0a, 10, 0x02, [5] = 0x40, [8] = 0xff, 0xff},
    {0x1c, 10, 0x08}, /* informational exceptions: none are reported */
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

static void report_modes(struct scsi_command *command, struct scsi_access access)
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
    bool protected = command->unit->readonly || access.writers == SCSI_NO_HOST;
    uint8_t device_flags = (protected ? 0x80 : 0) | 0x10; /* WP, DPOFUA */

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

void scsi_mode_sense(struct scsi_command *command)
{
    with_fresh_access(command, report_modes);
}

static bool keeps_capacity(const struct scsi_command *command, size_t at, size_t length,
                           bool long_form)
{
    uint8_t current[16] = {0}, given[sizeof(current)];
    size_t count_size = long_form ? 8 : 4;

    if (length != put_block_descriptor(command->unit, long_form, current))
        return false;
    lg_gather(given, command->data, at, length);
    /* No blocks at all stands for as many as there are. */
    if (lg_is_zero(given, count_size))
        memcpy(given, current, count_size);
    return memcmp(given, current, length) == 0;
}

static enum sense check_pages(const struct scsi_command *command, size_t at, size_t end)
{
    while (at < end) {
        uint8_t code, current[sizeof(pages[0])] = {0};

        lg_gather(&code, command->data, at, 1);
        code &= 0x7f; /* PS is reserved here */

        size_t length =
            code == ALL_PAGES ? 0 : put_pages(command->unit, code, CURRENT_VALUES, current);

        if (length > end - at)
            return SENSE_BAD_LIST_LENGTH;
        if (!length ||
            first_difference(command->data, at + 1, current + 1, length - 1) < length - 1)
            return SENSE_BAD_LIST_FIELD;
        at += length;
    }
    return SENSE_NONE;
}

/* Succeeds if it asks for what is already so. */
void scsi_mode_select(struct scsi_command *command)
{
    const uint8_t *cdb = command->cdb;
    bool is_10 = scsi_cdb_length(cdb[0]) == 10;
    size_t length = is_10 ? get_be(cdb + 7, 2) : cdb[4], header_size = is_10 ? 8 : 4;
    uint8_t header[8];

    if (cdb[1] & 0x03) { /* RTD, SP */
        answer_bad_field(command, 1);
        return;
    }
    if (!has_parameter_list(command, length, header_size))
        return;
    lg_gather(header, command->data, 0, header_size);

    size_t descriptor = is_10 ? get_be(header + 6, 2) : header[3];
    enum sense sense;

    if (header_size + descriptor > length)
        answer_sense(command, SENSE_BAD_LIST_LENGTH);
    else if (descriptor &&
             !keeps_capacity(command, header_size, descriptor, is_10 && header[4] & 1))
        answer_sense(command, SENSE_BAD_LIST_FIELD);
    else if (header_size + descriptor < length && !(cdb[1] & 0x10)) /* PF: pages are standard */
        answer_bad_field(command, 1);
    else if ((sense = check_pages(command, header_size + descriptor, length)))
        answer_sense(command, sense);
    else
        answer_good(command);
}
