/*
 * Operations straight on an open volume. A disk would not do: it needs the lock, lets go of it to
 * reconnect, and syncs every write. The main thread.
 */
#pragma once

#include "block/tool/volume.h"

struct io {
    struct volume *volume;
    struct lg_op op;
    struct lg_range left;
    bool busy;
    int result;                  /* once it is no longer busy: 0 or a negative errno */
    void (*done)(struct io *io); /* optional; called from io_turn() */
};

int io_init(GError **error);

/* A read or write goes on until it has moved the whole range. */
void io_start(struct io *io, struct volume *volume, enum lg_op_kind kind, struct lg_range range,
              void *buffer);
/* Waits briefly for operations to end. */
void io_turn(void);
/* The result of an operation that has ended, with words for it. */
int io_result(const struct io *io, GError **error);

/* Finds the extent at `offset`, and blocks. Other operations carry on meanwhile. */
int io_map(struct volume *volume, uint64_t offset, uint64_t *end, bool *hole, GError **error);
