#include "block/tool/stream.h"

#include "block/base/memory.h"
#include "block/tool/io.h"
#include "block/tool/progress.h"
#include "block/tool/report.h"
#include "block/tool/watchdog.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#define CHUNK LG_MIB
#define LANES 16
/* Syncing as we go keeps the store's disks busy, and leaves little for the end. */
#define FLUSH_INTERVAL (32 * LG_MIB)

/*
 * Carries one chunk at a time: a read, then a write for each run of blocks that are not zero. In a
 * comparison, a second read takes the place of the writes.
 */
struct lane {
    struct io io;
    struct stream *stream;
    char *buffer;
    char *other_buffer;
    struct lg_range chunk;
    uint64_t position;   /* within the chunk */
    uint64_t run_length; /* of the write in progress */
};

/* The last answer from a volume's map. */
struct extent {
    uint64_t end;
    bool hole;
};

struct stream {
    uint64_t size;        /* a comparison cuts it short at each difference */
    struct volume *shape; /* gives the holes to skip; NULL if there is no source */
    struct volume *from;  /* NULL: zeros, which are written */
    struct volume *to;    /* NULL: only read */
    struct volume *other; /* is compared with `from`; may be NULL */
    uint64_t block_size;  /* the least that is skipped for being zero */
    bool wants_digest;

    /* A sum over the blocks that are not zero, so neither their order nor the map matters. */
    uint64_t digest;
    uint64_t written;
    uint64_t flushed;
    struct io flush;
    struct lane lanes[LANES];
    unsigned lane_count;
    GError *error; /* the first */
};

static GError **first_error(struct stream *stream)
{
    return stream->error ? NULL : &stream->error;
}

static bool has_stopped(struct stream *stream)
{
    return stream->error || watchdog_check_signals(&stream->error);
}

static void flush_done(struct io *io)
{
    io_result(io, first_error(lg_container_of(io, struct stream, flush)));
}

static void start_flush(struct stream *stream)
{
    stream->flushed = stream->written;
    if (stream->to->handle->abilities.sync != LG_SYNC_ALWAYS)
        io_start(&stream->flush, stream->to, LG_OP_FLUSH, (struct lg_range){0}, NULL);
}

/* Moves past the blocks that are zero, or past those that are not. */
static void pass_blocks(struct lane *lane, bool zero)
{
    struct stream *stream = lane->stream;

    while (lane->position < lane->chunk.length) {
        const char *block = lane->buffer + lane->position;
        size_t length = MIN(stream->block_size, lane->chunk.length - lane->position);

        if ((stream->from && lg_is_zero(block, length)) != zero)
            return;
        if (!zero && stream->wants_digest)
            stream->digest += XXH64(block, length, lane->chunk.offset + lane->position);
        lane->position += length;
    }
}

static void write_next_run(struct lane *lane)
{
    lane->run_length = 0;
    while (lane->position < lane->chunk.length && !lane->run_length) {
        pass_blocks(lane, true);

        uint64_t start = lane->position;

        pass_blocks(lane, false);
        lane->run_length = lane->stream->to ? lane->position - start : 0;
        if (lane->run_length)
            io_start(&lane->io, lane->stream->to, LG_OP_WRITE,
                     (struct lg_range){lane->chunk.offset + start, lane->run_length},
                     lane->buffer + start);
    }
}

static void compare_chunk(struct lane *lane)
{
    struct stream *stream = lane->stream;
    uint64_t same = 0;

    if (lane->io.volume != stream->other) {
        io_start(&lane->io, stream->other, LG_OP_READ, lane->chunk, lane->other_buffer);
        return;
    }
    if (memcmp(lane->buffer, lane->other_buffer, lane->chunk.length) == 0)
        return;
    while (lane->buffer[same] == lane->other_buffer[same])
        same++;
    stream->size = MIN(stream->size, lane->chunk.offset + same);
}

static void lane_done(struct io *io)
{
    struct lane *lane = lg_container_of(io, struct lane, io);
    struct stream *stream = lane->stream;

    if (io_result(io, first_error(stream)) || has_stopped(stream))
        return;
    if (stream->other) {
        compare_chunk(lane);
        return;
    }
    stream->written += lane->run_length;
    if (!stream->flush.busy && stream->written - stream->flushed >= FLUSH_INTERVAL)
        start_flush(stream);
    write_next_run(lane);
}

static struct lane *await_lane(struct stream *stream)
{
    for (; !has_stopped(stream); io_turn()) {
        for (unsigned i = 0; i < stream->lane_count; i++) {
            if (!stream->lanes[i].io.busy)
                return &stream->lanes[i];
        }
    }
    return NULL;
}

