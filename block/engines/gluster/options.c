/* What a volume's options mean for safety and speed, read from its volfiles. */
#include "block/engines/gluster/gluster.h"

#include <stdlib.h>
#include <string.h>

#define MAX_PING_TIMEOUT 10
/* Clients are sent only the first, so it stands for them all. */
static const char *const quick_recovery[] = {
    /* How long a dead brick stalls I/O. */
    "network.ping-timeout 10",
    /* How soon the bricks drop a dead gateway's lock. */
    "server.tcp-user-timeout 5",
    "server.keepalive-time 2",
    "server.keepalive-interval 1",
    "server.keepalive-count 3",
    /* A notice to that gateway, as when the healer looks at its file, would start the wait anew. */
    "features.locks-notify-contention off",
};
/* How long a brick can lack a write. Gluster rejects it on a volume without replicas. */
#define QUICK_HEALING "cluster.heal-timeout 30"

char *gluster_volume_command(const struct lg_address *address, const char *verb,
                             const char *operands)
{
    g_autofree char *volume = g_shell_quote(address->volume);

    return g_strdup_printf("gluster volume %s %s %s", verb, volume, operands);
}

static char *quick_recovery_commands(const struct lg_address *address, bool replicated)
{
    size_t count = G_N_ELEMENTS(quick_recovery);
    g_auto(GStrv) commands = g_new0(char *, count + 2);

    for (size_t i = 0; i < count; i++)
        commands[i] = gluster_volume_command(address, "set", quick_recovery[i]);
    if (replicated)
        commands[count] = gluster_volume_command(address, "set", QUICK_HEALING);
    return g_strjoinv("\n", commands);
}

static GPtrArray *read_graph(const struct gluster_connection *connection)
{
    g_autofree char *volfile = gluster_volfile(connection);

    return gluster_parse_volfile(volfile);
}

/* Clients cannot see which files are sharded, so all of such a volume's count. */
static bool is_sharded(const GPtrArray *graph)
{
    return gluster_find_xlator(graph, "features/shard");
}

/* NULL if the set-up is supported. Otherwise a command that mends it, or one that explains it. */
static char *remedy_for_unsupported(const GPtrArray *graph, const struct lg_address *address)
{
    g_autoptr(GArray) findings = g_array_new(FALSE, FALSE, sizeof(struct lg_finding));
    g_autofree char *location = g_shell_quote(address->location);
    char *remedy = NULL;

    gluster_find_unsupported(graph, address, findings);
    for (unsigned i = 0; i < findings->len; i++) {
        struct lg_finding *finding = &g_array_index(findings, struct lg_finding, i);

        if (!remedy)
            remedy =
                g_strdup(finding->remedy) ?: g_strconcat("lungate-volume check ", location, NULL);
        g_free(finding->problem);
        g_free(finding->remedy);
    }
    return remedy;
}

/*
 * Other unsupported volumes are served by one gateway. On these, even one would silently lose
 * redundancy, because a brick that has restarted never catches up with a locked file.
 */
int gluster_refuse_dispersed(const struct gluster_connection *connection,
                             const struct lg_address *address, GError **error)
{
    g_autoptr(GPtrArray) graph = read_graph(connection);

    if (address->readonly || !gluster_find_xlator(graph, GLUSTER_DISPERSE))
        return 0;
    return lg_fail(error, EOPNOTSUPP,
                   "Gluster volume %s is dispersed, and can only be read, through an address that "
                   "ends in ;readonly; " GLUSTER_SUPPORTED_LAYOUTS,
                   address->volume);
}

void gluster_set_abilities(struct gluster_volume *gluster)
{
    gluster->volfile = gluster_volfile(gluster->connection);

    g_autoptr(GPtrArray) graph = gluster_parse_volfile(gluster->volfile);

    gluster->volume.fence_remedy = remedy_for_unsupported(graph, gluster->address);
    gluster->volume.abilities = (struct lg_abilities){
        /* Beyond the first shard, Gluster drops both a write's sync flag and our lock. */
        .sync = is_sharded(graph) ? LG_SYNC_BY_FLUSH : LG_SYNC_PER_WRITE,
        .fenced = !is_sharded(graph) && !gluster->volume.fence_remedy,
        .can_borrow = true,
        .max_transfer = LG_MIB, /* larger buffers bypass libgfapi's pool */
        .discard_unit = 4 * LG_KIB,
        /* A brick admits 64 from one client, and as many again may be waiting for a flush. */
        .queue_depth = 128,
        .merge_window = 2,
    };
}

int gluster_confirm_fence(struct gluster_volume *gluster, GError **error)
{
    if (!gluster->volume.abilities.fenced)
        return 0;

    g_autofree char *volfile = gluster_volfile(gluster->connection);

    if (g_str_equal(volfile, gluster->volfile))
        return 0;

    g_autoptr(GPtrArray) graph = gluster_parse_volfile(volfile);
    g_autofree char *remedy = remedy_for_unsupported(graph, gluster->address);

    if (remedy)
        return lg_fail(error, ENOTCONN,
                       "Gluster volume %s has changed to a set-up that is not supported; run: %s",
                       gluster->address->volume, remedy);
    g_free(gluster->volfile);
    gluster->volfile = g_steal_pointer(&volfile);
    return 0;
}

