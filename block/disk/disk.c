/* Decides, from the state of the volume and of its ownership, what each request may do. */
#include "block/disk/state.h"

#include <assert.h>
#include <string.h>

/* How often deadlines are looked at while there is work. */
#define TICK (100 * LG_MILLISECOND)
/* Requests wait this long for the first connection, so that a host's first scan finds a disk. */
#define FIRST_OPEN_GRACE (5 * LG_SECOND)
/* A proof from slow records is quicker than the engine only if this many requests share it. */
#define PROOF_SHARERS 32
/* How long a write that will be refused is kept, while the LUN is being taken over. */
#define REFUSAL_DELAY LG_SECOND
/* A longer read of the first block is a host's own I/O. */
#define LONGEST_PATH_CHECK (4 * LG_KIB)
/* A run that comes this much too late shows that the process was frozen. */
#define OVERSLEEP LG_SECOND

/* Requests */

void lg_disk_submit(struct lg_disk *disk, struct lg_request *request)
{
    disk->arrival_time = disk->arrival_time ?: disk->host->now(disk->host);
    request->link = (GList){.data = request};
    request->arrival_time = disk->arrival_time;
    request->tenure = disk->tenure.number;
    request->from_memory = false;
    disk->unanswered++;
    g_queue_init(&request->followers);
    if (lg_kind_writes(request->kind) && disk->session.address->readonly) {
        lg_request_finish(&disk->pipeline.finished, request, -EROFS);
    } else if (!lg_range_within(request->range, disk->pipeline.size)) {
        lg_request_finish(&disk->pipeline.finished, request, -ERANGE);
    } else {
        assert(request->kind == LG_MAP ||
               request->range.length <=
                   (lg_kind_moves_data(request->kind) ? LG_MAX_TRANSFER : LG_MAX_ZERO));
        g_queue_push_tail_link(&disk->arrivals, &request->link);
    }
}

static void refuse(struct lg_disk *disk, struct lg_request *request)
{
    int64_t now = disk->pipeline.now;
    int result = disk->tenure.state == LG_TENURE_OWNER
                     ? -EAGAIN
                     : lg_placement_refuse(&disk->placement, request, now);

    if (result) {
        lg_request_finish(&disk->pipeline.finished, request, result);
    } else {
        request->deadline = MIN(request->deadline, now + REFUSAL_DELAY);
        g_queue_push_tail_link(&disk->refused, &request->link);
    }
}

static void admit_arrivals(struct lg_disk *disk)
{
    for (GList *link = disk->arrivals.head, *next; link; link = next) {
        struct lg_request *request = link->data;
        bool writes = lg_kind_writes(request->kind);

        next = link->next;
        /* The engine must be left idle for the release, which takes only a moment. */
        if (disk->tenure.state == LG_TENURE_YIELDING && !writes && request->kind != LG_PROBE)
            continue;
        g_queue_unlink(&disk->arrivals, link);
        if (request->kind == LG_PROBE) {
            request->from_memory = disk->tenure.number != 0;
            lg_request_finish(&disk->pipeline.finished, request, 0);
        } else if (writes && !lg_tenure_may_write(&disk->tenure, request)) {
            refuse(disk, request);
        } else if (request->kind == LG_FLUSH && !disk->tenure.number) {
            /* Only the owner has writes to flush, and only it can vouch for them. */
            if (disk->pipeline.transfers.write_back && !disk->session.address->readonly)
                refuse(disk, request);
            else
                lg_request_finish(&disk->pipeline.finished, request, 0);
        } else {
            disk->placement.last_write_time =
                writes ? disk->pipeline.now : disk->placement.last_write_time;
            g_queue_push_tail_link(&disk->pipeline.waiting, link);
        }
    }
}

static void count(struct lg_stats *stats, const struct lg_request *request)
{
    if (request->result) {
        stats->errors += request->kind != LG_PROBE && request->result != -EAGAIN;
    } else if (request->kind == LG_READ) {
        stats->reads++;
        stats->read_bytes += request->range.length;
    } else if (request->kind == LG_WRITE || request->kind == LG_UPDATE) {
        stats->writes++;
        stats->written_bytes += request->range.length;
    } else if (lg_kind_writes(request->kind)) {
        stats->zeroings++;
        stats->zeroed_bytes += request->range.length;
    } else {
        stats->flushes += request->kind == LG_FLUSH;
    }
}

