/*
 * A volume named on the command line, and the steps that commands share. Calls block, and return 0
 * or a negative errno with an error that names the volume. The main thread.
 */
#pragma once

#include "block/ownership/record.h"

#define SECTOR_SIZE 512

struct volume {
    const struct lg_address *address; /* lives as long as the process */
    const struct lg_engine *engine;
    const struct lg_management *management; /* never NULL, though its calls may be */
    struct lg_volume *handle;               /* while it is open */
    uint64_t size;
};

/* Parses the address and loads its engine. */
int volume_init(struct volume *volume, const char *address, GError **error);
int volume_open(struct volume *volume, GError **error);
/* Harmless if it is not open. */
void volume_close(struct volume *volume);

/* Passes on the result of an engine's call, and puts the volume's name before its error. */
int volume_result(const struct volume *volume, int result, GError **error);
/* Refuses, by name, a management call that the engine lacks. */
#define volume_require(volume, call, action, error)                                                \
    ((volume)->management->call ? 0                                                                \
                                : lg_fail(error, EOPNOTSUPP, "the %s engine cannot %s",            \
                                          (volume)->address->engine, action))

/* All zero if there is none. A damaged one counts as held. */
int volume_read_owner(struct volume *volume, struct lg_owner_record *record, GError **error);
/* All zero if there is none, or it is damaged. */
int volume_read_export(struct volume *volume, struct lg_export_record *record, GError **error);

int volume_query_lock(struct volume *volume, enum lg_lock_state *state, GError **error);

/*
 * The one judge of whether a volume is being served: -EBUSY if it is. Otherwise nobody can serve it
 * until it is closed. Called again, it proves that nobody has. Not for a command that only looks.
 */
int volume_claim(struct volume *volume, GError **error);

/* The size is larger than its own. */
int volume_grow(struct volume *volume, uint64_t size, GError **error);

/* Of struct lg_snapshot, oldest first, for g_array_unref(). Empty where there can be none. */
int volume_snapshots(struct volume *volume, GArray **snapshots, GError **error);

/* A volume carries a mark while it is being filled, which outlives a tool that was killed. */
int volume_mark_unfinished(struct volume *volume, bool unfinished, GError **error);
/* Fails with ERROR_UNFINISHED if it has the mark, or is still empty. */
int volume_require_finished(struct volume *volume, GError **error);

/* The command that deletes it, for g_free(). */
char *volume_delete_command(const struct volume *volume);
