#include "block/io/plug.h"

#include "block/base/host.h"
#include "block/request.h"

/* What a host that sends no more can lose: this part of a write's time in the engine. */
#define PATIENCE_DIVISOR 4
#define MAX_PATIENCE (2 * LG_MILLISECOND)
/* Other batches of the stream may lie between, in the engine or waiting. */
#define REACH 4
/* As many writes again would not fit in its batch. */
#define LARGE_ENOUGH (LG_MAX_MERGED_TRANSFER / 2)

void lg_plug_stream(struct lg_plug *plug, struct lg_range range, unsigned count, int64_t now,
                    int64_t engine_time)
{
    /* A write that merged with nothing shows no stream. */
    if (count < 2 || range.length > LARGE_ENOUGH)
        return;
    plug->streams[plug->next++ % LG_PLUGGED_STREAMS] = (struct lg_plugged_stream){
        .reach = {lg_range_end(range), REACH * range.length},
        .missing = count,
        .deadline = now + MIN(engine_time / PATIENCE_DIVISOR, MAX_PATIENCE),
    };
}

/* The stream that is waiting for a write to this range; NULL if none is. */
static struct lg_plugged_stream *find_stream(struct lg_plug *plug, struct lg_range range,
                                             int64_t now)
{
    for (unsigned i = 0; i < LG_PLUGGED_STREAMS; i++) {
        struct lg_plugged_stream *stream = &plug->streams[i];

        if (stream->missing && now < stream->deadline && lg_ranges_overlap(stream->reach, range))
            return stream;
    }
    return NULL;
}

void lg_plug_note_write(struct lg_plug *plug, struct lg_range range, int64_t now)
{
    struct lg_plugged_stream *stream = find_stream(plug, range, now);

    if (stream)
        stream->missing--;
}

int64_t lg_plug_end(struct lg_plug *plug, struct lg_range range, int64_t now)
{
    const struct lg_plugged_stream *stream = find_stream(plug, range, now);

    return stream && range.length <= LARGE_ENOUGH ? stream->deadline : 0;
}
