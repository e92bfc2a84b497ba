#include "block/engines/gluster/gluster.h"

#include "block/base/loop.h"
#include "block/engines/image_file.h"

#include <fcntl.h>

/* A gateway that takes the LUN has a mandatory lock on the data for a few round trips. */
#define LOCKOUT_PATIENCE (2 * LG_SECOND)
#define LOCKOUT_PAUSE_MICROSECONDS 5000

static void start_blocking(struct lg_task *task);

static void finish(struct lg_op *op, int64_t result)
{
    struct gluster_volume *gluster = op->engine_data;

    if (result >= 0 && gluster->locked_out_since)
        gluster->locked_out_since = 0;
    g_mutex_lock(&gluster->gate);
    if (--gluster->in_flight == 0 && gluster->paused)
        g_cond_signal(&gluster->drained);
    g_mutex_unlock(&gluster->gate);
    lg_op_complete(op, result);
}

static void start_after_a_pause(struct lg_task *task)
{
    g_usleep(LOCKOUT_PAUSE_MICROSECONDS);
    start_blocking(task);
}

static bool lockout_may_pass(struct gluster_volume *gluster)
{
    int64_t now = lg_now(), since = gluster->locked_out_since ?: now;

    gluster->locked_out_since = since;
    return now - since < LOCKOUT_PATIENCE;
}

static void fail(struct lg_op *op, int errnum)
{
    /* An open file that is missing, or that turns read-only, has lost bricks or quorum. */
    bool lost_bricks = errnum == ENOENT || errnum == EROFS;
    /* A lock has become mandatory. The next handle's lock allows for that. */
    bool locked_out = errnum == EAGAIN || errnum == EBUSY;

    if (locked_out && op->kind == LG_OP_READ && lockout_may_pass(op->engine_data)) {
        op->engine_task.run = start_after_a_pause;
        lg_offload(&op->engine_task);
    } else {
        finish(op, lost_bricks || locked_out ? -ENOTCONN : -gluster_errno(errnum));
    }
}

static void completed(glfs_fd_t *fd G_GNUC_UNUSED, ssize_t result,
                      struct glfs_stat *before G_GNUC_UNUSED, struct glfs_stat *after G_GNUC_UNUSED,
                      void *data)
{
    struct lg_op *op = data;
    bool counts_bytes = op->kind == LG_OP_READ || op->kind == LG_OP_WRITE;

    if (result < 0)
        fail(op, errno);
    else
        finish(op, counts_bytes ? result : (int64_t)op->range.length);
}

/*
 * When the volume's layout changes, libgfapi reopens each descriptor, and can fail to. An
 * asynchronous read of such a descriptor crashes it. This call does the same reopening, fails
 * safely, and sends nothing otherwise.
 */
static bool is_lost(glfs_fd_t *fd)
{
    return glfs_fchdir(fd) != 0 && errno != ENOTDIR;
}

static int call_async(glfs_fd_t *fd, struct lg_op *op)
{
    off_t offset = (off_t)op->range.offset;
    size_t length = op->range.length;

    switch (op->kind) {
    case LG_OP_READ:
        return is_lost(fd) ? -1
                           : glfs_pread_async(fd, op->buffer, length, offset, 0, completed, op);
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

static off_t seek(void *fd, off_t offset, int whence)
{
    return glfs_lseek(fd, offset, whence);
}

static void map(struct gluster_volume *gluster, struct lg_op *op)
{
    g_mutex_lock(&gluster->seek_lock);
    int64_t result = map_by_seeking(op, seek, gluster->seek_fd);
    g_mutex_unlock(&gluster->seek_lock);

    if (result < 0)
        fail(op, (int)-result);
    else
        finish(op, result);
}

/*
 * A client reads from a brick that was good when it last looked. Only the writer hears at once
 * that a brick has missed a write, so anyone else must look again before every read.
 */
static bool may_be_stale(const struct gluster_volume *gluster)
{
    return !gluster->locked;
}

static void start_blocking(struct lg_task *task)
{
    struct lg_op *op = lg_container_of(task, struct lg_op, engine_task);
    struct gluster_volume *gluster = op->engine_data;
    struct stat status;
    int result = may_be_stale(gluster) ? gluster_look_up(gluster, &status, NULL) : 0;

    if (result)
        fail(op, -result);
    else if (op->kind == LG_OP_MAP)
        map(gluster, op);
    else if (call_async(gluster->fd, op) != 0)
        fail(op, ENOTCONN);
}

static void start(struct gluster_volume *gluster, struct lg_op *op)
{
    if (op->kind == LG_OP_MAP || may_be_stale(gluster)) {
        op->engine_task.run = start_blocking;
        lg_offload(&op->engine_task);
    } else if (call_async(gluster->fd, op) != 0) {
        fail(op, ENOTCONN);
    }
}

void gluster_submit(struct lg_volume *volume, struct lg_op *op)
{
    struct gluster_volume *gluster = gluster_of(volume);

    op->engine_data = gluster;
    g_mutex_lock(&gluster->gate);
    bool paused = gluster->paused;

    if (paused)
        g_queue_push_tail(&gluster->held_back, op);
    else
        gluster->in_flight++;
    g_mutex_unlock(&gluster->gate);
    if (!paused)
        start(gluster, op);
}

void gluster_pause(struct gluster_volume *gluster)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&gluster->gate);

    gluster->paused = true;
    while (gluster->in_flight)
        g_cond_wait(&gluster->drained, &gluster->gate);
}

void gluster_resume(struct gluster_volume *gluster)
{
    g_mutex_lock(&gluster->gate);
    GQueue held_back = gluster->held_back;

    g_queue_init(&gluster->held_back);
    gluster->in_flight += held_back.length;
    gluster->paused = false;
    g_mutex_unlock(&gluster->gate);
    for (struct lg_op *op; (op = g_queue_pop_head(&held_back));)
        start(gluster, op);
}
