#include "tests/sim/store.h"

#include "tests/sim/timeline.h"

#include <string.h>

/* librbd breaks the lock of a client that has not been heard for this long. */
#define WATCH_TIMEOUT (30 * SECOND)
#define RECORDS 5
#define NOBODY MAX_GATEWAYS

static struct {
    struct sector {
        struct stamp cached, durable;
        uint64_t writers; /* a bit for each connection with a write that is not durable */
        int64_t dirty_since;
    } sectors[MAX_SECTORS];
    unsigned sector_count;
    unsigned connections, power_losses;
    int64_t power_loss_time;
    struct connection *holder;
    char records[RECORDS][LG_RECORD_MAX + 1];
    unsigned serving;
} store;

void store_start(void)
{
    memset(&store, 0, sizeof(store));
    store.sector_count = FIRST_SECTORS;
    store.serving = NOBODY;
}

/* The lock */

void store_connect(struct connection *connection, unsigned gateway)
{
    *connection = (struct connection){.gateway = gateway,
                                      .number = store.connections++,
                                      .power_losses = store.power_losses,
                                      .silent_since = LG_NEVER};
}

void store_evict(void)
{
    if (!store.holder)
        return;
    trace("store: g%u loses the lock", store.holder->gateway);
    store.holder->severed = true;
    store.holder = NULL;
}

void store_drop(struct connection *connection)
{
    if (store.holder == connection && !setup.lock_outlives_connection)
        store_evict();
}

void store_close(struct connection *connection)
{
    store_unlock(connection);
    connection->severed = true;
}

/* Gluster fences the descriptor, and RBD the whole client. */
int store_admit(const struct connection *connection, bool by_descriptor)
{
    bool fenced_out = connection->severed && setup.abilities.fenced &&
                      (by_descriptor || setup.lock_outlives_connection);

    return fenced_out || connection->power_losses != store.power_losses ? -ENOTCONN : 0;
}

/* A connection that the store no longer admits cannot renew its watch. */
static int64_t last_heard(const struct connection *connection)
{
    if (connection->power_losses != store.power_losses)
        return MIN(connection->silent_since, store.power_loss_time);
    return connection->silent_since;
}

int store_lock(struct connection *connection)
{
    if (setup.lock_outlives_connection && setup.abilities.fenced && store.holder &&
        store.holder != connection && true_time - WATCH_TIMEOUT >= last_heard(store.holder))
        store_evict();
    store.holder = store.holder ?: connection;
    return store.holder == connection ? 0 : -EBUSY;
}

void store_unlock(const struct connection *connection)
{
    if (store.holder == connection)
        store.holder = NULL;
}

const struct connection *store_holder(void)
{
    return store.holder;
}

/* Records */

char *store_record(const char *name)
{
    static const char *const names[RECORDS] = {"owner", "intent", "request", "export",
                                               LG_UNFINISHED_RECORD};

    for (unsigned i = 0; i < RECORDS; i++) {
        if (strcmp(name, names[i]) == 0)
            return store.records[i];
    }
    fail("an unknown record: %s", name);
}

void store_set_record(const struct connection *connection, const char *name, const char *text)
{
    g_strlcpy(store_record(name), text, LG_RECORD_MAX + 1);
    if (strstr(text, "\nheld=0\n"))
        store_note_gone(connection->gateway);
    if (tracing) {
        g_autofree char *line = g_strdelimit(g_strdup(text), "\n", ' ');

        trace("store: g%u sets %s: %s", connection->gateway, name, line);
    }
}

void store_note_serving(unsigned gateway)
{
    require(setup.abilities.fenced || store.serving == NOBODY || store.serving == gateway,
            "unaided takeover: g%u serves without a fence, and g%u has not released", gateway,
            store.serving);
    store.serving = gateway;
}

void store_note_gone(unsigned gateway)
{
    if (store.serving == gateway)
        store.serving = NOBODY;
}

/* Data */

unsigned store_sectors(void)
{
    return store.sector_count;
}

void store_grow(unsigned sectors)
{
    store.sector_count = sectors;
}

struct stamp store_peek(unsigned sector, bool after_power_loss)
{
    return after_power_loss ? store.sectors[sector].durable : store.sectors[sector].cached;
}

static void persist(struct sector *sector)
{
    sector->durable = sector->cached;
    sector->writers = 0;
}

static uint64_t bit_of(const struct connection *connection)
{
    return (uint64_t)1 << connection->number % 64;
}

void store_write(const struct connection *connection, unsigned index, struct stamp stamp, bool sync)
{
    struct sector *sector = &store.sectors[index];

    reference_check_landing(index, stamp);
    sector->cached = stamp;
    if (!sector->writers)
        sector->dirty_since = true_time;
    sector->writers |= bit_of(connection);
    if (sync || setup.abilities.sync == LG_SYNC_ALWAYS)
        persist(sector);
}

void store_flush(const struct connection *connection, int64_t asked)
{
    uint64_t covered = setup.abilities.sync == LG_SYNC_BY_FLUSH ? bit_of(connection) : UINT64_MAX;

    for (struct sector *sector = store.sectors; sector < store.sectors + MAX_SECTORS; sector++) {
        if (sector->writers & covered && sector->dirty_since <= asked)
            persist(sector);
    }
}

void store_forget_dirt(void)
{
    for (unsigned i = 0; i < MAX_SECTORS; i++)
        store.sectors[i].writers = 0;
}

void store_lose_power(void)
{
    for (struct sector *sector = store.sectors; sector < store.sectors + MAX_SECTORS; sector++) {
        if (!sector->writers || !one_in(4))
            sector->cached = sector->durable;
        persist(sector);
    }
    store.power_losses++;
    store.power_loss_time = true_time;
    if (store.holder)
        store_drop(store.holder);
    reference_lose_power();
}