/* `leaving` names the subvolumes that remove-brick is emptying. */
static int is_on_leaving_bricks(const struct gluster_volume *gluster, const GPtrArray *graph,
                                const char *leaving, bool *answer, GError **error)
{
    g_auto(GStrv) names = g_strsplit_set(leaving, " ,", -1);
    char path_info[GLUSTER_PATH_INFO_MAX] = "";

    if (glfs_getxattr(gluster_client(gluster->connection), gluster->address->path,
                      GLUSTER_PATH_INFO, path_info, sizeof(path_info) - 1) < 0)
        return gluster_fail(error, "find the bricks of", gluster->address);
    for (unsigned i = 0; i < graph->len; i++) {
        const struct gluster_xlator *xlator = graph->pdata[i];
        const char *brick = gluster_option(xlator, "remote-subvolume");
        /* It names a replica set as the volfile does, and a lone brick by its folder. */
        g_autofree char *label = brick ? g_strdup_printf("<POSIX(%s)", brick)
                                       : g_strdup_printf("<REPLICATE:%s>", xlator->name);

        if (g_strv_contains((const char *const *)names, xlator->name) && strstr(path_info, label))
            *answer = true;
    }
    return 0;
}

/* A client cannot ask where the later shards are, and Gluster skips one that is being written. */
static int is_endangered(struct gluster_volume *gluster, const GPtrArray *graph,
                         const char *leaving, bool *answer, GError **error)
{
    enum lg_lock_state state = LG_LOCK_FREE;
    int result = is_sharded(graph) ? gluster_query_lock(&gluster->volume, &state, error) : 0;

    *answer = state != LG_LOCK_FREE;
    return result ?: is_on_leaving_bricks(gluster, graph, leaving, answer, error);
}

static int check_distribution(struct gluster_volume *gluster, const GPtrArray *graph,
                              GArray *findings, GError **error)
{
    const struct gluster_xlator *distribute = gluster_find_xlator(graph, "cluster/distribute");
    const char *leaving = gluster_option(distribute, "decommissioned-bricks");
    bool distributed = distribute && distribute->subvolume_count > 1;
    bool endangered = false;
    int result = leaving ? is_endangered(gluster, graph, leaving, &endangered, error) : 0;

    if (endangered)
        lg_add_finding(findings, LG_UNSAFE, NULL,
                       "remove-brick is taking away bricks that %s %s, and Gluster does not move "
                       "an image while it is served; `commit` or `force` can lose it: see "
                       "\"Removing bricks\" in setup.md",
                       is_sharded(graph) ? "may hold shards of" : "hold", gluster->address->path);
    else if (distributed)
        lg_add_finding(findings, LG_ADVICE, NULL,
                       "Gluster does not move an image while it is served, so `remove-brick force` "
                       "can lose it: see \"Removing bricks\" in setup.md");
    if (distributed && is_sharded(graph) &&
        !gluster_is_off(gluster_option(distribute, "lookup-optimize")))
        lg_add_finding(
            findings, LG_ADVICE,
            gluster_volume_command(gluster->address, "set", "cluster.lookup-optimize off"),
            "after a rebalance, other clients of the volume can replace a shard with an empty one");
    return result;
}

/* Options are the volume's, so one brick stands for all. */
static void check_bricks(const struct lg_address *address, const struct gluster_xlator *client,
                         GArray *findings)
{
    g_autoptr(GPtrArray) graph = gluster_brick_graph(address, client);

    if (graph)
        gluster_find_unsupported(graph, address, findings);
    else
        lg_add_finding(findings, LG_ADVICE, NULL,
                       "glusterd does not give the bricks' options, as when it requires TLS, so "
                       "compare them with \"Gluster\" in setup.md yourself");
}

int gluster_check(struct lg_volume *volume, GArray *findings, GError **error)
{
    struct gluster_volume *gluster = gluster_of(volume);
    g_autoptr(GPtrArray) graph = read_graph(gluster->connection);
    const struct gluster_xlator *client = gluster_find_xlator(graph, "protocol/client");
    const struct gluster_xlator *replicate = gluster_find_xlator(graph, "cluster/replicate");
    long ping_timeout = strtol(gluster_option(client, "ping-timeout") ?: "42", NULL, 10);

    gluster_find_unsupported(graph, gluster->address, findings);
    /* What follows is for supported layouts. Some of it would stall a dispersed volume. */
    if (gluster_find_xlator(graph, GLUSTER_DISPERSE))
        return 0;
    check_bricks(gluster->address, client, findings);
    if (is_sharded(graph))
        lg_add_finding(
            findings, LG_ADVICE, NULL,
            "a sharded file cannot be fenced, so an operator must confirm each failover; "
            "to avoid that, copy it to a volume without sharding");
    if (ping_timeout == 0 || ping_timeout > MAX_PING_TIMEOUT)
        lg_add_finding(findings, LG_ADVICE, quick_recovery_commands(gluster->address, replicate),
                       "with the default timeouts, a dead server or gateway stalls I/O for 42 s or "
                       "more, and a brick that has missed a write can wait 10 minutes for it");
    if (gluster_is_off(gluster_option(replicate, "eager-lock")))
        lg_add_finding(findings, LG_ADVICE,
                       gluster_volume_command(gluster->address, "set", "cluster.eager-lock on"),
                       "without eager locking, every write takes five round trips");
    return check_distribution(gluster, graph, findings, error);
}
