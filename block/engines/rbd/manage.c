#include "block/engines/rbd/rbd.h"

static int create_image(struct ceph_pool *pool, const struct lg_address *address, uint64_t size,
                        GError **error)
{
    g_autoptr(GError) absence = NULL;
    int result = ceph_find_image(pool, address, &absence);
    rbd_image_options_t options;

    if (result && result != -ENOENT) {
        g_propagate_error(error, g_steal_pointer(&absence));
        return result;
    }
    rbd_image_options_create(&options);
    result = rbd_create4(pool->context, address->volume, size, options);
    rbd_image_options_destroy(options);
    if (result == -ENOENT && address->pool_namespace)
        return lg_fail(error, ENOENT, "Ceph pool %s has no namespace named %s", address->pool,
                       address->pool_namespace);
    return ceph_check(result, error, "create", address);
}

static int create(const struct lg_address *address, uint64_t size,
                  uint64_t planned_size G_GNUC_UNUSED, GError **error)
{
    struct ceph_pool pool;
    int result = ceph_connect(address, &pool, error);

    if (result)
        return result;
    result = create_image(&pool, address, size, error);
    ceph_disconnect(&pool);
    return result;
}

/* A standby gateway or a read-only LUN holds no lock, but it does have the image open. */
static int refuse_if_watched(struct ceph_volume *ceph, GError **error)
{
    int count = ceph_count_watchers(ceph, NULL);

    if (count > 1)
        return lg_fail(error, EBUSY, "the volume is in use: another LUN or program has it open");
    return ceph_check(count, error, "examine", ceph->address);
}

static int remove_volume(struct lg_volume *volume, GError **error)
{
    struct ceph_volume *ceph = ceph_of(volume);
    int result = refuse_if_watched(ceph, error) ?: ceph_unlock(volume, error);

    if (!result) {
        rbd_close(g_steal_pointer(&ceph->image));
        result = rbd_remove(ceph->pool.context, ceph->address->volume);
        result =
            result == -ENOTEMPTY
                ? lg_fail(error, EBUSY, "RBD image %s has clones; delete or flatten them first",
                          ceph->address->volume)
                : ceph_check(result, error, "delete", ceph->address);
    }
    volume->engine->close(volume);
    return result;
}

static int no_progress(uint64_t done G_GNUC_UNUSED, uint64_t total G_GNUC_UNUSED,
                       void *data G_GNUC_UNUSED)
{
    return 0;
}

static int grow(struct lg_volume *volume, uint64_t size, GError **error)
{
    struct ceph_volume *ceph = ceph_of(volume);

    return ceph_prepare_change(ceph, error)
               ?: ceph_check(rbd_resize2(ceph->image, size, false, no_progress, NULL), error,
                             "grow", ceph->address);
}

static int check_snapshot(int result, GError **error, const char *action, struct ceph_volume *ceph,
                          const char *name)
{
    g_autofree char *phrase = g_strdup_printf("%s snapshot %s of", action, name);

    return ceph_check(result, error, phrase, ceph->address);
}

static int snapshot_create(struct lg_volume *volume, const char *name, GError **error)
{
    struct ceph_volume *ceph = ceph_of(volume);

    return ceph_prepare_change(ceph, error)
               ?: check_snapshot(rbd_snap_create(ceph->image, name), error, "create", ceph, name);
}

