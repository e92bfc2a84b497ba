/* What lungate-volume does to VDIs. */
#include "block/engines/sheepdog/volume.h"

#include <inttypes.h>
#include <stddef.h>
#include <string.h>

/* Longer than the calls of a snapshot can take before their link breaks. */
#define SNAPSHOT_TURN_SECONDS 120

enum birth {
    NEW_NAME,
    NEXT_GENERATION, /* the current one becomes a snapshot */
};

/* Makes a generation with the size and layout of `model`, and the contents of `base_vid`. */
static int new_vdi(struct sd_link *link, const char *name, enum birth birth,
                   const struct sd_inode *model, uint32_t base_vid, uint32_t *vid, GError **error)
{
    struct sd_names names;
    struct sd_call call = sd_vdi_call(SD_NEW_VDI, &names, name, NULL);

    call.request.vdi.size = model->size;
    call.request.vdi.copies = model->copies;
    call.request.vdi.object_shift = model->object_shift;
    call.request.vdi.base_vid = base_vid;
    call.request.vdi.snapshot_id = birth == NEXT_GENERATION;

    int result = sd_link_call(link, &call, error, "%s Sheepdog VDI %s",
                              birth == NEW_NAME ? "create" : "make a snapshot of", name);

    if (vid)
        *vid = call.reply.vid;
    return result;
}

static int create(const struct lg_address *address, uint64_t size, uint64_t planned_size,
                  GError **error)
{
    g_autoptr(sd_link) link = NULL;
    int result = sd_link_open(address, &link, error);

    if (result)
        return result;
    sd_link_keep(link);

    /* Objects are 4 MiB, as is usual, unless the index would have too few entries. */
    struct sd_inode model = {.size = planned_size,
                             .object_shift = 22,
                             .erasure_code = sd_link_cluster(link)->erasure_code};

    g_strlcpy(model.names.vdi, address->volume, SD_NAME_SIZE);
    while (model.object_shift < 26 && planned_size > sd_object_size(&model) * SD_MAX_OBJECTS)
        model.object_shift++;
    result = sd_check_layout(&model, error);
    model.size = size;
    return result ?: new_vdi(link, address->volume, NEW_NAME, &model, 0, NULL, error);
}

static int set_tag(struct sd_link *link, uint32_t vid, const char *tag, GError **error)
{
    char padded[SD_NAME_SIZE] = {0};

    g_strlcpy(padded, tag, sizeof(padded));
    return sd_write(link, sd_inode_oid(vid), offsetof(struct sd_inode, names.tag), padded,
                    sizeof(padded), error);
}

static int release_objects(struct sd_link *link, const struct sd_inode *inode, GError **error)
{
    uint32_t count = sd_object_count(inode);
    g_autofree uint32_t *entries = g_new(uint32_t, count);
    int result = sd_read_entries(link, inode->vid, 0, count, entries, error);

    for (uint32_t first = 0; first < count && !result; first += SD_ENTRY_BATCH) {
        uint32_t batch = MIN(count - first, SD_ENTRY_BATCH);

        if (!lg_is_zero(entries + first, batch * sizeof(*entries)))
            result = sd_set_entries(link, inode->vid, first, batch, 0, error);
    }
    return result;
}

/* Sheepdog deletes only an empty generation, and reports success for any other. */
static int delete_generation(struct sd_link *link, const struct sd_inode *inode, GError **error)
{
    g_autofree char *id = g_strdup_printf("%" PRIu32, inode->snapshot_id);
    g_autofree char *warning = g_strconcat(SD_HALF_DELETED, id, NULL);
    const char *name = inode->names.vdi;
    struct sd_names names;
    struct sd_call call = sd_vdi_call(SD_DELETE_VDI, &names, name, inode->frozen ? id : NULL);
    struct sd_inode after;
    /* If we are interrupted, nobody must take what is left for the snapshot. */
    int result = inode->frozen ? set_tag(link, inode->vid, warning, error) : 0;

    result = result ?: release_objects(link, inode, error);
    result = result ?: sd_link_call(link, &call, error, "delete from Sheepdog VDI %s", name);
    result = result ?: sd_read_inode(link, inode->vid, &after, error);
    if (!result && after.names.vdi[0])
        return lg_fail(error, EIO, "the cluster did not delete from VDI %s; see sheep.log", name);
    return result;
}

static int delete_snapshot_vid(struct sd_volume *sd, uint32_t vid, GError **error)
{
    struct sd_inode inode;
    int result = sd_read_inode(sd->link, vid, &inode, error) ?: sd_check_layout(&inode, error);

    if (!result && !inode.frozen)
        return lg_fail(error, EIO, "Sheepdog VDI %" PRIx32 " is not a snapshot", vid);
    return result ?: sd_await_holder(sd, &inode, error) ?: delete_generation(sd->link, &inode, error);
}

static int remove_volume(struct lg_volume *volume, GError **error)
{
    struct sd_volume *sd = sd_volume_of(volume);
    struct sd_inode inode;
    int result =
        sd_index_refresh(sd->index, &inode, error) ?: delete_generation(sd->link, &inode, error);

    volume->engine->close(volume);
    return result;
}

