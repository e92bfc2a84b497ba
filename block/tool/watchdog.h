/*
 * Takes the signals, and ends the process when a store stops answering. An engine's call cannot be
 * cancelled, and may rightly take hours, so the watchdog tells slow from dead by asking the store
 * a question of its own. The main thread.
 */
#pragma once

#include "block/engines/engine.h"

/* With start-up and exit, under 15 s; and longer than an engine takes to give up an open. */
#define WATCHDOG_DEFAULT_SECONDS 14

/* Before any other thread starts. */
void watchdog_start(int seconds);
/* Adds a store that must keep answering. Keeps the address for the life of the process. */
void watchdog_watch(const struct lg_engine *engine, const struct lg_address *address);
/* Says that a store has answered. */
void watchdog_feed(void);
/* Sets what to add to the message if the process has to be ended. Copies it; NULL is nothing. */
void watchdog_set_epilogue(const char *text);

/* Fails once a signal has asked the process to stop. */
int watchdog_check_signals(GError **error);
