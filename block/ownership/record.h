/*
 * The records through which gateways agree on a LUN's owner. docs/formats.md describes their
 * text. Plain values; any thread.
 */
#pragma once

#include "block/engines/engine.h"

/* The group of a gateway that has ALUA groups, and no open portal in any. */
#define LG_NO_OPEN_GROUP UINT16_MAX

#define LG_MAX_PEERS 31
/* Of a list of changes, with its null. */
#define LG_CHANGES_SIZE 512
/* In the owner's record of a retired volume. No LUN has it, so every release refuses the volume. */
#define LG_RETIRED_SERIAL "(retired)"

/* A gateway, as its configuration describes it for one LUN. */
struct lg_gateway {
    char serial[256]; /* the LUN's; empty until it is set */
    char machine[40]; /* survives a reboot and a new host name */
    char name[160];   /* HOST/BACKSTORE */
    uint16_t group;   /* its ALUA group; 0 if it has none */
    bool preferred;
    bool pinned;    /* LIO keeps reservations for the LUN, and they cannot move */
    uint64_t hosts; /* for each initiator that is logged in, a bit chosen by its name */

    /* These are not in a record. */
    unsigned host_count;
    bool sole;                    /* its ALUA groups say that the LUN has no other gateway */
    uint16_t peers[LG_MAX_PEERS]; /* the other gateways' groups, in order */
    unsigned peer_count;
};

/* Only the holder of the engine's lock writes it. */
struct lg_owner_record {
    uint64_t generation; /* counts owners; 0 if there has been none */
    bool held;           /* false after a clean release, when none of the owner's writes is left */
    bool fenced;         /* the owner's writes end with its lock */
    bool sticky;         /* hosts must be sent after the LUN; if released, leave it to the asker */
    bool lost;           /* acknowledged writes may be lost, and hosts have yet to hear: loss.h */
    struct lg_gateway owner;
    uint64_t size;  /* of the LUN, so that every gateway learns of growth */
    uint64_t heard; /* the last request's nonce, which shows that the owner lives */
};

enum lg_handover_reason {
    LG_REASON_NONE, /* only asks whether the owner lives, or reports a size */
    LG_REASON_WRITES,
    LG_REASON_FAILBACK,
    LG_REASON_OPERATOR,
};

/* Whether the LUN would move although the hosts have not. */
static inline bool lg_reason_leaves_hosts(enum lg_handover_reason reason)
{
    return reason == LG_REASON_FAILBACK || reason == LG_REASON_OPERATOR;
}

/* Anyone writes it, again and again while they wait, since they overwrite each other's. */
struct lg_request_record {
    uint64_t generation; /* of the owner that it is meant for */
    uint64_t nonce;
    enum lg_handover_reason reason;
    uint64_t size;
};

/* What a gateway must know of its export before it may serve the volume. It needs no lock. */
struct lg_export_record {
    char serial[256]; /* of the LUN that it is meant for; empty if there is no record */
    /* AUTHOR=GENERATION for each machine where the export was changed, with spaces between. */
    char changes[LG_CHANGES_SIZE];
    bool retired; /* the LUN has gone to another volume */
};

/* Whether `own` has every author of `required`, at that generation or a later one. */
bool lg_changes_include(const char *own, const char *required);

/* These block. A damaged record gives -EBADMSG, and one from a later release -EPROTO. */
int lg_read_owner(struct lg_volume *volume, struct lg_owner_record *record, GError **error);
int lg_write_owner(struct lg_volume *volume, const struct lg_owner_record *record, GError **error);
/*
 * Without a fence, a write of the owner's record could land late, over the next owner's. So the LUN
 * is first claimed in a record apart, which lg_read_owner() gives until the other has caught up.
 */
int lg_write_intent(struct lg_volume *volume, const struct lg_owner_record *record, GError **error);
/* A request that cannot be understood counts as none. */
int lg_read_request(struct lg_volume *volume, struct lg_request_record *record, GError **error);
int lg_write_request(struct lg_volume *volume, const struct lg_request_record *record,
                     GError **error);
int lg_read_export(struct lg_volume *volume, struct lg_export_record *record, GError **error);
int lg_write_export(struct lg_volume *volume, const struct lg_export_record *record,
                    GError **error);

/* Leaves the volume as if no LUN had ever had it. For the holder of the lock. */
int lg_clear_records(struct lg_volume *volume, GError **error);

bool lg_owner_records_equal(const struct lg_owner_record *a, const struct lg_owner_record *b);
