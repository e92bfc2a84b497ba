#include "block/ownership/claim.h"

#include <inttypes.h>
#include <string.h>

struct round {
    struct lg_claim *claim;
    const struct lg_claim_goal *goal;
    struct lg_volume *volume;
    const struct lg_engine *engine;
    struct lg_host *host;
    int64_t start; /* before anything was sent */
    GError **error;
};

static int64_t now(const struct round *round)
{
    return round->host->now(round->host);
}

static G_GNUC_PRINTF(3, 4) void obstruct(struct round *round, int obstacle, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_vsnprintf(round->claim->obstacle_text, sizeof(round->claim->obstacle_text), format,
                arguments);
    va_end(arguments);
    round->claim->obstacle = obstacle;
}

/* What an operator vouched for says nothing of a later owner. */
static bool is_confirmed(const struct round *round)
{
    return round->goal->confirmed &&
           round->goal->confirmed_generation == round->claim->record.generation;
}

static int check_size(struct round *round)
{
    struct lg_claim *claim = round->claim;
    uint64_t needed = MAX(round->goal->size, is_confirmed(round) ? 0 : claim->record.size);

    if (claim->volume_size >= needed && round->start < claim->volume_size_time + LG_IDLE_INTERVAL)
        return 0;
    claim->volume_size_time = round->start;

    int result = round->engine->get_size(round->volume, &claim->volume_size, round->error);

    if (!result && claim->volume_size < needed)
        return lg_fail(round->error, EFBIG,
                       "the volume is too small: it has %" PRIu64
                       " bytes, and the LUN needs %" PRIu64,
                       claim->volume_size, needed);
    return result;
}

/* The volume, unlike the other gateways, is within reach of every gateway that could serve it. */
static int check_export(struct round *round)
{
    struct lg_claim *claim = round->claim;
    struct lg_export_record export;

    if (round->start < claim->next_export_check)
        return 0;

    int result = lg_read_export(round->volume, &export, round->error);

    if (result)
        return result;
    claim->next_export_check = round->start + LG_IDLE_INTERVAL;
    if (strcmp(export.serial, round->goal->self.serial) != 0)
        export = (struct lg_export_record){0};
    if (export.retired) {
        claim->outdated = "the LUN has moved to another volume; run 'lungate apply'";
    } else if (!*export.changes || strcmp(export.changes, claim->met_changes) == 0) {
        claim->outdated = NULL;
    } else {
        /* Read after the record, since a gateway is changed first and the record then. */
        g_autofree char *own = round->host->read_changes(round->host);

        if (own && lg_changes_include(own, export.changes)) {
            g_strlcpy(claim->met_changes, export.changes, sizeof(claim->met_changes));
            claim->outdated = NULL;
        } else if (own || !claim->holding) {
            claim->outdated = "this gateway's copy of the export is outdated; run 'lungate apply'";
        }
    }
    return 0;
}

static int read_record(struct round *round)
{
    struct lg_claim *claim = round->claim;
    struct lg_owner_record record;
    int result = lg_read_owner(round->volume, &record, round->error);

    if (result == -EBADMSG && round->goal->confirmed) {
        g_clear_error(round->error);
        record =
            (struct lg_owner_record){.generation = round->goal->confirmed_generation, .held = true};
    } else if (result) {
        return result;
    }
    if (!claim->watched || !lg_owner_records_equal(&record, &claim->record)) {
        claim->owner_answered =
            claim->asking_since && record.generation == claim->record.generation;
        claim->record = record;
        claim->record_time = now(round);
        claim->checking_since = 0;
        claim->owner_silent = false;
    }
    return 0;
}

static int write_record(struct round *round, const struct lg_owner_record *record)
{
    int result = lg_write_owner(round->volume, record, round->error);

    if (!result) {
        round->claim->record = *record;
        round->claim->record_time = now(round);
    }
    return result;
}

static bool on_this_machine(const struct round *round)
{
    return strcmp(round->claim->record.owner.machine, round->goal->self.machine) == 0;
}

/* Written by this gateway, though perhaps by a process or a connection that is gone. */
static bool is_ours(const struct round *round)
{
    const struct lg_gateway *owner = &round->claim->record.owner, *self = &round->goal->self;
    bool same_backstore = g_strcmp0(strchr(owner->name, '/'), strchr(self->name, '/')) == 0;

    if (!on_this_machine(round))
        return false;
    /* A host name can change. Machines cloned with one id still differ in their groups. */
    return strcmp(owner->name, self->name) == 0 ||
           (same_backstore && owner->group == self->group && self->group != LG_NO_OPEN_GROUP);
}

