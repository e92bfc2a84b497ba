/*
 * Ends the daemon if it hangs while other gateways could serve its LUNs. The kernel keeps a frozen
 * process's connections alive, and with them its Gluster locks and its hosts' logins.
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
