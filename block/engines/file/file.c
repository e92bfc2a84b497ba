/* The file engine: a raw image in a local file system. */
#include "block/engines/file/io.h"
#include "block/memory.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

struct file_volume {
    struct lg_volume volume;
    const struct lg_address *address;
    int fd;
    struct file_io *io;
};

static struct file_volume *file_of(struct lg_volume *volume)
{
    return lg_container_of(volume, struct file_volume, volume);
}

static int file_open(const struct lg_address *address, struct lg_volume **volume, GError **error)
{
    struct stat status;

    /* Look first: merely opening a device or a FIFO can block, or act on it. */
    if (stat(address->path, &status) != 0)
        return lg_fail_errno(error, errno, "cannot open %s", address->path);
    if (!S_ISREG(status.st_mode))
        return lg_fail(error, EINVAL, "%s is not a regular file", address->path);

    int fd = open(address->path, (address->readonly ? O_RDONLY : O_RDWR) | O_CLOEXEC);

    if (fd < 0)
        return lg_fail_errno(error, errno, "cannot open %s", address->path);

    struct file_volume *file = g_new(struct file_volume, 1);

    *file = (struct file_volume){
        .volume.engine = &lg_engine_module,
        .volume.abilities = {.sync = LG_SYNC_PER_WRITE,
                             .max_transfer = 4 * LG_MIB,
                             .discard_unit = 4 * LG_KIB,
                             .queue_depth = FILE_QUEUE_DEPTH,
                             .merge_window = 4},
        .address = address,
        .fd = fd,
        .io = file_io_new(fd),
    };
    *volume = &file->volume;
    return 0;
}

static void file_close(struct lg_volume *volume)
{
    struct file_volume *file = file_of(volume);

    file_io_free(file->io);
    /* io_uring lets go of the file some time later, and the lock must not wait for that. */
    fcntl(file->fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
    close(file->fd);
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
        return lg_fail_errno(error, errno, "cannot examine %s", file->address->path);
    /* Writes to it would succeed, and vanish when it is closed. */
    if (status.st_nlink == 0)
        return lg_fail(error, ENOENT, "%s has been deleted", file->address->path);
    *size = status.st_size;
    return 0;
}

static int file_lock(struct lg_volume *volume, GError **error)
{
    struct file_volume *file = file_of(volume);
    struct flock whole_file = {.l_type = file->address->readonly ? F_RDLCK : F_WRLCK};

    if (fcntl(file->fd, F_OFD_SETLK, &whole_file) == 0)
        return 0;
    if (errno == EAGAIN || errno == EACCES)
        return lg_fail(error, EBUSY, "the volume is in use: another LUN or program has its lock");
    return lg_fail_errno(error, errno, "cannot lock %s", file->address->path);
}

const struct lg_engine lg_engine_module = {
    .version = LG_ENGINE_VERSION,
    .open = file_open,
    .close = file_close,
    .submit = file_submit,
    .get_size = file_get_size,
    .lock = file_lock,
};
