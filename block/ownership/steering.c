#include "block/ownership/steering.h"

/* In a ring, so that gateways which cannot serve do not just name each other. */
static uint16_t next_peer(const struct lg_gateway *self, uint16_t after)
{
    for (unsigned i = 0; i < self->peer_count; i++) {
        if (self->peers[i] > after)
            return self->peers[i];
    }
    return self->peers[0];
}

void lg_steering_note_failure(struct lg_steering *steering, const struct lg_gateway *self,
                              int64_t now)
{
    if (!steering->last_failure || now - steering->last_failure > LG_FAILURE_GAP) {
        steering->guess = 0;
        steering->next_guess = now + LG_GUESS_INTERVAL;
    }
    steering->last_failure = now;
    /* We cannot tell which of the others works, or which the host can reach: name each in turn. */
    if (now >= steering->next_guess && self->peer_count) {
        steering->guess = next_peer(self, steering->last_guess ?: self->group);
        steering->last_guess = steering->guess;
        steering->next_guess = now + LG_GUESS_INTERVAL;
    }
}

uint16_t lg_steering_group(const struct lg_steering *steering, const struct lg_gateway *self,
                           const struct lg_claim *claim, bool fit, int64_t now)
{
    if (!fit && steering->guess && now - steering->last_failure <= LG_FAILURE_GAP)
        return steering->guess;
    if (!claim)
        return 0;
    /* The record can lag behind the owner's own settings. */
    if (claim->holding || (claim->owner_silent && fit))
        return self->group;
    return claim->record.owner.group;
}
