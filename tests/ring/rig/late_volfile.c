/*
 * Preloaded, it widens a race in libgfapi: glfs_init() can return before the library has stored the
 * volfile, which then reads as empty.
 */
#include <sys/types.h>

#include <dlfcn.h>

#define EMPTY_ANSWERS 5

ssize_t glfs_get_volfile(void *client, void *buffer, size_t length);

ssize_t glfs_get_volfile(void *client, void *buffer, size_t length)
{
    static _Atomic unsigned calls;

    if (calls++ < EMPTY_ANSWERS)
        return (ssize_t)length;

    /* The engine's module has loaded the library, out of RTLD_NEXT's sight. */
    void *library = dlopen("libgfapi.so.0", RTLD_NOW | RTLD_NOLOAD);

    return ((typeof(&glfs_get_volfile))dlsym(library, "glfs_get_volfile"))(client, buffer, length);
}