static int grow(struct lg_volume *volume, uint64_t size, GError **error)
{
    struct sd_volume *sd = sd_volume_of(volume);

    /* A snapshot at the same moment may leave the new size behind, so look again afterwards. */
    for (;;) {
        struct sd_inode inode;
        int result = sd_find_inode(sd->link, sd->address->volume, NULL, &inode, error);

        if (result || inode.size >= size)
            return result ?: sd_index_refresh(sd->index, &inode, error);
        inode.size = size;
        result = sd_check_layout(&inode, error)
                     ?: sd_write(sd->link, sd_inode_oid(inode.vid), offsetof(struct sd_inode, size),
                                 &size, sizeof(size), error);
        if (result)
            return result;
    }
}

static int check(struct lg_volume *volume, GArray *findings, GError **error)
{
    struct sd_volume *sd = sd_volume_of(volume);
    const struct sd_cluster *cluster = sd_link_cluster(sd->link);
    g_autofree char *name = g_shell_quote(sd->address->volume);
    struct sd_inode inode;
    int result = sd_index_refresh(sd->index, &inode, error);

    if (result)
        return result;
    if (!(cluster->flags & SD_CLUSTER_STRICT))
        lg_add_finding(findings, LG_UNSAFE, NULL,
                       "the cluster was formatted without --strict, so with nodes down it "
                       "acknowledges writes that have fewer copies, down to one");
    if (inode.copies < 2)
        lg_add_finding(findings, LG_UNSAFE, g_strdup_printf("dog vdi alter-copy -c 3 %s", name),
                       "the VDI has a single copy, which is lost with its node");
    lg_add_finding(findings, LG_ONE_GATEWAY, NULL,
                   "Sheepdog cannot refuse the writes of a gateway that has lost the lock");
    if (!(cluster->flags & SD_CLUSTER_LOCKS))
        lg_add_finding(findings, LG_ADVICE, NULL,
                       "the cluster was formatted without --lock, so nothing keeps QEMU and "
                       "Lungate from writing to the VDI at the same time");
    if (cluster->recovery_disabled)
        lg_add_finding(findings, LG_ADVICE, g_strdup("dog cluster recover enable"),
                       "recovery is disabled, so the copies of a failed node are not replaced");
    if (sd->address->server_count == 1)
        lg_add_finding(findings, LG_ADVICE, NULL,
                       "the address names one node, and the volume is out of reach while that is "
                       "down; name more, as in VDI@HOST1+HOST2");
    return 0;
}

/*
 * Sheepdog takes a request for a snapshot of a generation that has just become one as a rollback,
 * which drops the writes since. So our snapshots take turns. The turn ends with `oid`'s removal.
 */
static int take_snapshot_turn(struct sd_volume *sd, uint64_t *oid, GError **error)
{
    static const char key[] = "snapshot-in-progress";
    int64_t now = g_get_real_time() / G_USEC_PER_SEC;
    g_autofree char *ours = g_strdup_printf("%" PRId64, now);
    g_autofree char *theirs = NULL;
    int result = sd_get_attribute(sd->link, &sd->identity, key, &theirs, oid, error);

    if (!result && theirs && g_ascii_strtoll(theirs, NULL, 10) < now - SNAPSHOT_TURN_SECONDS)
        result = sd_remove(sd->link, *oid, error);
    result = result ?: sd_set_attribute(sd->link, &sd->identity, key, ours, true, oid, error);
    if (result != -EEXIST)
        return result;
    g_clear_error(error);
    return lg_fail(error, EAGAIN,
                   "another snapshot of Sheepdog VDI %s is being taken; try again, after %d s if "
                   "that one was interrupted",
                   sd->address->volume, SNAPSHOT_TURN_SECONDS);
}

static int check_tag_is_free(struct sd_volume *sd, const char *tag, GError **error)
{
    uint32_t vid;
    int result = sd_find(sd->link, sd->address->volume, tag, &vid, error);

    if (!result)
        return lg_fail(error, EEXIST, "snapshot %s of Sheepdog VDI %s already exists", tag,
                       sd->address->volume);
    return sd_forgive(ENOENT, result, error);
}

/*
 * Makes the current generation a snapshot, which `frozen` then describes. The VDI goes on from the
 * contents of `base_vid`, or from its own if that is 0.
 */
static int freeze(struct sd_volume *sd, const char *tag, uint32_t base_vid, struct sd_inode *frozen,
                  GError **error)
{
    const char *name = sd->address->volume;
    uint64_t turn;
    uint32_t vid;
    int result = take_snapshot_turn(sd, &turn, error);

    if (result)
        return result;
    result = *tag ? check_tag_is_free(sd, tag, error) : 0;
    result = result ?: sd_index_refresh(sd->index, frozen, error);
    result = result ?: set_tag(sd->link, frozen->vid, tag, error);
    if (!result) {
        result =
            new_vdi(sd->link, name, NEXT_GENERATION, frozen, base_vid ?: frozen->vid, &vid, error);
        if (!result && base_vid)
            sd_index_restart(sd->index, vid);
    }
    sd_remove(sd->link, turn, NULL);
    return result;
}

