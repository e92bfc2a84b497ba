/*
 * The layouts, translators and options that Lungate supports, in clients and in bricks. Whatever is
 * not listed here is refused. To add one, add it to tests/faults/test_gluster_setups.py too.
 */
#include "block/engines/gluster/gluster.h"

#include <stdlib.h>

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define REPLICAS 3
#define UNSUPPORTED_SETTING "the volume's setting of %s is not supported"

struct review {
    const struct lg_address *address;
    GArray *findings;
};

/* Every replica set of a volume has the same faults, so each is reported once. */
static void refuse(const struct review *review, char *remedy, char *problem)
{
    /* Through a read-only address no write can be lost, and it is the way to copy a volume off. */
    enum lg_severity severity = review->address->readonly ? LG_ADVICE : LG_UNSAFE;
    bool known = false;

    for (unsigned i = 0; i < review->findings->len; i++)
        known |=
            g_str_equal(g_array_index(review->findings, struct lg_finding, i).problem, problem);
    if (!known)
        lg_add_finding(review->findings, severity, g_steal_pointer(&remedy), "%s", problem);
    g_free(remedy);
    g_free(problem);
}

static void refuse_layout(const struct review *review, const char *layout)
{
    refuse(review, NULL,
           g_strdup_printf("%s volumes are not supported; " GLUSTER_SUPPORTED_LAYOUTS, layout));
}

static void refuse_option(const struct review *review, const char *option)
{
    refuse(review, gluster_volume_command(review->address, "reset", option),
           g_strdup_printf(UNSUPPORTED_SETTING, option));
}

/* Whether two sets of bricks that do not meet could each accept writes and grant the lock. */
static bool lacks_quorum(const struct gluster_xlator *replicate)
{
    const char *type = gluster_option(replicate, "quorum-type") ?: "auto";
    const char *count = gluster_option(replicate, "quorum-count") ?: "0";

    if (g_str_equal(type, "fixed"))
        return strtol(count, NULL, 10) * 2 <= REPLICAS;
    return !g_str_equal(type, "auto");
}

static void review_replica_set(const struct review *review, const struct gluster_xlator *replicate)
{
    g_autofree char *layout = g_strdup_printf("replica %u", replicate->subvolume_count);

    if (gluster_option(replicate, "thin-arbiter"))
        refuse_layout(review, "thin-arbiter");
    else if (replicate->subvolume_count != REPLICAS)
        refuse_layout(review, layout);
    else if (lacks_quorum(replicate))
        refuse(review, gluster_volume_command(review->address, "set", "cluster.quorum-type auto"),
               g_strdup("the replicas accept writes without a quorum, so they can diverge"));
}

/* A translator that decides where a write goes, or when it is answered. */
static const struct data_xlator {
    const char *type;
    const char *prefix;           /* of its options' names in `gluster volume set` */
    const char *const *any_value; /* patterns */
    const char *const *only_off;
    const char *const *only_on;
} data_xlators[] = {
    {
        .type = "protocol/client",
        .prefix = "client.",
        .any_value =
            WORDS("transport*", "remote-*", "ta-remote-port", "username", "password",
                  "client-bind-insecure", "event-threads", "filter-O_DIRECT", "frame-timeout",
                  "ping-timeout", "send-gids", "strict-locks", "tcp-window-size"),
    },
    {
        .type = "cluster/replicate",
        .prefix = "cluster.",
        .any_value =
            WORDS("afr-pending-xattr", "arbiter-count", "thin-arbiter", "volume-id", "quorum-*",
                  "*self-heal*", "heal-*", "shd-*", "granular-entry-heal", "choose-local", "read-*",
                  "consistent-metadata", "eager-lock", "full-lock", "locking-scheme",
                  "post-op-delay-secs", "use-*", "halo-*-latency", "halo-*-replicas"),
        /* The first writes to the nearest bricks alone; the second discards a brick's writes. */
        .only_off = WORDS("halo-enabled", "favorite-child-policy"),
        .only_on = WORDS("ensure-durability", "optimistic-change-log"),
    },
    {
        .type = "cluster/distribute",
        .prefix = "cluster.",
        .any_value = WORDS("decommissioned-bricks", "lookup-optimize", "*readdir*",
                           "rmdir-optimize", "min-free-*", "rebal*", "weighted-rebalance"),
        /* With these, Gluster moves a file while it is being written. */
        .only_off = WORDS("force-migration", "lock-migration"),
        .only_on = WORDS("lookup-unhashed", "ensure-durability"),
    },
    {
        .type = "features/shard",
        .prefix = "features.",
        .any_value = WORDS("shard-block-size", "shard-deletion-rate", "shard-lru-limit"),
    },
    {
        .type = "storage/posix",
        .prefix = "storage.",
        .any_value = WORDS("directory", "volume-id", "shared-brick-count", "fips-mode-rchecksum",
                           "brick-?id", "reserve", "health-check-*", "ctime", "gfid2path*",
                           "update-link-count-parent", "max-hardlinks", "create-*mask",
                           "force-*-mode", "batch-fsync-delay-usec"),
        /* These ignore a write's sync flag. */
        .only_off = WORDS("linux-aio", "linux-io_uring"),
    },
    {
        .type = "features/locks",
        .prefix = "features.locks-",
        .any_value = WORDS("mandatory-locking", "enforce-mandatory-lock", "notify-contention*",
                           "revocation-clear-all", "trace"),
        /* These take away the locks that keep the replicas' writes in one order. */
        .only_off = WORDS("revocation-secs", "revocation-max-blocked", "monkey-unlocking"),
    },
    {
        .type = "features/worm",
        .prefix = "features.",
        .any_value = WORDS("worm-files-deletable", "*-period", "retention-mode"),
        .only_off = WORDS("worm", "worm-file-level"),
    },
    {
        .type = "features/read-only",
        .prefix = "features.",
        .only_off = WORDS("read-only"),
    },
    {
        .type = "features/leases",
        .prefix = "features.",
        .any_value = WORDS("lease-lock-recall-timeout"),
        .only_off = WORDS("leases"),
    },
};

