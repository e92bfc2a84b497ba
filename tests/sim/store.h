/*
 * The storage servers: data, write cache, lock and records. Everything here happens in an instant;
 * engine.h is the way there and back. Each model gives no more than block/engines/engine.h
 * promises.
 */
#pragma once

#include "tests/sim/reference.h"

/* The store's side of an open volume. Zero it, and call store_connect(). */
struct connection {
    unsigned gateway;
    unsigned number;
    unsigned power_losses;
    bool severed;         /* it lost the lock against its will, or was closed */
    int64_t silent_since; /* LG_NEVER while its client lives and can be heard */
};

void store_start(void);
void store_connect(struct connection *connection, unsigned gateway);
/* The connection breaks, and with it a lock that is bound to it. */
void store_drop(struct connection *connection);
void store_close(struct connection *connection);

/* These give 0 or a negative errno, as the engine's calls do. */
int store_admit(const struct connection *connection, bool by_descriptor);
int store_lock(struct connection *connection);
void store_unlock(const struct connection *connection);
void store_evict(void);
const struct connection *store_holder(void);

/* It has LG_RECORD_MAX + 1 bytes. */
char *store_record(const char *name);
void store_set_record(const struct connection *connection, const char *name, const char *text);
unsigned store_sectors(void);
void store_grow(unsigned sectors);

struct stamp store_peek(unsigned sector, bool after_power_loss);
void store_write(const struct connection *connection, unsigned sector, struct stamp stamp,
                 bool sync);
/* Covers only what had landed by the time `asked`. */
void store_flush(const struct connection *connection, int64_t asked);
/* As Linux does when a sync fails: what is cached can be read, and will never reach the disk. */
void store_forget_dirt(void);
void store_lose_power(void);

/* Promise 3 without a fence: a gateway may serve only once the last has released, or is gone. */
void store_note_serving(unsigned gateway);
void store_note_gone(unsigned gateway);
