/* One disk on the fake engine, driven a block at a time. For cmocka tests, with `stop` as teardown.
 */
#pragma once

#include "tests/unit/check.h"
#include "tests/unit/fake_engine.h"
#include "tests/unit/virtual_host.h"

#define SIZE (8 * LG_MIB)
#define BLOCK 4096
#define PENDING 1

struct job {
    struct lg_request request;
    struct iovec part;
    uint8_t buffer[BLOCK];
    int result;
};

extern struct virtual_host host;

/* `options` end the address. */
void start(enum lg_sync sync, const char *options);
/* Open, and with no cache. */
void start_ready(enum lg_sync sync);
int stop(void **state);

/* The buffer starts full of `value`. The job lasts until `stop`. */
struct job *queue_block(enum lg_kind kind, uint64_t block, uint8_t value);
/* Also runs the disk. */
struct job *send_block(enum lg_kind kind, uint64_t block, uint8_t value);
/* Has the engine finish the operation that it holds at this index, and runs the disk. */
void finish(unsigned index);
int probe(void);
