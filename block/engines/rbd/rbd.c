/* Opening, and records. */
#include "block/engines/rbd/rbd.h"

#include <string.h>

/*
 * Records are attributes of the header object. librbd's own image metadata would not do: writing
 * it takes the exclusive lock, and clones inherit it.
 */
#define RECORD_PREFIX "lungate."

static void ceph_close(struct lg_volume *volume)
{
    struct ceph_volume *ceph = ceph_of(volume);

    if (ceph->image) {
        ceph_unlock(volume, NULL);
        rbd_close(ceph->image);
    }
    ceph_disconnect(&ceph->pool);
    g_free(volume->fence_remedy);
    g_free(ceph->header);
    g_free(ceph);
}

static int open_image(struct ceph_volume *ceph, GError **error)
{
    const struct lg_address *address = ceph->address;
    char id[RBD_MAX_BLOCK_NAME_SIZE * 4];
    /* Not rbd_open_read_only(): such a handle neither sees growth nor keeps the image in being. */
    int result = rbd_open(ceph->pool.context, address->volume, &ceph->image, address->snapshot);

    if (result)
        ceph->image = NULL;
    if (result == -ENOENT && address->snapshot)
        return lg_fail(error, ENOENT, "RBD image %s has no snapshot named %s", address->volume,
                       address->snapshot);
    result = result ?: rbd_get_id(ceph->image, id, sizeof(id));
    if (result)
        return ceph_check(result, error, "open", address);
    ceph->header = g_strconcat("rbd_header.", id, NULL);
    return ceph_set_abilities(ceph, error);
}

static int ceph_open(const struct lg_address *address, struct lg_volume **volume, GError **error)
{
    struct ceph_pool pool;
    int result = ceph_connect(address, &pool, error);

    if (result)
        return result;

    struct ceph_volume *ceph = g_new(struct ceph_volume, 1);

    *ceph =
        (struct ceph_volume){.volume.engine = &lg_engine_module, .address = address, .pool = pool};
    result = ceph_find_image(&pool, address, error) ?: open_image(ceph, error);
    if (result)
        ceph_close(&ceph->volume);
    else
        *volume = &ceph->volume;
    return result;
}

static int ceph_get_size(struct lg_volume *volume, uint64_t *size, GError **error)
{
    struct ceph_volume *ceph = ceph_of(volume);

    /* A resize does not return until every handle has been told of it. */
    return ceph_check(rbd_get_size(ceph->image, size), error, "examine", ceph->address);
}

static int ceph_get_record(struct lg_volume *volume, const char *name, char **text, GError **error)
{
    struct ceph_volume *ceph = ceph_of(volume);
    g_autofree char *attribute = g_strconcat(RECORD_PREFIX, name, NULL);
    char value[LG_RECORD_MAX];
    int length = rados_getxattr(ceph->pool.context, ceph->header, attribute, value, sizeof(value));

    if (length < 0 && length != -ENODATA)
        return ceph_check(length, error, "read a record of", ceph->address);
    *text = g_strndup(value, MAX(length, 0));
    return 0;
}

static int ceph_set_record(struct lg_volume *volume, const char *name, const char *text,
                           GError **error)
{
    struct ceph_volume *ceph = ceph_of(volume);
    g_autofree char *attribute = g_strconcat(RECORD_PREFIX, name, NULL);
    rados_write_op_t op = rados_create_write_op();

    /* Or it would bring a deleted image's header back. */
    rados_write_op_assert_exists(op);
    rados_write_op_setxattr(op, attribute, text, strlen(text));

    /* Forced, because a LUN on a full pool must still find an owner, who can then free space. */
    int result = rados_write_op_operate(op, ceph->pool.context, ceph->header, NULL,
                                        LIBRADOS_OPERATION_FULL_FORCE);

    rados_release_write_op(op);
    return ceph_check(result, error, "write a record of", ceph->address);
}

const struct lg_engine lg_engine_module = {
    .version = LG_ENGINE_VERSION,
    .open = ceph_open,
    .close = ceph_close,
    .submit = ceph_submit,
    .get_size = ceph_get_size,
    .lock = ceph_lock,
    .unlock = ceph_unlock,
    .evict = ceph_evict,
    .get_record = ceph_get_record,
    .set_record = ceph_set_record,
    .management = &ceph_management,
};