/* multipath's usual checker reads the first block. */
static bool checks_path(const struct lg_request *request)
{
    return request->kind == LG_PROBE || (request->kind == LG_READ && request->range.offset == 0);
}

/* Whether the cache rests on a lease that a pause of this machine could have outlived. */
static bool doubts_lease(const struct lg_disk *disk)
{
    return has_successor(disk) &&
           !lg_tenure_trusts_clock(&disk->tenure, &disk->session.claim, disk->pipeline.now);
}

static bool needs_proof(const struct lg_disk *disk, const struct lg_request *request)
{
    if (!request->from_memory || request->result || !has_successor(disk))
        return false;
    return checks_path(request) || doubts_lease(disk);
}

static void answer(struct lg_disk *disk, struct lg_request *request)
{
    if (needs_proof(disk, request)) {
        lg_proof_hold(&disk->proof, request);
        return;
    }

    bool reached_engine = request->result != -EAGAIN && request->result != -EREMOTE &&
                          request->result != -ENOTCONN && request->result != -ENODEV;

    if (request->kind == LG_FLUSH && request != &disk->last_flush && reached_engine &&
        lg_loss_report(&disk->pipeline.transfers.loss, disk->pipeline.now))
        request->result = -EIO;
    if (request->result == -ENOTCONN &&
        (!checks_path(request) || request->range.length > LONGEST_PATH_CHECK))
        lg_steering_note_failure(&disk->steering, &disk->tenure.self, disk->pipeline.now);
    disk->unanswered -= request != &disk->last_flush;
    count(&disk->pipeline.stats, request);
    if (lg_disk_log_note_answer(&disk->log, request, disk->pipeline.now)) {
        struct lg_disk_status status = lg_disk_status(disk);

        lg_disk_log_refusals(&disk->log, &status);
    }
    request->done(request, request->result);
}

/* Ownership */

/*
 * An owner that reaches its records and not all of its data would take the LUN back after each
 * failure. So from the second one on it stays away, long enough for a standby to step in.
 */
static void give_up_volume(struct lg_disk *disk, const char *cause)
{
    int64_t now = disk->host->now(disk->host);

    if (!claim_of(disk))
        return;
    if (disk->session.claim.holding && has_successor(disk)) {
        if (now < disk->probation_end)
            disk->absence = CLAMP(disk->absence * 2, LG_FIRST_ABSENCE, LG_LONGEST_ABSENCE);
        else
            disk->absence = 0;
        disk->probation_end = now + LG_PROBATION;
        lg_session_stay_closed(&disk->session, now + disk->absence);
    }
    lg_session_break(&disk->session, g_error_new_literal(LG_ERROR, ENOTCONN, cause));
}

static void pipeline_broken(struct lg_pipeline *pipeline)
{
    give_up_volume(lg_container_of(pipeline, struct lg_disk, pipeline),
                   "lost the connection or the lock");
}

/* What the last owner left unflushed, or has lost, is now this one's to answer for. */
static void inherit_writes(struct lg_disk *disk, const struct lg_claim *claim)
{
    struct lg_transfers *transfers = &disk->pipeline.transfers;

    disk->held_generation = claim->record.generation;
    if (claim->record.lost)
        lg_loss_note(&transfers->loss);
    if (claim->seized && transfers->write_back &&
        disk->session.volume->abilities.sync == LG_SYNC_PER_WRITE)
        transfers->dirty = true;
}

/* Writing a record can sync the data too, and so use up the store's only report of a loss. */
static bool round_has_lost_writes(const struct lg_disk *disk)
{
    const GError *failure = disk->session.failure;

    if (!failure || !disk->tenure.number || !disk->pipeline.transfers.write_back ||
        !disk->pipeline.transfers.dirty)
        return false;
    return failure->code == EIO || failure->code == ENOSPC || failure->code == EDQUOT;
}