static bool is_fenced(const struct round *round)
{
    return round->volume->abilities.fenced && round->claim->record.fenced;
}

/* The owner's round */

static int release(struct round *round)
{
    struct lg_owner_record record = round->claim->record;

    record.held = false;
    record.sticky = lg_reason_leaves_hosts(round->claim->reason);
    record.lost = round->goal->lost;
    round->claim->holding = false;
    round->claim->reason = LG_REASON_NONE;
    return write_record(round, &record) ?: round->engine->unlock(round->volume, round->error);
}

static int answer_requests(struct round *round)
{
    struct lg_claim *claim = round->claim;
    struct lg_owner_record record = claim->record;
    struct lg_request_record request;
    int result = lg_read_request(round->volume, &request, round->error);

    if (result)
        return result;
    record.owner = round->goal->self;
    record.sticky = round->goal->sticky;
    record.lost = round->goal->lost;
    record.size = MAX(record.size, round->goal->size);
    if (request.generation == record.generation && request.nonce != record.heard) {
        record.heard = request.nonce;
        if (request.size <= claim->volume_size)
            record.size = MAX(record.size, request.size);
        if (request.reason != LG_REASON_NONE) {
            claim->reason = request.reason;
            claim->reason_time = now(round);
        }
    }
    return lg_owner_records_equal(&record, &claim->record) ? 0 : write_record(round, &record);
}

static int fail_lost_lun(struct round *round)
{
    g_clear_error(round->error);
    return lg_fail(round->error, ENOTCONN, "lost the LUN to another gateway");
}

/* A new owner puts its name in the record before it serves. `ours` is what we last put there. */
static int require_record(struct round *round, struct lg_owner_record ours)
{
    const struct lg_owner_record *record = &round->claim->record;
    int result = read_record(round);

    if (result || (record->held && record->generation == ours.generation &&
                   strcmp(record->owner.machine, ours.owner.machine) == 0 &&
                   strcmp(record->owner.name, ours.owner.name) == 0))
        return result;
    return fail_lost_lun(round);
}

static int prove_holding(struct round *round, const struct lg_owner_record *ours)
{
    int result = round->engine->lock(round->volume, round->error);

    if (result == -EBUSY)
        return fail_lost_lun(round);
    /* The lock alone proves too little: it may have been lost, and be free again. */
    return result ?: require_record(round, *ours);
}

static int renew(struct round *round)
{
    struct lg_claim *claim = round->claim;
    int result = prove_holding(round, &claim->record);

    if (result)
        return result;
    claim->lease_end = round->start + LG_LEASE;
    if (round->goal->release)
        return release(round);
    if (!round->goal->self.pinned)
        claim->next_round = round->start + LG_REQUEST_INTERVAL;
    return check_size(round) ?: check_export(round) ?: answer_requests(round);
}

/* The standby's round */

/* What no waiting can change. Returns whether it has set an obstacle. */
static bool is_forbidden(struct round *round)
{
    const struct lg_owner_record *record = &round->claim->record;
    const struct lg_gateway *self = &round->goal->self;

    if (!record->generation || is_confirmed(round))
        return false;
    if (strcmp(record->owner.serial, self->serial) != 0)
        obstruct(round, -ENODEV,
                 "the volume belongs to the LUN with serial %s, last served by %s; create the "
                 "backstore with that wwn=, or confirm a takeover to reuse the volume",
                 record->owner.serial, record->owner.name);
    else if ((record->owner.pinned || (self->pinned && !self->sole)) && !on_this_machine(round))
        obstruct(round, -ENODEV,
                 "the LUN stays with %s, because LIO's reservations are on and cannot move; set "
                 "emulate_pr=0 on every gateway",
                 record->owner.name);
    return round->claim->obstacle;
}

/* Whether the LUN may be taken although the record says that it is held. */
static bool may_seize(const struct round *round)
{
    return is_fenced(round) || is_ours(round) || is_confirmed(round);
}

