/*
 * Lets an engine read straight into a shared mapping, such as the kernel's ring, and yet takes the
 * memory back at any moment. The engine is given addresses in a second mapping of the same file,
 * which revoking replaces with private memory. One thread, and no lock.
 *
 * All buffers are revoked at once, because the kernel cannot serve faults in a part of a ring's
 * mapping.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Zero it, and set the first three. It owns neither the descriptor nor that mapping. */
struct lg_zero_copy {
    int fd;
    const void *base; /* where `fd` is mapped from its start */
    size_t size;

    char *alias;
    unsigned outstanding;
    bool revoked;
};

/* Another address for this memory; NULL if it is not in the mapping, or cannot be given now. */
void *lg_zero_copy_map(struct lg_zero_copy *zero_copy, const void *memory);
/* Gives a buffer back. If `revoked` was set, what was stored in it may have been lost. */
void lg_zero_copy_unmap(struct lg_zero_copy *zero_copy);
/*
 * From now on, nothing that is stored in an outstanding buffer reaches the file. The second
 * mapping goes when the last of them is back, so this is also how to clear the structure.
 */
void lg_zero_copy_revoke(struct lg_zero_copy *zero_copy);
