#include "block/anticipation.h"

#include "block/host.h"

#include <glib.h>

/* What a host that sends no more can lose: this part of a write's time in the engine. */
#define PATIENCE_DIVISOR 4
#define MAX_PATIENCE (2 * LG_MILLISECOND)
/* Other batches of the stream may lie between, in the engine or waiting. */
#define REACH 4
/* Beyond this an engine's cost is in the bytes. */
#define LARGE_ENOUGH (512 * LG_KIB)

void lg_anticipate(struct lg_anticipation *anticipation, struct lg_range range, unsigned count,
                   int64_t now, int64_t engine_time)
{
    /* A write that merged with nothing shows no stream. */
    if (count < 2 || range.length > LARGE_ENOUGH)
        return;
    anticipation->streams[anticipation->next++ % LG_ANTICIPATED_STREAMS] = (struct lg_anticipated){
        .reach = {lg_range_end(range), REACH * range.length},
        .missing = count,
        .deadline = now + MIN(engine_time / PATIENCE_DIVISOR, MAX_PATIENCE),
    };
}

static bool awaits(const struct lg_anticipated *stream, struct lg_range range, int64_t now)
{
    return stream->missing && now < stream->deadline && lg_ranges_overlap(stream->reach, range);
}

void lg_anticipation_note_write(struct lg_anticipation *anticipation, struct lg_range range,
                                int64_t now)
{
    for (unsigned i = 0; i < LG_ANTICIPATED_STREAMS; i++) {
        if (awaits(&anticipation->streams[i], range, now)) {
            anticipation->streams[i].missing--;
            return;
        }
    }
}

int64_t lg_anticipation_end(const struct lg_anticipation *anticipation, struct lg_range range,
                            int64_t now)
{
    for (unsigned i = 0; i < LG_ANTICIPATED_STREAMS && range.length <= LARGE_ENOUGH; i++) {
        if (awaits(&anticipation->streams[i], range, now))
            return anticipation->streams[i].deadline;
    }
    return 0;
}
