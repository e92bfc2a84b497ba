/* Scattered buffers and byte ranges. Any thread; vectors are never modified. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#define LG_KIB ((uint64_t)1 << 10)
#define LG_MIB ((uint64_t)1 << 20)
#define LG_GIB ((uint64_t)1 << 30)

struct lg_vector {
    const struct iovec *parts;
    size_t count;
};

/* Each starts `skip` bytes into the vector, which must hold skip + length bytes. */
void lg_scatter(struct lg_vector to, size_t skip, const void *from, size_t length);
void lg_gather(void *to, struct lg_vector from, size_t skip, size_t length);
void lg_vector_zero(struct lg_vector vector, size_t skip, size_t length);
/* Here `skip` is into `from` alone. */
void lg_vector_copy(struct lg_vector to, struct lg_vector from, size_t skip, size_t length);

bool lg_is_zero(const void *data, size_t length);

struct lg_range {
    uint64_t offset;
    uint64_t length;
};

static inline uint64_t lg_range_end(struct lg_range range)
{
    return range.offset + range.length;
}

static inline bool lg_ranges_overlap(struct lg_range a, struct lg_range b)
{
    return a.offset < lg_range_end(b) && b.offset < lg_range_end(a);
}

/* Overlapping, or with no gap between them. */
static inline bool lg_ranges_touch(struct lg_range a, struct lg_range b)
{
    return a.offset <= lg_range_end(b) && b.offset <= lg_range_end(a);
}

static inline struct lg_range lg_range_union(struct lg_range a, struct lg_range b)
{
    uint64_t offset = a.offset < b.offset ? a.offset : b.offset;
    uint64_t end = lg_range_end(a) > lg_range_end(b) ? lg_range_end(a) : lg_range_end(b);

    return (struct lg_range){offset, end - offset};
}

/* Safe against ranges whose end wraps around. */
static inline bool lg_range_within(struct lg_range range, uint64_t size)
{
    return range.offset <= size && range.length <= size - range.offset;
}