static void follow_claim(struct lg_disk *disk)
{
    const struct lg_claim *claim = claim_of(disk);
    const struct lg_address *address = disk->session.address;
    struct lg_pipeline *pipeline = &disk->pipeline;

    if (claim && claim->holding && claim->record.generation != disk->held_generation)
        inherit_writes(disk, claim);
    else if (claim && !claim->holding && claim->record.lost)
        pipeline->transfers.loss = (struct lg_loss){0}; /* the next owner will report it */
    else if (round_has_lost_writes(disk))
        lg_loss_note(&pipeline->transfers.loss);
    disk->placement.unfit = claim && (claim->outdated || (disk->io_stalled && has_successor(disk)));

    enum lg_tenure_event event = lg_tenure_update(&disk->tenure, claim, pipeline->now);

    if (lg_placement_update(&disk->placement, claim, event, pipeline->now))
        lg_tenure_yield(&disk->tenure);
    if (!disk->tenure.number)
        lg_proof_fail(&disk->proof, &disk->arrivals);
    else if (!disk->session.job_running)
        lg_proof_succeed(&disk->proof, &pipeline->finished);
    if (event != LG_TENURE_UNCHANGED) {
        lg_pipeline_distrust(pipeline);
        lg_requests_expire(&disk->refused, &pipeline->finished, LG_NEVER, -EAGAIN);
    }
    /* A reader's lock does not keep writers out on every engine, but a snapshot has none. */
    pipeline->may_cache = disk->tenure.number && (!address->readonly || address->snapshot);
    pipeline->lease_valid = claim && pipeline->now < claim->lease_end;
    pipeline->bypass_cache = disk->unanswered < PROOF_SHARERS &&
                             !pipeline->queue.abilities.quick_records && doubts_lease(disk);
    if (claim && !claim->obstacle && claim->record.size <= claim->volume_size)
        pipeline->size = MAX(pipeline->size, claim->record.size);
}

/*
 * A renewal can be late under load. Where the engine fences, only the cache needs the lease, so
 * I/O goes on for a little; a long lapse is more likely a freeze, and the LUN may be gone.
 */
static bool may_use_engine(const struct lg_disk *disk)
{
    const struct lg_session *session = &disk->session;

    return !disk->tenure.number ||
           disk->pipeline.now <
               session->claim.lease_end + (session->volume->abilities.fenced ? LG_LEASE : 0);
}

/* The volume must be open. */
static bool can_be_evicted(const struct lg_disk *disk)
{
    return disk->session.can_evict && disk->session.volume->abilities.fenced;
}

static void last_flush_done(struct lg_request *request, int result)
{
    struct lg_disk *disk = lg_container_of(request, struct lg_disk, last_flush);

    disk->flushing = false;
    /* Any other failure has lost the writes, which the record will tell the next owner. */
    if (result == -ENOTCONN)
        pipeline_broken(&disk->pipeline);
}

/* Reads cannot harm the next owner, but on an engine that evicts, unlocking would wait for them. */
static bool can_release_past_reads(const struct lg_disk *disk)
{
    return !can_be_evicted(disk) && !lg_pipeline_is_writing(&disk->pipeline) &&
           !disk->pipeline.transfers.dirty;
}

static bool has_finished_yielding(const struct lg_disk *disk)
{
    if (disk->tenure.state != LG_TENURE_YIELDING || !claim_of(disk) || disk->flushing)
        return false;
    return lg_pipeline_is_empty(&disk->pipeline) ||
           (disk->io_stalled && can_release_past_reads(disk));
}

/* The next owner's flushes could not reach all that this one has left unflushed. */
static void flush_before_release(struct lg_disk *disk)
{
    if (!has_finished_yielding(disk) || !disk->pipeline.transfers.dirty)
        return;
    disk->flushing = true;
    disk->last_flush = (struct lg_request){.kind = LG_FLUSH,
                                           .deadline = LG_NEVER,
                                           .done = last_flush_done,
                                           .link.data = &disk->last_flush,
                                           .arrival_time = disk->pipeline.now};
    g_queue_push_tail_link(&disk->pipeline.waiting, &disk->last_flush.link);
}

static int64_t run_session(struct lg_disk *disk)
{
    struct lg_session *session = &disk->session;
    const struct lg_tenure *tenure = &disk->tenure;
    int64_t now = disk->pipeline.now;
    bool releasable = has_finished_yielding(disk) && !disk->pipeline.transfers.dirty;
    bool lost = lg_loss_is_pending(&disk->pipeline.transfers.loss, now);
    bool loss_is_news = lost && tenure->number && !tenure->anonymous && !session->claim.record.lost;

    /* A claim that has not begun is not released: its last owner's writes may be unsettled. */
    if (disk->closing && (tenure->anonymous || !tenure->number) &&
        !(session->job_running && session->state == LG_SESSION_OPEN))
        lg_session_stop(session);
    if (disk->placement.urgent || ((releasable || loss_is_news) && !session->job_running))
        lg_session_hurry(session);
    disk->placement.urgent = false;

    int64_t due = lg_session_due(session, lg_pipeline_engine_is_idle(&disk->pipeline));

    if (due > now && (session->job_running || !lg_proof_is_wanted(&disk->proof)))
        return due;

    struct lg_claim_goal goal = lg_placement_goal(&disk->placement, now);

    goal.release = releasable;
    goal.size = disk->pipeline.size;
    goal.lost = lost;
    goal.prove_only = due > now;
    goal.check_owner |= disk->check_owner;
    disk->check_owner = false;
    lg_proof_begin(&disk->proof);
    lg_session_start_job(session, &goal, now);
    return LG_NEVER;
}

