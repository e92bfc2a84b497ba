/* The one list of commands, by which they are both run and reported. */
#pragma once

#include "handler/scsi/command.h"

enum traits {
    HAS_ACTION = 1 << 0, /* byte 1 holds a service action */
    WRITES = 1 << 1,
    IGNORES_ATTENTION = 1 << 2,
    RESERVATION = 1 << 3, /* exists only while LIO keeps reservations */
};

struct entry {
    /* The opcode, any service action, and a 1 for each other bit that is looked at. */
    uint8_t usage[16];
    enum traits traits;
    void (*run)(struct scsi_command *command); /* NULL: LIO answers it, and never passes it on */
};

extern const struct entry command_table[];
extern const size_t command_count;

static inline unsigned entry_action(const struct entry *entry)
{
    return entry->traits & HAS_ACTION ? entry->usage[1] & 0x1f : 0;
}
