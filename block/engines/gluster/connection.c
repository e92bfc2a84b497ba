#include "block/engines/gluster/connection.h"

#include "block/base/host.h"
#include "block/engines/connect.h"

#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CONNECT_LIMIT (10 * LG_SECOND)
#define VOLFILE_POLL_INTERVAL LG_MILLISECOND
/*
 * libgfapi leaks memory and takes seconds with every client that it ends. So an unused one stays
 * for a while, and a LUN that retries each second keeps meeting the same client or failure.
 */
#define LINGER (30 * LG_SECOND)
#define FAILURE_LINGER (5 * LG_SECOND)
/* A volume that was deleted and made again never lets its old clients back in. */
#define UNREACHABLE_LIMIT (120 * LG_SECOND)
/* glfs_init() cannot be interrupted, so a hung server costs a thread until it wakes. */
#define MAX_HUNG_ATTEMPTS 8
/* Older clients accept strict-locks, and still reopen a descriptor that has lost its lock. */
#define MIN_GLUSTER_VERSION 10
#define CLIENT_XLATOR "/xlator/protocol/client.so"

/* Each has a thread, which makes the client, waits until nobody needs it, and ends it. */
struct gluster_connection {
    char *key;
    struct lg_address *address;
    unsigned first_server;

    /* Under `lock`. */
    bool settled; /* then `client` or `error` is set, and neither changes */
    bool hung;
    glfs_t *client;
    GError *error;
    unsigned users;
    int64_t start_time;
    int64_t end_time; /* if it has no users by then */
    int64_t unreachable_since;
};

static GMutex lock;
static GCond changed;
static GHashTable *connections; /* by key; one that is not here takes no new users */
static unsigned hung_attempts;

/* These win over the volume's own options. */
static const char *const client_options[][3] = {
    /* The fence: a descriptor whose lock went with its connection is never opened again. */
    {"*-client-*", "strict-locks", "on"},
    /* The caches would acknowledge writes early, and serve stale data and metadata. */
    {"*-write-behind", "pass-through", "true"},
    {"*-write-behind", "strict-O_DIRECT", "on"},
    {"*-read-ahead", "pass-through", "true"},
    {"*-io-cache", "pass-through", "true"},
    {"*-open-behind", "pass-through", "true"},
    {"*-md-cache", "pass-through", "true"},
    {"*-nl-cache", "pass-through", "true"},
    {"*-quick-read", "max-file-size", "0"},
    /*
     * After a rebalance a client looks for a shard where it used to belong. With this on it looks
     * no further, and makes an empty shard, so the data reads as zeros.
     */
    {"*-dht", "lookup-optimize", "off"},
    /* These only add a hop to asynchronous calls. */
    {"*-io-threads", "pass-through", "true"},
};

static int find_version(struct dl_phdr_info *module, size_t size G_GNUC_UNUSED, void *data)
{
    char **version = data;

    if (!g_str_has_suffix(module->dlpi_name, CLIENT_XLATOR))
        return 0;

    g_autofree char *folder =
        g_strndup(module->dlpi_name, strlen(module->dlpi_name) - strlen(CLIENT_XLATOR));

    *version = g_path_get_basename(folder);
    return 1;
}

/* libgfapi has no call for its version, but loads its translators from a folder of that name. */
static int require_version(GError **error)
{
    g_autofree char *version = NULL;

    dl_iterate_phdr(find_version, &version);
    if (version && strtol(version, NULL, 10) >= MIN_GLUSTER_VERSION)
        return 0;
    return lg_fail(
        error, ENOPKG,
        "libgfapi %d or later is needed to fence a gateway, and this one's version is %s",
        MIN_GLUSTER_VERSION, version ?: "unknown");
}

/* glfs_init() can return before the library has stored the volfile, which tells what is safe. */
static int await_volfile(glfs_t *client, const struct lg_address *address, GError **error)
{
    int64_t deadline = g_get_monotonic_time() + CONNECT_LIMIT;

    /* The result is the negative of the bytes that did not fit. */
    while (glfs_get_volfile(client, &(char){0}, 0) == 0) {
        if (g_get_monotonic_time() >= deadline)
            return lg_fail(error, ENOTCONN, "cannot read the options of Gluster volume %s",
                           address->volume);
        g_usleep(VOLFILE_POLL_INTERVAL);
    }
    return 0;
}

static int start_client(glfs_t *client, const struct lg_address *address, unsigned first_server,
                        GError **error)
{
    /* libgfapi logs every failed operation, where the block layer logs each cause once. */
    const char *log = getenv("LUNGATE_GLUSTER_LOG");

    glfs_set_logging(client, log ?: "/dev/null", log ? 7 : 0);
    for (unsigned i = 0; i < address->server_count; i++) {
        const struct lg_server *server =
            &address->servers[(first_server + i) % address->server_count];

        glfs_set_volfile_server(client, "tcp", server->host, server->port);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(client_options); i++) {
        const char *const *option = client_options[i];

        if (glfs_set_xlator_option(client, option[0], option[1], option[2]) != 0)
            return lg_fail_errno(error, errno, "cannot set the client option %s", option[1]);
    }
    if (glfs_init(client) == 0)
        return require_version(error) ?: await_volfile(client, address, error);
    if (errno == ENOENT)
        return lg_fail(error, ENOENT, "there is no Gluster volume named %s", address->volume);
    return lg_fail(error, ENOTCONN,
                   "cannot connect to Gluster volume %s: is it started, and is this host allowed?",
                   address->volume);
}