/* Running */

static bool awaits_first_open(const struct lg_disk *disk, const struct lg_disk_status *status)
{
    return !disk->was_ready && status->result == -ENOTCONN && !disk->session.failure &&
           !disk->placement.drained && disk->pipeline.now < disk->birth_time + FIRST_OPEN_GRACE;
}

/*
 * An owner whose I/O hangs, though it can still renew, must let another gateway try. If it cannot
 * release, it gives up the volume and so falls silent, until the engine has given everything back.
 */
static void watch_for_stalls(struct lg_disk *disk)
{
    struct lg_session *session = &disk->session;
    int64_t now = disk->pipeline.now;
    bool open = claim_of(disk) != NULL;
    bool in_a_hurry = open && disk->tenure.state == LG_TENURE_YIELDING &&
                      (can_be_evicted(disk) || can_release_past_reads(disk));

    disk->io_stalled = now - (in_a_hurry ? LG_YIELD_LIMIT : LG_STALL_LIMIT) >=
                       lg_pipeline_oldest_start(&disk->pipeline);
    disk->call_stalled =
        session->job_running &&
        now - session->job_start_time >= (is_shared(disk) ? LG_SHARED_CALL_LIMIT : LG_STALL_LIMIT);
    if (disk->io_stalled && open && session->claim.holding && has_successor(disk) &&
        !can_release_past_reads(disk))
        give_up_volume(disk, STALLED);
}

static void expire_held_requests(struct lg_disk *disk, int64_t time, int result)
{
    lg_requests_expire(&disk->arrivals, &disk->pipeline.finished, time, result);
    lg_proof_expire(&disk->proof, &disk->pipeline.finished, time, result);
}

static void tick(struct lg_disk *disk)
{
    struct lg_pipeline *pipeline = &disk->pipeline;

    disk->next_tick = pipeline->now + TICK;
    watch_for_stalls(disk);
    lg_pipeline_expire(pipeline, pipeline->now, -ENOTCONN);
    expire_held_requests(disk, pipeline->now, -ENOTCONN);
    lg_requests_expire(&disk->refused, &pipeline->finished, pipeline->now, -EAGAIN);
    lg_cache_share(&pipeline->cache);
}

static int64_t advance(struct lg_disk *disk)
{
    struct lg_pipeline *pipeline = &disk->pipeline;
    struct lg_disk_status status = lg_disk_status(disk);
    int result = lg_disk_result_for_hosts(disk, &status);
    const char *fault;
    int64_t wake = LG_NEVER;

    if (awaits_first_open(disk, &status))
        return wake;
    disk->was_ready |= !status.result;
    if (!disk->closing)
        lg_disk_log_status(&disk->log, &status, !disk->tenure.anonymous);
    if (status.result) {
        expire_held_requests(disk, LG_NEVER, result);
        lg_requests_expire(&disk->refused, &pipeline->finished, LG_NEVER, result);
    } else {
        admit_arrivals(disk);
    }
    flush_before_release(disk);
    /* A disk that is only drained or outdated finishes what it has admitted. */
    if (lg_disk_find_fault(disk, &fault))
        lg_pipeline_expire(pipeline, LG_NEVER, result);
    else if (may_use_engine(disk))
        wake = lg_pipeline_advance(pipeline, disk->session.volume);
    lg_transfers_flush(&pipeline->transfers);
    return wake;
}

