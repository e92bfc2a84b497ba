#include "block/base/bytes.h"

#include <assert.h>
#include <glib.h>
#include <string.h>

enum direction {
    SCATTER,
    GATHER,
    ZERO
};

static inline void walk(enum direction direction, struct lg_vector vector, size_t skip, char *flat,
                        size_t length)
{
    for (size_t i = 0, done = 0; done < length; i++) {
        assert(i < vector.count);
        if (skip >= vector.parts[i].iov_len) {
            skip -= vector.parts[i].iov_len;
            continue;
        }
        char *part = (char *)vector.parts[i].iov_base + skip;
        size_t step = MIN(length - done, vector.parts[i].iov_len - skip);

        if (direction == SCATTER)
            memcpy(part, flat + done, step);
        else if (direction == GATHER)
            memcpy(flat + done, part, step);
        else
            memset(part, 0, step);
        done += step;
        skip = 0;
    }
}

void lg_scatter(struct lg_vector to, size_t skip, const void *from, size_t length)
{
    walk(SCATTER, to, skip, (char *)from, length);
}

void lg_gather(void *to, struct lg_vector from, size_t skip, size_t length)
{
    walk(GATHER, from, skip, to, length);
}

void lg_vector_zero(struct lg_vector vector, size_t skip, size_t length)
{
    walk(ZERO, vector, skip, NULL, length);
}

void lg_vector_copy(struct lg_vector to, struct lg_vector from, size_t skip, size_t length)
{
    for (size_t i = 0, done = 0; done < length; i++) {
        size_t step = MIN(length - done, to.parts[i].iov_len);

        lg_gather(to.parts[i].iov_base, from, skip + done, step);
        done += step;
    }
}

bool lg_is_zero(const void *data, size_t length)
{
    const char *bytes = data;

    return length == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, length - 1) == 0);
}
