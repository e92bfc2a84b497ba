#include "block/ownership/tenure.h"

#include <string.h>

/* A retry within this time shows a live host, which is then waited on for as long again. */
#define RETRY_WINDOW (5 * LG_SECOND)
#define WRITES_PATIENCE (2 * LG_SECOND)
#define OPERATOR_PATIENCE (30 * LG_SECOND)
/* A gateway that wants the LUN repeats its request well within this. */
#define REQUEST_LIFE (2 * LG_SECOND)
/*
 * A machine that was paused still has writes in its sockets, which their hosts have since retried
 * elsewhere and overwritten. They are given this long to arrive, and be refused.
 */
#define SOCKET_WAIT (1500 * LG_MILLISECOND)
/*
 * A paused owner with one host trusts its cache on waking. Before any other host may write, the
 * first is given this long to find its login dead.
 */
#define LOGIN_WAIT (25 * LG_SECOND)

/*
 * Hosts that disagree about the owner can agree only if it stays put while their path checkers
 * ask. So a gateway that keeps getting the LUN back holds on to it for a while, if it is in use.
 */
#define CONTEST_WINDOW (30 * LG_SECOND)
#define CONTESTED_TENURE (6 * LG_SECOND)
#define WRITE_LULL (200 * LG_MILLISECOND)
#define BOUNCE_LOG_INTERVAL (600 * LG_SECOND)
/*
 * Checkers that ask seldom agree only by luck, so in the end the LUN turns sticky. Without ALUA
 * they have nothing to ask, and would only get errors.
 */
#define MAX_BOUNCES 8

/* It doubles whenever a failback is undone within the probation. */
#define FAILBACK_DELAY (10 * LG_SECOND)
#define FAILBACK_PROBATION (120 * LG_SECOND)
#define MAX_FAILBACK_REVERSALS 8
/* multipathd looks at a healthy path every 20 s at the least. */
#define STICKY_TIME (25 * LG_SECOND)
/* Hosts are sent to a sticky owner for this long after its last sign of life. */
#define REDIRECT_TIME (3 * LG_SECOND)
/* Long enough for every busy host to fail the path, which makes it look at all its paths again. */
#define MISDIRECTED_REFUSAL_TIME (5 * LG_SECOND)

static bool began_within(const struct lg_tenure *tenure, unsigned terms_ago, int64_t time,
                         int64_t now)
{
    return tenure->count > terms_ago && now - tenure->start_times[terms_ago] < time;
}

static void begin(struct lg_tenure *tenure, int64_t now)
{
    tenure->bounces = began_within(tenure, 0, CONTEST_WINDOW, now) ? tenure->bounces + 1 : 0;
    if (tenure->bounces == MAX_BOUNCES && tenure->self.group) {
        tenure->bounces = 0;
        tenure->sticky_until = now + STICKY_TIME;
    }
    tenure->state = LG_TENURE_OWNER;
    tenure->number = ++tenure->count;
    memmove(tenure->start_times + 1, tenure->start_times,
            sizeof(tenure->start_times) - sizeof(tenure->start_times[0]));
    tenure->start_times[0] = tenure->last_write_time = now;
    memset(tenure->refusals, 0, sizeof(tenure->refusals));
    tenure->writes_wait_until = tenure->operator_until = tenure->redirect_until = 0;
    tenure->misdirected_until = 0;
    tenure->failback_possible_since = 0;

    if (!tenure->anonymous && began_within(tenure, 2, CONTEST_WINDOW, now) &&
        (!tenure->bounce_log_time || now - tenure->bounce_log_time > BOUNCE_LOG_INTERVAL)) {
        tenure->bounce_log_time = now;
        tenure->host->log(tenure->host, LG_LOG_ERROR,
                          "writes keep arriving through several gateways, and each switch stalls "
                          "them; the hosts' path policy must be group_by_prio with prio alua");
    }
}

static void end(struct lg_tenure *tenure, int64_t now)
{
    if (!began_within(tenure, 0, FAILBACK_PROBATION, now))
        tenure->failback_reversals = 0;
    else if (tenure->failing_back)
        tenure->failback_reversals = MIN(tenure->failback_reversals + 1, MAX_FAILBACK_REVERSALS);
    tenure->failing_back = false;
    tenure->state = LG_TENURE_STANDBY;
    tenure->number = 0;
}

