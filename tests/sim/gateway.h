/*
 * A gateway machine: its sockets, the kernel's ring, and a daemon that runs the real block layer as
 * handler/lun.c does, on a clock of its own and under the watchdog.
 */
#pragma once

#include "block/disk.h"
#include "tests/sim/engine.h"

/* Set the request's kind, range, data, force and modify, and `ended`. */
struct command {
    struct lg_request request;
    /* Called once. The result is COMMAND_LOST if the machine lost power. */
    void (*ended)(struct command *command, int result);

    GList link;
    struct process *process;
};

#define COMMAND_LOST 1

enum condition {
    PROCESS_FROZEN,
    MACHINE_FROZEN,
    CRASHED,
    POWERED_OFF,
    STOPPED,
    DRAINED,
    CUT_FROM_STORE,
    CUT_FROM_DATA,
    CUT_FROM_HOSTS,
    CUT_FROM_FIRST_HOST,
    OUTDATED,
    SLOW_ENGINE,
    FLAKY_ENGINE,
    CONDITIONS
};

struct gateway {
    unsigned index;
    bool is[CONDITIONS];
    struct process *process; /* NULL while no daemon runs */
    struct lg_gateway settings;
    uint64_t size; /* as configured */
    enum lg_role role;
    unsigned terms; /* as the owner */
    unsigned news;  /* counts the unit attentions that it has raised for a change of owner */

    int64_t clock_offset;
    int drift; /* in thousandths */
    unsigned boots;
    int64_t freeze_time, thaw_time; /* of the machine */
    GQueue socket, ring;
    int64_t socket_empty_time;
    int64_t socket_time_left; /* while the machine is frozen */
    struct event read_socket, start;
};

extern struct gateway gateways[MAX_GATEWAYS];

void gateways_start(void);
bool gateways_have_ended(void);

/* A daemon is started whenever no condition prevents it. */
void gateway_set(struct gateway *gateway, enum condition condition, bool value);
void gateway_receive(struct gateway *gateway, unsigned host, struct command *command);
void gateway_set_login(struct gateway *gateway, unsigned host, bool logged_in);
/* Whether its kernel talks to the host. */
bool gateway_is_reachable(const struct gateway *gateway, unsigned host);
/* Whether a hidden pause may have left it with a lease that is over, and which it trusts. */
bool gateway_trusts_a_stopped_clock(const struct gateway *gateway);

/* NULL unless a daemon is there and awake. It runs soon, so the caller may give it orders. */
struct lg_disk *gateway_disk(struct gateway *gateway);
/* REPORT TARGET PORT GROUPS: the optimized group, or 0. */
uint16_t gateway_report_groups(const struct gateway *gateway);
void gateway_lose_next_flush(struct gateway *gateway);
void gateway_reset_connection(struct gateway *gateway);
/* What it has under way is this long in the network. It must be running. */
void gateway_delay_operations(struct gateway *gateway, int64_t delay);
