#include "block/engines/rbd/rbd.h"

#include "block/base/loop.h"

/* Without an object map, each object in the range is a request to an OSD. */
#define SLOW_MAP_LIMIT LG_GIB
#define WRITE_SAME_UNIT 512

static void complete(struct lg_op *op, ssize_t result)
{
    /* librbd says EROFS when the lock is gone. */
    if (result < 0)
        result = result == -EROFS ? -ENOTCONN : ceph_result((int)result);
    else if (op->kind != LG_OP_READ && op->kind != LG_OP_MAP)
        result = (ssize_t)op->range.length;
    lg_op_complete(op, result);
}

static void completed(rbd_completion_t completion, void *op)
{
    ssize_t result = rbd_aio_get_return_value(completion);

    rbd_aio_release(completion);
    complete(op, result);
}

static int call_async(rbd_image_t image, struct lg_op *op, rbd_completion_t completion)
{
    struct lg_range range = op->range;

    switch (op->kind) {
    case LG_OP_READ:
        return rbd_aio_read(image, range.offset, range.length, op->buffer, completion);
    case LG_OP_WRITE:
        return rbd_aio_write(image, range.offset, range.length, op->buffer, completion);
    case LG_OP_FLUSH:
        return rbd_aio_flush(image, completion);
    case LG_OP_ZERO:
        /* librbd splits any other range, in a way that deadlocks with a snapshot being taken. */
        if ((range.offset | range.length) % WRITE_SAME_UNIT)
            return -EOPNOTSUPP;
        return rbd_aio_write_zeroes(image, range.offset, range.length, completion,
                                    RBD_WRITE_ZEROES_FLAG_THICK_PROVISION, 0);
    default:
        /* It frees what it can too, and unlike a discard it never skips an unaligned edge. */
        return rbd_aio_write_zeroes(image, range.offset, range.length, completion, 0, 0);
    }
}

struct first_extent {
    uint64_t data_end; /* of the data that begins where the range does */
    uint64_t hole_end; /* where the first data that does not continue it begins */
};

/* Extents come in order. */
static int note_extent(uint64_t offset, size_t length, int exists, void *data)
{
    struct first_extent *first = data;

    if (!exists)
        return 0;
    if (offset > first->data_end) {
        first->hole_end = MIN(first->hole_end, offset);
        return -ECANCELED;
    }
    first->data_end = MAX(first->data_end, offset + length);
    return 0;
}

static ssize_t map(const struct ceph_volume *ceph, rbd_image_t image, struct lg_op *op)
{
    uint64_t start = op->range.offset;
    uint64_t length =
        MIN(op->range.length, ceph->features & RBD_FEATURE_FAST_DIFF ? UINT64_MAX : SLOW_MAP_LIMIT);
    struct first_extent first = {start, start + length};
    int result = rbd_diff_iterate2(image, NULL, start, length, true, true, note_extent, &first);

    if (result < 0 && result != -ECANCELED)
        return result;
    op->hole = first.data_end == start;
    return (ssize_t)MIN(length, (op->hole ? first.hole_end : first.data_end) - start);
}

/* A new read-only handle has nothing cached, and never asks for the lock. */
static void run_blocking(struct lg_task *task)
{
    struct lg_op *op = lg_container_of(task, struct lg_op, engine_task);
    struct ceph_volume *ceph = op->engine_data;
    rbd_image_t image = ceph->image;
    ssize_t result = 0;

    if (!ceph->locked && !ceph->address->snapshot)
        result = rbd_open_read_only(ceph->pool.context, ceph->address->volume, &image, NULL);
    if (result == 0) {
        result = op->kind == LG_OP_MAP
                     ? map(ceph, image, op)
                     : rbd_read(image, op->range.offset, op->range.length, op->buffer);
        if (image != ceph->image)
            rbd_close(image);
    }
    complete(op, result);
}

void ceph_submit(struct lg_volume *volume, struct lg_op *op)
{
    struct ceph_volume *ceph = ceph_of(volume);
    rbd_completion_t completion;

    if (op->kind == LG_OP_MAP ||
        (op->kind == LG_OP_READ && ceph->reads_need_lock && !ceph->locked)) {
        op->engine_data = ceph;
        op->engine_task.run = run_blocking;
        lg_offload(&op->engine_task);
        return;
    }
    rbd_aio_create_completion(op, completed, &completion);

    int result = call_async(ceph->image, op, completion);

    if (result < 0) {
        rbd_aio_release(completion);
        complete(op, result);
    }
}
