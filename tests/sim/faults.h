/* What goes wrong, and what the operator does, chosen by the seed. */
#pragma once

#include "tests/sim/gateway.h"

void faults_start(void);
/* Ends every fault, except that one of several gateways may stay dead or frozen for good. */
void faults_end(void);
