#include "block/engines/file/file.h"

#include "block/engines/file/io.h"
#include "block/engines/image_file.h"

#include <fcntl.h>
#include <sys/xattr.h>
#include <unistd.h>

/* Returns a descriptor or a negative errno. */
static int open_image(const char *path, bool readonly, GError **error)
{
    struct stat status;

    /* Look first: merely opening a device or a FIFO can block, or act on it. */
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return lg_fail(error, EINVAL, "%s is not a regular file", path);

    int fd = open(path, (readonly ? O_RDONLY : O_RDWR) | O_CLOEXEC);

    return fd < 0 ? lg_fail_errno(error, errno, "cannot open %s", path) : fd;
}

static int file_open(const struct lg_address *address, struct lg_volume **volume, GError **error)
{
    g_autofree char *path = address->snapshot
                                ? file_snapshot_path(address, address->snapshot, error)
                                : g_strdup(address->path);
    int fd = path ? open_image(path, address->readonly, error) : -EINVAL;

    if (fd < 0)
        return fd;

    struct file_volume *file = g_new(struct file_volume, 1);

    *file = (struct file_volume){
        .volume.engine = &lg_engine_module,
        .volume.abilities = {.sync = LG_SYNC_PER_WRITE,
                             .fenced = true,
                             .max_transfer = 4 * LG_MIB,
                             .discard_unit = 4 * LG_KIB,
                             .queue_depth = FILE_QUEUE_DEPTH,
                             .quick_records = true,
                             .merge_window = 4},
        .address = address,
        .path = g_steal_pointer(&path),
        .fd = fd,
        .io = file_io_new(fd),
        .unstored_records = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
    };
    *volume = &file->volume;
    return 0;
}

static int set_lock(struct file_volume *file, short type, GError **error)
{
    if (fcntl(file->fd, F_OFD_SETLK, &(struct flock){.l_type = type}) == 0)
        return 0;
    if (errno == EAGAIN || errno == EACCES)
        return lg_fail_in_use(error);
    return lg_fail_errno(error, errno, "cannot lock %s", file->path);
}

static int file_lock(struct lg_volume *volume, GError **error)
{
    return set_lock(file_of(volume), file_of(volume)->address->readonly ? F_RDLCK : F_WRLCK, error);
}

static int file_unlock(struct lg_volume *volume, GError **error)
{
    return set_lock(file_of(volume), F_UNLCK, error);
}

static void file_close(struct lg_volume *volume)
{
    struct file_volume *file = file_of(volume);

    file_io_free(file->io);
    /* io_uring lets go of the file some time later, and the lock must not wait for that. */
    file_unlock(volume, NULL);
    close(file->fd);
    g_hash_table_unref(file->unstored_records);
    g_free(file->path);
    g_free(file);
}

static void file_submit(struct lg_volume *volume, struct lg_op *op)
{
    file_io_submit(file_of(volume)->io, op);
}

static int file_get_size(struct lg_volume *volume, uint64_t *size, GError **error)
{
    struct file_volume *file = file_of(volume);
    struct stat status;

    if (fstat(file->fd, &status) != 0)
        return lg_fail_errno(error, errno, "cannot examine %s", file->path);
    return image_size(&status, file->path, size, error);
}

static int file_get_record(struct lg_volume *volume, const char *name, char **text, GError **error)
{
    struct file_volume *file = file_of(volume);
    g_autofree char *attribute = g_strconcat(RECORD_PREFIX, name, NULL);
    char value[LG_RECORD_MAX];
    ssize_t length = fgetxattr(file->fd, attribute, value, sizeof(value));

    if (length < 0 && errno != ENODATA && errno != EOPNOTSUPP)
        return lg_fail_errno(error, errno, "cannot read %s of %s", attribute, file->path);
    *text = length < 0 ? g_strdup(g_hash_table_lookup(file->unstored_records, name) ?: "")
                       : g_strndup(value, length);
    return 0;
}

static int file_set_record(struct lg_volume *volume, const char *name, const char *text,
                           GError **error)
{
    struct file_volume *file = file_of(volume);
    g_autofree char *attribute = g_strconcat(RECORD_PREFIX, name, NULL);

    if (fsetxattr(file->fd, attribute, text, strlen(text), 0) == 0 && fsync(file->fd) == 0)
        return 0;
    if (errno != EOPNOTSUPP)
        return lg_fail_errno(error, errno, "cannot set %s of %s", attribute, file->path);
    g_hash_table_insert(file->unstored_records, g_strdup(name), g_strdup(text));
    return 0;
}

const struct lg_engine lg_engine_module = {
    .version = LG_ENGINE_VERSION,
    .open = file_open,
    .close = file_close,
    .submit = file_submit,
    .get_size = file_get_size,
    .lock = file_lock,
    .unlock = file_unlock,
    .get_record = file_get_record,
    .set_record = file_set_record,
    .management = &file_management,
};
