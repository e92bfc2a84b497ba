/* INQUIRY and its vital product data pages. Nothing here discloses the volume's address. */
#include "handler/scsi/command.h"

#include <string.h>

/* tcmu-runner's names, on which multipath's built-in settings and adopted LUNs depend. */
#define VENDOR "LIO-ORG "
#define PRODUCT "TCMU device     "
#define REVISION "0002"

/* The longest serial that fits in a designator, after the vendor and before a null. */
#define MAX_SERIAL 246
#define MAX_PAGE 512
#define NON_ROTATING 1 /* as a rotation rate; 0 says that it is not known */

static void put_text(uint8_t *field, const char *text, size_t length)
{
    memcpy(field, text, length);
}

static void standard_data(struct scsi_command *command, size_t allocation)
{
    /* SAM-5, SPC-4 and SBC-3, with no revision claimed. */
    static const uint16_t standards[] = {0x00a0, 0x0460, 0x04c0};
    uint8_t reply[96] = {0};

    reply[2] = 0x06; /* SPC-4 */
    reply[3] = 0x12; /* HISUP, response format 2 */
    reply[4] = sizeof(reply) - 5;
    reply[5] = command->unit->identity.group_count ? 0x10 : 0; /* TPGS: implicit ALUA */
    reply[5] |= 0x08;                                          /* 3PC: there is a copy manager */
    reply[6] = command->unit->identity.group_count > 1 ? 0x10 : 0; /* MULTIP */
    reply[7] = 0x02;                                               /* CMDQUE */
    put_text(reply + 8, VENDOR PRODUCT REVISION, 28);
    for (size_t i = 0; i < G_N_ELEMENTS(standards); i++)
        put_be(reply + 58 + 2 * i, 2, standards[i]);
    answer_data(command, reply, sizeof(reply), allocation);
}

/* Each page fills in a zeroed buffer, by the standard's offsets, and returns its whole length. */

static size_t serial_page(struct scsi_unit *unit, uint8_t *page)
{
    const char *serial = unit->identity.serial;
    size_t length = strnlen(serial, MAX_SERIAL);

    put_text(page + 4, serial, length);
    return 4 + length;
}

static size_t vendor_designator(const char *serial, uint8_t *designator)
{
    size_t length = strnlen(serial, MAX_SERIAL);

    designator[0] = 0x02; /* ASCII */
    designator[1] = 0x01; /* T10 vendor identification */
    designator[3] = 8 + length + 1;
    put_text(designator + 4, VENDOR, 8);
    put_text(designator + 12, serial, length);
    return 4 + designator[3];
}

/* tcmu-runner's rule: 6001405, then the serial's first 25 hexadecimal digits. */
void scsi_name(const char *serial, uint8_t name[SCSI_NAME_LENGTH])
{
    unsigned nibble = 7;

    memset(name, 0, SCSI_NAME_LENGTH);
    put_be(name, 4, 0x60014050);
    for (const char *c = serial; *c && nibble < 32; c++) {
        if (!g_ascii_isxdigit(*c))
            continue;
        name[nibble / 2] |= g_ascii_xdigit_value(*c) << (nibble % 2 ? 0 : 4);
        nibble++;
    }
}

static size_t naa_designator(const char *serial, uint8_t *designator)
{
    designator[0] = 0x01; /* binary */
    designator[1] = 0x03; /* NAA */
    designator[3] = SCSI_NAME_LENGTH;
    scsi_name(serial, designator + 4);
    return 4 + SCSI_NAME_LENGTH;
}

static size_t port_designator(uint8_t type, uint16_t number, uint8_t *designator)
{
    designator[0] = 0x01;        /* binary */
    designator[1] = 0x10 | type; /* of the target port */
    designator[3] = 4;
    put_be(designator + 6, 2, number);
    return 8;
}

static size_t identification_page(struct scsi_unit *unit, uint8_t *page)
{
    const char *serial = unit->identity.serial;
    size_t length = 4;

    /* LUNs without a serial would all have one name, and multipath would join them. */
    if (*serial) {
        length += vendor_designator(serial, page + length);
        length += naa_designator(serial, page + length);
    }
    if (unit->identity.local.id) {
        length += port_designator(0x04, unit->identity.local.port, page + length);
        length += port_designator(0x05, unit->identity.local.id, page + length);
    }
    return length;
}

static size_t block_limits_page(struct scsi_unit *unit, uint8_t *page)
{
    uint32_t block = unit->block_size;
    uint32_t discard_unit = MAX(lg_disk_abilities(unit->disk)->discard_unit, TRANSFER_GRANULARITY);

    page[4] = 0x01; /* WSNZ: a WRITE SAME must say how many blocks */
    page[5] = max_compare_blocks(unit);
    put_be(page + 6, 2, TRANSFER_GRANULARITY / block);
    put_be(page + 8, 4, unit->max_transfer / block);
    put_be(page + 12, 4, unit->max_transfer / block);
    put_be(page + 16, 4, LG_MAX_CACHED_REQUEST / block); /* of a PRE-FETCH */
    put_be(page + 20, 4, MAX_UNMAP_BYTES / block);
    put_be(page + 24, 4, MAX_UNMAP_DESCRIPTORS);
    /* Given a granularity, QEMU 7.2 can abort on a read unless the blocks have 512 bytes. */
    put_be(page + 28, 4, block == 512 ? discard_unit / block : 0);
    page[32] = 0x80; /* UGAVALID: aligned to block 0 */
    put_be(page + 36, 8, max_fill_bytes(unit) / block);
    return 64;
}

static size_t characteristics_page(struct scsi_unit *unit, uint8_t *page)
{
    if (lg_disk_abilities(unit->disk)->solid_state)
        put_be(page + 4, 2, NON_ROTATING);
    return 64;
}

static size_t provisioning_page(struct scsi_unit *unit G_GNUC_UNUSED, uint8_t *page)
{
    page[5] = 0xe4; /* UNMAP and both WRITE SAMEs unmap; what is unmapped reads as zeros */
    page[6] = 0x02; /* thin */
    return 8;
}

static size_t list_page(struct scsi_unit *unit, uint8_t *page);

static const struct {
    uint8_t code;
    size_t (*fill)(struct scsi_unit *unit, uint8_t *page);
} pages[] = {
    {0x00, list_page},         {0x80, serial_page},          {0x83, identification_page},
    {0xb0, block_limits_page}, {0xb1, characteristics_page}, {0xb2, provisioning_page},
};

static size_t list_page(struct scsi_unit *unit G_GNUC_UNUSED, uint8_t *page)
{
    for (size_t i = 0; i < G_N_ELEMENTS(pages); i++)
        page[4 + i] = pages[i].code;
    return 4 + G_N_ELEMENTS(pages);
}

void scsi_inquiry(struct scsi_command *command)
{
    bool wants_page = command->cdb[1] & 0x01;
    uint8_t code = command->cdb[2];
    size_t allocation = get_be(command->cdb + 3, 2);

    command->unit->refresh_identity(command->unit);
    if (!wants_page && code == 0) {
        standard_data(command, allocation);
        return;
    }
    for (size_t i = 0; wants_page && i < G_N_ELEMENTS(pages); i++) {
        if (pages[i].code != code)
            continue;

        uint8_t page[MAX_PAGE] = {0, code};
        size_t length = pages[i].fill(command->unit, page);

        put_be(page + 2, 2, length - 4);
        answer_data(command, page, length, allocation);
        return;
    }
    answer_bad_field(command, 2);
}
