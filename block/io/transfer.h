/*
 * Carries started batches through an engine, and makes up for what the engine lacks: short
 * transfers are continued, zeroing is emulated, and writes are made durable. The disk's thread.
 *
 * The engine sees a batch's own buffer, or a request's that can be revoked. So a request can
 * be answered at its deadline, and its memory reused, however long the engine keeps the operation.
 */
#pragma once

#include "block/io/loss.h"
#include "block/io/queue.h"
#include "block/io/zero_copy.h"

struct lg_transfers {
    struct lg_host *host;
    struct lg_volume *volume;       /* may change only while no batch is started */
    struct lg_zero_copy *zero_copy; /* NULL: nothing is borrowed */
    /* Every started batch ends here, once: durable if it must be, in its members if it read. */
    void (*ended)(struct lg_transfers *transfers, struct lg_batch *batch, int result);

    bool write_back; /* only forced writes, and flushes, make writes durable */

    bool dirty;          /* a write has been acknowledged that no flush has covered */
    struct lg_loss loss; /* a sync failed while there was one; the disk tells the hosts */
    bool dirtied_since_flush;
    unsigned writer_count;
    GQueue unflushed; /* written, and waiting for the next flush to begin */
    GQueue flushing;  /* covered by the flush that is under way */
    struct lg_op flush;
    /*
     * A file system reports lost data once, to whichever sync asks first. So a sync that succeeds
     * counts only when those that ran beside it have succeeded too, and when one fails, the writes
     * that were under way are made again.
     */
    unsigned syncing; /* a bit for each sync that is under way */
    GQueue synced;    /* waiting for the syncs in their `concurrent_syncs` */
    unsigned sync_failures;
};

void lg_transfer_start(struct lg_transfers *transfers, struct lg_batch *batch);
/* Call it for a started batch whose requests have been given up, before they are answered. */
void lg_transfer_abandon(struct lg_batch *batch);
/* Begins a flush if one is due. Called when a round of completions ends, so that they share it. */
void lg_transfers_flush(struct lg_transfers *transfers);
