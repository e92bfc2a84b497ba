/*
 * Several pipelined connections to one node, and the thread that drives them.
 *
 * They all go to one node because each node learns of a snapshot in its own time, and writes must
 * meet it at a single point. A link never reconnects, since the node may still carry out what it
 * was sent: once any connection fails, every call ends in -ENOTCONN.
 */
#pragma once

#include "block/engines/address.h"
#include "block/engines/sheepdog/wire.h"

struct sd_link;

/* The link owns a call and its data from sd_link_send() until `done`. */
struct sd_call {
    struct sd_request request;
    void *data; /* request.length bytes; what a reply leaves out is zeroed */
    /* On the link's thread or within sd_link_send(). Must not block. */
    void (*done)(struct sd_call *call);

    struct sd_reply reply;
    int result;        /* 0 or a negative errno */
    const char *cause; /* static words for it */

    /* The link's own. */
    GList place;
    int64_t deadline;
};

/*
 * Connects to the first of the address's nodes that is a working member of a cluster. The link
 * breaks 11 s from now unless sd_link_keep() is called, which bounds the opening of a volume.
 */
int sd_link_open(const struct lg_address *address, struct sd_link **link, GError **error);
void sd_link_keep(struct sd_link *link);
/* No call may be outstanding. */
void sd_link_close(struct sd_link *link);

/* The rest is for any thread. */
void sd_link_break(struct sd_link *link, const char *static_cause);
/* As it was when the link was opened. */
const struct sd_cluster *sd_link_cluster(const struct sd_link *link);

/* Does not block. */
void sd_link_send(struct sd_link *link, struct sd_call *call);
/* Sends a call with no `done` and waits for it. The error says "cannot ACTION: cause". */
G_GNUC_PRINTF(4, 5)
int sd_link_call(struct sd_link *link, struct sd_call *call, GError **error, const char *action,
                 ...);

typedef struct sd_link sd_link;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(sd_link, sd_link_close)
