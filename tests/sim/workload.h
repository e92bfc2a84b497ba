/* What the hosts ask for: bursts of every kind of request, most of them on a few hot sectors. */
#pragma once

#include "tests/sim/initiator.h"

void workload_start(void);
/* A burst from each host, now. */
void workload_surge(void);
/* From now on, an occasional write from each host. */
void workload_trickle(void);
void workload_stop(void);

/* Whether each host has had a write acknowledged since the trickle began. */
bool workload_has_written(void);
