/*
 * The reference disk: what each sector may hold, given what the hosts have been told.
 *
 * A write is superseded once another has begun after it ended, and has been acknowledged. From then
 * on it may not be read, land in the store, or come back after a power loss. Concurrent writes may
 * win in either order. The first sectors are counters, which only updates change.
 */
#pragma once

#include "block/request.h"
#include "tests/sim/setup.h"

#define COUNTERS 2

/* The first bytes of a sector stand for all of it. */
struct stamp {
    uint32_t value; /* a write's number or a count; 0 for zeros */
    uint32_t sector;
};

static inline struct stamp *stamp_at(void *data, unsigned index)
{
    return (struct stamp *)((char *)data + (size_t)index * SECTOR);
}

/* What a host wants done, however many attempts it takes. Set the first four fields. */
struct intent {
    enum lg_kind kind;
    unsigned first, count;
    bool force;

    uint32_t number;
    unsigned power_losses;
    /* The floors when it began. */
    uint32_t floor[MAX_SECTORS], durable_floor[MAX_SECTORS];
};

void reference_start(void);
void reference_begin(struct intent *intent);
/* `data` is what a read or an update saw, and `hole` how many sectors a map called a hole. */
void reference_succeed(const struct intent *intent, void *data, unsigned hole);
/* The host gives it up. It may have landed. */
void reference_abandon(const struct intent *intent);

void reference_check_landing(unsigned sector, struct stamp stamp);
/* What was not promised to be durable may be gone. */
void reference_lose_power(void);
/* Checks all that the store holds. */
void reference_check_store(void);
