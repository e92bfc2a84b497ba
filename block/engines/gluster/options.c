/* What a volume's options mean for safety, read from the configuration that clients are sent. */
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
    /* How long a brick can lack a write. */
    "cluster.heal-timeout 30",
};

struct options {
    bool sharded;
    bool lacks_quorum;
    bool lazy_locking;
    long ping_timeout;
};

/* The rest of the line that begins with these words in one translator's section, or NULL. */
static char *setting(const char *section, const char *words)
{
    g_autofree char *start = g_strconcat(" ", words, " ", NULL);
    const char *found = strstr(section, start);

    if (!found)
        return NULL;
    found += strlen(start);
    return g_strndup(found, strcspn(found, "\n"));
}

static long number(const char *section, const char *words, long unset)
{
    g_autofree char *value = setting(section, words);

    return value ? strtol(value, NULL, 10) : unset;
}

/* Whether two sets of bricks that do not meet could each accept writes and grant the lock. */
static bool replicas_lack_quorum(const char *section)
{
    g_autofree char *type = setting(section, "option quorum-type");
    g_autofree char *names = setting(section, "subvolumes");
    g_auto(GStrv) bricks = g_strsplit(names ?: "", " ", -1);
    long count = g_strv_length(bricks);

    if (g_strcmp0(type, "fixed") == 0)
        return number(section, "option quorum-count", 0) * 2 <= count;
    return type ? strcmp(type, "auto") != 0 : count == 2;
}

static struct options read_options(const struct gluster_volume *gluster)
{
    static const char *const off[] = {"off", "no", "false", "disable", "0", NULL};
    g_autofree char *volfile = gluster_volfile(gluster->connection);
    g_auto(GStrv) sections = g_strsplit(volfile, "end-volume", -1);
    struct options options = {0};

    for (char **section = sections; *section; section++) {
        g_autofree char *type = setting(*section, "type");
        g_autofree char *eager_lock = setting(*section, "option eager-lock");

        /* Clients cannot see which files are sharded, so all of such a volume's count. */
        options.sharded |= g_strcmp0(type, "features/shard") == 0;
        if (g_strcmp0(type, "protocol/client") == 0)
            options.ping_timeout = number(*section, "option ping-timeout", 42);
        if (g_strcmp0(type, "cluster/replicate") == 0) {
            options.lacks_quorum |= replicas_lack_quorum(*section);
            options.lazy_locking |= eager_lock && g_strv_contains(off, eager_lock);
        }
    }
    return options;
}

static char *set_commands(const struct gluster_volume *gluster, const char *const *settings,
                          size_t count)
{
    g_autofree char *volume = g_shell_quote(gluster->address->volume);
    GString *commands = g_string_new(NULL);

    for (size_t i = 0; i < count; i++)
        g_string_append_printf(commands, "%sgluster volume set %s %s", i ? "\n" : "", volume,
                               settings[i]);
    return g_string_free(commands, FALSE);
}

static char *set_command(const struct gluster_volume *gluster, const char *option_and_value)
{
    return set_commands(gluster, &option_and_value, 1);
}

#define QUORUM_ON "cluster.quorum-type auto"

void gluster_set_abilities(struct gluster_volume *gluster)
{
    struct options options = read_options(gluster);

    gluster->volume.abilities = (struct lg_abilities){
        /* Beyond the first shard, Gluster drops both a write's sync flag and our lock. */
        .sync = options.sharded ? LG_SYNC_BY_FLUSH : LG_SYNC_PER_WRITE,
        .fenced = !options.sharded && !options.lacks_quorum,
        .can_borrow = true,
        .max_transfer = LG_MIB, /* larger buffers bypass libgfapi's pool */
        .discard_unit = 4 * LG_KIB,
        /* A brick admits 64 from one client, and as many again may be waiting for a flush. */
        .queue_depth = 128,
        .merge_window = 2,
    };
    if (options.lacks_quorum)
        gluster->volume.fence_remedy = set_command(gluster, QUORUM_ON);
}

int gluster_check(struct lg_volume *volume, GArray *findings, GError **error G_GNUC_UNUSED)
{
    struct gluster_volume *gluster = gluster_of(volume);
    struct options options = read_options(gluster);

    if (options.lacks_quorum)
        lg_add_finding(findings, LG_UNSAFE, set_command(gluster, QUORUM_ON),
                       "the replicas accept writes without a quorum, so they can diverge");
    if (options.sharded)
        lg_add_finding(
            findings, LG_ADVICE, NULL,
            "a sharded file cannot be fenced, so an operator must confirm each failover; "
            "to avoid that, copy it to a volume without sharding");
    if (options.ping_timeout == 0 || options.ping_timeout > MAX_PING_TIMEOUT)
        lg_add_finding(findings, LG_ADVICE,
                       set_commands(gluster, quick_recovery, G_N_ELEMENTS(quick_recovery)),
                       "with the default timeouts, a dead server or gateway stalls I/O for 42 s or "
                       "more, and a brick that has missed a write can wait 10 minutes for it");
    if (options.lazy_locking)
        lg_add_finding(findings, LG_ADVICE, set_command(gluster, "cluster.eager-lock on"),
                       "without eager locking, every write takes five round trips");
    return 0;
}
