#include "tests/sim/engine.h"

#include "tests/sim/fiber.h"

#include <string.h>

/* Without a fence, the protocol assumes that what has left a client lands within 10 s. */
#define SLOWEST (4 * SECOND)
#define STRIPE 8

struct handle {
    struct lg_volume volume;
    struct connection connection;
    struct client *client;
    bool locked; /* as far as the client knows */
    unsigned operations;
    bool flushing;
};

enum verb {
    OPERATE,
    OPEN,
    CLOSE,
    GET_SIZE,
    LOCK,
    UNLOCK,
    EVICT,
    GET_RECORD,
    SET_RECORD
};

static const char *const verbs[] = {"operate", "open",  "close",      "get_size",  "lock",
                                    "unlock",  "evict", "get_record", "set_record"};
static const char *const operations[] = {"read", "write", "zero", "discard", "flush", "map"};

struct exchange {
    struct event event;
    GList link;
    struct handle *handle;
    enum verb verb;
    int64_t start_time;
    bool sent;     /* it has left the client, and reaches the store whatever happens there */
    bool served;   /* the result is on its way back */
    bool given_up; /* the client has made up the result itself */
    bool orphan;   /* nobody awaits it, and it has its own copy of the data */
    bool blocked;
    int64_t result;

    struct lg_op *op;
    struct lg_op orphan_op;
    struct fiber *caller;
    const char *name;
    char *text;
    bool by_descriptor;
};

void (*engine_step_hook)(unsigned gateway, const char *step);
static unsigned orphans;

static struct handle *handle_of(struct lg_volume *volume)
{
    return lg_container_of(volume, struct handle, volume);
}

static int64_t latency(const struct client *client)
{
    return client->slow && one_in(3) ? spread(20 * MS, SLOWEST) : spread(50, 6 * MS);
}

/* At the store */

static int64_t map(struct lg_op *op, unsigned first, unsigned count)
{
    unsigned length = 1;

    op->hole = !store_peek(first, false).value;
    while (length < count && op->hole == !store_peek(first + length, false).value)
        length++;
    return length * SECTOR;
}

static int64_t operate(struct exchange *exchange)
{
    struct lg_op *op = exchange->op;
    struct connection *connection = &exchange->handle->connection;
    bool flaky = exchange->handle->client->flaky && !exchange->orphan;
    unsigned first = op->range.offset / SECTOR, count = op->range.length / SECTOR;
    int error = flaky && one_in(5) ? one_in(2) ? -EIO : -ENOSPC : 0;

    /* With a write cache, the report of such a loss can die with the gateway. */
    if (error && (op->sync || op->kind == LG_OP_FLUSH) && !setup.address.write_back &&
        store_holder() == connection)
        store_forget_dirt();
    if (op->kind == LG_OP_FLUSH && exchange->handle->client->loses_next_flush) {
        exchange->handle->client->loses_next_flush = false;
        store_forget_dirt();
        return -EIO;
    }
    if (op->kind == LG_OP_FLUSH) {
        if (!error)
            store_flush(connection, exchange->start_time);
        return error;
    }
    if (op->kind == LG_OP_MAP)
        return error ?: map(op, first, count);
    if (!op->buffer && setup.lacks_zeroing)
        return -EOPNOTSUPP;
    if (error || (flaky && one_in(3)))
        count = between(!error, count);
    for (unsigned i = 0; i < count; i++) {
        if (op->kind == LG_OP_READ)
            *stamp_at(op->buffer, i) = store_peek(first + i, false);
        else
            store_write(connection, first + i,
                        op->buffer ? *stamp_at(op->buffer, i) : (struct stamp){0},
                        op->sync && !error);
    }
    return error ?: (int64_t)count * SECTOR;
}

static int64_t serve(struct exchange *exchange)
{
    struct connection *connection = &exchange->handle->connection;

    if (exchange->verb == OPEN)
        store_connect(connection, exchange->handle->client->gateway);
    if (exchange->verb == CLOSE)
        store_close(connection);

    int result = store_admit(connection, exchange->by_descriptor);

    if (result)
        return result;
    switch (exchange->verb) {
    case OPERATE:
        return operate(exchange);
    case GET_SIZE:
        return (int64_t)store_sectors() * SECTOR;
    case LOCK:
        return store_lock(connection);
    case UNLOCK:
        store_unlock(connection);
        break;
    case EVICT:
        store_evict();
        break;
    case GET_RECORD:
        exchange->text = g_strdup(store_record(exchange->name));
        break;
    case SET_RECORD:
        store_set_record(connection, exchange->name, exchange->text);
        break;
    default:
        break;
    }
    return 0;
}

/* On the way */

static void note_step(const struct exchange *exchange, const char *stage)
{
    const struct lg_op *op = exchange->op;
    const char *step = op ? operations[op->kind] : verbs[exchange->verb];
    unsigned gateway = exchange->handle->client->gateway;

    if (op)
        trace("g%u: %s%s %d+%d %s: %d", gateway, step, op->sync ? " and sync" : "",
              (int)(op->range.offset / SECTOR), (int)(op->range.length / SECTOR), stage,
              (int)exchange->result);
    else
        trace("g%u: %s %s %s: %d", gateway, step, exchange->name ?: "", stage,
              (int)exchange->result);
    if (engine_step_hook)
        engine_step_hook(gateway, step);
}

