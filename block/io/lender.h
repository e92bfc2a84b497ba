/*
 * Lets an engine read straight into a shared mapping, such as the kernel's ring, and yet takes the
 * memory back at any moment. The engine is given addresses in a second mapping of the same file,
 * which a recall replaces with private memory. One thread, and no lock.
 *
 * A recall ends every loan at once, because the kernel cannot serve faults in a part of a ring's
 * mapping.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Zero it, and set the first three. It owns neither the descriptor nor that mapping. */
struct lg_lender {
    int fd;
    const void *base; /* where `fd` is mapped from its start */
    size_t size;

    char *alias;
    unsigned loans;
    bool recalled;
};

/* Another address for this memory; NULL if it is not in the mapping, or cannot be lent now. */
void *lg_lend(struct lg_lender *lender, const void *memory);
/* Ends a loan. If `recalled` was set, what was stored through it may have been lost. */
void lg_lender_take_back(struct lg_lender *lender);
/*
 * From now on, nothing that is stored through a present loan reaches the file. The second mapping
 * goes when the last of them has ended, so this is also how to clear a lender.
 */
void lg_lender_recall(struct lg_lender *lender);
