/* The lock, which is also the fence: a POSIX lock that lasts as long as its connections. */
#include "block/engines/gluster/gluster.h"

#include "block/base/loop.h"

#include <fcntl.h>
#include <string.h>

#define BRICK_CHECK_INTERVAL (2 * LG_SECOND)
/* A lock from here on covers no image's data, and still conflicts with any whole-file lock. */
#define BEYOND_DATA ((off_t)1 << 62)
/* The stock handler sets this attribute on its images, where the volume's options allow it. */
#define STOCK_FENCE "trusted.glusterfs.enforce-mandatory-lock"

static int call_lock(const struct gluster_volume *gluster, glfs_fd_t *fd, int command, bool unlock,
                     GError **error)
{
    struct flock lock = {.l_type = gluster->address->readonly ? F_RDLCK : F_WRLCK,
                         .l_start = gluster->lock_start};

    if (unlock)
        lock.l_type = F_UNLCK;
    if (glfs_posix_lock(fd, command, &lock) == 0)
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
    char by_name[GLUSTER_PATH_INFO_MAX] = "", by_fd[GLUSTER_PATH_INFO_MAX] = "";

    glfs_getxattr(gluster_client(gluster->connection), gluster->address->path, GLUSTER_PATH_INFO,
                  by_name, sizeof(by_name) - 1);
    glfs_fgetxattr(gluster->fd, GLUSTER_PATH_INFO, by_fd, sizeof(by_fd) - 1);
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
    int result = gluster_open_fds(gluster, &fd, &seek_fd, error);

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

int gluster_query_lock(struct lg_volume *volume, enum lg_lock_state *state, GError **error)
{
    struct gluster_volume *gluster = gluster_of(volume);
    struct flock lock = {.l_type = gluster->address->readonly ? F_RDLCK : F_WRLCK};

    if (glfs_posix_lock(gluster->fd, F_GETLK, &lock))
        return gluster_fail(error, "examine the lock of", gluster->address);
    *state = lock.l_type == F_UNLCK ? LG_LOCK_FREE : LG_LOCK_HELD;
    return 0;
}

/*
 * On an image with the stock handler's fence, any new lock evicts the holder, so it keeps nobody
 * out, and nobody else can read. The stock handler sets it again whenever it opens the image.
 */
static int remove_stock_fence(struct gluster_volume *gluster, GError **error)
{
    const struct lg_address *address = gluster->address;
    enum lg_lock_state state = LG_LOCK_HELD;

    if (glfs_fgetxattr(gluster->fd, STOCK_FENCE, NULL, 0) < 0)
        return errno == ENODATA ? 0 : gluster_fail(error, "examine", address);

    int result = gluster_query_lock(&gluster->volume, &state, error);

    if (result)
        return result;
    if (state != LG_LOCK_FREE)
        return lg_fail_in_use(error);
    if (address->readonly)
        return lg_fail(
            error, EOPNOTSUPP,
            "%s has the stock handler's mandatory lock, which a read-only address "
            "cannot remove; in a mount of the volume, run on it: setfattr -x " STOCK_FENCE,
            address->path);
    if (glfs_fremovexattr(gluster->fd, STOCK_FENCE) == 0)
        return 0;
    if (errno != EINVAL)
        return gluster_fail(error, "remove the stock handler's mandatory lock from", address);

    g_autofree char *command = gluster_volume_command(
        address, "set", "locks.mandatory-locking forced features.enforce-mandatory-lock on");

    return lg_fail(error, EOPNOTSUPP,
                   "%s has the stock handler's mandatory lock, which Gluster removes only with the "
                   "options that set it; run: %s",
                   address->path, command);
}

/*
 * Whether the lock that we hold keeps others from reading, as with locks.mandatory-locking forced.
 * Only the bricks know that option, and a read of an empty sharded file does not reach them.
 */
static bool lock_may_be_mandatory(const struct gluster_volume *gluster)
{
    char byte;

    /* A thread's I/O goes out under the lock owner of its last lock call. */
    call_lock(gluster, gluster->seek_fd, F_GETLK, false, NULL);

    ssize_t count = glfs_pread(gluster->fd, &byte, 1, 0, 0, NULL);

    return count == 0 || (count < 0 && errno == EAGAIN);
}

/*
 * The lock is on the whole file, which also keeps out programs that lock single bytes, as QEMU
 * does. A mandatory one would stop the standbys' reads, and our own I/O, which other threads send.
 */
static int take_lock(struct gluster_volume *gluster, GError **error)
{
    struct stat status;

    gluster->lock_start = 0;

    int result = remove_stock_fence(gluster, error)
                     ?: call_lock(gluster, gluster->fd, F_SETLK, false, error);

    if (!result && lock_may_be_mandatory(gluster)) {
        result = call_lock(gluster, gluster->fd, F_SETLK, true, error);
        gluster->lock_start = BEYOND_DATA;
        result = result ?: call_lock(gluster, gluster->fd, F_SETLK, false, error);
    }
    /* Learn which bricks the last holder left good. */
    return result ?: gluster_look_up(gluster, &status, error);
}

int gluster_lock(struct lg_volume *volume, GError **error)
{
    struct gluster_volume *gluster = gluster_of(volume);
    int result = gluster->locked ? call_lock(gluster, gluster->fd, F_SETLK, false, error)
                                 : take_lock(gluster, error);

    if (!result && lg_now() >= gluster->next_brick_check) {
        gluster->next_brick_check = lg_now() + BRICK_CHECK_INTERVAL;
        if (misses_a_brick(gluster))
            result = move_lock(gluster, error);
    }
    gluster->locked |= !result;
    return result;
}

int gluster_unlock(struct lg_volume *volume, GError **error)
{
    struct gluster_volume *gluster = gluster_of(volume);

    gluster->locked = false;
    gluster->next_brick_check = 0;
    return call_lock(gluster, gluster->fd, F_SETLK, true, error);
}