static int become_holder(struct round *round)
{
    struct lg_claim *claim = round->claim;
    const struct lg_claim_goal *goal = round->goal;

    /* It may have changed hands since we looked, or have been retired. */
    claim->next_export_check = 0;

    int result = read_record(round) ?: check_export(round);

    if (result)
        return result;
    if (claim->outdated || is_forbidden(round) || (claim->record.held && !may_seize(round)))
        return round->engine->unlock(round->volume, round->error);

    int64_t wait = !claim->record.held ? 0 : is_fenced(round) ? LG_LEASE_WAIT : LG_SETTLE_WAIT;
    bool same_lun = strcmp(claim->record.owner.serial, goal->self.serial) == 0;
    bool may_be_paused = claim->record.held && !is_ours(round) && !is_confirmed(round);
    uint64_t hosts = claim->record.owner.hosts;
    struct lg_owner_record record = {
        .generation = claim->record.generation + 1,
        .held = true,
        .fenced = round->volume->abilities.fenced,
        .sticky = lg_reason_leaves_hosts(goal->reason),
        .lost = goal->lost || (same_lun && claim->record.lost),
        .owner = goal->self,
        .size = MAX(goal->size, same_lun ? MIN(claim->record.size, claim->volume_size) : 0),
    };

    claim->seized = claim->record.held;
    claim->inherited = claim->record.held || (claim->record.generation && !is_ours(round));
    claim->lone_host = may_be_paused && __builtin_popcountll(hosts) == 1 ? hosts : 0;
    /* Nothing can stand in for a record that is damaged, and so names nobody. */
    if (!record.fenced && (!claim->record.held || *claim->record.owner.name))
        result =
            lg_write_intent(round->volume, &record, round->error) ?: prove_holding(round, &record);
    result = result ?: write_record(round, &record);
    claim->holding = result == 0;
    claim->lease_end = round->start + LG_LEASE;
    claim->start_time = now(round) + wait;
    claim->asking_since = claim->checking_since = 0;
    claim->owner_silent = false;
    return result;
}

static int send_request(struct round *round, enum lg_handover_reason reason)
{
    struct lg_claim *claim = round->claim;

    if (round->start < claim->ask_time + LG_REQUEST_INTERVAL)
        return 0;
    claim->ask_time = round->start;

    struct lg_request_record request = {
        .generation = claim->record.generation,
        /* Gateways' clocks can agree, and their nonces must not. */
        .nonce = (uint64_t)round->start << 16 ^ g_str_hash(round->goal->self.name),
        .reason = reason,
        .size = round->goal->size,
    };

    return lg_write_request(round->volume, &request, round->error);
}

/* 0 if we hold it now, or -EBUSY with no error set. */
static int try_lock(struct round *round, bool evict)
{
    int result = round->engine->lock(round->volume, round->error);

    if (result != -EBUSY)
        return result;
    g_clear_error(round->error);
    if (!evict || !round->engine->evict)
        return result;
    result = round->engine->evict(round->volume, round->error) ?: try_lock(round, false);
    /* Another standby has got in first, and needs time to put its name in the record. */
    if (result == -EBUSY && round->claim->record.held)
        round->claim->asking_since = now(round);
    return result;
}

static int take(struct round *round, int64_t silence)
{
    struct lg_claim *claim = round->claim;
    bool held = claim->record.held;
    bool dead = silence >= LG_SILENCE_LIMIT;
    /* An attempt on a live owner's lock could disturb its renewal. */
    int result = held && !is_ours(round) && silence < LG_SILENCE_LIMIT / 2
                     ? -EBUSY
                     : try_lock(round, dead && (held || is_confirmed(round)));

    if (result != -EBUSY)
        return result ?: become_holder(round);
    /* Our own dead process's lock will go. A live process's, or some other program's, will not. */
    if (held ? is_ours(round) : dead || !claim->record.generation)
        obstruct(round, held && !claim->owner_answered ? -ENOTCONN : -ENODEV,
                 "the volume is in use: another LUN or program has its lock");
    return 0;
}

static int ask(struct round *round)
{
    struct lg_claim *claim = round->claim;
    const struct lg_claim_goal *goal = round->goal;

    if (!claim->asking_since)
        claim->asking_since = claim->checking_since ?: now(round);

    int64_t silence = round->start - MAX(claim->asking_since, claim->record_time);
    int result = 0;

    if (!claim->record.held || may_seize(round))
        result = take(round, silence);
    else if (silence >= LG_SILENCE_LIMIT)
        obstruct(round, -ENODEV,
                 "its owner %s does not answer, and this volume cannot be fenced; make sure that "
                 "the owner is powered off, then confirm a takeover",
                 claim->record.owner.name);
    if (claim->obstacle != -ENODEV)
        claim->next_round =
            round->start + (claim->holding ? LG_REQUEST_INTERVAL : LG_EAGER_INTERVAL);
    if (result || claim->holding || !claim->record.held)
        return result;
    /* A live holder of our own name is a second daemon, and only an operator may choose. */
    return send_request(round, is_ours(round) && goal->reason != LG_REASON_OPERATOR ? LG_REASON_NONE
                                                                                    : goal->reason);
}

/* A live owner notes any request in its record, and that change ends the check. */
static int check_owner(struct round *round)
{
    struct lg_claim *claim = round->claim;
    int result = send_request(round, LG_REASON_NONE);

    /* Our own slowness in asking is no silence of the owner's. */
    if (!claim->checking_since)
        claim->checking_since = now(round);
    claim->owner_silent = round->start - claim->checking_since >= LG_SILENCE_LIMIT;
    return result;
}

