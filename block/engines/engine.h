/*
 * What an engine implements. Each is a loadable module that exports `lg_engine_module`.
 *
 * `submit` is called on the disk's thread and must not block. Every other call may block, runs on
 * any thread and returns 0 or a negative errno with the error set. A volume has one such call at
 * a time, which may run alongside its operations.
 *
 * Three errors have a fixed meaning, in calls and operations alike:
 *   -ENOTCONN  the store is out of reach or this handle is finished; a write may yet land
 *   -EBUSY     someone else has the lock
 *   -ENOSPC    the store or a quota is full
 */
#pragma once

#include "block/base/bytes.h"
#include "block/base/host.h"
#include "block/engines/address.h"

enum lg_op_kind {
    LG_OP_READ,
    LG_OP_WRITE,
    /* Both make exactly the range read as zeros, or fail with -EOPNOTSUPP. */
    LG_OP_ZERO,    /* and leaves it allocated */
    LG_OP_DISCARD, /* and gives back what space it can */
    /* Makes every completed operation durable. One at a time, and never on a durable volume. */
    LG_OP_FLUSH,
    /*
     * Finds how far from its start the range is all allocated, or all a hole that reads as zeros,
     * and sets `hole`. When in doubt, it is allocated.
     */
    LG_OP_MAP,
};

/* The engine owns an operation and its buffer from `submit` until it calls lg_op_complete(). */
struct lg_op {
    enum lg_op_kind kind;
    bool sync; /* be durable on completion; only for writes, and only with LG_SYNC_PER_WRITE */
    struct lg_range range;
    void *buffer;
    bool hole;

    /* For the engine's own use. */
    struct lg_task engine_task;
    void *engine_data;

    /* For the submitter. */
    struct lg_host *host;
    struct lg_task completion;
    int64_t result;
};

/*
 * Any thread, also from within `submit`. The result is a negative errno, or the bytes done: fewer
 * than asked is fine, and the rest is sent again. A flush gives 0.
 */
static inline void lg_op_complete(struct lg_op *op, int64_t result)
{
    op->result = result;
    op->host->post(op->host, &op->completion);
}

enum lg_sync {
    LG_SYNC_ALWAYS,    /* whatever completes is durable */
    LG_SYNC_PER_WRITE, /* a write can ask for it; all else needs a flush */
    LG_SYNC_BY_FLUSH,
};

/* What a volume can do. Fixed while it is open. */
struct lg_abilities {
    enum lg_sync sync;
    /* Once the lock has passed to someone else, no write from this handle can land. */
    bool fenced;
    /* A read's buffer is filled through its address and never pinned, so it can be remapped. */
    bool can_borrow;
    bool slow_zero;        /* zeroing takes about as long as writing */
    bool quick_records;    /* reading a record takes no longer than a small read */
    bool solid_state;      /* the store is known to have no disk that spins */
    uint32_t max_transfer; /* bytes in one read or write */
    uint32_t discard_unit; /* the least that a discard gives back, at that alignment */
    uint32_t queue_depth;  /* operations at once */
    uint32_t merge_window; /* operations at once, of those that gain by waiting for neighbours */
};

/* Engines embed this in their own handle. */
struct lg_volume {
    const struct lg_engine *engine;
    struct lg_abilities abilities;
    /* If settings alone keep it from being fenced: the commands that change them. The engine's. */
    char *fence_remedy;
};

/* Something that `check` has found. The strings are for g_free(). */
struct lg_finding {
    enum lg_severity {
        LG_ADVICE,      /* safe, but slower to recover or to serve than it could be */
        LG_ONE_GATEWAY, /* safe behind one gateway, and not behind several */
        LG_UNSAFE,      /* acknowledged writes can be lost */
    } severity;
    char *problem;
    char *remedy; /* shell commands, one to a line; NULL if none can fix it */
};

/* Takes the remedy. */
G_GNUC_PRINTF(4, 5)
void lg_add_finding(GArray *findings, enum lg_severity severity, char *remedy, const char *format,
                    ...);

struct lg_snapshot {
    char *name; /* for g_free() */
    uint64_t size;
    int64_t created; /* seconds since 1970 */
};

enum lg_lock_state {
    LG_LOCK_FREE, /* `lock` would succeed */
    LG_LOCK_HELD,
    LG_LOCK_SILENT, /* held by another kind of program, which is either dead or paused */
};