static int snapshot_list(struct lg_volume *volume, GArray *snapshots, GError **error)
{
    struct ceph_volume *ceph = ceph_of(volume);
    g_autofree rbd_snap_info_t *all = NULL;
    int room = 16, count;

    do {
        all = g_renew(rbd_snap_info_t, all, room);
        count = rbd_snap_list(ceph->image, all, &room);
    } while (count == -ERANGE);
    if (count < 0)
        return ceph_check(count, error, "list the snapshots of", ceph->address);
    for (int i = 0; i < count; i++) {
        rbd_snap_namespace_type_t type;
        struct timespec created;

        /* The others are Ceph's own: mirroring, groups, and deleted ones that clones still use. */
        if (rbd_snap_get_namespace_type(ceph->image, all[i].id, &type) ||
            type != RBD_SNAP_NAMESPACE_TYPE_USER ||
            rbd_snap_get_timestamp(ceph->image, all[i].id, &created))
            continue;

        struct lg_snapshot snapshot = {g_strdup(all[i].name), all[i].size, created.tv_sec};

        g_array_append_val(snapshots, snapshot);
    }
    rbd_snap_list_end(all);
    return 0;
}

static int snapshot_delete(struct lg_volume *volume, const char *name, GError **error)
{
    struct ceph_volume *ceph = ceph_of(volume);
    int result =
        ceph_refuse_if_snapshot_is_read(ceph, name, error) ?: ceph_prepare_change(ceph, error);

    if (result)
        return result;
    result = rbd_snap_remove(ceph->image, name);
    if (result == -EBUSY)
        return lg_fail(error, EBUSY, "snapshot %s is protected; rbd snap unprotect lifts that",
                       name);
    return check_snapshot(result, error, "delete", ceph, name);
}

static int snapshot_restore(struct lg_volume *volume, const char *name, GError **error)
{
    struct ceph_volume *ceph = ceph_of(volume);
    uint64_t size;

    /* A rollback also returns to the snapshot's size. */
    return refuse_if_watched(ceph, error)
               ?: volume->engine->get_size(volume, &size, error)
               ?: check_snapshot(rbd_snap_rollback(ceph->image, name), error, "restore", ceph, name)
               ?: grow(volume, size, error);
}

/* librbd makes the image before it attaches the parent, so the clone gets its name last. */
static int clone_snapshot(struct ceph_volume *source, const char *snapshot,
                          const struct lg_address *target, GError **error)
{
    g_autofree char *random = g_uuid_string_random();
    g_autofree char *draft = g_strconcat("unfinished-", random, NULL);
    rados_ioctx_t context;
    rbd_image_options_t options;
    int result = ceph_open_pool(source->pool.cluster, target, &context, error);

    if (result)
        return result;
    rbd_image_options_create(&options);
    /* This format needs no protected snapshot, and keeps a deleted one for as long as it must. */
    rbd_image_options_set_uint64(options, RBD_IMAGE_OPTION_CLONE_FORMAT, 2);
    result = rbd_clone3(source->pool.context, source->address->volume, snapshot, context, draft,
                        options);
    if (!result) {
        result = rbd_rename(context, draft, target->volume);
        if (result)
            rbd_remove(context, draft);
    }
    rbd_image_options_destroy(options);
    rados_ioctx_destroy(context);
    return ceph_check(result, error, "create", target);
}

static int clone_volume(struct lg_volume *volume, const struct lg_address *target, GError **error)
{
    struct ceph_volume *source = ceph_of(volume);

    if (g_strcmp0(source->address->conf, target->conf) != 0)
        return lg_fail(error, EOPNOTSUPP,
                       "an RBD clone must have its source's ;conf=, since it "
                       "stays in that cluster; copy works between clusters");
    if (source->address->snapshot)
        return clone_snapshot(source, source->address->snapshot, target, error);

    g_autofree char *name = g_uuid_string_random();
    int result = snapshot_create(volume, name, error);

    if (result)
        return result;
    result = clone_snapshot(source, name, target, error);
    rbd_snap_remove(source->image, name);
    return result;
}

const struct lg_management ceph_management = {
    .create = create,
    .remove = remove_volume,
    .grow = grow,
    .query_lock = ceph_query_lock,
    .check = ceph_check_options,
    .snapshot_create = snapshot_create,
    .snapshot_list = snapshot_list,
    .snapshot_delete = snapshot_delete,
    .snapshot_restore = snapshot_restore,
    .clone = clone_volume,
};
