/* The Gluster engine: a raw image in a GlusterFS volume, through libgfapi. */
#include "block/engine.h"
#include "block/engines/gluster/connection.h"
#include "block/memory.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>

struct gluster_volume {
    struct lg_volume volume;
    const struct lg_address *address;
    struct gluster_connection *connection;
    glfs_fd_t *fd;
};

static struct gluster_volume *gluster_of(struct lg_volume *volume)
{
    return lg_container_of(volume, struct gluster_volume, volume);
}

/* Gluster's many ways to say that the bricks, the quorum or this descriptor are gone. */
static int normal_errno(int errnum)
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

static int fail(GError **error, const char *action, const struct lg_address *address)
{
    int errnum = normal_errno(errno);

    if (errnum == ENOTCONN)
        return lg_fail(error, errnum, "too few bricks of Gluster volume %s are reachable",
                       address->volume);
    return lg_fail_errno(error, errnum, "cannot %s %s in Gluster volume %s", action, address->path,
                         address->volume);
}

/*
 * Beyond the first shard, Gluster drops a write's request to be synced. It also hides from clients
 * the attribute that marks a sharded file, so every file of a sharding volume must count as one.
 */
static enum lg_sync choose_sync(const struct gluster_volume *gluster)
{
    g_autofree char *volfile = gluster_volfile(gluster->connection);

    return strstr(volfile, "type features/shard\n") ? LG_SYNC_BY_FLUSH : LG_SYNC_PER_WRITE;
}

static int open_file(struct gluster_volume *gluster, GError **error)
{
    static atomic_uint_fast64_t handles;
    const struct lg_address *address = gluster->address;
    /* By default all of a client's descriptors are one lock owner, and never exclude each other. */
    uint64_t lock_owner[] = {UINT64_MAX, ++handles};

    gluster->fd = glfs_open(gluster_client(gluster->connection), address->path,
                            address->readonly ? O_RDONLY : O_RDWR);
    if (!gluster->fd || glfs_fd_set_lkowner(gluster->fd, lock_owner, sizeof(lock_owner)) != 0)
        return fail(error, "open", address);
    gluster->volume.abilities.sync = choose_sync(gluster);
    return 0;
}

static void gluster_close(struct lg_volume *volume)
{
    struct gluster_volume *gluster = gluster_of(volume);

    if (gluster->fd)
        glfs_close(gluster->fd);
    gluster_disconnect(gluster->connection);
    g_free(gluster);
}

static int gluster_open(const struct lg_address *address, struct lg_volume **volume, GError **error)
{
    struct gluster_connection *connection = gluster_connect(address, error);

    if (!connection)
        return -(*error)->code;

    struct gluster_volume *gluster = g_new(struct gluster_volume, 1);

    *gluster = (struct gluster_volume){
        .volume.engine = &lg_engine_module,
        /* Larger buffers bypass libgfapi's pool. A brick admits 64 requests from a client. */
        .volume.abilities = {.max_transfer = LG_MIB,
                             .discard_unit = 4 * LG_KIB,
                             .queue_depth = 64,
                             .merge_window = 2},
        .address = address,
        .connection = connection,
    };

    int result = open_file(gluster, error);

    gluster_note_reachable(connection, result != -ENOTCONN);
    if (result)
        gluster_close(&gluster->volume);
    else
        *volume = &gluster->volume;
    return result;
}

static void complete(struct lg_op *op, ssize_t result)
{
    if (result < 0) {
        /* An open file that is missing, or that turns read-only, has lost bricks or quorum. */
        bool lost = errno == ENOENT || errno == EROFS;

        result = lost ? -ENOTCONN : -normal_errno(errno);
    } else if (op->kind != LG_OP_READ && op->kind != LG_OP_WRITE) {
        result = (ssize_t)op->range.length;
    }
    lg_op_complete(op, result);
}

static void completed(glfs_fd_t *fd G_GNUC_UNUSED, ssize_t result,
                      struct glfs_stat *before G_GNUC_UNUSED, struct glfs_stat *after G_GNUC_UNUSED,
                      void *op)
{
    complete(op, result);
}

static int start(glfs_fd_t *fd, struct lg_op *op)
{
    off_t offset = (off_t)op->range.offset;
    size_t length = op->range.length;

    switch (op->kind) {
    case LG_OP_READ:
        return glfs_pread_async(fd, op->buffer, length, offset, 0, completed, op);
    case LG_OP_WRITE:
        /*
         * As a flag of the call, O_DIRECT only keeps write-behind from acknowledging early, and
         * O_DSYNC syncs outside the mutex that a brick holds over each write to the file.
         */
        return glfs_pwrite_async(fd, op->buffer, (int)length, offset,
                                 O_DIRECT | (op->sync ? O_DSYNC : 0), completed, op);
    case LG_OP_ZERO:
        return glfs_zerofill_async(fd, offset, (off_t)length, completed, op);
    case LG_OP_DISCARD:
        return glfs_discard_async(fd, offset, length, completed, op);
    default:
        return glfs_fdatasync_async(fd, completed, op);
    }
}

static void gluster_submit(struct lg_volume *volume, struct lg_op *op)
{
    if (start(gluster_of(volume)->fd, op) != 0)
        complete(op, -1);
}

static int gluster_get_size(struct lg_volume *volume, uint64_t *size, GError **error)
{
    struct gluster_volume *gluster = gluster_of(volume);
    struct stat status;

    if (glfs_fstat(gluster->fd, &status) != 0)
        return fail(error, "examine", gluster->address);
    /* Writes to it would succeed, and vanish when it is closed. */
    if (status.st_nlink == 0)
        return lg_fail(error, ENOENT, "%s has been deleted", gluster->address->path);
    *size = status.st_size;
    return 0;
}

static int gluster_lock(struct lg_volume *volume, GError **error)
{
    struct gluster_volume *gluster = gluster_of(volume);
    struct flock whole_file = {.l_type = gluster->address->readonly ? F_RDLCK : F_WRLCK};

    if (glfs_posix_lock(gluster->fd, F_SETLK, &whole_file) == 0)
        return 0;
    if (errno == EAGAIN)
        return lg_fail(error, EBUSY, "the volume is in use: another LUN or program has its lock");
    return fail(error, "lock", gluster->address);
}

const struct lg_engine lg_engine_module = {
    .version = LG_ENGINE_VERSION,
    .open = gluster_open,
    .close = gluster_close,
    .submit = gluster_submit,
    .get_size = gluster_get_size,
    .lock = gluster_lock,
};
