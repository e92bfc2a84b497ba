#include "block/engines/file/file.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

static char *snapshot_folder(const struct lg_address *address)
{
    return g_strconcat(address->path, ".snapshots", NULL);
}

char *file_snapshot_path(const struct lg_address *address, const char *name, GError **error)
{
    if (name[0] == '.' || strchr(name, '/')) {
        lg_fail(error, EINVAL, "a snapshot's name cannot begin with a dot or hold a slash");
        return NULL;
    }
    return g_strconcat(address->path, ".snapshots/", name, NULL);
}

/* Makes a new or removed name last. */
static int sync_folder_of(const char *path, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(path);
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int result = fd < 0 || fsync(fd) ? lg_fail_errno(error, errno, "cannot sync %s", folder) : 0;

    if (fd >= 0)
        close(fd);
    return result;
}

static int resize(int fd, const char *path, uint64_t size, GError **error)
{
    if (ftruncate(fd, (off_t)size) || fsync(fd))
        return lg_fail_errno(error, errno, "cannot give %s that size", path);
    return 0;
}

static int reflink(int to, const char *path, int from, GError **error)
{
    if (ioctl(to, FICLONE, from) == 0 && fsync(to) == 0)
        return 0;
    if (errno == EOPNOTSUPP || errno == EXDEV || errno == ENOTTY)
        return lg_fail(error, EOPNOTSUPP,
                       "the file engine makes snapshots and clones only within a file system that "
                       "has reflinks, such as XFS or Btrfs");
    return lg_fail_errno(error, errno, "cannot clone data into %s", path);
}

/* A clone of `source`, or if that is -1, a hole of `size` bytes. On failure nothing is left. */
static int make_file(const char *path, int source, uint64_t size, GError **error)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0)
        return lg_fail_errno(error, errno, "cannot create %s", path);

    int result = (source < 0 ? resize(fd, path, size, error) : reflink(fd, path, source, error))
                     ?: sync_folder_of(path, error);

    if (result)
        unlink(path);
    close(fd);
    return result;
}

static int give_name(int fd, const char *path, GError **error)
{
    g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd);

    if (linkat(AT_FDCWD, link, AT_FDCWD, path, AT_SYMLINK_FOLLOW))
        return lg_fail_errno(error, errno, "cannot create %s", path);
    return sync_folder_of(path, error);
}

/* A clone that is cut short must not pass for whole, so it is made without a name. */
static int make_clone(const char *path, int source, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(path);
    int fd = open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0600);

    if (fd < 0 && errno == EOPNOTSUPP)
        return make_file(path, source, 0, error);
    if (fd < 0)
        return lg_fail_errno(error, errno, "cannot create %s", path);

    int result = reflink(fd, path, source, error) ?: give_name(fd, path, error);

    close(fd);
    return result;
}

static int remove_file(const char *path, GError **error)
{
    if (unlink(path))
        return lg_fail_errno(error, errno, "cannot delete %s", path);
    return sync_folder_of(path, error);
}

static int create(const struct lg_address *address, uint64_t size,
                  uint64_t planned_size G_GNUC_UNUSED, GError **error)
{
    return make_file(address->path, -1, size, error);
}

static int remove_volume(struct lg_volume *volume, GError **error)
{
    g_autofree char *folder = snapshot_folder(file_of(volume)->address);
    int result = remove_file(file_of(volume)->path, error);

    rmdir(folder);
    volume->engine->close(volume);
    return result;
}

static int grow(struct lg_volume *volume, uint64_t size, GError **error)
{
    return resize(file_of(volume)->fd, file_of(volume)->path, size, error);
}

static int query_lock(struct lg_volume *volume, enum lg_lock_state *state, GError **error)
{
    struct file_volume *file = file_of(volume);
    struct flock lock = {.l_type = file->address->readonly ? F_RDLCK : F_WRLCK};

    if (fcntl(file->fd, F_OFD_GETLK, &lock))
        return lg_fail_errno(error, errno, "cannot examine the lock of %s", file->path);
    *state = lock.l_type == F_UNLCK ? LG_LOCK_FREE : LG_LOCK_HELD;
    return 0;
}

