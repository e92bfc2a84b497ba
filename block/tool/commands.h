/* The commands. Each fills in the report, and returns 0 or a negative errno with the error set. */
#pragma once

#include "block/tool/volume.h"

/* The command line, checked. The volumes are not open yet, and main() closes them. */
struct job {
    struct volume volume; /* the first address */
    struct volume target; /* the second, of clone, copy and compare */
    const char *name;     /* of a snapshot */
    char *serial;
    char *changes;
    uint64_t size; /* 0 if none was given */
    gboolean force;
    gboolean preallocate;
    gboolean confirm;
    gboolean record_only;
    gboolean verify;
    gboolean several_gateways;

    uint64_t copied; /* bytes of data, once a copy has run */
};

/* create.c */
int command_create(struct job *job, GError **error);
int command_clone(struct job *job, GError **error);
int command_copy(struct job *job, GError **error);

/* disown.c */
int command_disown(struct job *job, GError **error);

/* export.c */
int command_require(struct job *job, GError **error);
int command_retire(struct job *job, GError **error);

/* inspect.c */
int command_address(struct job *job, GError **error);
int command_info(struct job *job, GError **error);
int command_check(struct job *job, GError **error);
int command_compare(struct job *job, GError **error);

/* manage.c */
int command_grow(struct job *job, GError **error);
int command_delete(struct job *job, GError **error);

/* snapshot.c */
int command_snapshot_create(struct job *job, GError **error);
int command_snapshot_list(struct job *job, GError **error);
int command_snapshot_restore(struct job *job, GError **error);
int command_snapshot_delete(struct job *job, GError **error);
/* Adds an array of struct lg_snapshot to the report, a line for each. */
void report_snapshots(const GArray *snapshots, const char *indent);
