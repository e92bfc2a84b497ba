/*
 * Ends the daemon if it hangs while it holds a lock that no other gateway can break. Such a lock
 * lasts as long as the connection, and the kernel keeps that alive for a frozen process.
 * Any thread; it has its own lock.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* One for each LUN, used by that LUN's thread. Zero it to start. */
struct watchdog_client {
    bool armed;
    _Atomic int64_t last_seen;
};

/* Call it every second or so, and with `armed` false before the client is freed. */
void watchdog_feed(struct watchdog_client *client, bool armed, int64_t now);
