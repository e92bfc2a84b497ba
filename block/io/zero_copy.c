#include "block/io/zero_copy.h"

#include <errno.h>
#include <glib.h>
#include <stdint.h>
#include <sys/mman.h>

void *lg_zero_copy_map(struct lg_zero_copy *zero_copy, const void *memory)
{
    size_t offset = (uintptr_t)memory - (uintptr_t)zero_copy->base;

    if (offset >= zero_copy->size || zero_copy->revoked)
        return NULL;
    if (!zero_copy->alias) {
        void *alias =
            mmap(NULL, zero_copy->size, PROT_READ | PROT_WRITE, MAP_SHARED, zero_copy->fd, 0);

        if (alias == MAP_FAILED)
            return NULL;
        zero_copy->alias = alias;
    }
    zero_copy->outstanding++;
    return zero_copy->alias + offset;
}

static void unmap(struct lg_zero_copy *zero_copy)
{
    munmap(g_steal_pointer(&zero_copy->alias), zero_copy->size);
    zero_copy->revoked = false;
}

void lg_zero_copy_unmap(struct lg_zero_copy *zero_copy)
{
    if (--zero_copy->outstanding == 0 && zero_copy->revoked)
        unmap(zero_copy);
}

void lg_zero_copy_revoke(struct lg_zero_copy *zero_copy)
{
    if (!zero_copy->alias || zero_copy->revoked)
        return;
    if (!zero_copy->outstanding) {
        unmap(zero_copy);
        return;
    }
    if (mmap(zero_copy->alias, zero_copy->size, PROT_READ | PROT_WRITE,
             MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) == MAP_FAILED)
        g_error("cannot take buffers back from the engine: %s", g_strerror(errno));
    zero_copy->revoked = true;
}