static int snapshot_create(struct lg_volume *volume, const char *name, GError **error)
{
    struct sd_volume *sd = sd_volume_of(volume);
    struct sd_inode frozen;

    if (sd_snapshot_id(name))
        return lg_fail(error, EINVAL,
                       "a snapshot cannot be named %s: to Sheepdog a number is an id", name);
    if (g_str_has_prefix(name, SD_HALF_DELETED))
        return lg_fail(error, EINVAL, "names that begin with " SD_HALF_DELETED " are reserved");

    int result = sd_check_name("snapshot", name, error) ?: freeze(sd, name, 0, &frozen, error);

    /* So that it no longer changes when someone reads it. It exists, whatever comes of this. */
    if (!result && !sd_read_inode(sd->link, frozen.vid, &frozen, NULL))
        sd_await_holder(sd, &frozen, NULL);
    return result;
}

/* Sheepdog has no list by name: only a bitmap of the vids that were ever given out. */
static int snapshot_list(struct lg_volume *volume, GArray *snapshots, GError **error)
{
    struct sd_volume *sd = sd_volume_of(volume);
    g_autofree uint8_t *used = g_malloc(SD_VID_COUNT / 8);
    struct sd_call call = {.request = {.opcode = SD_LIST_VIDS, .length = SD_VID_COUNT / 8},
                           .data = used};
    int result = sd_link_call(sd->link, &call, error, "list Sheepdog's VDIs");

    for (uint32_t vid = 1; vid < SD_VID_COUNT && !result; vid++) {
        struct sd_inode inode;

        if (!(used[vid / 8] >> vid % 8 & 1))
            continue;
        result = sd_read_inode(sd->link, vid, &inode, error);
        if (result || !inode.frozen || strcmp(inode.names.vdi, sd->address->volume) != 0)
            continue;

        struct lg_snapshot snapshot = {
            .name = inode.names.tag[0] ? g_strdup(inode.names.tag)
                                       : g_strdup_printf("%" PRIu32, inode.snapshot_id),
            .size = inode.size,
            .created = (int64_t)(inode.frozen >> 32),
        };

        g_array_append_val(snapshots, snapshot);
    }
    return result;
}

static int snapshot_delete(struct lg_volume *volume, const char *name, GError **error)
{
    struct sd_volume *sd = sd_volume_of(volume);
    uint32_t vid;

    return sd_find(sd->link, sd->address->volume, name, &vid, error)
               ?: delete_snapshot_vid(sd, vid, error);
}

/* Unlike `dog vdi rollback`, this deletes last, so that the VDI exists at every moment. */
static int snapshot_restore(struct lg_volume *volume, const char *name, GError **error)
{
    struct sd_volume *sd = sd_volume_of(volume);
    struct sd_inode kept, dropped;
    uint32_t vid;
    int result = sd_find(sd->link, sd->address->volume, name, &vid, error)
                     ?: sd_read_snapshot(sd->link, vid, &kept, error);

    return result ?: freeze(sd, "", vid, &dropped, error) ?: delete_snapshot_vid(sd, dropped.vid, error);
}

static int check_clone_target(struct sd_volume *sd, const struct lg_address *target, GError **error)
{
    g_autoptr(sd_link) link = NULL;
    uint32_t vid;
    int result = sd_link_open(target, &link, error);

    if (result)
        return result;
    if (sd_link_cluster(link)->formatted != sd_link_cluster(sd->link)->formatted)
        return lg_fail(error, EOPNOTSUPP, "a Sheepdog clone must be in its source's cluster");
    result = sd_find(link, target->volume, NULL, &vid, error);
    if (!result)
        return lg_fail(error, EEXIST, "Sheepdog VDI %s already exists", target->volume);
    return sd_forgive(ENOENT, result, error);
}

static int clone_volume(struct lg_volume *source, const struct lg_address *target, GError **error)
{
    struct sd_volume *sd = sd_volume_of(source);
    /* Cloning the current generation itself would leave it refusing writes for good. */
    bool borrow_snapshot = !sd->address->snapshot;
    struct sd_inode base;
    int result = check_clone_target(sd, target, error);

    if (!result)
        result = borrow_snapshot ? freeze(sd, "", 0, &base, error)
                                 : sd_index_refresh(sd->index, &base, error) ?: sd_await_holder(sd, &base, error);
    if (result)
        return result;
    result = new_vdi(sd->link, target->volume, NEW_NAME, &base, base.vid, NULL, error);

    int cleanup = borrow_snapshot ? delete_snapshot_vid(sd, base.vid, result ? NULL : error) : 0;

    return result ?: cleanup;
}

const struct lg_management sd_management = {
    .create = create,
    .remove = remove_volume,
    .grow = grow,
    .query_lock = sd_query_lock,
    .check = check,
    .snapshot_create = snapshot_create,
    .snapshot_list = snapshot_list,
    .snapshot_delete = snapshot_delete,
    .snapshot_restore = snapshot_restore,
    .clone = clone_volume,
};
