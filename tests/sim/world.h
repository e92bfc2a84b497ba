/* One run, from the first daemon's start to the last one's end. A failed check ends the process. */
#pragma once

#include <stdint.h>

/* For scenarios, which fill in `setup` first. */
void world_start(void);
/* Awaits the hosts' requests, reads all through every gateway, and stops everything. */
void world_end(void);

void world_run_seed(uint64_t seed);
