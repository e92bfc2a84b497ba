/* Volume addresses, as people type them. Syntax only: nothing here touches a volume. Any thread. */
#pragma once

#include "block/base/error.h"

#include <stdbool.h>
#include <stdint.h>

/* The kernel cuts "lungate/ADDRESS" at 255 bytes; one fewer shows that nothing was cut. */
#define LG_ADDRESS_MAX 246

struct lg_server {
    char *host;
    uint16_t port;
};

/* Immutable once parsed, with percent-escapes decoded. Fields that an engine lacks are NULL. */
struct lg_address {
    const char *engine;
    char *text;     /* as typed */
    char *location; /* as typed, without the options: for messages */
    char *path;     /* file, gluster: absolute */
    char *volume;   /* gluster: the volume; rbd: the image; sheepdog: the VDI */
    char *pool;     /* rbd, as are the next four, which may be NULL */
    char *pool_namespace;
    char **client_ids; /* each machine is the first of these that it has a key for */
    char *conf;
    char *keyring;
    char *snapshot; /* or NULL; a snapshot is read-only */
    struct lg_server *servers;
    unsigned server_count;

    bool readonly;
    bool write_back; /* durability=flush */
    bool readahead;
    bool merge;
    uint64_t cache_limit; /* UINT64_MAX: only the gateway's budget limits it */
    uint64_t iops;        /* 0: no limit, as for the next */
    uint64_t bandwidth;
};

/* One paragraph for people, with every form and option. */
extern const char lg_address_help[];

/* NULL if it is malformed; the error then names the field and the fix. */
struct lg_address *lg_address_parse(const char *text, GError **error);
void lg_address_free(struct lg_address *address);

typedef struct lg_address lg_address;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(lg_address, lg_address_free)
