/* Asynchronous I/O on one open file: io_uring, or threads where the kernel forbids that. */
#pragma once

#include "block/engines/engine.h"

#define FILE_QUEUE_DEPTH 128

/* The descriptor stays the caller's, and outlives the result. */
struct file_io *file_io_new(int fd);
/* No operation is outstanding. */
void file_io_free(struct file_io *io);
/* One thread at a time. */
void file_io_submit(struct file_io *io, struct lg_op *op);
