/*
 * Preloaded, it hides a pause from the daemon, as a hypervisor does that stops a guest's clock.
 * The file `paused` in the rig's folder holds the nanoseconds to hide, as an int64_t.
 */
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "shim.h"

#define SECOND 1000000000

static const _Atomic int64_t *paused;

__attribute__((constructor)) static void map_paused_time(void)
{
    const char *root = getenv("LUNGATE_RIG_ROOT");
    char path[PATH_MAX];

    if (!root || snprintf(path, sizeof(path), "%s/paused", root) >= PATH_MAX)
        abort();

    int fd = open(path, O_RDONLY | O_CLOEXEC);
    void *mapping = fd < 0 ? MAP_FAILED : mmap(NULL, sizeof(*paused), PROT_READ, MAP_SHARED, fd, 0);

    if (mapping == MAP_FAILED)
        abort();
    paused = mapping;
    close(fd);
}

/* Only the leases' clock: libraries hand deadlines from the others to the kernel. */
int clock_gettime(clockid_t clock, struct timespec *time)
{
    int64_t hidden;

    if (clock != CLOCK_BOOTTIME || !paused)
        return NEXT(clock_gettime)(clock, time);
    /* A pause between the two readings would turn the clock back. */
    do {
        hidden = *paused;
        NEXT(clock_gettime)(clock, time);
    } while (hidden != *paused);

    int64_t now = time->tv_sec * SECOND + time->tv_nsec - hidden;

    *time = (struct timespec){now / SECOND, now % SECOND};
    return 0;
}

/* The watchdog's timer would stand still too. This one cannot, so it is never started. */
int timer_settime(timer_t timer, int flags, const struct itimerspec *time, struct itimerspec *old)
{
    (void)time;
    return NEXT(timer_settime)(timer, flags, &(struct itimerspec){0}, old);
}
