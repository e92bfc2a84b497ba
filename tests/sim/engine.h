/*
 * The engine that the block layer sees: a client library and its network. Each call and operation
 * takes time to reach the store and time to come back, and faults can strike on either way.
 */
#pragma once

#include "tests/sim/store.h"
#include "tests/sim/timeline.h"

/* One process's use of the engine. After changing a flag, call engine_notice(). */
struct client {
    struct lg_address address; /* open() finds the client by it */
    unsigned gateway;
    bool frozen;
    bool cut_off;       /* not even its kernel is heard */
    bool cut_from_data; /* from the server that has part of it; locks and records still work */
    bool dead;          /* everything fails at once, so that the block layer can be cleared away */
    bool slow;
    bool flaky;
    bool loses_next_flush; /* which fails, and takes what was not durable with it */

    struct handle *handle;
    struct event server_timeout;
    GQueue exchanges;
};

/* Called, if set, whenever something reaches the store or returns from it. */
extern void (*engine_step_hook)(unsigned gateway, const char *step);

const struct lg_engine *engine_for_setup(void);
void engine_notice(struct client *client);
/* The store drops the client's connection, and the client is not told. */
void engine_reset(struct client *client);
/* The operations that have not reached the store leave the client now, and take this long. */
void engine_delay_operations(struct client *client, int64_t delay);
/* Whether everything has landed that was on its way, even what its sender has given up. */
bool engine_is_quiet(void);
