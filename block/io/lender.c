#include "block/io/lender.h"

#include <errno.h>
#include <glib.h>
#include <stdint.h>
#include <sys/mman.h>

void *lg_lend(struct lg_lender *lender, const void *memory)
{
    size_t offset = (uintptr_t)memory - (uintptr_t)lender->base;

    if (offset >= lender->size || lender->recalled)
        return NULL;
    if (!lender->alias) {
        void *alias = mmap(NULL, lender->size, PROT_READ | PROT_WRITE, MAP_SHARED, lender->fd, 0);

        if (alias == MAP_FAILED)
            return NULL;
        lender->alias = alias;
    }
    lender->loans++;
    return lender->alias + offset;
}

static void unmap(struct lg_lender *lender)
{
    munmap(g_steal_pointer(&lender->alias), lender->size);
    lender->recalled = false;
}

void lg_lender_take_back(struct lg_lender *lender)
{
    if (--lender->loans == 0 && lender->recalled)
        unmap(lender);
}

void lg_lender_recall(struct lg_lender *lender)
{
    if (!lender->alias || lender->recalled)
        return;
    if (!lender->loans) {
        unmap(lender);
        return;
    }
    if (mmap(lender->alias, lender->size, PROT_READ | PROT_WRITE,
             MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) == MAP_FAILED)
        g_error("cannot take buffers back from the engine: %s", g_strerror(errno));
    lender->recalled = true;
}
