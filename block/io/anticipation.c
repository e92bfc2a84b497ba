#include "block/io/anticipation.h"

#include "block/base/host.h"
#include "block/request.h"

/* What a host that sends no more can lose: this part of a write's time in the engine. */
#define PATIENCE_DIVISOR 4
#define MAX_PATIENCE (2 * LG_MILLISECOND)
/* Other batches of the stream may lie between, in the engine or waiting. */
#define REACH 4
/* As many writes again would not fit in its batch. */
#define LARGE_ENOUGH (LG_MAX_MERGED_TRANSFER / 2)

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

/* The stream that is waiting for a write to this range; NULL if none is. */
static struct lg_anticipated *find_stream(struct lg_anticipation *anticipation,
                                          struct lg_range range, int64_t now)
{
    for (unsigned i = 0; i < LG_ANTICIPATED_STREAMS; i++) {
        struct lg_anticipated *stream = &anticipation->streams[i];

        if (stream->missing && now < stream->deadline && lg_ranges_overlap(stream->reach, range))
            return stream;
    }
    return NULL;
}

void lg_anticipation_note_write(struct lg_anticipation *anticipation, struct lg_range range,
                                int64_t now)
{
    struct lg_anticipated *stream = find_stream(anticipation, range, now);

    if (stream)
        stream->missing--;
}

int64_t lg_anticipation_end(struct lg_anticipation *anticipation, struct lg_range range,
                            int64_t now)
{
    const struct lg_anticipated *stream = find_stream(anticipation, range, now);

    return stream && range.length <= LARGE_ENOUGH ? stream->deadline : 0;
}
