#include "block/io/transfer.h"

#include <string.h>

#define MAX_SMALL_SELF_SYNCING 8
#define LARGE_WRITE (64 * LG_KIB)
#define FLUSH_BIT 1U

static void fail(struct lg_batch *batch, int result);

static void end(struct lg_batch *batch, int result)
{
    struct lg_transfers *transfers = batch->transfers;
    void *buffer = batch->buffer;
    bool borrowed = batch->borrowed;

    transfers->writer_count -= lg_kind_writes(batch->kind);
    transfers->ended(transfers, batch, result);
    if (borrowed)
        lg_zero_copy_unmap(transfers->zero_copy);
    else
        lg_free(buffer);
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
        fail(batch, -ECANCELED);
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

static void enlist(GQueue *list, struct lg_batch *batch)
{
    batch->sync_link.data = batch;
    g_queue_push_tail_link(list, &batch->sync_link);
}

/*
 * A write that syncs itself saves a round trip, and writes that share a flush spare the servers'
 * disks. Sharing wins only for many small ones: a large write's sync is mostly its own data.
 */
static bool gains_by_sharing_a_flush(const struct lg_batch *batch)
{
    return batch->range.length < LARGE_WRITE &&
           batch->transfers->writer_count > MAX_SMALL_SELF_SYNCING;
}

static void begin_writing(struct lg_batch *batch)
{
    struct lg_transfers *transfers = batch->transfers;
    unsigned free_bits = ~(transfers->syncing | FLUSH_BIT);

    batch->progress = 0;
    batch->op.kind = LG_OP_WRITE;
    batch->op.sync = batch->must_sync && transfers->volume->abilities.sync == LG_SYNC_PER_WRITE &&
                     free_bits && !gains_by_sharing_a_flush(batch);
    if (batch->op.sync) {
        batch->sync_bit = 1U << __builtin_ctz(free_bits);
        transfers->syncing |= batch->sync_bit;
    }
    send_rest(batch);
}

/* Its own sync and all that ran beside it have ended. */
static void judge(struct lg_batch *batch)
{
    struct lg_transfers *transfers = batch->transfers;

    if (batch->kind == LG_FLUSH || batch->sync_failures == transfers->sync_failures) {
        end(batch, 0);
    } else {
        batch->sync_failures = transfers->sync_failures;
        batch->progress = 0;
        batch->op.sync = false;
        send_more(batch);
    }
}

static void await_concurrent_syncs(struct lg_batch *batch)
{
    batch->concurrent_syncs = batch->transfers->syncing;
    enlist(&batch->transfers->synced, batch);
}

static void sync_ended(struct lg_transfers *transfers, unsigned bit, int result)
{
    transfers->syncing &= ~bit;
    transfers->sync_failures += result != 0;
    /* A lost connection loses nothing: the next flush still finds the data on the servers. */
    if (result && result != -ENOTCONN && transfers->write_back &&
        (transfers->dirty || transfers->synced.length))
        lg_loss_note(&transfers->loss);
    for (GList *link = transfers->synced.head, *next; link; link = next) {
        struct lg_batch *batch = link->data;

        next = link->next;
        if (!(batch->concurrent_syncs &= ~bit)) {
            g_queue_unlink(&transfers->synced, link);
            judge(batch);
        }
    }
}

static void fail(struct lg_batch *batch, int result)
{
    struct lg_transfers *transfers = batch->transfers;
    unsigned bit = batch->op.sync ? batch->sync_bit : 0;

    end(batch, result);
    if (bit)
        sync_ended(transfers, bit, result == -ECANCELED ? 0 : result);
}

/* A lone read whose buffer is in one piece needs no copy. */
static void find_buffer(struct lg_batch *batch)
{
    struct lg_transfers *transfers = batch->transfers;
    const struct lg_request *first = g_queue_peek_head(&batch->members);

    batch->buffer = NULL;
    if (batch->kind == LG_READ && batch->members.length == 1 && first->data.count == 1 &&
        transfers->zero_copy && transfers->volume->abilities.can_borrow)
        batch->buffer = lg_zero_copy_map(transfers->zero_copy, first->data.parts->iov_base);
    batch->borrowed = batch->buffer != NULL;
    if (!batch->borrowed)
        batch->buffer = lg_alloc(batch->range.length);
}

void lg_transfer_abandon(struct lg_batch *batch)
{
    if (batch->borrowed)
        lg_zero_copy_revoke(batch->transfers->zero_copy);
}

/* Its buffer was revoked for another batch's sake, and the data went nowhere. */
static void read_again(struct lg_batch *batch)
{
    lg_zero_copy_unmap(batch->transfers->zero_copy);
    find_buffer(batch);
    batch->progress = 0;
    send_rest(batch);
}

static void was_read(struct lg_batch *batch)
{
    struct lg_request *first = g_queue_peek_head(&batch->members);

    if (batch->borrowed) {
        if (first && batch->transfers->zero_copy->revoked)
            read_again(batch);
        else
            end(batch, first ? 0 : -ECANCELED);
        return;
    }
    if (batch->kind == LG_UPDATE) {
        if (first && first->modify(first, batch->buffer))
            begin_writing(batch);
        else
            end(batch, -ECANCELED);
        return;
    }
    for (GList *link = batch->members.head; link; link = link->next) {
        struct lg_request *member = link->data;

        lg_scatter(member->data, 0, member_data(batch, member), member->range.length);
    }
    end(batch, 0);
}

static void transferred(struct lg_batch *batch)
{
    struct lg_transfers *transfers = batch->transfers;

    if (batch->op.kind == LG_OP_READ) {
        was_read(batch);
    } else if (batch->op.sync) {
        await_concurrent_syncs(batch);
        sync_ended(transfers, batch->sync_bit, 0);
    } else if (transfers->volume->abilities.sync == LG_SYNC_ALWAYS) {
        end(batch, 0);
    } else if (batch->must_sync) {
        enlist(&transfers->unflushed, batch);
    } else {
        transfers->dirty = transfers->dirtied_since_flush = true;
        end(batch, 0);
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
        fail(batch, result ? (int)result : -EIO);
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
        [LG_DISCARD] = LG_OP_DISCARD, [LG_UPDATE] = LG_OP_READ, [LG_FLUSH] = LG_OP_FLUSH,
        [LG_MAP] = LG_OP_MAP,
    };

    batch->transfers = transfers;
    batch->sync_failures = transfers->sync_failures;
    /* Where a write cannot sync itself, a flush may cover only this client's writes. */
    batch->must_sync =
        !transfers->write_back || transfers->volume->abilities.sync == LG_SYNC_BY_FLUSH;
    batch->op = (struct lg_op){
        .kind = op_kinds[batch->kind],
        .host = transfers->host,
        .completion.run = op_completed,
    };
    transfers->writer_count += lg_kind_writes(batch->kind);
    if (lg_kind_moves_data(batch->kind))
        find_buffer(batch);
    /* In arrival order, so that where writes overlap the later one wins. */
    for (GList *link = batch->members.head; link; link = link->next) {
        struct lg_request *member = link->data;

        batch->must_sync |= member->force;
        if (batch->kind == LG_WRITE)
            lg_gather(member_data(batch, member), member->data, 0, member->range.length);
    }
    if (batch->kind == LG_WRITE)
        begin_writing(batch);
    else if (batch->kind == LG_FLUSH)
        enlist(&transfers->unflushed, batch);
    else
        send_rest(batch);
}

static void flush_completed(struct lg_task *task)
{
    struct lg_transfers *transfers = lg_container_of(task, struct lg_transfers, flush.completion);
    int result = (int)transfers->flush.result;

    for (struct lg_batch *batch; (batch = lg_list_pop(&transfers->flushing));) {
        if (result)
            end(batch, result);
        else
            await_concurrent_syncs(batch);
    }
    sync_ended(transfers, FLUSH_BIT, result);
    /* What a failed flush has lost, no later one brings back. */
    if (result != -ENOTCONN)
        transfers->dirty = transfers->dirtied_since_flush;
}

/* A flush that nobody awaits could hang in turn, and keep a sick gateway on its lock. */
static void drop_unawaited(struct lg_transfers *transfers)
{
    for (struct lg_batch *batch;
         (batch = g_queue_peek_head(&transfers->unflushed)) && g_queue_is_empty(&batch->members);)
        end(lg_list_pop(&transfers->unflushed), -ECANCELED);
}

void lg_transfers_flush(struct lg_transfers *transfers)
{
    if (transfers->syncing & FLUSH_BIT)
        return;
    drop_unawaited(transfers);
    if (g_queue_is_empty(&transfers->unflushed))
        return;
    transfers->syncing |= FLUSH_BIT;
    transfers->dirtied_since_flush = false;
    transfers->flushing = transfers->unflushed;
    g_queue_init(&transfers->unflushed);
    transfers->flush = (struct lg_op){
        .kind = LG_OP_FLUSH,
        .host = transfers->host,
        .completion.run = flush_completed,
    };
    transfers->volume->engine->submit(transfers->volume, &transfers->flush);
}