static void land_orphan(struct event *event)
{
    struct exchange *orphan = lg_container_of(event, struct exchange, event);

    trace("g%u: something that was given up reaches the store", orphan->handle->client->gateway);
    serve(orphan);
    orphans--;
    g_free(orphan->orphan_op.buffer);
    g_free(orphan->text);
    g_free(orphan);
}

static void leave_orphan(const struct exchange *exchange, int64_t delay)
{
    const struct lg_op *op = exchange->op;
    struct exchange *orphan = g_new(struct exchange, 1);

    *orphan = *exchange;
    orphan->event = (struct event){.fire = land_orphan};
    orphan->orphan = true;
    orphan->text = g_strdup(exchange->text);
    if (op) {
        orphan->op = &orphan->orphan_op;
        orphan->orphan_op = *op;
        if (op->buffer)
            orphan->orphan_op.buffer =
                memcpy(g_malloc(op->range.length), op->buffer, op->range.length);
    }
    orphans++;
    schedule(&orphan->event, delay);
}

/* The client reports -ENOTCONN, and a write that has left it lands all the same. */
static void give_up(struct exchange *exchange, int64_t landing_delay)
{
    const struct lg_op *op = exchange->op;
    bool writes = op ? op->kind != LG_OP_READ && op->kind != LG_OP_MAP && op->kind != LG_OP_FLUSH
                     : exchange->verb == SET_RECORD;

    if (writes && exchange->sent && !exchange->served)
        leave_orphan(exchange, landing_delay);
    exchange->served = exchange->given_up = true;
    exchange->result = -ENOTCONN;
    schedule(&exchange->event, 0);
}

static void deliver(struct exchange *exchange)
{
    struct handle *handle = exchange->handle;

    g_queue_unlink(&handle->client->exchanges, &exchange->link);
    if (!exchange->op) {
        fiber_resume(exchange->caller);
        return;
    }
    handle->operations--;
    handle->flushing &= exchange->op->kind != LG_OP_FLUSH;
    lg_op_complete(exchange->op, exchange->result);
    g_free(exchange);
}

/* Every other group of sectors is on the server that a partial partition hides. */
static bool is_cut_off(const struct exchange *exchange)
{
    const struct client *client = exchange->handle->client;
    const struct lg_op *op = exchange->op;

    if (client->cut_off || !client->cut_from_data || !op)
        return client->cut_off;

    uint64_t first = op->range.offset / SECTOR / STRIPE;

    return first % 2 || (lg_range_end(op->range) - 1) / SECTOR / STRIPE != first;
}

/* librbd waits for ever for one OSD. */
static bool gives_up(const struct client *client)
{
    return client->cut_off || !(setup.lock_outlives_connection && setup.abilities.fenced);
}

static void advance(struct event *event)
{
    struct exchange *exchange = lg_container_of(event, struct exchange, event);
    struct client *client = exchange->handle->client;
    int64_t patience = exchange->start_time + setup.client_timeout - true_time;
    bool needs_client = exchange->served || !exchange->sent;

    exchange->blocked =
        needs_client && (client->frozen || (is_cut_off(exchange) && !exchange->given_up));
    if (exchange->blocked) {
        if (client->frozen || !gives_up(client))
            return;
        if (patience <= 0)
            give_up(exchange, 0);
        else
            schedule(event, patience);
    } else if (exchange->served) {
        deliver(exchange);
    } else if (client->flaky && exchange->verb != CLOSE && one_in(25)) {
        give_up(exchange, spread(MS, SLOWEST));
    } else {
        exchange->result = serve(exchange);
        exchange->served = true;
        schedule(event, latency(client));
        note_step(exchange, "served");
    }
}

static void begin(struct exchange *exchange)
{
    struct client *client = exchange->handle->client;

    exchange->event.fire = advance;
    exchange->link.data = exchange;
    exchange->start_time = true_time;
    g_queue_push_tail_link(&client->exchanges, &exchange->link);
    if (client->dead) {
        give_up(exchange, 0);
        return;
    }
    exchange->sent = !is_cut_off(exchange) && !client->frozen && one_in(2);
    schedule(&exchange->event, latency(client));
    note_step(exchange, "begun");
}

static void time_out_client(struct event *event)
{
    engine_reset(lg_container_of(event, struct client, server_timeout));
}

void engine_reset(struct client *client)
{
    if (client->handle)
        store_drop(&client->handle->connection);
}

void engine_delay_operations(struct client *client, int64_t delay)
{
    for (GList *link = client->exchanges.head; link; link = link->next) {
        struct exchange *exchange = link->data;

        if (exchange->op && !exchange->served) {
            exchange->sent = true;
            schedule(&exchange->event, delay);
        }
    }
}

