/* Gluster snapshots whole volumes and cannot clone a file, so neither is offered. */
#include "block/engines/gluster/gluster.h"

#include <fcntl.h>

static int resize(glfs_fd_t *fd, const struct lg_address *address, uint64_t size, GError **error)
{
    int result = glfs_ftruncate(fd, (off_t)size, NULL, NULL);

    /* A mandatory lock on a served image forbids that, but not allocating the new last byte. */
    if (result && errno == EAGAIN)
        result = glfs_fallocate(fd, 0, (off_t)size - 1, 1);
    if (result || glfs_fsync(fd, NULL, NULL))
        return gluster_fail(error, "resize", address);
    return 0;
}

static int create_file(glfs_t *client, const struct lg_address *address, uint64_t size,
                       GError **error)
{
    glfs_fd_t *fd = glfs_creat(client, address->path, O_RDWR | O_EXCL, 0600);

    if (!fd)
        return gluster_fail(error, "create", address);

    int result = resize(fd, address, size, error);

    gluster_close_fd(fd);
    if (result)
        glfs_unlink(client, address->path);
    return result;
}

static int create(const struct lg_address *address, uint64_t size,
                  uint64_t planned_size G_GNUC_UNUSED, GError **error)
{
    struct gluster_connection *connection;
    int result = gluster_connect(address, &connection, error);

    if (result)
        return result;
    result = gluster_refuse_dispersed(connection, address, error)
                 ?: create_file(gluster_client(connection), address, size, error);
    gluster_disconnect(connection);
    return result;
}

static int remove_volume(struct lg_volume *volume, GError **error)
{
    struct gluster_volume *gluster = gluster_of(volume);
    int result = glfs_unlink(gluster_client(gluster->connection), gluster->address->path)
                     ? gluster_fail(error, "delete", gluster->address)
                     : 0;

    volume->engine->close(volume);
    return result;
}

static int grow(struct lg_volume *volume, uint64_t size, GError **error)
{
    return resize(gluster_of(volume)->fd, gluster_of(volume)->address, size, error);
}

const struct lg_management gluster_management = {
    .create = create,
    .remove = remove_volume,
    .grow = grow,
    .query_lock = gluster_query_lock,
    .check = gluster_check,
};
