#include "block/io/streams.h"

#include "block/base/host.h"

#include <glib.h>

#define MIN_WINDOW (32 * LG_KIB)
#define MAX_WINDOW (2 * LG_MIB)
#define READS_TO_CONVINCE 3
/* Queues reorder a stream by about this many requests. */
#define REORDERING 16
#define STREAM_LIFE (2 * LG_SECOND)

/* How well the read continues the stream: 0 if not at all. A proven stream beats any other. */
static uint64_t fit(const struct lg_stream *stream, struct lg_range read)
{
    uint64_t next = lg_range_end(stream->span);
    uint64_t distance = read.offset > next ? read.offset - next : next - read.offset;
    uint64_t reach = REORDERING * read.length;

    if (distance >= reach || !stream->reads)
        return 0;
    return (stream->window ? 2 * reach : reach) - distance;
}

/* Random reads take each other's places, and not those of live streams. */
static int64_t worth(const struct lg_stream *stream)
{
    return stream->time + (stream->window ? STREAM_LIFE : 0);
}

struct lg_stream *lg_streams_follow(struct lg_streams *streams, struct lg_range read, int64_t now)
{
    struct lg_stream *nearest = NULL, *least = streams->table;
    uint64_t best_fit = 0;

    for (struct lg_stream *stream = least; stream < streams->table + LG_STREAMS; stream++) {
        if (fit(stream, read) > best_fit) {
            best_fit = fit(stream, read);
            nearest = stream;
        }
        if (worth(stream) < worth(least))
            least = stream;
    }
    if (!nearest) {
        *least = (struct lg_stream){.span = read, .bytes = read.length, .reads = 1, .time = now};
        return NULL;
    }
    nearest->span = lg_range_union(nearest->span, read);
    nearest->bytes += read.length;
    nearest->reads = MIN(nearest->reads + 1, READS_TO_CONVINCE);
    nearest->time = now;
    /* Random reads that happen to fall near each other leave most of their span unread. */
    uint64_t least_read = nearest->span.length / 4 * (nearest->window ? 1 : 3);

    if (nearest->reads < READS_TO_CONVINCE || nearest->bytes < least_read) {
        nearest->window = 0;
        return NULL;
    }
    nearest->window = nearest->window ?: CLAMP(4 * read.length, MIN_WINDOW, MAX_WINDOW);
    return nearest;
}

struct lg_range lg_stream_predict(struct lg_stream *stream)
{
    uint64_t next = lg_range_end(stream->span);
    uint64_t start = MAX(stream->ahead, next) / (4 * LG_KIB) * (4 * LG_KIB);
    uint64_t step = MIN(stream->window / 2, LG_MAX_PREDICTION);

    if (start + step > next + stream->window)
        return (struct lg_range){start, 0};
    stream->ahead = start + step;
    /* Never further ahead than a few times what it has read, which bounds the waste. */
    if (stream->window <= 2 * stream->bytes)
        stream->window = MIN(2 * stream->window, MAX_WINDOW);
    return (struct lg_range){start, step};
}

void lg_stream_missed(struct lg_stream *stream, struct lg_range read)
{
    if (lg_range_end(read) <= stream->ahead)
        stream->window = MAX(stream->window / 2, MIN_WINDOW);
}