/*
 * What lungate-volume needs beyond I/O. A call that the engine cannot make is NULL, or fails with
 * -EOPNOTSUPP and the reason. A name that is taken gives -EEXIST, and a missing one -ENOENT.
 */
struct lg_management {
    /* Thin, and reading as zeros. `size` may be 0. It must be able to grow to `planned_size`. */
    int (*create)(const struct lg_address *address, uint64_t size, uint64_t planned_size,
                  GError **error);
    /* Closes the volume, whatever comes of it. The caller has the lock, and left no snapshot. */
    int (*remove)(struct lg_volume *volume, GError **error);
    /* Works while another process serves the volume. The caller has seen that it is larger. */
    int (*grow)(struct lg_volume *volume, uint64_t size, GError **error);
    /* For a handle without the lock. Takes nothing and changes nothing, even for a moment. */
    int (*query_lock)(struct lg_volume *volume, enum lg_lock_state *state, GError **error);
    /* Appends struct lg_finding. Changes nothing. */
    int (*check)(struct lg_volume *volume, GArray *findings, GError **error);

    /* These three work while another process serves the volume. */
    int (*snapshot_create)(struct lg_volume *volume, const char *name, GError **error);
    /* Appends struct lg_snapshot, in any order. */
    int (*snapshot_list)(struct lg_volume *volume, GArray *snapshots, GError **error);
    int (*snapshot_delete)(struct lg_volume *volume, const char *name, GError **error);
    /* The caller has the lock. The volume keeps its size, its records and its snapshots. */
    int (*snapshot_restore)(struct lg_volume *volume, const char *name, GError **error);
    /*
     * Makes a volume that shares the source's data, but neither its lock nor its records. The
     * source is a snapshot, or the caller has its lock. The name appears only when it is whole.
     */
    int (*clone)(struct lg_volume *source, const struct lg_address *target, GError **error);
};

#define LG_RECORD_MAX 1024
#define LG_ENGINE_VERSION LUNGATE_VERSION

struct lg_engine {
    const char *version; /* LG_ENGINE_VERSION; modules are not mixed between releases */

    /* Changes nothing, and gives up within 12 s. The address outlives the handle. */
    int (*open)(const struct lg_address *address, struct lg_volume **volume, GError **error);
    /* Releases the lock. No operation is outstanding. */
    void (*close)(struct lg_volume *volume);
    void (*submit)(struct lg_volume *volume, struct lg_op *op);

    /* Asks the store, never a cache. */
    int (*get_size)(struct lg_volume *volume, uint64_t *size, GError **error);
    /*
     * Takes the lock without waiting and without taking it from anyone. Called again, it proves by
     * a round trip that the lock is still held. Only a holder sends writes, but anyone may read,
     * and then gets what the holder last wrote. For a read-only address it fails if a writer has
     * the lock, and keeps writers out if it can.
     */
    int (*lock)(struct lg_volume *volume, GError **error);
    /* Only reads may be outstanding, and none where `evict` fences. Harmless without the lock. */
    int (*unlock)(struct lg_volume *volume, GError **error);
    /* Removes someone else's lock. NULL where a lock ends with its holder's connection. */
    int (*evict)(struct lg_volume *volume, GError **error);

    /*
     * Records: texts of up to LG_RECORD_MAX bytes, kept with the volume but outside its data, and
     * replaced whole. They need no lock and are never cached. One that was never set is "".
     * Where the volume is fenced, so is a holder's writing of them. Writing one may sync the data
     * too, and then fails as a flush would.
     */
    int (*get_record)(struct lg_volume *volume, const char *name, char **text, GError **error);
    int (*set_record)(struct lg_volume *volume, const char *name, const char *text, GError **error);

    const struct lg_management *management;
};

extern const struct lg_engine lg_engine_module;

/* The refusal that every engine gives when someone else has the lock. */
#define lg_fail_in_use(error)                                                                      \
    lg_fail(error, EBUSY, "the volume is in use: another LUN or program has its lock")

/* lungate-volume sets this record while it fills a new volume. */
#define LG_UNFINISHED_RECORD "unfinished"

/* An errno that no engine gives. */
#define LG_UNFINISHED ENOCSI

/* Fails with -LG_UNFINISHED if that record is set. Blocks. */
int lg_require_finished(struct lg_volume *volume, const struct lg_address *address, GError **error);

/* Loads the module for an address's engine, for the life of the process. Any thread; may block. */
const struct lg_engine *lg_engine_load(const char *name, GError **error);