static bool should_ask(const struct round *round, bool was_obstructed)
{
    const struct lg_claim *claim = round->claim;
    const struct lg_claim_goal *goal = round->goal;
    bool first_in_line = goal->self.preferred || !goal->self.group;
    int64_t age = round->start - claim->record_time;

    if (goal->abstain || (goal->self.group == LG_NO_OPEN_GROUP && !goal->reason))
        return false;
    if (claim->record.held)
        return goal->reason || is_ours(round) || (was_obstructed && !claim->owner_answered);
    /* Having just let go, leave time for the gateway that asked. */
    if (claim->watched && is_ours(round) && age < LG_VACANCY_GRACE / 2)
        return false;
    /* The last owner has sent its hosts away, and they try every standby. */
    if (claim->record.sticky && !claim->asking_since && age < LG_PROMISE_TIME)
        return false;
    return goal->reason || age >= LG_VACANCY_GRACE || claim->asking_since || goal->self.pinned ||
           (first_in_line && !claim->watched);
}

static int stand_by(struct round *round)
{
    struct lg_claim *claim = round->claim;
    const struct lg_claim_goal *goal = round->goal;
    bool was_obstructed = claim->obstacle && claim->asking_since;
    uint64_t known_generation = claim->record.generation;
    int result = read_record(round);

    /* A retirement is a new generation too, and only the export record explains it. */
    if (claim->record.generation != known_generation)
        claim->next_export_check = 0;
    result = result ?: check_export(round);
    claim->obstacle = 0;
    if (result || claim->outdated || is_forbidden(round))
        return result;
    result = check_size(round);
    if (result)
        return result;
    /* An error, so that the volume is opened anew and sees the new settings. */
    if (claim->record.held && round->volume->fence_remedy && !may_seize(round))
        return lg_fail(round->error, EINVAL,
                       "%s serves the LUN, and with these settings a second gateway could corrupt "
                       "it; run: %s",
                       claim->record.owner.name, round->volume->fence_remedy);
    /* The request was meant for the last owner. The disk may think better of it. */
    if (claim->watched && claim->record.held && claim->record.generation != known_generation &&
        goal->reason == LG_REASON_WRITES) {
        claim->next_round = round->start + LG_EAGER_INTERVAL;
        return 0;
    }
    if (should_ask(round, was_obstructed))
        return ask(round);
    claim->asking_since = 0;
    claim->owner_answered = false;
    if (claim->record.held && (goal->check_owner || claim->checking_since))
        return check_owner(round);
    if (claim->record.held && goal->size > claim->record.size)
        return send_request(round, LG_REASON_NONE);
    return 0;
}

static int hold_lock_only(struct round *round)
{
    int result = check_size(round) ?: round->engine->lock(round->volume, round->error);

    round->claim->holding = result == 0;
    round->claim->lease_end = round->start + LG_LEASE;
    return result;
}

void lg_claim_leave(struct lg_claim *claim, const struct lg_claim_goal *goal,
                    struct lg_volume *volume, struct lg_host *host)
{
    g_autoptr(GError) error = NULL;
    struct round round = {claim, goal, volume, volume->engine, host, host->now(host), &error};
    struct lg_owner_record record = claim->record;
    bool unreleased = claim->lease_end && record.held && is_ours(&round);

    if (!goal->lost || record.lost || !unreleased)
        return;
    record.lost = true;
    if (prove_holding(&round, &record) == 0)
        write_record(&round, &record);
}

int lg_claim_round(struct lg_claim *claim, const struct lg_claim_goal *goal,
                   struct lg_volume *volume, struct lg_host *host, GError **error)
{
    struct round round = {claim, goal, volume, volume->engine, host, host->now(host), error};

    if (goal->prove_only)
        return require_record(&round, claim->record);
    claim->next_round = round.start + LG_IDLE_INTERVAL;
    if (goal->anonymous)
        return hold_lock_only(&round);
    if (!claim->holding && !*goal->self.serial) {
        obstruct(&round, -ENOTCONN, "the backstore has no serial number (wwn) yet");
        return 0;
    }

    int result = claim->holding ? renew(&round) : stand_by(&round);

    claim->watched = true;
    /* Until we have seen the next owner, our hosts are told of the last. */
    if (!claim->record.held && round.start < claim->record_time + LG_VACANCY_GRACE / 2)
        claim->next_round = MIN(claim->next_round, round.start + LG_EAGER_INTERVAL);
    return result;
}
