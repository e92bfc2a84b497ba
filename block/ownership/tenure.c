#include "block/ownership/tenure.h"

#include <string.h>

bool lg_tenure_began_within(const struct lg_tenure *tenure, unsigned terms_ago, int64_t time,
                            int64_t now)
{
    return tenure->count > terms_ago && now - tenure->start_times[terms_ago] < time;
}

bool lg_tenure_is_contested(const struct lg_tenure *tenure, int64_t now)
{
    return lg_tenure_began_within(tenure, 1, LG_CONTEST_WINDOW, now);
}

bool lg_tenure_needs_login_wait(const struct lg_tenure *tenure, const struct lg_claim *claim)
{
    return claim->lone_host && tenure->self.hosts & ~claim->lone_host;
}

static enum lg_tenure_event try_to_begin(struct lg_tenure *tenure, const struct lg_claim *claim,
                                         int64_t now)
{
    int64_t login_wait = lg_tenure_needs_login_wait(tenure, claim) ? LG_LOGIN_WAIT : 0;

    if (now >= claim->lease_end && !tenure->anonymous) {
        /*
         * A slow engine makes every renewal a little late. After a long lapse we were cut off or
         * frozen, and old writes may still be on their way in.
         */
        if (now >= claim->lease_end + LG_LEASE)
            tenure->not_before = now + LG_LEASE;
        return LG_TENURE_UNCHANGED;
    }
    if (now < claim->start_time + login_wait || (claim->inherited && now < tenure->not_before))
        return LG_TENURE_UNCHANGED;
    tenure->state = LG_TENURE_OWNER;
    tenure->number = ++tenure->count;
    memmove(tenure->start_times + 1, tenure->start_times,
            sizeof(tenure->start_times) - sizeof(tenure->start_times[0]));
    tenure->start_times[0] = now;
    return LG_TENURE_BEGAN;
}

enum lg_tenure_event lg_tenure_update(struct lg_tenure *tenure, const struct lg_claim *claim,
                                      int64_t now)
{
    bool holding = claim && claim->holding;

    if (tenure->state == LG_TENURE_STANDBY)
        return holding ? try_to_begin(tenure, claim, now) : LG_TENURE_UNCHANGED;
    if (holding)
        return LG_TENURE_UNCHANGED;
    tenure->state = LG_TENURE_STANDBY;
    tenure->number = 0;
    return LG_TENURE_ENDED;
}

void lg_tenure_yield(struct lg_tenure *tenure)
{
    assert(tenure->state == LG_TENURE_OWNER);
    tenure->state = LG_TENURE_YIELDING;
}

void lg_tenure_wake(struct lg_tenure *tenure, int64_t now)
{
    tenure->not_before = MAX(tenure->not_before, now + LG_SOCKET_WAIT);
}

void lg_tenure_note_delay(struct lg_tenure *tenure, int64_t since, int64_t now)
{
    if (since < tenure->not_before)
        tenure->not_before += now - since;
}

bool lg_tenure_trusts_clock(const struct lg_tenure *tenure, const struct lg_claim *claim,
                            int64_t now)
{
    /* A host that writes through several gateways at once does not probe in between. */
    bool contested = lg_tenure_is_contested(tenure, now);

    /* The next owner goes by the record. */
    return tenure->self.host_count <= 1 && claim->record.owner.hosts == tenure->self.hosts &&
           !contested;
}
