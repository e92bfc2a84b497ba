/* Reading LIO's files in configfs. Any thread. What is returned is the caller's to free. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define TARGET "/sys/kernel/config/target"

/*
 * What is missing gives NULL, `missing` or an empty list. So does what cannot be read, which says
 * nothing of the settings: take_read_error() tells the two apart.
 */
char *read_attribute(const char *folder, const char *name);
long read_number(const char *folder, const char *name, long missing);
char **read_lines(const char *folder, const char *name);
/* The full path of each entry. `name` may be NULL. */
GPtrArray *list_folder(const char *folder, const char *name);
bool exists(const char *path);
/* The errno of a read that has failed on this thread since the last call, or 0. */
int take_read_error(void);

/* A member is FABRIC/TARGET/tpgt_TAG/lun_NUMBER. Returns its portal group's folder, or NULL. */
char *portal_group_of(const char *member, uint16_t *tag);
