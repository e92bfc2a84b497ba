/*
 * The library that is preloaded into the stock daemon in the kernel's place. It sends the kernel's
 * paths to the folder in LUNGATE_RIG_ROOT (shim_files.c), makes a UIO descriptor of the files in
 * uio.h (shim_uio.c), and carries netlink over the socket in LUNGATE_RIG_NETLINK (shim_netlink.c).
 */
#ifndef LUNGATE_RIG_SHIM_H
#define LUNGATE_RIG_SHIM_H

#include <dlfcn.h>
#include <stdatomic.h>

/* The function of this name that the shim hides. Any thread, even before constructors have run. */
#define NEXT(name)                                                                                 \
    ({                                                                                             \
        static void *_Atomic next;                                                                 \
        if (!next)                                                                                 \
            next = dlsym(RTLD_NEXT, #name);                                                        \
        (__typeof__(&(name)))next;                                                                 \
    })

/* Opens the device that `path`, a dev/uioN in the rig's folder, stands for. As open() returns. */
int shim_open_uio(const char *path, int flags);

#endif
