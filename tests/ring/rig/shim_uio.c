/* The daemon holds the interrupt FIFO, so poll() needs no help; the other calls are steered. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim.h"
#include "uio.h"

#define MAX_DESCRIPTORS 65536

struct uio {
    struct uio_state *_Atomic state; /* NULL for any other descriptor; set last */
    int memory;
    int kick;
};

static struct uio devices[MAX_DESCRIPTORS];

static struct uio *device_of(int fd)
{
    return fd >= 0 && fd < MAX_DESCRIPTORS && devices[fd].state ? &devices[fd] : NULL;
}

/* Allocators map memory while they start, when dlsym is not yet safe to call. */
void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    struct uio *uio = device_of(fd);

    return (void *)syscall(SYS_mmap, address, length, (long)protection, (long)flags,
                           (long)(uio ? uio->memory : fd), offset);
}
__asm__(".globl mmap64\nmmap64 = mmap");

static int open_sibling(const char *path, const char *prefix)
{
    const char *name = strrchr(path, '/') + 1;
    char sibling[PATH_MAX];

    snprintf(sibling, sizeof(sibling), "%.*s%s-%s", (int)(name - path), path, prefix, name);
    return NEXT(open)(sibling, O_RDWR | O_NONBLOCK | O_CLOEXEC);
}

static int attach(int fd, int memory, int kick)
{
    void *state = mmap(NULL, UIO_PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, memory,
                       lseek(memory, -(off_t)UIO_PAGE, SEEK_END));
    if (fd >= MAX_DESCRIPTORS || kick < 0 || state == MAP_FAILED) {
        fprintf(stderr, "ring rig: cannot set up a UIO descriptor: %m\n");
        abort();
    }
    devices[fd].memory = memory;
    devices[fd].kick = kick;
    devices[fd].state = state;
    return fd;
}

static void detach(int fd)
{
    struct uio *uio = device_of(fd);

    if (uio) {
        munmap(atomic_exchange(&uio->state, NULL), UIO_PAGE);
        close(uio->memory);
        close(uio->kick);
    }
}

int shim_open_uio(const char *path, int flags)
{
    int fd = NEXT(open)(path, flags);

    return fd < 0 ? fd : attach(fd, open_sibling(path, "map"), open_sibling(path, "kick"));
}

/* Lungate moves the device to a descriptor of its own, with this call and dup3(). */
int fcntl64(int fd, int command, ...)
{
    va_list arguments;

    va_start(arguments, command);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);

    int result = NEXT(fcntl64)(fd, command, argument);
    struct uio *uio = device_of(fd);

    if (result < 0 || !uio || command != F_DUPFD_CLOEXEC)
        return result;
    return attach(result, fcntl(uio->memory, F_DUPFD_CLOEXEC, 0),
                  fcntl(uio->kick, F_DUPFD_CLOEXEC, 0));
}

int dup3(int from, int to, int flags)
{
    detach(to);
    return NEXT(dup3)(from, to, flags);
}

ssize_t read(int fd, void *buffer, size_t bytes)
{
    struct uio *uio = device_of(fd);
    char interrupts[16];

    if (!uio)
        return NEXT(read)(fd, buffer, bytes);
    if (bytes != sizeof(int32_t)) {
        errno = EINVAL;
        return -1;
    }
    if (NEXT(read)(fd, interrupts, sizeof(interrupts)) < 0)
        return -1;
    /* An exchange, so that the caller sees every command whose interrupt this swallows. */
    int32_t count = atomic_exchange(&uio->state->interrupted, false);
    memcpy(buffer, &count, sizeof(count));
    return sizeof(count);
}

ssize_t write(int fd, const void *buffer, size_t bytes)
{
    struct uio *uio = device_of(fd);

    if (!uio)
        return NEXT(write)(fd, buffer, bytes);
    if (bytes != sizeof(int32_t)) {
        errno = EINVAL;
        return -1;
    }
    /* A full FIFO is readable, which is all that a kick has to achieve. */
    return NEXT(write)(uio->kick, buffer, bytes) < 0 && errno != EAGAIN ? -1 : (ssize_t)bytes;
}

int close(int fd)
{
    detach(fd);
    return NEXT(close)(fd);
}
