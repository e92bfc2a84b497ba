/* Moves whole volumes, many chunks at a time. Calls block, and end early on a signal. */
#pragma once

#include "block/tool/volume.h"

/* Writes zeros over all of it, durably. Unlike an engine's zeroing, that allocates everywhere. */
int stream_preallocate(struct volume *target, GError **error);

/*
 * Durably writes what is not zero in `source` to `target`, which is new and at least as large, and
 * counts those bytes. To verify is to read them back once all are written.
 */
int stream_copy(struct volume *source, struct volume *target, bool verify, uint64_t *copied,
                GError **error);
/* Reads the first `size` bytes of both. ERROR_MISMATCH names the first byte that differs. */
int stream_compare(struct volume *first, struct volume *second, uint64_t size, GError **error);
