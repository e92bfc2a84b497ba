#include "block/ownership/placement.h"

#include <string.h>

/*
 * Checkers that ask seldom agree only by luck, so in the end the LUN turns sticky. Without ALUA
 * they have nothing to ask, and would only get errors.
 */
#define MAX_BOUNCES 8
#define BOUNCE_LOG_INTERVAL (600 * LG_SECOND)
#define MAX_FAILBACK_REVERSALS 8

static void count_bounce(struct lg_placement *placement, int64_t now)
{
    const struct lg_tenure *tenure = placement->tenure;

    placement->bounces = lg_tenure_is_contested(tenure, now) ? placement->bounces + 1 : 0;
    if (placement->bounces == MAX_BOUNCES && tenure->self.group) {
        placement->bounces = 0;
        placement->sticky_until = now + LG_STICKY_TIME;
    }
    if (!tenure->anonymous && lg_tenure_began_within(tenure, 2, LG_CONTEST_WINDOW, now) &&
        (!placement->bounce_log_time || now - placement->bounce_log_time > BOUNCE_LOG_INTERVAL)) {
        placement->bounce_log_time = now;
        placement->host->log(
            placement->host, LG_LOG_ERROR,
            "writes keep arriving through several gateways, and each switch stalls "
            "them; the hosts' path policy must be group_by_prio with prio alua");
    }
}

/* While the claim holds and the term has yet to begin, and as it does. */
static void choose_stickiness(struct lg_placement *placement, const struct lg_claim *claim,
                              int64_t now)
{
    const struct lg_tenure *tenure = placement->tenure;
    /* After so long a wait, the old owner may be back and still sick. It must not have the LUN. */
    bool waited = lg_tenure_needs_login_wait(tenure, claim) && tenure->self.group;

    placement->sticky_until = claim->record.sticky || waited ? now + LG_STICKY_TIME : 0;
}

static void term_began(struct lg_placement *placement, int64_t now)
{
    count_bounce(placement, now);
    memset(placement->refusals, 0, sizeof(placement->refusals));
    placement->last_write_time = now;
    placement->writes_wait_until = placement->operator_until = 0;
    placement->redirect_until = placement->misdirected_until = 0;
    placement->failback_possible_since = 0;
}

static void term_ended(struct lg_placement *placement, int64_t now)
{
    if (!lg_tenure_began_within(placement->tenure, 0, LG_FAILBACK_PROBATION, now))
        placement->failback_reversals = 0;
    else if (placement->failing_back && placement->failback_reversals < MAX_FAILBACK_REVERSALS)
        placement->failback_reversals++;
    placement->failing_back = false;
}

static bool is_holding_on(const struct lg_placement *placement, int64_t now)
{
    if (now < placement->sticky_until)
        return true;
    return lg_tenure_is_contested(placement->tenure, now) &&
           lg_tenure_began_within(placement->tenure, 0, LG_CONTESTED_TENURE, now) &&
           now - placement->last_write_time < LG_WRITE_LULL;
}

static bool decide_to_yield(struct lg_placement *placement, const struct lg_claim *claim,
                            int64_t now)
{
    enum lg_handover_reason reason =
        now - claim->reason_time < LG_REQUEST_LIFE ? claim->reason : LG_REASON_NONE;
    bool wanted = reason != LG_REASON_NONE;

    if (placement->tenure->self.pinned)
        wanted = reason == LG_REASON_OPERATOR;
    else if (reason == LG_REASON_WRITES)
        wanted = !is_holding_on(placement, now);
    if (!wanted && !placement->drained && !placement->unfit)
        return false;
    if (lg_reason_leaves_hosts(reason))
        placement->redirect_until = now + LG_REDIRECT_TIME;
    return true;
}

/* Every standby must do so: a host that one has turned away may try another before the owner. */
static void consider_redirecting(struct lg_placement *placement, const struct lg_claim *claim)
{
    if (!claim->record.held || !claim->record.sticky || !claim->owner_answered)
        return;
    placement->redirect_until = claim->record_time + LG_REDIRECT_TIME;
    if (placement->writes_wait_until <= placement->redirect_until)
        placement->writes_wait_until = 0;
}

/*
 * A host that loses the owner spreads its writes over all standbys, and goes on doing so until its
 * path checker next asks. When one of them has got the LUN, the others must not take it in turn.
 * Hosts resume writing at different times, so each may need a redirection of its own.
 */
static void follow_owner(struct lg_placement *placement, const struct lg_claim *claim, int64_t now)
{
    const char *owner = claim->record.owner.name, *self = placement->tenure->self.name;

    if (claim->owner_silent)
        placement->redirects_left = 0;
    if (strcmp(owner, placement->last_owner) == 0)
        return;
    if (*placement->last_owner && strcmp(placement->last_owner, self) != 0 &&
        strcmp(owner, self) != 0) {
        /* While the LUN keeps moving, a host that reaches only us must still get its turn. */
        placement->redirects_left =
            now < placement->misdirected_until ? 1 : MAX(placement->tenure->self.host_count, 1);
        placement->misdirected_until = now + LG_STICKY_TIME;
        placement->writes_wait_until = 0;
    }
    g_strlcpy(placement->last_owner, owner, sizeof(placement->last_owner));
}

