/*
 * Hosts with multipath and `no_path_retry queue`. A host learns of the owner only when its path
 * checker asks. When a command times out, its login dies and all that was on it goes elsewhere,
 * while the old copies stay wherever they are in the gateway.
 *
 * A strict host has no path checker and fails no path for being not ready. It uses the group that
 * it was last told is optimized, and asks again only at a login, after a unit attention, or when
 * a command finds a port unavailable: then it asks the first other gateway that it is logged in to.
 */
#pragma once

#include "tests/sim/gateway.h"

#define HOST_DEPTH 12

struct route {
    struct host *host;
    struct gateway *gateway;
    bool logged_in;
    bool usable;
    bool optimized;
    bool probing;
    unsigned news;     /* the gateway's count as of the last unit attention */
    unsigned commands; /* in the gateway, of this login or the last */
};

struct host {
    unsigned index;
    struct route routes[MAX_GATEWAYS];
    unsigned sectors;
    GQueue ios;
    unsigned depth;    /* those that are not probes */
    unsigned failures; /* those that it has given up */
    struct event check;
    /* Called, if set, when anything but a probe has succeeded. */
    void (*succeeded)(struct host *host, const struct intent *intent);
};

extern struct host hosts[MAX_HOSTS];

void hosts_start(void);
bool hosts_are_idle(void);
void hosts_stop(void);

/* It is tried first through `gateway`, unless that is NULL, and then until it has an outcome. */
void host_issue(struct host *host, enum lg_kind kind, unsigned first, unsigned count, bool force,
                struct gateway *gateway);
/* The host takes this gateway for the owner, until its next check. */
void host_mislead(struct host *host, const struct gateway *gateway);
