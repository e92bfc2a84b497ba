/* A host whose clock and threads the test controls, with the one disk that runs on it. */
#pragma once

#include "block/disk.h"

struct virtual_host {
    struct lg_host host;
    int64_t now;
    GQueue posted;
    GQueue offloaded;
    bool calls_hang; /* offloaded tasks stay where they are */
    GString *log;
    struct lg_address *address;
    struct lg_cache_budget budget;
    struct lg_zero_copy zero_copy; /* has no memory until a test sets it */
    struct lg_disk *disk;
};

/* Opens a disk on the fake engine. `options` end the address. */
void virtual_host_start(struct virtual_host *host, const char *options, uint64_t size);
/* Closes the disk, letting the engine finish what it holds. */
void virtual_host_stop(struct virtual_host *host);

/* Runs tasks and the disk until nothing more can happen at this time. */
void virtual_host_settle(struct virtual_host *host);
void virtual_host_pass(struct virtual_host *host, int64_t duration);

/* How many times the text has been logged. */
unsigned virtual_host_logged(const struct virtual_host *host, const char *text);
