#include "block/tool/io.h"

#include "block/base/loop.h"
#include "block/base/memory.h"
#include "block/tool/watchdog.h"

#include <inttypes.h>

#define TURN (100 * LG_MILLISECOND)

static struct lg_loop loop;

static void log_message(struct lg_host *host G_GNUC_UNUSED, enum lg_log_level level G_GNUC_UNUSED,
                        const char *message)
{
    g_printerr("lungate-volume: %s\n", message);
}

int io_init(GError **error)
{
    int result = lg_loop_init(&loop);

    loop.host.log = log_message;
    return result ? lg_fail_errno(error, -result, "cannot make an event loop") : 0;
}

void io_turn(void)
{
    lg_loop_turn(&loop, -1, lg_now() + TURN);
}

static void send_rest(struct io *io)
{
    struct lg_volume *handle = io->volume->handle;

    io->op.range = io->left;
    if (io->op.buffer)
        io->op.range.length = MIN(io->left.length, handle->abilities.max_transfer);
    handle->engine->submit(handle, &io->op);
}

static void completed(struct lg_task *task)
{
    struct io *io = lg_container_of(task, struct io, op.completion);
    int64_t result = io->op.result;

    if (result == 0 && io->op.kind != LG_OP_FLUSH)
        result = -EIO; /* the volume has become shorter */
    if (result >= 0) {
        watchdog_feed();
        io->left.offset += result;
        io->left.length -= result;
        if (io->op.buffer && io->left.length) {
            io->op.buffer = (char *)io->op.buffer + result;
            send_rest(io);
            return;
        }
    }
    io->busy = false;
    io->result = (int)MIN(result, 0);
    if (io->done)
        io->done(io);
}

void io_start(struct io *io, struct volume *volume, enum lg_op_kind kind, struct lg_range range,
              void *buffer)
{
    io->volume = volume;
    io->op = (struct lg_op){
        .kind = kind, .buffer = buffer, .host = &loop.host, .completion.run = completed};
    io->left = range;
    io->busy = true;
    send_rest(io);
}

int io_result(const struct io *io, GError **error)
{
    static const char *const verbs[] = {
        [LG_OP_READ] = "read", [LG_OP_WRITE] = "write", [LG_OP_MAP] = "look for holes"};
    const char *location = io->volume->address->location;

    if (!io->result)
        return 0;
    if (io->result == -ENOTCONN)
        return lg_fail(error, ENOTCONN, "%s: lost the connection to the store", location);
    if (io->op.kind == LG_OP_FLUSH)
        return lg_fail_errno(error, -io->result, "%s: cannot sync", location);
    return lg_fail_errno(error, -io->result, "%s: cannot %s at byte %" PRIu64, location,
                         verbs[io->op.kind], io->left.offset);
}

int io_map(struct volume *volume, uint64_t offset, uint64_t *end, bool *hole, GError **error)
{
    struct io io = {0};

    io_start(&io, volume, LG_OP_MAP, (struct lg_range){offset, volume->size - offset}, NULL);
    while (io.busy)
        io_turn();
    *end = io.left.offset;
    *hole = io.op.hole;
    return io_result(&io, error);
}
