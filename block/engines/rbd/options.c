/* What an image's features and settings mean for safety. Its metadata wins over our own options. */
#include "block/engines/rbd/rbd.h"

#include <string.h>

#define MAX_OPTIONS 512

struct option {
    char value[64];
};

struct options {
    struct option cache;
    struct option persistent_cache;
    struct option blocklisting;
    struct option copy_on_read;
    struct option copies_writes;
};

static int read_options(struct ceph_volume *ceph, struct options *options, GError **error)
{
    const struct {
        const char *name;
        struct option *option;
    } wanted[] = {
        {"rbd_cache", &options->cache},
        {"rbd_persistent_cache_mode", &options->persistent_cache},
        {"rbd_blocklist_on_break_lock", &options->blocklisting},
        {"rbd_clone_copy_on_read", &options->copy_on_read},
        {"rbd_disable_zero_copy_writes", &options->copies_writes},
    };
    rbd_config_option_t all[MAX_OPTIONS];
    int count = MAX_OPTIONS;
    int result = rbd_config_image_list(ceph->image, all, &count);

    *options = (struct options){0};
    if (result < 0)
        return ceph_check(result, error, "read the settings of", ceph->address);
    for (int i = 0; i < count; i++) {
        for (size_t j = 0; j < G_N_ELEMENTS(wanted); j++) {
            if (strcmp(all[i].name, wanted[j].name) != 0)
                continue;
            g_strlcpy(wanted[j].option->value, all[i].value, sizeof(wanted[j].option->value));
        }
    }
    rbd_config_image_list_cleanup(all, count);
    return 0;
}

/* Metadata holds the text that was typed, in which any number but zero is true. */
static bool is_on(const struct option *option)
{
    return g_ascii_strcasecmp(option->value, "true") == 0 ||
           g_ascii_strtoll(option->value, NULL, 10) != 0;
}

static bool has_persistent_cache(const struct options *options)
{
    return *options->persistent_cache.value &&
           strcmp(options->persistent_cache.value, "disabled") != 0;
}

static char *image_command(const struct ceph_volume *ceph, const char *verb, const char *rest)
{
    const struct lg_address *address = ceph->address;
    g_autofree char *spec =
        g_build_path("/", address->pool, address->pool_namespace ?: "", address->volume, NULL);
    g_autofree char *quoted = g_shell_quote(spec);

    return g_strdup_printf("rbd %s %s %s", verb, quoted, rest);
}

/* NULL if the image can be fenced as it is. */
static char *fence_remedy(const struct ceph_volume *ceph, const struct options *options)
{
    if (!(ceph->features & RBD_FEATURE_EXCLUSIVE_LOCK))
        return image_command(ceph, "feature enable", "exclusive-lock");
    if (!is_on(&options->blocklisting))
        return image_command(ceph, "config image set", "rbd_blocklist_on_break_lock true");
    /* The fence would hold, but a gateway that met it would never recover. */
    if (!is_on(&options->copies_writes))
        return image_command(ceph, "config image set", "rbd_disable_zero_copy_writes true");
    return NULL;
}

int ceph_set_abilities(struct ceph_volume *ceph, GError **error)
{
    struct options options;
    int result =
        ceph_check(rbd_get_features(ceph->image, &ceph->features), error, "examine", ceph->address)
            ?: read_options(ceph, &options, error);

    if (result)
        return result;
    if (has_persistent_cache(&options)) {
        g_autofree char *remedy =
            image_command(ceph, "config image set", "rbd_persistent_cache_mode disabled");

        return lg_fail(error, EINVAL,
                       "librbd's persistent cache would keep writes on this machine; run: %s",
                       remedy);
    }
    ceph->cached = is_on(&options.cache);
    ceph->reads_need_lock =
        !ceph->address->snapshot &&
        (ceph->cached || is_on(&options.copy_on_read) || ceph->features & RBD_FEATURE_JOURNALING);
    ceph->volume.fence_remedy = fence_remedy(ceph, &options);
    ceph->volume.abilities = (struct lg_abilities){
        /* With the cache or a journal, a write completes before the image's objects have it. */
        .sync = ceph->cached || ceph->features & RBD_FEATURE_JOURNALING ? LG_SYNC_BY_FLUSH
                                                                        : LG_SYNC_ALWAYS,
        .fenced = !ceph->volume.fence_remedy,
        .can_borrow = true,
        .quick_records = true,
        .slow_zero = true,
        .solid_state = ceph_is_solid_state(ceph),
        .max_transfer = 32 * LG_MIB,
        .discard_unit = 64 * LG_KIB,
        .queue_depth = 512,
        .merge_window = 2,
    };
    return 0;
}

/* A handle of its own, since a read through the volume's could take the lock. */
static int read_start(struct ceph_volume *ceph, char *buffer, size_t length, GError **error)
{
    const struct lg_address *address = ceph->address;
    rbd_image_t image;
    uint64_t size;
    int result = rbd_open_read_only(ceph->pool.context, address->volume, &image, address->snapshot);

    if (!result) {
        result = rbd_get_size(image, &size);
        if (!result && size >= length)
            result = (int)rbd_read(image, 0, length, buffer);
        rbd_close(image);
    }
    return ceph_check(result, error, "read", address);
}

/* `rbd encryption format` leaves only a header, the same as a host's own cryptsetup would. */
static int check_encryption(struct ceph_volume *ceph, GArray *findings, GError **error)
{
    char magic[6] = "";
    int result = read_start(ceph, magic, sizeof(magic), error);

    if (memcmp(magic, "LUKS\xba\xbe", sizeof(magic)) == 0)
        lg_add_finding(findings, LG_ADVICE, NULL,
                       "the image is LUKS-formatted, and Lungate does not decrypt it: a host must "
                       "open the LUN with cryptsetup, and one that formats it destroys the data");
    /* Its parent's data has another key, so no host can read all of it. */
    if (memcmp(magic, "RBDL\xba\xbe", sizeof(magic)) == 0)
        lg_add_finding(findings, LG_UNSAFE, NULL,
                       "the image is a LUKS-formatted clone, which only librbd can decrypt; "
                       "flatten it first, giving rbd flatten its passphrases");
    return result;
}

int ceph_check_options(struct lg_volume *volume, GArray *findings, GError **error)
{
    struct ceph_volume *ceph = ceph_of(volume);

    if (volume->fence_remedy)
        lg_add_finding(findings, LG_ONE_GATEWAY, g_strdup(volume->fence_remedy),
                       "a gateway that has failed cannot be fenced from this image");
    if (ceph->cached)
        lg_add_finding(findings, LG_ADVICE,
                       image_command(ceph, "config image set", "rbd_cache false"),
                       "metadata turns librbd's cache on, so every write needs a flush too");
    if (ceph->features & RBD_FEATURE_JOURNALING)
        lg_add_finding(findings, LG_ADVICE, image_command(ceph, "feature disable", "journaling"),
                       "journaling doubles every write; only journal-based mirroring needs it");
    return check_encryption(ceph, findings, error);
}
