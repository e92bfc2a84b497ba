#include "tests/sim/reference.h"

#include "tests/sim/store.h"
#include "tests/sim/timeline.h"

#include <string.h>

#define MAX_INTENTS 65536
#define UNFINISHED UINT32_MAX

/* Intents are numbered as they begin, and their numbers serve as the time. */
static uint32_t last_number;
/* For each intent, the last that had begun when it ended. */
static uint32_t ends[MAX_INTENTS];
static unsigned power_losses;

static struct {
    /* The newest acknowledged write, or the highest acknowledged count. */
    uint32_t floor[MAX_SECTORS], durable_floor[MAX_SECTORS];
    /* Zeros carry no number, so all zeroings of a sector count as one. */
    uint32_t zeroing_end[MAX_SECTORS], zeroings[MAX_SECTORS];
    uint8_t counted[COUNTERS][MAX_INTENTS / 8];
} disk;

void reference_start(void)
{
    last_number = power_losses = 0;
    memset(&disk, 0, sizeof(disk));
}

static void check(unsigned sector, struct stamp stamp, uint32_t floor, const char *what)
{
    require(!stamp.value || (stamp.sector == sector && stamp.value < MAX_INTENTS),
            "%s: sector %u has another's data", what, sector);

    uint32_t end = sector < COUNTERS       ? stamp.value
                   : stamp.value           ? ends[stamp.value]
                   : disk.zeroings[sector] ? UNFINISHED
                                           : disk.zeroing_end[sector];

    require(end >= floor, "%s: sector %u has #%u, which #%u superseded", what, sector, stamp.value,
            floor);
}

static void check_stored(unsigned sector)
{
    check(sector, store_peek(sector, false), disk.floor[sector], "lost write");
    check(sector, store_peek(sector, true), disk.durable_floor[sector], "not durable");
}

static bool zeroes(const struct intent *intent)
{
    return intent->kind == LG_ZERO || intent->kind == LG_DISCARD;
}

void reference_begin(struct intent *intent)
{
    unsigned first = intent->first, count = intent->kind == LG_FLUSH ? MAX_SECTORS : intent->count;

    require(last_number + 1 < MAX_INTENTS, "the run is too long for the reference disk");
    intent->number = ++last_number;
    intent->power_losses = power_losses;
    ends[intent->number] = UNFINISHED;
    memcpy(intent->floor + first, disk.floor + first, count * sizeof(uint32_t));
    memcpy(intent->durable_floor + first, disk.durable_floor + first, count * sizeof(uint32_t));
    for (unsigned i = 0; i < count && zeroes(intent); i++)
        disk.zeroings[first + i]++;
}

void reference_abandon(const struct intent *intent)
{
    ends[intent->number] = last_number;
    for (unsigned i = 0; i < intent->count && zeroes(intent); i++) {
        disk.zeroings[intent->first + i]--;
        disk.zeroing_end[intent->first + i] = last_number;
    }
}

static void raise_floor(unsigned sector, uint32_t floor, bool durable)
{
    disk.floor[sector] = MAX(disk.floor[sector], floor);
    if (durable)
        disk.durable_floor[sector] = MAX(disk.durable_floor[sector], floor);
    check_stored(sector);
}

static void count_update(unsigned sector, uint32_t count)
{
    uint8_t *byte = &disk.counted[sector][count / 8];

    require(!(*byte & 1 << count % 8), "lost update: counter %u reached %u twice", sector, count);
    *byte |= 1 << count % 8;
    raise_floor(sector, count, true);
}

void reference_succeed(const struct intent *intent, void *data, unsigned hole)
{
    bool powered = intent->power_losses == power_losses;
    bool durable = intent->force || !setup.address.write_back;
    const uint32_t *floor = powered ? intent->floor : intent->durable_floor;

    for (unsigned i = 0, sector = intent->first; i < intent->count; i++, sector++) {
        if (intent->kind == LG_READ || intent->kind == LG_UPDATE)
            check(sector, *stamp_at(data, i), floor[sector], "stale read");
        if (intent->kind == LG_MAP && i < hole)
            check(sector, (struct stamp){0}, floor[sector], "false hole");
        if (intent->kind == LG_UPDATE)
            count_update(sector, stamp_at(data, i)->value + 1);
        else if (lg_kind_writes(intent->kind) && (durable || powered))
            raise_floor(sector, intent->number, durable);
    }
    for (unsigned sector = 0; intent->kind == LG_FLUSH && sector < MAX_SECTORS; sector++) {
        if (floor[sector] > disk.durable_floor[sector])
            raise_floor(sector, floor[sector], true);
    }
    reference_abandon(intent);
}

void reference_check_landing(unsigned sector, struct stamp stamp)
{
    check(sector, stamp, disk.floor[sector], "stale write");
}

void reference_lose_power(void)
{
    power_losses++;
    memcpy(disk.floor, disk.durable_floor, sizeof(disk.floor));
    reference_check_store();
}

void reference_check_store(void)
{
    for (unsigned sector = 0; sector < MAX_SECTORS; sector++)
        check_stored(sector);
}
