/* The steps that scenarios are made of. */
#pragma once

#include "tests/sim/initiator.h"
#include "tests/sim/world.h"

#define BLOCK 8
#define PATIENCE (60 * SECOND)

static struct gateway *const a = &gateways[0], *const b = &gateways[1], *const c = &gateways[2];

struct scenario {
    const char *name; /* NULL ends a list */
    void (*stage)(void);
};

#define SCENARIO(function)                                                                         \
    {                                                                                              \
#function, function                                                                        \
    }

extern const struct scenario races[], sicknesses[];

enum stage {
    BEGUN,
    SERVED
};

void await_owner(const struct gateway *gateway, int64_t patience);
/* Stops the world at the gateway's next call or operation of that name. */
void await_step(const struct gateway *gateway, const char *step, enum stage stage);
void finish_io(void);
void write_through(unsigned host, struct gateway *gateway);
void take_over(struct gateway *gateway, bool confirmed);
/* Ends with A as the owner, and the hosts aware of it. */
void start(void);
void stop(struct gateway *gateway);
/* Each host writes about once a second, wherever it believes the owner to be. */
void write_for(int64_t duration);
