/* The Sheepdog engine: a VDI, through the cluster's own protocol. */
#include "block/engines/sheepdog/volume.h"

G_STATIC_ASSERT(LG_RECORD_MAX <= SD_VALUE_MAX);
G_STATIC_ASSERT(LG_ADDRESS_MAX < SD_NAME_SIZE);

static int sheepdog_open(const struct lg_address *address, struct lg_volume **volume,
                         GError **error)
{
    g_autoptr(sd_link) link = NULL;
    struct sd_inode inode;
    struct sd_identity identity;
    int result = sd_link_open(address, &link, error)
                     ?: sd_find_inode(link, address->volume, address->snapshot, &inode, error)
                            ?: sd_identify(link, address->volume, &inode, &identity, error);

    if (result)
        return result;
    sd_link_keep(link);

    struct sd_volume *sd = g_new(struct sd_volume, 1);

    *sd = (struct sd_volume){
        .volume.engine = &lg_engine_module,
        .volume.abilities = {.sync = LG_SYNC_ALWAYS,
                             .can_borrow = true,
                             .slow_zero = true,
                             .max_transfer = MIN(4 * LG_MIB, sd_object_size(&inode)),
                             .discard_unit = sd_object_size(&inode),
                             .queue_depth = 64,
                             .merge_window = 4},
        .address = address,
        .index = sd_index_new(link, address, &inode),
        .identity = identity,
        .object_size = sd_object_size(&inode),
    };
    sd->link = g_steal_pointer(&link);
    *volume = &sd->volume;
    return 0;
}

static void sheepdog_close(struct lg_volume *volume)
{
    struct sd_volume *sd = sd_volume_of(volume);

    sd_give_up_lock(sd);
    sd_link_close(sd->link);
    sd_index_free(sd->index);
    g_free(sd);
}

static int sheepdog_get_size(struct lg_volume *volume, uint64_t *size, GError **error)
{
    struct sd_inode inode;
    int result = sd_index_refresh(sd_volume_of(volume)->index, &inode, error);

    if (!result)
        *size = inode.size;
    return result;
}

static char *record_key(const char *name)
{
    return g_strconcat("record.", name, NULL);
}

static int sheepdog_get_record(struct lg_volume *volume, const char *name, char **text,
                               GError **error)
{
    struct sd_volume *sd = sd_volume_of(volume);
    g_autofree char *key = record_key(name);
    int result = sd_get_attribute(sd->link, &sd->identity, key, text, &(uint64_t){0}, error);

    if (!result && !*text)
        *text = g_strdup("");
    return result;
}

static int sheepdog_set_record(struct lg_volume *volume, const char *name, const char *text,
                               GError **error)
{
    struct sd_volume *sd = sd_volume_of(volume);
    g_autofree char *key = record_key(name);

    return sd_set_attribute(sd->link, &sd->identity, key, text, false, &(uint64_t){0}, error);
}

const struct lg_engine lg_engine_module = {
    .version = LG_ENGINE_VERSION,
    .open = sheepdog_open,
    .close = sheepdog_close,
    .submit = sd_submit,
    .get_size = sheepdog_get_size,
    .lock = sd_lock,
    .unlock = sd_unlock,
    .evict = sd_evict,
    .get_record = sheepdog_get_record,
    .set_record = sheepdog_set_record,
    .management = &sd_management,
};