static void consider_beginning(struct lg_tenure *tenure, const struct lg_claim *claim, int64_t now)
{
    bool has_other_host = claim->lone_host && tenure->self.hosts & ~claim->lone_host;
    int64_t start_time = claim->start_time + (has_other_host ? LOGIN_WAIT : 0);

    /* After so long a wait, the old owner may be back and still sick. It must not have the LUN. */
    bool sticky = claim->record.sticky || (has_other_host && tenure->self.group);

    tenure->sticky_until = sticky ? now + STICKY_TIME : 0;
    if (now >= claim->lease_end && !tenure->anonymous) {
        /*
         * A slow engine makes every renewal a little late. After a long lapse we were cut off or
         * frozen, and old writes may still be on their way in.
         */
        if (now >= claim->lease_end + LG_LEASE)
            tenure->not_before = now + LG_LEASE;
    } else if (now >= start_time && (now >= tenure->not_before || !claim->inherited)) {
        begin(tenure, now);
    }
}

static void consider_yielding(struct lg_tenure *tenure, const struct lg_claim *claim, int64_t now)
{
    enum lg_handover_reason reason =
        now - claim->reason_time < REQUEST_LIFE ? claim->reason : LG_REASON_NONE;
    bool holding_on =
        now < tenure->sticky_until || (began_within(tenure, 1, CONTEST_WINDOW, now) &&
                                       began_within(tenure, 0, CONTESTED_TENURE, now) &&
                                       now - tenure->last_write_time < WRITE_LULL);

    bool wanted = tenure->self.pinned ? reason == LG_REASON_OPERATOR
                                      : reason && !(reason == LG_REASON_WRITES && holding_on);

    if (!wanted && !tenure->drained && !tenure->unfit)
        return;
    tenure->state = LG_TENURE_YIELDING;
    if (lg_reason_leaves_hosts(reason))
        tenure->redirect_until = now + REDIRECT_TIME;
}

/* Every standby must do so: a host that one has turned away may try another before the owner. */
static void consider_redirecting(struct lg_tenure *tenure, const struct lg_claim *claim)
{
    if (!claim->record.held || !claim->record.sticky || !claim->owner_answered)
        return;
    tenure->redirect_until = claim->record_time + REDIRECT_TIME;
    if (tenure->writes_wait_until <= tenure->redirect_until)
        tenure->writes_wait_until = 0;
}

/*
 * A host that loses the owner spreads its writes over all standbys, and goes on doing so until its
 * path checker next asks. When one of them has got the LUN, the others must not take it in turn.
 * Hosts resume writing at different times, so each may need a redirection of its own.
 */
static void follow_owner(struct lg_tenure *tenure, const struct lg_claim *claim, int64_t now)
{
    const char *owner = claim->record.owner.name, *self = tenure->self.name;

    if (claim->owner_silent)
        tenure->redirects_left = 0;
    if (strcmp(owner, tenure->last_owner) == 0)
        return;
    if (*tenure->last_owner && strcmp(tenure->last_owner, self) != 0 && strcmp(owner, self) != 0) {
        /* While the LUN keeps moving, a host that reaches only us must still get its turn. */
        tenure->redirects_left =
            now < tenure->misdirected_until ? 1 : MAX(tenure->self.host_count, 1);
        tenure->misdirected_until = now + STICKY_TIME;
        tenure->writes_wait_until = 0;
    }
    g_strlcpy(tenure->last_owner, owner, sizeof(tenure->last_owner));
}

static void consider_failback(struct lg_tenure *tenure, const struct lg_claim *claim, int64_t now)
{
    const struct lg_gateway *owner = &claim->record.owner;
    bool possible = tenure->self.preferred && !tenure->drained && !tenure->unfit &&
                    !claim->obstacle && claim->record.held && !owner->preferred &&
                    !(claim->record.sticky && now < claim->record_time + STICKY_TIME) &&
                    (owner->hosts & ~tenure->self.hosts) == 0;

    if (!possible) {
        tenure->failback_possible_since = 0;
        /* Its answer to our request looks like this too. */
        tenure->failing_back &= !claim->record.held;
        return;
    }
    tenure->failback_possible_since = tenure->failback_possible_since ?: now;
    tenure->failing_back =
        now - tenure->failback_possible_since >= FAILBACK_DELAY << tenure->failback_reversals;
}

