/* Opening, locking and records. */
#include "block/engines/gluster/gluster.h"

#include "block/engines/image_file.h"
#include "block/loop.h"

#include <fcntl.h>
#include <string.h>

#define BRICK_CHECK_INTERVAL (2 * LG_SECOND)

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

static int open_fds(const struct gluster_volume *gluster, glfs_fd_t **fd, glfs_fd_t **seek_fd,
                    GError **error)
{
    const struct lg_address *address = gluster->address;

    *fd = glfs_open(gluster_client(gluster->connection), address->path,
                    address->readonly ? O_RDONLY : O_RDWR);
    *seek_fd = *fd ? glfs_dup(*fd) : NULL;
    if (!*seek_fd || set_lock_owner(*fd, gluster->lock_owner) != 0)
        return gluster_fail(error, "open", address);
    return 0;
}

static int call_lock(const struct gluster_volume *gluster, glfs_fd_t *fd, int command, bool unlock,
                     GError **error)
{
    struct flock whole_file = {.l_type = unlock                       ? F_UNLCK
                                         : gluster->address->readonly ? F_RDLCK
                                                                      : F_WRLCK};

    if (glfs_posix_lock(fd, command, &whole_file) == 0)
        return 0;
    return errno == EAGAIN ? lg_fail_in_use(error) : gluster_fail(error, "lock", gluster->address);
}

static unsigned count_bricks(const char *path_info)
{
    unsigned count = 0;

    for (const char *at = path_info; (at = strstr(at, "<POSIX(")); at++)
        count++;
    return count;
}

/* Whether a brick is up that our descriptor does not reach. */
static bool misses_a_brick(const struct gluster_volume *gluster)
{
    static const char key[] = "trusted.glusterfs.pathinfo";
    char by_name[16384] = "", by_fd[sizeof(by_name)] = "";

    glfs_getxattr(gluster_client(gluster->connection), gluster->address->path, key, by_name,
                  sizeof(by_name) - 1);
    glfs_fgetxattr(gluster->fd, key, by_fd, sizeof(by_fd) - 1);
    return count_bricks(by_name) > count_bricks(by_fd);
}

static bool same_file(glfs_fd_t *a, glfs_fd_t *b)
{
    struct stat first, second;

    return !glfs_fstat(a, &first) && !glfs_fstat(b, &second) && first.st_ino == second.st_ino;
}

/*
 * The fence is that a locked descriptor is never reopened on a brick that it has lost. So a brick
 * that returns gets no writes, and never heals, until the lock moves to a new descriptor.
 */
static int move_lock(struct gluster_volume *gluster, GError **error)
{
    glfs_fd_t *fd, *seek_fd;
    int result = open_fds(gluster, &fd, &seek_fd, error);

    if (!result && !same_file(fd, gluster->fd))
        result = lg_fail(error, ENOTCONN, "%s has been replaced", gluster->address->path);
    gluster_pause(gluster);
    /* If the old one still reaches a quorum afterwards, nobody had the lock in between. */
    result = result ?: call_lock(gluster, fd, F_SETLK, false, error)
                    ?: call_lock(gluster, gluster->fd, F_GETLK, false, error);
    if (!result) {
        glfs_fd_t *old = gluster->fd, *old_seek = gluster->seek_fd;

        gluster->fd = fd;
        gluster->seek_fd = seek_fd;
        fd = old;
        seek_fd = old_seek;
    }
    gluster_close_fd(seek_fd);
    gluster_close_fd(fd);
    gluster_resume(gluster);
    return result;
}

static int gluster_lock(struct lg_volume *volume, GError **error)
{
    struct gluster_volume *gluster = gluster_of(volume);
    int result = call_lock(gluster, gluster->fd, F_SETLK, false, error);
    struct stat status;

    /* Learn which bricks the last holder left good. */
    if (!result && !gluster->locked &&
        glfs_stat(gluster_client(gluster->connection), gluster->address->path, &status) != 0)
        result = gluster_fail(error, "examine", gluster->address);
    if (!result && lg_now() >= gluster->next_brick_check) {
        gluster->next_brick_check = lg_now() + BRICK_CHECK_INTERVAL;
        if (misses_a_brick(gluster))
            result = move_lock(gluster, error);
    }
    gluster->locked |= !result;
    return result;
}

static int gluster_unlock(struct lg_volume *volume, GError **error)
{
    struct gluster_volume *gluster = gluster_of(volume);

    gluster->locked = false;
    gluster->next_brick_check = 0;
    return call_lock(gluster, gluster->fd, F_SETLK, true, error);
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
    result = open_fds(gluster, &gluster->fd, &gluster->seek_fd, error);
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
    if (glfs_stat(gluster_client(gluster->connection), gluster->address->path, &status) != 0)
        return gluster_fail(error, "open", gluster->address);
    return image_size(&status, gluster->address->path, size, error);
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
