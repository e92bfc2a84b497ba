/* What stays the same throughout one run. */
#pragma once

#include "block/engines/engine.h"

#define MAX_GATEWAYS 3
#define MAX_HOSTS 2
#define SECTOR 512
/* The volume can grow from the one to the other. */
#define FIRST_SECTORS 192
#define MAX_SECTORS 256

struct setup {
    unsigned gateways, hosts;
    unsigned preferred; /* a gateway's index, or MAX_GATEWAYS */
    bool pinned;

    /*
     * With `abilities.fenced`, the two kinds are Gluster and RBD; without it, sharded Gluster and
     * Sheepdog.
     */
    bool lock_outlives_connection;
    struct lg_abilities abilities;
    bool lacks_zeroing;
    bool has_fence_remedy;
    int64_t server_timeout; /* after which the store drops a silent connection */
    int64_t client_timeout; /* after which an engine gives up on a silent store */

    struct lg_address address; /* for its options */
    uint64_t cache_budget;
    int64_t command_time; /* from a command's arrival to its deadline */
    int64_t host_timeout;
    bool strict_hosts;      /* they follow ALUA and nothing else, as Windows does */
    bool hidden_pauses;     /* a frozen machine's clock stops too */
    int64_t check_interval; /* of the hosts' path checkers */
};

extern struct setup setup;