int64_t lg_disk_run(struct lg_disk *disk)
{
    struct lg_pipeline *pipeline = &disk->pipeline;
    int64_t wake;

    pipeline->now = disk->host->now(disk->host);
    if (pipeline->now - OVERSLEEP > disk->wake_time)
        lg_tenure_wake(&disk->tenure, pipeline->now);
    else if (pipeline->now > disk->wake_time)
        lg_tenure_note_delay(&disk->tenure, disk->wake_time, pipeline->now);
    if (pipeline->now >= disk->next_tick)
        tick(disk);
    follow_claim(disk);
    while (wake = advance(disk), pipeline->finished.length) {
        /* What their callbacks submit arrives now. */
        disk->arrival_time = pipeline->now;
        for (struct lg_request *request; (request = lg_list_pop(&pipeline->finished));)
            answer(disk, request);
    }
    disk->arrival_time = 0;

    int64_t session_wake = run_session(disk);

    bool busy = disk->arrivals.length || disk->refused.length || !lg_pipeline_is_empty(pipeline) ||
                disk->session.job_running || disk->io_stalled || disk->call_stalled ||
                lg_disk_role(disk) == LG_ROLE_CLAIMING || pipeline->now < disk->tenure.not_before;

    disk->wake_time = MIN(MIN(wake, session_wake), busy ? disk->next_tick : LG_NEVER);
    return disk->wake_time;
}

/* The rest of the interface */

struct lg_disk *lg_disk_new(struct lg_host *host, const struct lg_disk_config *config)
{
    struct lg_disk *disk = g_new0(struct lg_disk, 1);

    disk->host = disk->session.host = disk->placement.host = disk->log.host = host;
    disk->placement.tenure = &disk->tenure;
    disk->log.location = config->address->location;
    disk->birth_time = host->now(host);
    disk->session.address = config->address;
    disk->session.engine = config->engine;
    disk->tenure.anonymous = !config->is_lun || config->address->readonly;
    disk->wake_time = INT64_MIN; /* a start may follow a freeze of the whole machine */
    lg_pipeline_init(&disk->pipeline, host, config->address, config->budget);
    disk->pipeline.size = config->size;
    disk->pipeline.broken = pipeline_broken;
    disk->pipeline.transfers.zero_copy = config->zero_copy;
    return disk;
}

struct lg_stats lg_disk_stats(const struct lg_disk *disk)
{
    struct lg_stats stats = lg_pipeline_stats(&disk->pipeline);

    stats.takeovers = disk->tenure.anonymous ? 0 : disk->tenure.count;
    return stats;
}

const struct lg_abilities *lg_disk_abilities(const struct lg_disk *disk)
{
    return &disk->pipeline.queue.abilities;
}

uint64_t lg_disk_size(const struct lg_disk *disk)
{
    return disk->pipeline.size;
}

void lg_disk_grow(struct lg_disk *disk, uint64_t size)
{
    disk->placement.urgent |= size > disk->pipeline.size;
    disk->pipeline.size = MAX(disk->pipeline.size, size);
}

void lg_disk_check_owner(struct lg_disk *disk)
{
    disk->check_owner = true;
}

void lg_disk_set_gateway(struct lg_disk *disk, const struct lg_gateway *gateway)
{
    struct lg_gateway *self = &disk->tenure.self;

    disk->placement.urgent |= strcmp(self->serial, gateway->serial) != 0 ||
                              self->pinned != gateway->pinned || self->group != gateway->group;
    *self = *gateway;
}

void lg_disk_set_drained(struct lg_disk *disk, bool drained)
{
    disk->placement.drained = drained || disk->closing;
}

void lg_disk_take_over(struct lg_disk *disk, bool confirmed)
{
    lg_placement_demand(&disk->placement, confirmed, disk->session.claim.record.generation,
                        disk->host->now(disk->host));
}

void lg_disk_close(struct lg_disk *disk)
{
    disk->closing = disk->placement.drained = true;
    if (!disk->flushing)
        lg_pipeline_expire(&disk->pipeline, LG_NEVER, -ENOTCONN);
}

bool lg_disk_is_closing(const struct lg_disk *disk)
{
    return disk->closing;
}

bool lg_disk_is_closed(const struct lg_disk *disk)
{
    return disk->session.stopping && disk->session.state == LG_SESSION_CLOSED;
}

void lg_disk_free(struct lg_disk *disk)
{
    assert(lg_disk_is_closed(disk) && !disk->arrivals.length && !disk->pipeline.finished.length);
    lg_pipeline_clear(&disk->pipeline);
    g_clear_error(&disk->session.failure);
    lg_disk_log_clear(&disk->log);
    g_free(disk);
}