void engine_notice(struct client *client)
{
    bool silent = client->frozen || client->cut_off || client->dead;

    if (client->handle) {
        int64_t *since = &client->handle->connection.silent_since;

        *since = silent ? MIN(*since, true_time) : LG_NEVER;
    }
    client->server_timeout.fire = time_out_client;
    if (client->cut_off)
        hasten(&client->server_timeout, setup.server_timeout);
    else if (client->dead)
        schedule(&client->server_timeout, spread(50, 50 * MS));
    else
        cancel(&client->server_timeout);
    for (GList *link = client->exchanges.head; link; link = link->next) {
        struct exchange *exchange = link->data;

        if (client->dead)
            give_up(exchange, exchange->event.time - true_time);
        else if (exchange->blocked)
            schedule(&exchange->event, spread(50, 400 * MS));
    }
}

bool engine_is_quiet(void)
{
    return !orphans;
}

/* The engine's interface, which also holds the block layer to its side of the contract */

static int64_t call(struct lg_volume *volume, struct exchange *exchange, GError **error)
{
    exchange->handle = handle_of(volume);
    begin(exchange);
    fiber_wait(&exchange->caller);
    if (exchange->result == -EBUSY)
        return lg_fail_in_use(error);
    if (exchange->result < 0)
        return lg_fail(error, -exchange->result, "%s failed", verbs[exchange->verb]);
    return exchange->result;
}

static int open_volume(const struct lg_address *address, struct lg_volume **volume, GError **error)
{
    static char remedy[] = "mend the volume";
    struct handle *handle = run_alloc(sizeof(*handle));

    handle->client = lg_container_of(address, struct client, address);
    handle->volume = (struct lg_volume){engine_for_setup(), setup.abilities,
                                        setup.has_fence_remedy ? remedy : NULL};

    int result = call(&handle->volume, &(struct exchange){.verb = OPEN}, error);

    if (!result) {
        handle->client->handle = handle;
        *volume = &handle->volume;
    }
    return result;
}

static void close_volume(struct lg_volume *volume)
{
    struct handle *handle = handle_of(volume);

    require(!handle->operations, "closed with operations outstanding");

    int result = call(volume, &(struct exchange){.verb = CLOSE}, NULL);

    if (handle->client->dead)
        return;
    handle->client->handle = NULL;
    if (!result)
        return;
    /* The store was not told. It notices by the time that this client is heard again. */
    handle->connection.silent_since = MIN(handle->connection.silent_since, true_time);
    store_drop(&handle->connection);
}

static void submit(struct lg_volume *volume, struct lg_op *op)
{
    struct handle *handle = handle_of(volume);
    struct exchange *exchange = g_new(struct exchange, 1);
    bool flushes = op->kind == LG_OP_FLUSH;

    require(handle->locked || op->kind == LG_OP_READ || op->kind == LG_OP_MAP,
            "a write was sent without the lock");
    require(flushes ? !handle->flushing && setup.abilities.sync != LG_SYNC_ALWAYS
                    : op->range.length && lg_range_within(op->range, store_sectors() * SECTOR),
            "a needless flush, or a range outside the volume");
    require(!op->buffer || op->range.length <= setup.abilities.max_transfer, "too long a transfer");
    require(!op->sync || setup.abilities.sync == LG_SYNC_PER_WRITE, "a write cannot sync here");
    handle->operations++;
    handle->flushing |= flushes;
    *exchange = (struct exchange){.handle = handle, .op = op, .by_descriptor = true};
    begin(exchange);
}

static int get_size(struct lg_volume *volume, uint64_t *size, GError **error)
{
    int64_t result = call(volume, &(struct exchange){.verb = GET_SIZE}, error);

    if (result > 0)
        *size = result;
    return MIN(result, 0);
}

static int lock(struct lg_volume *volume, GError **error)
{
    int result = call(volume, &(struct exchange){.verb = LOCK, .by_descriptor = true}, error);

    handle_of(volume)->locked |= !result;
    return result;
}

static int unlock(struct lg_volume *volume, GError **error)
{
    handle_of(volume)->locked = false;
    return call(volume, &(struct exchange){.verb = UNLOCK, .by_descriptor = true}, error);
}

static int evict(struct lg_volume *volume, GError **error)
{
    return call(volume, &(struct exchange){.verb = EVICT}, error);
}

static int get_record(struct lg_volume *volume, const char *name, char **text, GError **error)
{
    struct exchange exchange = {.verb = GET_RECORD, .name = name};
    int result = call(volume, &exchange, error);

    if (result)
        g_free(exchange.text);
    else
        *text = exchange.text;
    return result;
}

static int set_record(struct lg_volume *volume, const char *name, const char *text, GError **error)
{
    return call(volume,
                &(struct exchange){.verb = SET_RECORD,
                                   .name = name,
                                   .text = (char *)text,
                                   .by_descriptor = handle_of(volume)->locked},
                error);
}

const struct lg_engine *engine_for_setup(void)
{
    static struct lg_engine engine = {
        .open = open_volume,
        .close = close_volume,
        .submit = submit,
        .get_size = get_size,
        .lock = lock,
        .unlock = unlock,
        .get_record = get_record,
        .set_record = set_record,
    };

    engine.evict = setup.lock_outlives_connection ? evict : NULL;
    return &engine;
}
