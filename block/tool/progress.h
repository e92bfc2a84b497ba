/* A progress bar on standard error, if that is a terminal. The main thread. */
#pragma once

#include <stdint.h>

void progress_begin(const char *activity, uint64_t total);
void progress_show(uint64_t done);
/* Erases the bar, if there is one. Any thread. */
void progress_end(void);
