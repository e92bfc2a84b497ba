#include "block/jobs/copy.h"

#include "block/base/memory.h"

#define LANES 8
#define CHUNK LG_MIB
/* The shortest run of zeros that is worth a request of its own. */
#define GRAIN (64 * LG_KIB)

/* Carries one chunk at a time from the source's thread to the destination's. One thread has it. */
struct lane {
    struct lg_copy *copy;
    struct lg_task task;
    struct lg_disk_handle *handle;
    struct lg_request request;
    struct iovec data;
    char *buffer;
    struct lg_range chunk; /* offsets count from the start of the segment */
    uint64_t stored;       /* bytes of the chunk */
};

struct lg_copy {
    struct lg_copy_order order;
    struct lg_task ending;
    struct lane lanes[LANES];

    GMutex lock; /* guards all below */
    bool abandoned;
    struct lg_copy_outcome outcome; /* which also tells the current segment */
    unsigned busy_lanes;
    struct lg_range left; /* of the segment: what no lane has taken */
    uint64_t hole_length; /* at the start of the segment */
    struct lg_copy_segment segments[];
};

static void request_done(struct lg_request *request, int result);
static void lane_ended(struct lane *lane, int result);

/* It cannot change while a lane is busy. */
static const struct lg_copy_segment *segment_of(const struct lg_copy *copy)
{
    return &copy->segments[copy->outcome.segments];
}

static bool overlaps_itself(const struct lg_copy_segment *segment)
{
    return segment->from == segment->to &&
           lg_ranges_overlap((struct lg_range){segment->from_offset, segment->length},
                             (struct lg_range){segment->to_offset, segment->length});
}

/* Under the lock, so that whatever a host sends once the copy is abandoned comes after it. */
static void submit(struct lg_task *task)
{
    struct lane *lane = lg_container_of(task, struct lane, task);
    struct lg_disk *disk = lg_disk_handle_disk(lane->handle);

    g_mutex_lock(&lane->copy->lock);
    int result = lane->copy->outcome.result ?: disk ? 0 : -ENODEV;

    if (!result)
        lg_disk_submit(disk, &lane->request);
    g_mutex_unlock(&lane->copy->lock);
    if (result)
        lane_ended(lane, result);
}

static void send_request(struct lane *lane, enum lg_kind kind, struct lg_range part)
{
    const struct lg_copy_segment *segment = segment_of(lane->copy);
    bool writes = lg_kind_writes(kind);

    if (lg_kind_moves_data(kind)) {
        lane->buffer = lane->buffer ?: lg_alloc(CHUNK);
        lane->data = (struct iovec){lane->buffer + (part.offset - lane->chunk.offset), part.length};
    }
    lane->request = (struct lg_request){
        .kind = kind,
        .range = {(writes ? segment->to_offset : segment->from_offset) + part.offset, part.length},
        .data = {&lane->data, 1},
        .origin_time = lane->copy->order.origin_time,
        .deadline = lane->copy->order.deadline,
        .done = request_done,
    };
    lane->handle = writes ? segment->to : segment->from;
    if (!lg_disk_handle_post(lane->handle, &lane->task))
        lane_ended(lane, -ENODEV);
}

static bool grain_is_zero(const struct lane *lane, uint64_t at)
{
    return lg_is_zero(lane->buffer + at, MIN(GRAIN, lane->chunk.length - at));
}

static void store_next_run(struct lane *lane)
{
    uint64_t start = lane->stored, end = start + GRAIN;
    bool zero = grain_is_zero(lane, start);

    while (end < lane->chunk.length && grain_is_zero(lane, end) == zero)
        end += GRAIN;
    lane->stored = MIN(end, lane->chunk.length);
    send_request(lane, zero ? LG_DISCARD : LG_WRITE,
                 (struct lg_range){lane->chunk.offset + start, lane->stored - start});
}

/* With the lock held. Gives the lane its next chunk, and returns what to do with it first. */
static enum lg_kind take_chunk(struct lane *lane)
{
    struct lg_copy *copy = lane->copy;
    const struct lg_copy_segment *segment = segment_of(copy);
    struct lg_range *left = &copy->left;
    bool in_hole = left->offset < copy->hole_length;
    uint64_t length =
        MIN(left->length, in_hole ? MIN(copy->hole_length - left->offset, LG_MAX_ZERO) : CHUNK);

    left->length -= length;
    if (overlaps_itself(segment) && segment->to_offset > segment->from_offset) {
        lane->chunk = (struct lg_range){lg_range_end(*left), length};
    } else {
        lane->chunk = (struct lg_range){left->offset, length};
        left->offset += length;
    }
    lane->stored = in_hole ? length : 0;
    return in_hole ? LG_DISCARD : LG_READ;
}

