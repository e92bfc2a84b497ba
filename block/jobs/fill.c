#include "block/jobs/fill.h"

#include "block/base/memory.h"

#include <string.h>

/* Pieces that are under way together share a flush. Those of a pattern each take a buffer. */
#define PIECES_AT_ONCE 16
#define PATTERN_PIECES_AT_ONCE 4
#define PATTERN_PIECE LG_MIB

struct piece {
    struct lg_request request;
    struct fill *fill;
};

struct fill {
    struct lg_disk *disk;
    struct lg_fill_order order;
    struct iovec repeated_pattern;
    struct piece pieces[PIECES_AT_ONCE];
    unsigned outstanding;
    int result;
    size_t next;              /* the first range with anything left */
    struct lg_range ranges[]; /* what is left of each */
};

static void piece_done(struct lg_request *request, int result);

static void send_piece(struct piece *piece, struct lg_range range)
{
    struct fill *fill = piece->fill;

    piece->request = (struct lg_request){
        .kind = fill->order.kind,
        .range = range,
        .data = {&fill->repeated_pattern, 1},
        .origin_time = fill->order.origin_time,
        .deadline = fill->order.deadline,
        .done = piece_done,
    };
    fill->outstanding++;
    lg_disk_submit(fill->disk, &piece->request);
}

static void send_next(struct piece *piece)
{
    struct fill *fill = piece->fill;

    if (fill->result || fill->next == fill->order.range_count)
        return;

    struct lg_range *left = &fill->ranges[fill->next];
    uint64_t size = fill->order.kind == LG_WRITE ? PATTERN_PIECE : LG_MAX_ZERO;
    /* Zeroing is cut at aligned offsets, since engines free only whole objects. */
    uint64_t room = fill->order.kind == LG_WRITE ? size : size - left->offset % size;
    struct lg_range range = {left->offset, MIN(left->length, room)};

    left->offset += range.length;
    left->length -= range.length;
    fill->next += left->length == 0;
    send_piece(piece, range);
}

static void piece_done(struct lg_request *request, int result)
{
    struct piece *piece = lg_container_of(request, struct piece, request);
    struct fill *fill = piece->fill;

    fill->outstanding--;
    fill->result = fill->result ?: result;
    send_next(piece);
    if (fill->outstanding)
        return;
    fill->order.done(fill->order.context, fill->result);
    lg_free(fill->repeated_pattern.iov_base);
    lg_free(fill);
}

static struct iovec repeat_pattern(const struct lg_fill_order *order)
{
    size_t size = order->pattern_size;

    for (size_t i = 0; i < order->range_count; i++)
        size = MAX(size, MIN(order->ranges[i].length, PATTERN_PIECE));

    char *buffer = lg_alloc(size);

    for (size_t at = 0; at < size; at += order->pattern_size)
        memcpy(buffer + at, order->pattern, order->pattern_size);
    return (struct iovec){buffer, size};
}

/* Hosts often list one long range as many short ones. Returns how many are left. */
static size_t join_ranges(struct lg_range *joined, const struct lg_range *ranges, size_t count)
{
    size_t kept = 0;

    for (size_t i = 0; i < count; i++) {
        if (kept && lg_range_end(joined[kept - 1]) == ranges[i].offset)
            joined[kept - 1].length += ranges[i].length;
        else
            joined[kept++] = ranges[i];
    }
    return kept;
}

void lg_fill(struct lg_disk *disk, const struct lg_fill_order *order)
{
    struct fill *fill = lg_alloc(sizeof(*fill) + order->range_count * sizeof(struct lg_range));

    *fill = (struct fill){.disk = disk, .order = *order};
    fill->order.ranges = fill->ranges;
    fill->order.range_count = join_ranges(fill->ranges, order->ranges, order->range_count);
    if (order->kind == LG_WRITE)
        fill->repeated_pattern = repeat_pattern(&fill->order);
    for (size_t i = 0; i < (order->kind == LG_WRITE ? PATTERN_PIECES_AT_ONCE : PIECES_AT_ONCE);
         i++) {
        fill->pieces[i].fill = fill;
        send_next(&fill->pieces[i]);
    }
    /* With nothing to do, an empty request still gets the disk's verdict, and gets it later. */
    if (!fill->outstanding)
        send_piece(&fill->pieces[0], (struct lg_range){0, 0});
}