static int check(struct lg_volume *volume, GArray *findings, GError **error)
{
    struct file_volume *file = file_of(volume);
    struct statfs file_system;

    if (fstatfs(file->fd, &file_system))
        return lg_fail_errno(error, errno, "cannot examine %s", file->path);
    if (file_system.f_type == TMPFS_MAGIC || file_system.f_type == RAMFS_MAGIC)
        lg_add_finding(findings, LG_UNSAFE, NULL, "%s is in memory, and a reboot loses it",
                       file->path);
    lg_add_finding(findings, LG_ONE_GATEWAY, NULL, "a file can be served only by its own machine");
    return 0;
}

static int snapshot_create(struct lg_volume *volume, const char *name, GError **error)
{
    struct file_volume *file = file_of(volume);
    g_autofree char *folder = snapshot_folder(file->address);
    g_autofree char *path = file_snapshot_path(file->address, name, error);

    if (!path)
        return -EINVAL;
    if (mkdir(folder, 0700) && errno != EEXIST)
        return lg_fail_errno(error, errno, "cannot create %s", folder);

    int result = sync_folder_of(folder, error) ?: make_clone(path, file->fd, error);

    /* Only if it is empty. */
    rmdir(folder);
    return result;
}

static int snapshot_list(struct lg_volume *volume, GArray *snapshots, GError **error)
{
    g_autofree char *folder = snapshot_folder(file_of(volume)->address);

    if (!g_file_test(folder, G_FILE_TEST_EXISTS))
        return 0;

    g_autoptr(GDir) names = g_dir_open(folder, 0, NULL);

    if (!names)
        return lg_fail(error, EIO, "cannot list %s", folder);
    for (const char *name; (name = g_dir_read_name(names));) {
        g_autofree char *path = g_build_filename(folder, name, NULL);
        struct stat status;

        if (stat(path, &status) == 0) {
            struct lg_snapshot snapshot = {g_strdup(name), status.st_size, status.st_mtime};

            g_array_append_val(snapshots, snapshot);
        }
    }
    return 0;
}

/* Returns a descriptor or a negative errno. */
static int open_snapshot(const char *path, int flags, GError **error)
{
    int fd = path ? open(path, flags | O_CLOEXEC) : -EINVAL;

    return fd == -1 ? lg_fail_errno(error, errno, "cannot open the snapshot %s", path) : fd;
}

static int snapshot_delete(struct lg_volume *volume, const char *name, GError **error)
{
    g_autofree char *path = file_snapshot_path(file_of(volume)->address, name, error);
    int fd = open_snapshot(path, O_RDWR, error);

    if (fd < 0)
        return fd;

    int result = fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK})
                     ? lg_fail(error, EBUSY, "snapshot %s is in use", name)
                     : remove_file(path, error);

    close(fd);
    return result;
}

static int restore_from(struct file_volume *file, int snapshot, GError **error)
{
    struct stat now, then;

    if (fstat(file->fd, &now) || fstat(snapshot, &then))
        return lg_fail_errno(error, errno, "cannot examine %s", file->path);
    /* What the volume has gained since must read as zeros, and a clone must end at its end. */
    return resize(file->fd, file->path, then.st_size, error)
               ?: reflink(file->fd, file->path, snapshot, error)
               ?: resize(file->fd, file->path, MAX(now.st_size, then.st_size), error);
}

static int snapshot_restore(struct lg_volume *volume, const char *name, GError **error)
{
    g_autofree char *path = file_snapshot_path(file_of(volume)->address, name, error);
    int fd = open_snapshot(path, O_RDONLY, error);

    if (fd < 0)
        return fd;

    int result = restore_from(file_of(volume), fd, error);

    close(fd);
    return result;
}

static int clone_volume(struct lg_volume *source, const struct lg_address *target, GError **error)
{
    return make_clone(target->path, file_of(source)->fd, error);
}

const struct lg_management file_management = {
    .create = create,
    .remove = remove_volume,
    .grow = grow,
    .query_lock = query_lock,
    .check = check,
    .snapshot_create = snapshot_create,
    .snapshot_list = snapshot_list,
    .snapshot_delete = snapshot_delete,
    .snapshot_restore = snapshot_restore,
    .clone = clone_volume,
};
