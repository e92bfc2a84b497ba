#include "block/engines/file/io.h"

#include "block/base/loop.h"
#include "block/base/memory.h"
#include "block/engines/image_file.h"

#include <fcntl.h>
#include <liburing.h>
#include <stdatomic.h>
#include <unistd.h>

#define FALLBACK_THREADS 16

struct file_io {
    int fd;
    GThreadPool *workers; /* NULL with io_uring */
    struct io_uring ring;
    GThread *reaper;
    /* Passing an operation through the kernel orders memory too, but no checker can see that. */
    atomic_uint handovers;
};

static int fallocate_mode(const struct lg_op *op)
{
    return FALLOC_FL_KEEP_SIZE |
           (op->kind == LG_OP_DISCARD ? FALLOC_FL_PUNCH_HOLE : FALLOC_FL_ZERO_RANGE);
}

static void complete(struct lg_op *op, int64_t result)
{
    if (result == -EDQUOT)
        result = -ENOSPC;
    else if (result == 0 && (op->kind == LG_OP_ZERO || op->kind == LG_OP_DISCARD))
        result = (int64_t)op->range.length;
    lg_op_complete(op, result);
}

static ssize_t run_blocking(int fd, const struct lg_op *op, int flags)
{
    struct iovec data = {op->buffer, op->range.length};
    off_t offset = (off_t)op->range.offset;

    switch (op->kind) {
    case LG_OP_READ:
        return preadv2(fd, &data, 1, offset, flags);
    case LG_OP_WRITE:
        return pwritev2(fd, &data, 1, offset, op->sync ? RWF_DSYNC : 0);
    case LG_OP_FLUSH:
        return fdatasync(fd);
    default:
        return fallocate(fd, fallocate_mode(op), offset, (off_t)op->range.length);
    }
}

static void work(void *op, void *io)
{
    ssize_t result = TEMP_FAILURE_RETRY(run_blocking(((struct file_io *)io)->fd, op, 0));

    complete(op, result < 0 ? -errno : result);
}

static off_t seek(void *io, off_t offset, int whence)
{
    return lseek(((struct file_io *)io)->fd, offset, whence);
}

static void map(struct lg_task *task)
{
    struct lg_op *op = lg_container_of(task, struct lg_op, engine_task);

    complete(op, map_by_seeking(op, seek, op->engine_data));
}

static void prepare(struct io_uring_sqe *sqe, int fd, const struct lg_op *op)
{
    switch (op->kind) {
    case LG_OP_READ:
        io_uring_prep_read(sqe, fd, op->buffer, op->range.length, op->range.offset);
        break;
    case LG_OP_WRITE:
        io_uring_prep_write(sqe, fd, op->buffer, op->range.length, op->range.offset);
        sqe->rw_flags = op->sync ? RWF_DSYNC : 0;
        break;
    case LG_OP_FLUSH:
        io_uring_prep_fsync(sqe, fd, IORING_FSYNC_DATASYNC);
        break;
    default:
        io_uring_prep_fallocate(sqe, fd, fallocate_mode(op), (off_t)op->range.offset,
                                (off_t)op->range.length);
    }
}

/* A null operation stops the reaper. */
static void ring_submit(struct file_io *io, struct lg_op *op)
{
    struct io_uring_sqe *sqe = io_uring_get_sqe(&io->ring);
    int result;

    if (op)
        prepare(sqe, io->fd, op);
    else
        io_uring_prep_nop(sqe);
    io_uring_sqe_set_data(sqe, op);
    io->handovers++;
    /* The entry cannot be taken back, and only a passing shortage of memory refuses it. */
    while ((result = io_uring_submit(&io->ring)) < 0) {
        if (result != -EINTR && result != -EAGAIN && result != -ENOMEM)
            g_error("io_uring refused an operation: %s", g_strerror(-result));
        g_usleep(1000);
    }
}

static void *reap(void *data)
{
    struct file_io *io = data;

    for (;;) {
        struct io_uring_cqe *cqe;

        if (io_uring_wait_cqe(&io->ring, &cqe) != 0)
            continue;

        struct lg_op *op = io_uring_cqe_get_data(cqe);
        int result = cqe->res;

        io_uring_cqe_seen(&io->ring, cqe);
        (void)atomic_load(&io->handovers);
        if (!op)
            return NULL;
        complete(op, result);
    }
}

static bool start_ring(struct file_io *io)
{
    /* Kernels before 5.6 have io_uring without these operations, and without the probe. */
    struct io_uring_probe *probe = io_uring_get_probe();
    bool usable = probe && io_uring_opcode_supported(probe, IORING_OP_FALLOCATE);

    io_uring_free_probe(probe);
    return usable && io_uring_queue_init(FILE_QUEUE_DEPTH, &io->ring, 0) == 0;
}

struct file_io *file_io_new(int fd)
{
    struct file_io *io = g_new0(struct file_io, 1);

    io->fd = fd;
    if (start_ring(io))
        io->reaper = g_thread_new("lungate-uring", reap, io);
    else
        io->workers = g_thread_pool_new(work, io, FALLBACK_THREADS, FALSE, NULL);
    return io;
}

void file_io_free(struct file_io *io)
{
    if (io->workers) {
        g_thread_pool_free(io->workers, FALSE, TRUE);
    } else {
        ring_submit(io, NULL);
        g_thread_join(io->reaper);
        io_uring_queue_exit(&io->ring);
    }
    g_free(io);
}

void file_io_submit(struct file_io *io, struct lg_op *op)
{
    if (op->kind == LG_OP_MAP) {
        op->engine_data = io;
        op->engine_task.run = map;
        lg_offload(&op->engine_task);
        return;
    }

    /* What the page cache holds needs no other thread. */
    ssize_t cached = op->kind == LG_OP_READ ? run_blocking(io->fd, op, RWF_NOWAIT) : 0;

    if (cached > 0)
        complete(op, cached);
    else if (io->workers)
        g_thread_pool_push(io->workers, op, NULL);
    else
        ring_submit(io, op);
}