static void consider_failback(struct lg_placement *placement, const struct lg_claim *claim,
                              int64_t now)
{
    const struct lg_gateway *owner = &claim->record.owner;
    bool possible = placement->tenure->self.preferred && !placement->drained && !placement->unfit &&
                    !claim->obstacle && claim->record.held && !owner->preferred &&
                    !(claim->record.sticky && now < claim->record_time + LG_STICKY_TIME) &&
                    (owner->hosts & ~placement->tenure->self.hosts) == 0;

    if (!possible) {
        placement->failback_possible_since = 0;
        /* Its answer to our request looks like this too. */
        placement->failing_back &= !claim->record.held;
        return;
    }
    placement->failback_possible_since = placement->failback_possible_since ?: now;
    placement->failing_back = now - placement->failback_possible_since >=
                              LG_FAILBACK_DELAY << placement->failback_reversals;
}

bool lg_placement_update(struct lg_placement *placement, const struct lg_claim *claim,
                         enum lg_tenure_event event, int64_t now)
{
    const struct lg_tenure *tenure = placement->tenure;

    if (event == LG_TENURE_ENDED)
        term_ended(placement, now);
    if (!claim) {
        placement->failback_possible_since = 0;
        placement->failing_back = false;
        return false;
    }
    follow_owner(placement, claim, now);
    if (!claim->holding) {
        consider_redirecting(placement, claim);
        consider_failback(placement, claim, now);
        return false;
    }
    if (tenure->state == LG_TENURE_STANDBY || event == LG_TENURE_BEGAN)
        choose_stickiness(placement, claim, now);
    if (event == LG_TENURE_BEGAN)
        term_began(placement, now);
    return tenure->state == LG_TENURE_OWNER && !tenure->anonymous &&
           decide_to_yield(placement, claim, now);
}

struct lg_claim_goal lg_placement_goal(const struct lg_placement *placement, int64_t now)
{
    bool demanded = now < placement->operator_until;
    /* One that has been left as the only gateway takes no command until it has the LUN. */
    bool needed = now < placement->writes_wait_until ||
                  (placement->tenure->self.pinned && placement->tenure->self.sole);

    return (struct lg_claim_goal){
        .anonymous = placement->tenure->anonymous,
        .self = placement->tenure->self,
        .abstain = placement->drained || placement->unfit,
        .reason = demanded                  ? LG_REASON_OPERATOR
                  : needed                  ? LG_REASON_WRITES
                  : placement->failing_back ? LG_REASON_FAILBACK
                                            : LG_REASON_NONE,
        .confirmed = demanded && placement->confirmed,
        .confirmed_generation = placement->confirmed_generation,
        .sticky = now < placement->sticky_until,
        /* More hosts are sent only to an owner that lives. */
        .check_owner = now < placement->misdirected_until && placement->redirects_left &&
                       now < placement->redirect_until,
    };
}

int lg_placement_refuse(struct lg_placement *placement, const struct lg_request *request,
                        int64_t now)
{
    uint64_t offset = request->range.offset;
    struct lg_refusal *earlier =
        &placement->refusals[(offset * 0x9e3779b97f4a7c15 >> 32) % LG_REFUSALS_KEPT];
    bool recent = earlier->time && now - earlier->time < LG_RETRY_WINDOW;

    if (now < placement->misdirected_until && placement->redirects_left &&
        now >= placement->redirect_until) {
        placement->redirects_left--;
        placement->redirect_until = now + LG_MISDIRECTED_REFUSAL_TIME;
    }
    if (now < placement->redirect_until)
        return -EREMOTE;
    /* Two that arrived together are not a write and its retry. */
    if (recent && earlier->offset == offset && earlier->time < now) {
        placement->urgent |= now >= placement->writes_wait_until;
        placement->writes_wait_until = now + LG_WRITES_PATIENCE;
        earlier->time = now;
    } else if (!recent || now - earlier->time > LG_WRITES_PATIENCE) {
        *earlier = (struct lg_refusal){offset, now};
    }
    return now < placement->writes_wait_until ? 0 : -EAGAIN;
}

void lg_placement_demand(struct lg_placement *placement, bool confirmed, uint64_t generation,
                         int64_t now)
{
    if (placement->tenure->state == LG_TENURE_OWNER)
        return;
    placement->operator_until = now + LG_OPERATOR_PATIENCE;
    placement->confirmed = confirmed;
    placement->confirmed_generation = generation;
    placement->urgent = true;
}