/* Options whose name is not the prefix and the key: the translator, the key, and the name. */
static const char *const irregular_names[][3] = {
    {"cluster/distribute", "directory-layout-spread", "cluster.subvols-per-directory"},
    {"cluster/distribute", "ensure-durability", "rebalance.ensure-durability"},
    {"cluster/distribute", "xattr-name", "cluster.dht-xattr-name"},
};

/* These leave an image's data alone, or connection.c turns them off. Any option is harmless. */
static const char *const *const idle_xlators = WORDS(
    "debug/io-stats", "features/snapview-client", "features/utime", "performance/io-cache",
    "performance/io-threads", "performance/md-cache", "performance/nl-cache",
    "performance/open-behind", "performance/quick-read", "performance/read-ahead",
    "performance/readdir-ahead", "performance/write-behind",
    /* In bricks. */
    "features/access-control", "features/arbiter", "features/barrier", "features/bitrot-stub",
    "features/changelog", "features/index", "features/marker", "features/quota", "features/selinux",
    "features/simple-quota", "features/trash", "features/upcall", "protocol/server");

/* Unsupported translators, by the option that adds them. */
static const char *const xlator_switches[][2] = {
    {"cluster/nufa", "cluster.nufa"},        {"cluster/switch", "cluster.switch"},
    {"debug/error-gen", "debug.error-gen"},  {"debug/trace", "debug.trace"},
    {"features/cdc", "network.compression"}, {"features/cloudsync", "features.cloudsync"},
    {"debug/delay-gen", "debug.delay-gen"},  {"features/namespace", "features.tag-namespaces"},
    {"features/sdfs", "features.sdfs"},
};

static bool matches(const char *const *patterns, const char *key)
{
    for (; patterns && *patterns; patterns++) {
        if (g_pattern_match_simple(*patterns, key))
            return true;
    }
    return false;
}

static bool is_supported(const struct data_xlator *known, const char *key, const char *value)
{
    if (matches(known->only_off, key))
        return gluster_is_off(value) || g_str_equal(value, "none");
    if (matches(known->only_on, key))
        return gluster_is_on(value);
    return matches(known->any_value, key);
}

static char *option_name(const struct data_xlator *known, const char *key)
{
    for (size_t i = 0; i < G_N_ELEMENTS(irregular_names); i++) {
        const char *const *row = irregular_names[i];

        if (g_str_equal(row[0], known->type) && g_str_equal(row[1], key))
            return g_strdup(row[2]);
    }
    return g_strconcat(known->prefix, key, NULL);
}

static void review_options(const struct review *review, const struct gluster_xlator *xlator,
                           const struct data_xlator *known)
{
    GHashTableIter options;
    void *key, *value;

    g_hash_table_iter_init(&options, xlator->options);
    while (g_hash_table_iter_next(&options, &key, &value)) {
        g_autofree char *option = option_name(known, key);

        if (!is_supported(known, key, value))
            refuse_option(review, option);
    }
}

static void review_xlator(const struct review *review, const struct gluster_xlator *xlator)
{
    if (g_strv_contains(idle_xlators, xlator->type))
        return;
    if (g_str_equal(xlator->type, GLUSTER_DISPERSE)) {
        refuse_layout(review, "dispersed");
        return;
    }
    if (g_str_equal(xlator->type, "cluster/replicate"))
        review_replica_set(review, xlator);
    for (size_t i = 0; i < G_N_ELEMENTS(data_xlators); i++) {
        if (g_str_equal(xlator->type, data_xlators[i].type)) {
            review_options(review, xlator, &data_xlators[i]);
            return;
        }
    }
    for (size_t i = 0; i < G_N_ELEMENTS(xlator_switches); i++) {
        if (g_str_equal(xlator->type, xlator_switches[i][0])) {
            /* No command, because a running brick that loses a translator stops answering. */
            refuse(review, NULL,
                   g_strdup_printf(UNSUPPORTED_SETTING "; reset it while the volume is stopped",
                                   xlator_switches[i][1]));
            return;
        }
    }
    refuse(review, NULL, g_strdup_printf("Gluster's translator %s is not supported", xlator->type));
}

void gluster_find_unsupported(const GPtrArray *graph, const struct lg_address *address,
                              GArray *findings)
{
    for (unsigned i = 0; i < graph->len; i++)
        review_xlator(&(struct review){address, findings}, graph->pdata[i]);
}
