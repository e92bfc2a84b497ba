/*
 * Which ALUA group hosts are told to use. Policy alone, on the disk's thread.
 *
 * A host that strictly follows ALUA, as Windows does, sends I/O only to the optimized group, and
 * fails no path for being not ready. So the LUN can only move if some gateway names another group:
 * a standby that finds the owner silent, or one that cannot serve and is sent I/O all the same.
 */
#pragma once

#include "block/ownership/claim.h"

/* Zero it. */
struct lg_steering {
    int64_t last_failure;
    int64_t next_guess;
    uint16_t last_guess;
    uint16_t guess; /* 0 until the failures have gone on for a while */
};

/* This gateway cannot serve, and has failed a host's I/O for that. */
void lg_steering_note_failure(struct lg_steering *steering, const struct lg_gateway *self,
                              int64_t now);

/* `claim` is NULL while the volume is not open. `fit`: this gateway could serve. 0 if unknown. */
uint16_t lg_steering_group(const struct lg_steering *steering, const struct lg_gateway *self,
                           const struct lg_claim *claim, bool fit, int64_t now);
