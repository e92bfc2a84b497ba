#include "block/transfer.h"

#include <string.h>

static void end(struct lg_batch *batch, int result)
{
    struct lg_transfers *transfers = batch->transfers;

    lg_free(batch->buffer);
    if (batch->op.sync) {
        transfers->syncing = false;
        transfers->sync_failures += result != 0;
    }
    transfers->writer_count -= lg_kind_writes(batch->kind);
    transfers->ended(transfers, batch, result);
}

static void send_rest(struct lg_batch *batch)
{
    struct lg_volume *volume = batch->transfers->volume;
    struct lg_op *op = &batch->op;

    op->range.offset = batch->range.offset + batch->progress;
    op->range.length = batch->range.length - batch->progress;
    if (batch->buffer) {
        op->range.length = MIN(op->range.length, volume->abilities.max_transfer);
        op->buffer = (char *)batch->buffer + (batch->writing_zeros ? 0 : batch->progress);
    }
    volume->engine->submit(volume, op);
}

/* Once its requests have been given up, nothing more of a batch may be sent. */
static void send_more(struct lg_batch *batch)
{
    if (g_queue_is_empty(&batch->members))
        end(batch, -ECANCELED);
    else
        send_rest(batch);
}

static void write_zeros_instead(struct lg_batch *batch)
{
    size_t size = MIN(batch->range.length, batch->transfers->volume->abilities.max_transfer);

    batch->buffer = memset(lg_alloc(size), 0, size);
    batch->writing_zeros = true;
    batch->op.kind = LG_OP_WRITE;
    send_more(batch);
}

static char *member_data(const struct lg_batch *batch, const struct lg_request *member)
{
    return (char *)batch->buffer + (member->range.offset - batch->range.offset);
}

static void transferred(struct lg_batch *batch)
{
    struct lg_transfers *transfers = batch->transfers;

    if (batch->kind == LG_READ) {
        for (GList *link = batch->members.head; link; link = link->next) {
            struct lg_request *member = link->data;

            lg_scatter(member->data, 0, member_data(batch, member), member->range.length);
        }
        end(batch, 0);
    } else if (batch->op.sync || transfers->volume->abilities.sync == LG_SYNC_ALWAYS) {
        end(batch, 0);
    } else {
        batch->sync_link.data = batch;
        g_queue_push_tail_link(&transfers->unflushed, &batch->sync_link);
    }
}

static void mapped(struct lg_batch *batch, uint64_t length)
{
    struct lg_request *request = g_queue_peek_head(&batch->members);

    if (request) {
        request->extent_length = length;
        request->extent_is_hole = batch->op.hole;
    }
    end(batch, 0);
}

static void op_completed(struct lg_task *task)
{
    struct lg_batch *batch = lg_container_of(task, struct lg_batch, op.completion);
    int64_t result = batch->op.result;

    if (batch->kind == LG_MAP && result > 0) {
        mapped(batch, result);
    } else if (result == -EOPNOTSUPP && lg_kind_writes(batch->kind) && !batch->buffer) {
        write_zeros_instead(batch);
    } else if (result <= 0) {
        /* No progress at all: the volume has become shorter than the disk. */
        end(batch, result ? (int)result : -EIO);
    } else if ((batch->progress += result) == batch->range.length) {
        transferred(batch);
    } else {
        send_more(batch);
    }
}

void lg_transfer_start(struct lg_transfers *transfers, struct lg_batch *batch)
{
    static const enum lg_op_kind op_kinds[] = {
        [LG_READ] = LG_OP_READ,       [LG_WRITE] = LG_OP_WRITE, [LG_ZERO] = LG_OP_ZERO,
        [LG_DISCARD] = LG_OP_DISCARD, [LG_MAP] = LG_OP_MAP,
    };

    batch->transfers = transfers;
    batch->sync_failures = transfers->sync_failures;
    batch->op = (struct lg_op){
        .kind = op_kinds[batch->kind],
        .host = transfers->host,
        .completion.run = op_completed,
    };
    transfers->writer_count += lg_kind_writes(batch->kind);
    if (lg_kind_moves_data(batch->kind))
        batch->buffer = lg_alloc(batch->range.length);
    if (batch->kind == LG_WRITE) {
        /* A write on its own saves a round trip by syncing itself. Several share a flush. */
        batch->op.sync =
            transfers->volume->abilities.sync == LG_SYNC_PER_WRITE && transfers->writer_count == 1;
        transfers->syncing |= batch->op.sync;
        /* In arrival order, so that where members overlap the later one wins. */
        for (GList *link = batch->members.head; link; link = link->next) {
            struct lg_request *member = link->data;

            lg_gather(member_data(batch, member), member->data, 0, member->range.length);
        }
    }
    send_rest(batch);
}

static void flush_completed(struct lg_task *task)
{
    struct lg_transfers *transfers = lg_container_of(task, struct lg_transfers, flush.completion);
    int result = (int)transfers->flush.result;

    transfers->syncing = false;
    transfers->sync_failures += result != 0;
    for (struct lg_batch *batch; (batch = lg_list_pop(&transfers->flushing));) {
        if (result || batch->sync_failures == transfers->sync_failures) {
            end(batch, result);
            continue;
        }
        /* An earlier sync failed while this was under way, and may have been about this. */
        batch->sync_failures = transfers->sync_failures;
        batch->progress = 0;
        send_more(batch);
    }
}

void lg_transfers_flush(struct lg_transfers *transfers)
{
    if (g_queue_is_empty(&transfers->unflushed) || transfers->syncing)
        return;
    transfers->syncing = true;
    transfers->flushing = transfers->unflushed;
    g_queue_init(&transfers->unflushed);
    transfers->flush = (struct lg_op){
        .kind = LG_OP_FLUSH,
        .host = transfers->host,
        .completion.run = flush_completed,
    };
    transfers->volume->engine->submit(transfers->volume, &transfers->flush);
}
