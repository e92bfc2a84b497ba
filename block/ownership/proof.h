/*
 * Answers that came from memory, held until the owner's record shows that the LUN is still ours.
 * The disk's thread.
 *
 * A hypervisor can pause a machine together with its clock, so that the lease outlives a takeover.
 * Only a job that began after an answer was made can vouch for it. One job serves all that wait.
 */
#pragma once

#include "block/request.h"

/* Zero it. */
struct lg_proof {
    GQueue waiting; /* for the next job */
    GQueue covered; /* by the one that is running */
};

void lg_proof_hold(struct lg_proof *proof, struct lg_request *request);
bool lg_proof_is_wanted(const struct lg_proof *proof);
/* A job that reads the record is starting. */
void lg_proof_begin(struct lg_proof *proof);
/* It has ended, and the LUN is still ours. */
void lg_proof_succeed(struct lg_proof *proof, GQueue *finished);
/* The LUN is not ours. Every request starts again, as one that has just come to what we are now. */
void lg_proof_fail(struct lg_proof *proof, GQueue *arrivals);
/* Finishes the requests whose deadline is `time` or earlier. */
void lg_proof_expire(struct lg_proof *proof, GQueue *finished, int64_t time, int result);
