/* Random faults, and an operator who confirms a takeover when that is safe. */
#pragma once

#include "tests/sim/gateway.h"

/* `longest`: how long one fault can last. */
void faults_start(int64_t longest);
/* Mends everything, except that all gateways but one may keep their faults for ever. */
void faults_end(void);

/* Whether it has kept a fault under which its daemon runs. */
bool faults_last_at(const struct gateway *gateway);
/*
 * False if the faults that last give the LUN a reason to move again and again: a preferred gateway
 * that looks well until it is used, or hosts that reach different gateways.
 */
bool faults_let_it_settle(void);
