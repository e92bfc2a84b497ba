/* What the fuzz targets share. */
#pragma once

#include <glib.h>
#include <stdint.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct input {
    const uint8_t *data;
    size_t size;
};

/* Takes the next bytes of the input, and zeros once it has run out. */
static inline void take(struct input *input, void *to, size_t length)
{
    size_t there = MIN(length, input->size);

    memset(to, 0, length);
    memcpy(to, input->data, there);
    input->data += there;
    input->size -= there;
}

static inline uint8_t take_byte(struct input *input)
{
    uint8_t byte;

    take(input, &byte, 1);
    return byte;
}