void lg_tenure_update(struct lg_tenure *tenure, const struct lg_claim *claim, int64_t now)
{
    if (claim)
        follow_owner(tenure, claim, now);
    if (claim && claim->holding) {
        if (tenure->state == LG_TENURE_STANDBY)
            consider_beginning(tenure, claim, now);
        if (tenure->state == LG_TENURE_OWNER && !tenure->anonymous)
            consider_yielding(tenure, claim, now);
        return;
    }
    if (tenure->state != LG_TENURE_STANDBY)
        end(tenure, now);
    if (claim) {
        consider_redirecting(tenure, claim);
        consider_failback(tenure, claim, now);
    } else {
        tenure->failback_possible_since = 0;
        tenure->failing_back = false;
    }
}

bool lg_tenure_trusts_clock(const struct lg_tenure *tenure, const struct lg_claim *claim,
                            int64_t now)
{
    /* A host that writes through several gateways at once does not probe in between. */
    bool contested = began_within(tenure, 1, CONTEST_WINDOW, now);

    /* The next owner goes by the record. */
    return tenure->self.host_count <= 1 && claim->record.owner.hosts == tenure->self.hosts &&
           !contested;
}

struct lg_claim_goal lg_tenure_goal(const struct lg_tenure *tenure, bool drained, int64_t now)
{
    bool demanded = now < tenure->operator_until;
    /* One that has been left as the only gateway takes no command until it has the LUN. */
    bool needed = now < tenure->writes_wait_until || (tenure->self.pinned && tenure->self.sole);

    return (struct lg_claim_goal){
        .anonymous = tenure->anonymous,
        .self = tenure->self,
        .abstain = tenure->drained || tenure->unfit,
        .reason = demanded               ? LG_REASON_OPERATOR
                  : needed               ? LG_REASON_WRITES
                  : tenure->failing_back ? LG_REASON_FAILBACK
                                         : LG_REASON_NONE,
        .confirmed = demanded && tenure->confirmed,
        .confirmed_generation = tenure->confirmed_generation,
        .sticky = now < tenure->sticky_until,
        .release = tenure->state == LG_TENURE_YIELDING && drained,
        /* More hosts are sent only to an owner that lives. */
        .check_owner = now < tenure->misdirected_until && tenure->redirects_left &&
                       now < tenure->redirect_until,
    };
}

int lg_tenure_refuse(struct lg_tenure *tenure, const struct lg_request *request, int64_t now)
{
    uint64_t offset = request->range.offset;
    struct lg_refusal *earlier =
        &tenure->refusals[(offset * 0x9e3779b97f4a7c15 >> 32) % LG_REFUSALS_KEPT];
    bool recent = earlier->time && now - earlier->time < RETRY_WINDOW;

    if (now < tenure->misdirected_until && tenure->redirects_left &&
        now >= tenure->redirect_until) {
        tenure->redirects_left--;
        tenure->redirect_until = now + MISDIRECTED_REFUSAL_TIME;
    }
    if (now < tenure->redirect_until)
        return -EREMOTE;
    /* Two that arrived together are not a write and its retry. */
    if (recent && earlier->offset == offset && earlier->time < now) {
        tenure->urgent |= now >= tenure->writes_wait_until;
        tenure->writes_wait_until = now + WRITES_PATIENCE;
        earlier->time = now;
    } else if (!recent || now - earlier->time > WRITES_PATIENCE) {
        *earlier = (struct lg_refusal){offset, now};
    }
    return now < tenure->writes_wait_until ? 0 : -EAGAIN;
}

void lg_tenure_wake(struct lg_tenure *tenure, int64_t now)
{
    tenure->not_before = MAX(tenure->not_before, now + SOCKET_WAIT);
}

void lg_tenure_note_delay(struct lg_tenure *tenure, int64_t since, int64_t now)
{
    if (since < tenure->not_before)
        tenure->not_before += now - since;
}

void lg_tenure_demand(struct lg_tenure *tenure, bool confirmed, uint64_t generation, int64_t now)
{
    if (tenure->state == LG_TENURE_OWNER)
        return;
    tenure->operator_until = now + OPERATOR_PATIENCE;
    tenure->confirmed = confirmed;
    tenure->confirmed_generation = generation;
    tenure->urgent = true;
}
