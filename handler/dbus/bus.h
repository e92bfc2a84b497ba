/*
 * The D-Bus interface org.lungate.Gateway1, under the daemon's own bus name. docs/dbus.md
 * describes it. It runs on the daemon's main loop.
 */
#pragma once

#include "block/io/cache.h"

/* Without a system bus, it does nothing. */
void bus_start(const struct lg_cache_budget *budget);
