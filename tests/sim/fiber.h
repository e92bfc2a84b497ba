/* Stacks on which the block layer's blocking calls can wait for virtual time to pass. */
#pragma once

#include "block/base/host.h"

struct fiber;

/* These two return when the task ends or waits. Never call them on a fiber. */
void fiber_start(struct lg_task *task);
void fiber_resume(struct fiber *fiber);

/* On a fiber. Sets *self, for whoever will resume it. */
void fiber_wait(struct fiber **self);