static void continue_lane(struct lane *lane)
{
    struct lg_copy *copy = lane->copy;

    g_mutex_lock(&copy->lock);
    bool has_work = copy->left.length && !copy->outcome.result;
    enum lg_kind kind = has_work ? take_chunk(lane) : LG_READ;

    g_mutex_unlock(&copy->lock);
    if (has_work)
        send_request(lane, kind, lane->chunk);
    else
        lane_ended(lane, 0);
}

/* No lane is busy, or only the caller's. */
static void start_lanes(struct lg_copy *copy, uint64_t hole_length)
{
    unsigned count = overlaps_itself(segment_of(copy)) ? 1 : LANES;

    g_mutex_lock(&copy->lock);
    copy->hole_length = hole_length - hole_length % GRAIN;
    copy->left = (struct lg_range){0, segment_of(copy)->length};
    copy->busy_lanes = count;
    g_mutex_unlock(&copy->lock);
    for (unsigned i = 0; i < count; i++)
        continue_lane(&copy->lanes[i]);
}

static void request_done(struct lg_request *request, int result)
{
    struct lane *lane = lg_container_of(request, struct lane, request);

    if (lg_kind_writes(request->kind) && result != -EAGAIN && result != -EREMOTE) {
        g_mutex_lock(&lane->copy->lock);
        lane->copy->outcome.wrote = true;
        g_mutex_unlock(&lane->copy->lock);
    }
    if (result)
        lane_ended(lane, result);
    else if (request->kind == LG_MAP)
        start_lanes(lane->copy, request->extent_is_hole ? request->extent_length : 0);
    else if (lane->stored < lane->chunk.length)
        store_next_run(lane);
    else
        continue_lane(lane);
}

static void free_copy(struct lg_copy *copy)
{
    for (size_t i = 0; i < copy->order.segment_count; i++) {
        lg_disk_handle_unref(copy->segments[i].from);
        lg_disk_handle_unref(copy->segments[i].to);
    }
    for (size_t i = 0; i < LANES; i++)
        lg_free(copy->lanes[i].buffer);
    lg_disk_handle_unref(copy->order.home);
    g_mutex_clear(&copy->lock);
    lg_free(copy);
}

static void end_at_home(struct lg_task *task)
{
    struct lg_copy *copy = lg_container_of(task, struct lg_copy, ending);

    if (!copy->abandoned)
        copy->order.done(copy->order.context, copy->outcome);
    free_copy(copy);
}

static void end(struct lg_copy *copy)
{
    if (!lg_disk_handle_post(copy->order.home, &copy->ending))
        free_copy(copy);
}

/*
 * One look at the map spares reading an empty segment. Following it further would cost a round trip
 * for each extent, so later holes are found by their zeros.
 */
static void start_segment(struct lg_copy *copy)
{
    const struct lg_copy_segment *segment = segment_of(copy);

    if (copy->outcome.segments == copy->order.segment_count) {
        end(copy);
    } else if (segment->length <= CHUNK || overlaps_itself(segment)) {
        start_lanes(copy, 0);
    } else {
        copy->busy_lanes = 1;
        send_request(&copy->lanes[0], LG_MAP, (struct lg_range){0, segment->length});
    }
}

static void lane_ended(struct lane *lane, int result)
{
    struct lg_copy *copy = lane->copy;

    g_mutex_lock(&copy->lock);
    result = copy->outcome.result = copy->outcome.result ?: result;
    bool was_last = --copy->busy_lanes == 0;

    if (was_last && !result)
        copy->outcome.segments++;
    g_mutex_unlock(&copy->lock);
    if (was_last && result)
        end(copy);
    else if (was_last)
        start_segment(copy);
}

struct lg_copy *lg_copy_start(const struct lg_copy_order *order)
{
    struct lg_copy *copy = lg_alloc(sizeof(*copy) + order->segment_count * sizeof(*copy->segments));

    *copy = (struct lg_copy){.order = *order, .ending.run = end_at_home};
    g_mutex_init(&copy->lock);
    lg_disk_handle_ref(order->home);
    for (size_t i = 0; i < order->segment_count; i++) {
        copy->segments[i] = order->segments[i];
        lg_disk_handle_ref(copy->segments[i].from);
        lg_disk_handle_ref(copy->segments[i].to);
    }
    for (size_t i = 0; i < LANES; i++)
        copy->lanes[i] = (struct lane){.copy = copy, .task.run = submit};
    start_segment(copy);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): only this thread can free it, at an open home. */
    return copy;
}

void lg_copy_abandon(struct lg_copy *copy)
{
    g_mutex_lock(&copy->lock);
    copy->abandoned = true;
    copy->outcome.result = -ECANCELED;
    g_mutex_unlock(&copy->lock);
}
