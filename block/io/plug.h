/*
 * A host that streams writes sends a new one for each that is answered. The first few of those are
 * worth holding back for the rest, or the stream splits into batches that stay small for ever.
 * Linux's block layer calls such holding plugging. Plain values; the disk's thread.
 */
#pragma once

#include "block/base/bytes.h"

#define LG_PLUGGED_STREAMS 4

/* Zero it to start. */
struct lg_plug {
    struct lg_plugged_stream {
        struct lg_range reach; /* where the stream's next writes should fall */
        unsigned missing;
        int64_t deadline;
    } streams[LG_PLUGGED_STREAMS];
    unsigned next;
};

/* So many writes, which went to the engine as this range, have just been answered. */
void lg_plug_stream(struct lg_plug *plug, struct lg_range range, unsigned count, int64_t now,
                    int64_t engine_time);
void lg_plug_note_write(struct lg_plug *plug, struct lg_range range, int64_t now);
/* Until when writes to this range should wait for more; 0 if they should not. */
int64_t lg_plug_end(struct lg_plug *plug, struct lg_range range, int64_t now);
