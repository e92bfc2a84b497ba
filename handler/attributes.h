/* Reading LIO's files in configfs. Any thread. What is returned is the caller's to free. */
#pragma once

#include <glib.h>
#include <stdint.h>

#define TARGET "/sys/kernel/config/target"

/* NULL if it cannot be read. */
char *read_attribute(const char *folder, const char *name);
long read_number(const char *folder, const char *name, long unreadable);
char **read_lines(const char *folder, const char *name);
/* The full path of each entry. `name` may be NULL. */
GPtrArray *list_folder(const char *folder, const char *name);

/* A member is FABRIC/TARGET/tpgt_TAG/lun_NUMBER. Returns its portal group's folder, or NULL. */
char *portal_group_of(const char *member, uint16_t *tag);