/* Sends chunks until `end` is covered, and returns where the last of them ends. */
static uint64_t send_chunks(struct stream *stream, uint64_t offset, uint64_t end)
{
    for (struct lane *lane; offset < end && (lane = await_lane(stream)) && offset < stream->size;) {
        uint64_t length = MIN(CHUNK - offset % CHUNK, stream->size - offset);

        lane->chunk = (struct lg_range){offset, length};
        lane->position = 0;
        if (stream->from)
            io_start(&lane->io, stream->from, LG_OP_READ, lane->chunk, lane->buffer);
        else
            write_next_run(lane);
        progress_show(offset);
        offset += length;
    }
    return offset;
}

static int follow_map(struct volume *volume, uint64_t offset, struct extent *extent, GError **error)
{
    if (!volume || offset < extent->end)
        return 0;
    return io_map(volume, offset, &extent->end, &extent->hole, error);
}

static void send_all(struct stream *stream)
{
    /* With no source nothing is skipped, and with no other volume the source alone decides. */
    struct extent own = {.end = stream->shape ? 0 : UINT64_MAX, .hole = false};
    struct extent other = {.end = stream->other ? 0 : UINT64_MAX, .hole = true};

    for (uint64_t offset = 0; offset < stream->size && !has_stopped(stream);) {
        g_autoptr(GError) error = NULL;

        if (follow_map(stream->shape, offset, &own, &error) ||
            follow_map(stream->other, offset, &other, &error)) {
            g_propagate_error(first_error(stream), g_steal_pointer(&error));
            return;
        }

        uint64_t end = MIN(own.end, other.end);
        uint64_t whole_blocks_end = end - end % stream->block_size;

        if (own.hole && other.hole && whole_blocks_end > offset)
            offset = whole_blocks_end;
        else
            offset = send_chunks(stream, offset, end);
        if (offset < stream->size)
            progress_show(offset);
    }
}

static void drain(struct stream *stream)
{
    for (unsigned i = 0; i < stream->lane_count; i++) {
        while (stream->lanes[i].io.busy)
            io_turn();
    }
    while (stream->flush.busy)
        io_turn();
}

/* One operation is kept back, for a map or a flush. */
static unsigned lanes_for(const struct volume *volume)
{
    return volume ? CLAMP(volume->handle->abilities.queue_depth - 1, 1, LANES) : LANES;
}

/* Leaves the last flush running. */
static void run(struct stream *stream, const char *activity)
{
    stream->lane_count = MIN(lanes_for(stream->from), lanes_for(stream->to ?: stream->other));
    stream->flush.done = flush_done;
    for (unsigned i = 0; i < stream->lane_count; i++)
        stream->lanes[i] = (struct lane){.io.done = lane_done,
                                         .stream = stream,
                                         .buffer = g_malloc0(CHUNK),
                                         .other_buffer = stream->other ? g_malloc(CHUNK) : NULL};
    progress_begin(activity, stream->size);
    send_all(stream);
    drain(stream);
    for (unsigned i = 0; i < stream->lane_count; i++) {
        g_free(stream->lanes[i].buffer);
        g_free(stream->lanes[i].other_buffer);
    }
    if (has_stopped(stream))
        return;
    if (stream->to)
        start_flush(stream);
    progress_show(stream->size);
}

static int finish(struct stream *stream, GError **error)
{
    drain(stream);
    if (!has_stopped(stream))
        return 0;

    int result = -stream->error->code;

    g_propagate_error(error, g_steal_pointer(&stream->error));
    return result;
}

int stream_preallocate(struct volume *target, GError **error)
{
    struct stream zeros = {.size = target->size, .to = target, .block_size = CHUNK};

    run(&zeros, "Allocating");
    return finish(&zeros, error);
}

int stream_copy(struct volume *source, struct volume *target, bool verify, uint64_t *copied,
                GError **error)
{
    /* Where small holes save no space, skipping them would only cut one write into many. */
    uint64_t block_size =
        target->handle->abilities.discard_unit > 4 * LG_KIB ? 64 * LG_KIB : 4 * LG_KIB;
    struct stream copy = {.size = source->size,
                          .shape = source,
                          .from = source,
                          .to = target,
                          .block_size = block_size,
                          .wants_digest = verify};
    struct stream check = {.size = source->size,
                           .shape = source,
                           .from = target,
                           .block_size = block_size,
                           .wants_digest = true};

    run(&copy, "Copying");
    if (verify && !copy.error)
        run(&check, "Verifying");

    int result = finish(&copy, error) ?: finish(&check, error);

    g_clear_error(&check.error);
    *copied = copy.written;
    if (!result && copy.digest != check.digest)
        return lg_fail(error, ERROR_MISMATCH, "%s: what was read back differs from the source",
                       target->address->location);
    return result;
}

int stream_compare(struct volume *first, struct volume *second, uint64_t size, GError **error)
{
    struct stream both = {
        .size = size, .shape = first, .from = first, .other = second, .block_size = SECTOR_SIZE};

    run(&both, "Comparing");

    int result = finish(&both, error);

    if (!result && both.size < size)
        return lg_fail(error, ERROR_MISMATCH, "%s and %s differ, first at byte %" PRIu64,
                       first->address->location, second->address->location, both.size);
    return result;
}
