/*
 * An engine in memory that does nothing until the test says which operation to finish, and how.
 * It fails the test if the block layer breaks the engine's contract.
 */
#pragma once

#include "block/engines/engine.h"

struct fake_store {
    uint64_t size;
    uint8_t *data;    /* what reads see */
    uint8_t *durable; /* what a power loss would leave */
    struct lg_abilities abilities;
    bool cannot_zero;
    bool expects_readahead; /* which may overlap writes */
    struct lg_range bad;    /* operations that overlap it fail with EIO */
    int open_errno;
    int lock_errno;
    bool is_open;

    GPtrArray *held; /* operations, oldest first */
    unsigned submitted[LG_OP_MAP + 1];
};

extern struct fake_store fake;
extern const struct lg_engine fake_engine;

void fake_create(uint64_t size, enum lg_sync sync);
void fake_destroy(void);

struct lg_op *fake_op(unsigned index);
/* Carries out no more than `limit` bytes of a held operation, and completes it. */
void fake_finish(unsigned index, uint64_t limit);
void fake_fail(unsigned index, int errnum);
void fake_finish_all(void);