/* With the lock held. */
static void retire(struct gluster_connection *connection)
{
    if (g_hash_table_lookup(connections, connection->key) == connection)
        g_hash_table_remove(connections, connection->key);
}

static void settle_and_wait(struct gluster_connection *connection, glfs_t *client, GError *error)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);

    connection->settled = true;
    connection->client = error ? NULL : client;
    connection->error = error;
    connection->end_time = g_get_monotonic_time() + (!error ? LINGER : client ? FAILURE_LINGER : 0);
    hung_attempts -= connection->hung;
    g_cond_broadcast(&changed);
    for (;;) {
        bool due = g_get_monotonic_time() >= connection->end_time;

        if (due && (error || !connection->users))
            retire(connection);
        if (due && !connection->users)
            return;
        if (due)
            g_cond_wait(&changed, &lock);
        else
            g_cond_wait_until(&changed, &lock, connection->end_time);
    }
}

static void *keep(void *data)
{
    struct gluster_connection *connection = data;
    const struct lg_address *address = connection->address;
    unsigned first_server = connection->first_server;
    GError *error = NULL;
    glfs_t *client = NULL;
    /* libgfapi would give a silent first server minutes before it tried the second. */
    int probe = lg_connect_any(address, &first_server, &error);

    if (probe >= 0) {
        close(probe);
        client = glfs_new(address->volume);
        if (client)
            start_client(client, address, first_server, &error);
        else
            lg_fail_errno(&error, errno, "cannot make a client for volume %s", address->volume);
    }
    settle_and_wait(connection, client, error);
    if (client)
        glfs_fini(client);
    g_clear_error(&connection->error);
    lg_address_free(connection->address);
    g_free(connection->key);
    g_free(connection);
    return NULL;
}

static char *key_of(const struct lg_address *address)
{
    GString *key = g_string_new(address->volume);

    for (unsigned i = 0; i < address->server_count; i++)
        g_string_append_printf(key, "\n%s %u", address->servers[i].host, address->servers[i].port);
    return g_string_free(key, FALSE);
}

/* With the lock held. */
static struct gluster_connection *find_or_start(const struct lg_address *address)
{
    g_autofree char *key = key_of(address);
    struct gluster_connection *connection = g_hash_table_lookup(connections, key);
    int64_t now = g_get_monotonic_time();
    unsigned first_server = 0;

    if (connection) {
        if (connection->settled || now < connection->start_time + CONNECT_LIMIT ||
            hung_attempts == MAX_HUNG_ATTEMPTS)
            return connection;
        /* Its server accepts connections and says nothing. Try the next. */
        first_server = connection->first_server + 1;
        connection->hung = true;
        hung_attempts++;
        retire(connection);
    }
    connection = g_new(struct gluster_connection, 1);
    *connection = (struct gluster_connection){
        .key = g_steal_pointer(&key),
        .address = lg_address_parse(address->location, NULL),
        .first_server = first_server,
        .start_time = now,
    };
    g_hash_table_insert(connections, connection->key, connection);
    g_thread_unref(g_thread_new("lungate-gluster", keep, connection));
    return connection;
}

/* With the lock held. */
static void leave(struct gluster_connection *connection)
{
    connection->users--;
    if (connection->client)
        connection->end_time = g_get_monotonic_time() + LINGER;
    g_cond_broadcast(&changed);
}

int gluster_connect(const struct lg_address *address, struct gluster_connection **result,
                    GError **error)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);

    if (!connections)
        connections = g_hash_table_new(g_str_hash, g_str_equal);

    struct gluster_connection *connection = find_or_start(address);

    connection->users++;
    while (!connection->settled &&
           g_cond_wait_until(&changed, &lock, connection->start_time + CONNECT_LIMIT))
        continue;
    if (connection->client) {
        *result = connection;
        return 0;
    }
    leave(connection);
    if (connection->error)
        return lg_fail(error, connection->error->code, "%s", connection->error->message);
    return lg_fail(error, ENOTCONN, "the servers of Gluster volume %s do not answer",
                   address->volume);
}

void gluster_disconnect(struct gluster_connection *connection)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);

    leave(connection);
}

glfs_t *gluster_client(const struct gluster_connection *connection)
{
    return connection->client;
}

char *gluster_volfile(const struct gluster_connection *connection)
{
    /* It copies as many bytes as it is offered, whatever the length, so offer just that. */
    for (size_t size = 0;;) {
        g_autofree char *text = g_malloc0(size + 1);
        ssize_t result = glfs_get_volfile(connection->client, text, size);

        if (result >= 0)
            return g_steal_pointer(&text);
        size += -result;
    }
}

void gluster_note_reachable(struct gluster_connection *connection, bool reachable)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    int64_t now = g_get_monotonic_time();

    if (reachable)
        connection->unreachable_since = 0;
    else if (!connection->unreachable_since)
        connection->unreachable_since = now;
    else if (now - connection->unreachable_since > UNREACHABLE_LIMIT)
        retire(connection);
}
