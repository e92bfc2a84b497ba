/* Opening, and records. */
#include "block/engines/gluster/gluster.h"

#include "block/engines/image_file.h"

#include <fcntl.h>
#include <string.h>

int gluster_errno(int errnum)
{
    switch (errnum) {
    case 0:
    case EBADF:
    case EBADFD:
    case ESTALE:
    case ETIMEDOUT:
        return ENOTCONN;
    case EDQUOT:
        return ENOSPC;
    default:
        return errnum;
    }
}

int gluster_fail(GError **error, const char *action, const struct lg_address *address)
{
    int errnum = gluster_errno(errno);

    if (errnum == ENOTCONN)
        return lg_fail(error, errnum, "too few bricks of Gluster volume %s are reachable",
                       address->volume);
    return lg_fail_errno(error, errnum, "cannot %s %s in Gluster volume %s", action, address->path,
                         address->volume);
}

/*
 * By default all of a client's descriptors are one lock owner: they never exclude each other, and
 * closing any drops the lock. Owner 0 never holds a lock.
 */
static int set_lock_owner(glfs_fd_t *fd, uint64_t owner)
{
    uint64_t name[] = {UINT64_MAX, owner};

    return glfs_fd_set_lkowner(fd, name, sizeof(name));
}

void gluster_close_fd(glfs_fd_t *fd)
{
    if (fd) {
        set_lock_owner(fd, 0);
        glfs_close(fd);
    }
}

int gluster_open_fds(const struct gluster_volume *gluster, glfs_fd_t **fd, glfs_fd_t **seek_fd,
                     GError **error)
{
    const struct lg_address *address = gluster->address;

    /* Without O_NONBLOCK, a write that meets a mandatory lock waits on the brick for its end. */
    *fd = glfs_open(gluster_client(gluster->connection), address->path,
                    O_NONBLOCK | (address->readonly ? O_RDONLY : O_RDWR));
    *seek_fd = *fd ? glfs_dup(*fd) : NULL;
    if (!*seek_fd || set_lock_owner(*fd, gluster->lock_owner) != 0 ||
        set_lock_owner(*seek_fd, 0) != 0)
        return gluster_fail(error, "open", address);
    return 0;
}

int gluster_look_up(const struct gluster_volume *gluster, struct stat *status, GError **error)
{
    const struct lg_address *address = gluster->address;

    if (glfs_stat(gluster_client(gluster->connection), address->path, status) != 0)
        return gluster_fail(error, "open", address);
    if (status->st_ino != gluster->inode)
        return lg_fail(error, ENOTCONN, "%s has been replaced", address->path);
    return 0;
}

static int open_image(struct gluster_volume *gluster, GError **error)
{
    struct stat status;
    int result = gluster_refuse_dispersed(gluster->connection, gluster->address, error)
                     ?: gluster_open_fds(gluster, &gluster->fd, &gluster->seek_fd, error);

    if (result)
        return result;
    if (glfs_fstat(gluster->fd, &status) != 0)
        return gluster_fail(error, "examine", gluster->address);
    gluster->inode = status.st_ino;
    return 0;
}

static void gluster_close(struct lg_volume *volume)
{
    struct gluster_volume *gluster = gluster_of(volume);

    gluster_close_fd(gluster->seek_fd);
    if (gluster->fd)
        glfs_close(gluster->fd);
    gluster_disconnect(gluster->connection);
    g_mutex_clear(&gluster->seek_lock);
    g_mutex_clear(&gluster->gate);
    g_cond_clear(&gluster->drained);
    g_free(volume->fence_remedy);
    g_free(gluster->volfile);
    g_free(gluster);
}

static int gluster_open(const struct lg_address *address, struct lg_volume **volume, GError **error)
{
    static atomic_uint_fast64_t handles;
    struct gluster_connection *connection;

    if (address->snapshot)
        return lg_fail(error, EOPNOTSUPP, "the gluster engine has no snapshots");

    int result = gluster_connect(address, &connection, error);

    if (result)
        return result;

    struct gluster_volume *gluster = g_new(struct gluster_volume, 1);

    *gluster = (struct gluster_volume){
        .volume.engine = &lg_engine_module,
        .address = address,
        .connection = connection,
        .lock_owner = ++handles,
    };
    g_mutex_init(&gluster->seek_lock);
    g_mutex_init(&gluster->gate);
    g_cond_init(&gluster->drained);
    result = open_image(gluster, error);
    gluster_note_reachable(connection, result != -ENOTCONN);
    if (result) {
        gluster_close(&gluster->volume);
        return result;
    }
    gluster_set_abilities(gluster);
    *volume = &gluster->volume;
    return 0;
}

static int gluster_get_size(struct lg_volume *volume, uint64_t *size, GError **error)
{
    struct gluster_volume *gluster = gluster_of(volume);
    struct stat status;

    /* By name: a lookup asks every brick, and refreshes the size of a sharded file. */
    return gluster_look_up(gluster, &status, error)
               ?: gluster_confirm_fence(gluster, error)
               ?: image_size(&status, gluster->address->path, size, error);
}

static int gluster_get_record(struct lg_volume *volume, const char *name, char **text,
                              GError **error)
{
    struct gluster_volume *gluster = gluster_of(volume);
    g_autofree char *attribute = g_strconcat(RECORD_PREFIX, name, NULL);
    char value[LG_RECORD_MAX];
    ssize_t length = glfs_getxattr(gluster_client(gluster->connection), gluster->address->path,
                                   attribute, value, sizeof(value));

    if (length < 0 && errno != ENODATA)
        return gluster_fail(error, "read a record of", gluster->address);
    *text = g_strndup(value, MAX(length, 0));
    return 0;
}

static int gluster_set_record(struct lg_volume *volume, const char *name, const char *text,
                              GError **error)
{
    struct gluster_volume *gluster = gluster_of(volume);
    g_autofree char *attribute = g_strconcat(RECORD_PREFIX, name, NULL);

    /* libgfapi refuses an empty value, so that is sent as its null. */
    size_t length = MAX(strlen(text), 1);

    /* The fence is in the descriptor. */
    if (gluster->locked ? glfs_fsetxattr(gluster->fd, attribute, text, length, 0)
                        : glfs_setxattr(gluster_client(gluster->connection), gluster->address->path,
                                        attribute, text, length, 0))
        return gluster_fail(error, "write a record of", gluster->address);
    return 0;
}

const struct lg_engine lg_engine_module = {
    .version = LG_ENGINE_VERSION,
    .open = gluster_open,
    .close = gluster_close,
    .submit = gluster_submit,
    .get_size = gluster_get_size,
    .lock = gluster_lock,
    .unlock = gluster_unlock,
    .get_record = gluster_get_record,
    .set_record = gluster_set_record,
    .management = &gluster_management,
};
