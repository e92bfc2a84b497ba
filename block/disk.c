/* Decides, from the state of the volume and of its ownership, what each request may do. */
#include "block/disk.h"

#include "block/ownership/tenure.h"
#include "block/path.h"
#include "block/session.h"

#include <assert.h>
#include <string.h>

/* How often deadlines are looked at while there is work. */
#define TICK (100 * LG_MILLISECOND)
/* Requests wait this long for the first connection, so that a host's first scan finds a disk. */
#define FIRST_OPEN_GRACE (5 * LG_SECOND)
/* An engine that has kept an operation or a call this long makes the disk not ready. */
#define STALL_LIMIT (20 * LG_SECOND)
/* With other gateways to turn to, hosts are told sooner that this one is cut off. */
#define SHARED_CALL_LIMIT (5 * LG_SECOND)
/* How long a write that will be refused is kept, while the LUN is being taken over. */
#define REFUSAL_DELAY LG_SECOND
/* A run that comes this much too late shows that the process was frozen. */
#define OVERSLEEP LG_SECOND

struct lg_disk {
    struct lg_host *host;
    int64_t birth_time;
    int64_t arrival_time; /* of what has been submitted since the last run; 0 if nothing has */
    int64_t next_tick;
    int64_t wake_time; /* as the last run asked */
    bool stalled;
    bool was_ready;
    bool closing;
    char *logged_trouble;
    enum lg_role logged_role;

    GQueue arrivals;
    GQueue refused;
    struct lg_request last_flush; /* before a release */
    bool flushing;

    struct lg_session session;
    struct lg_tenure tenure;
    struct lg_path path;
};

static const struct lg_claim *claim_of(const struct lg_disk *disk)
{
    return disk->session.state == LG_SESSION_OPEN ? &disk->session.claim : NULL;
}

static bool is_shared(const struct lg_disk *disk)
{
    return !disk->tenure.anonymous && !disk->tenure.self.pinned;
}

/* Status */

static enum lg_role role_of(const struct lg_disk *disk)
{
    const struct lg_claim *claim = claim_of(disk);

    if (!claim)
        return LG_ROLE_NONE;
    if (disk->session.address->readonly)
        return LG_ROLE_READER;
    if (!claim->holding)
        return LG_ROLE_STANDBY;
    return disk->tenure.state == LG_TENURE_OWNER      ? LG_ROLE_OWNER
           : disk->tenure.state == LG_TENURE_YIELDING ? LG_ROLE_YIELDING
                                                      : LG_ROLE_CLAIMING;
}

static uint16_t optimized_group(const struct lg_disk *disk)
{
    const struct lg_claim *claim = claim_of(disk);

    if (!claim || disk->tenure.anonymous)
        return 0;
    /* The record can lag behind the owner's own settings. */
    return claim->holding ? disk->tenure.self.group : claim->record.owner.group;
}

/* Returns 0 if the volume is fit to serve, even if the disk has been told not to. */
static int find_fault(const struct lg_disk *disk, const char **trouble)
{
    const GError *failure = disk->session.failure;
    const struct lg_claim *claim = claim_of(disk);

    if (failure) {
        *trouble = failure->message;
        return failure->code == ENOTCONN ? -ENOTCONN : -ENODEV;
    }
    if (claim && claim->obstacle) {
        *trouble = claim->obstacle_text;
        return claim->obstacle;
    }
    *trouble = !claim          ? "still connecting"
               : disk->stalled ? "the engine has stopped answering"
                               : NULL;
    return *trouble ? -ENOTCONN : 0;
}

struct lg_disk_status lg_disk_status(const struct lg_disk *disk)
{
    const struct lg_claim *claim = claim_of(disk);
    struct lg_disk_status status = {
        .volume_size = claim ? claim->volume_size : 0,
        .role = role_of(disk),
        .owner = claim && claim->record.held ? &claim->record.owner : NULL,
        .generation = claim ? claim->record.generation : 0,
        .optimized_group = optimized_group(disk),
        .fenced = claim && disk->session.volume->abilities.fenced,
        /* Not the owner alone: any round may take the lock, and freeze before we hear of it. */
        .blocks_takeover = is_shared(disk) && *disk->tenure.self.serial && !disk->session.can_evict,
    };

    status.result = find_fault(disk, &status.trouble);
    if (status.result)
        return status;
    if (disk->closing)
        status.trouble = "closing";
    else if (disk->tenure.drained)
        status.trouble = "this gateway is drained";
    else if (disk->tenure.self.pinned && !disk->tenure.number)
        status.trouble = "waiting for earlier writes to settle";
    status.result = status.trouble ? -ENOTCONN : 0;
    return status;
}

/* Says what changed, once, however many commands and retries meet it. */
static void log_changes(struct lg_disk *disk, const struct lg_disk_status *status)
{
    struct lg_host *host = disk->host;
    g_autofree char *message = NULL;

    if (disk->closing)
        return;
    if (g_strcmp0(status->trouble, disk->logged_trouble) != 0) {
        if (status->trouble)
            message = g_strdup_printf("not ready: %s: %s", disk->session.address->location,
                                      status->trouble);
        host->log(host, message ? LG_LOG_ERROR : LG_LOG_NOTICE, message ?: "ready");
        g_free(disk->logged_trouble);
        disk->logged_trouble = g_strdup(status->trouble);
    }
    if (status->role == disk->logged_role || disk->tenure.anonymous)
        return;
    if (status->role == LG_ROLE_OWNER)
        host->log(host, LG_LOG_NOTICE, "this gateway owns the LUN");
    else if (disk->logged_role == LG_ROLE_YIELDING && status->role == LG_ROLE_STANDBY)
        host->log(host, LG_LOG_NOTICE, "this gateway has released the LUN");
    disk->logged_role = status->role;
}

/* Requests */

void lg_disk_submit(struct lg_disk *disk, struct lg_request *request)
{
    disk->arrival_time = disk->arrival_time ?: disk->host->now(disk->host);
    request->link = (GList){.data = request};
    request->arrival_time = disk->arrival_time;
    request->tenure = disk->tenure.number;
    g_queue_init(&request->followers);
    if (lg_kind_writes(request->kind) && disk->session.address->readonly) {
        lg_request_finish(&disk->path.finished, request, -EROFS);
    } else if (!lg_range_within(request->range, disk->path.size)) {
        lg_request_finish(&disk->path.finished, request, -ERANGE);
    } else {
        assert(request->kind == LG_MAP ||
               request->range.length <=
                   (lg_kind_moves_data(request->kind) ? LG_MAX_TRANSFER : LG_MAX_ZERO));
        g_queue_push_tail_link(&disk->arrivals, &request->link);
    }
}

/*
 * A write that arrived at a non-owner may be an old one, which its host has long since retried
 * elsewhere and overwritten. So it never runs, even if the LUN is ours by now.
 */
static bool may_write(const struct lg_disk *disk, const struct lg_request *request)
{
    return disk->tenure.anonymous ||
           (disk->tenure.state == LG_TENURE_OWNER && request->tenure == disk->tenure.number &&
            (!request->origin_time || disk->tenure.start_times[0] < request->origin_time));
}

static void refuse(struct lg_disk *disk, struct lg_request *request)
{
    int64_t now = disk->path.now;
    int result = disk->tenure.state == LG_TENURE_OWNER
                     ? -EAGAIN
                     : lg_tenure_refuse(&disk->tenure, request, now);

    if (result) {
        lg_request_finish(&disk->path.finished, request, result);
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
            lg_request_finish(&disk->path.finished, request, 0);
        } else if (writes && !may_write(disk, request)) {
            refuse(disk, request);
        } else if (request->kind == LG_FLUSH && !disk->tenure.number) {
            /* Only the owner has writes to flush, and only it can vouch for them. */
            if (disk->path.transfers.write_back && !disk->session.address->readonly)
                refuse(disk, request);
            else
                lg_request_finish(&disk->path.finished, request, 0);
        } else {
            disk->tenure.last_write_time = writes ? disk->path.now : disk->tenure.last_write_time;
            g_queue_push_tail_link(&disk->path.waiting, link);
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

/* Ownership */

static void path_broken(struct lg_path *path)
{
    lg_session_break(&lg_container_of(path, struct lg_disk, path)->session,
                     g_error_new_literal(LG_ERROR, ENOTCONN, "lost the connection or the lock"));
}

static void follow_claim(struct lg_disk *disk)
{
    const struct lg_claim *claim = claim_of(disk);
    const struct lg_address *address = disk->session.address;
    struct lg_path *path = &disk->path;
    uint64_t number = disk->tenure.number;

    lg_tenure_update(&disk->tenure, claim, path->now);
    if (disk->tenure.number != number) {
        lg_path_distrust(path);
        lg_requests_expire(&disk->refused, &path->finished, LG_NEVER, -EAGAIN);
    }
    /* A reader's lock does not keep writers out on every engine, but a snapshot has none. */
    path->may_cache = disk->tenure.number && (!address->readonly || address->snapshot);
    path->lease_valid = claim && path->now < claim->lease_end;
    if (claim && !claim->obstacle && claim->record.size <= claim->volume_size)
        path->size = MAX(path->size, claim->record.size);
}

/*
 * A renewal can be late under load. Where the engine fences, only the cache needs the lease, so
 * I/O goes on for a little; a long lapse is more likely a freeze, and the LUN may be gone.
 */
static bool may_use_engine(const struct lg_disk *disk)
{
    const struct lg_session *session = &disk->session;

    return !disk->tenure.number ||
           disk->path.now <
               session->claim.lease_end + (session->volume->abilities.fenced ? LG_LEASE : 0);
}

static void last_flush_done(struct lg_request *request, int result)
{
    struct lg_disk *disk = lg_container_of(request, struct lg_disk, last_flush);

    disk->flushing = false;
    if (result && result != -EAGAIN)
        path_broken(&disk->path);
}

static bool has_finished_yielding(const struct lg_disk *disk)
{
    return disk->tenure.state == LG_TENURE_YIELDING && claim_of(disk) && !disk->flushing &&
           lg_path_is_empty(&disk->path);
}

/* The next owner's flushes could not reach all that this one has left unflushed. */
static void flush_before_release(struct lg_disk *disk)
{
    if (!has_finished_yielding(disk) || !disk->path.transfers.dirty)
        return;
    disk->flushing = true;
    disk->last_flush = (struct lg_request){.kind = LG_FLUSH,
                                           .deadline = LG_NEVER,
                                           .done = last_flush_done,
                                           .link.data = &disk->last_flush,
                                           .arrival_time = disk->path.now};
    g_queue_push_tail_link(&disk->path.waiting, &disk->last_flush.link);
}

static int64_t run_session(struct lg_disk *disk)
{
    struct lg_session *session = &disk->session;
    struct lg_tenure *tenure = &disk->tenure;
    int64_t now = disk->path.now;
    bool releasable = has_finished_yielding(disk) && !disk->path.transfers.dirty;

    /* A claim that has not begun is not released: its last owner's writes may be unsettled. */
    if (disk->closing && (tenure->anonymous || !tenure->number) &&
        !(session->job_running && session->state == LG_SESSION_OPEN))
        lg_session_stop(session);
    if (tenure->urgent || (releasable && !session->job_running))
        lg_session_hurry(session);
    tenure->urgent = false;

    int64_t due = lg_session_due(session, lg_path_engine_is_idle(&disk->path));

    if (due > now)
        return due;

    struct lg_wishes wishes = lg_tenure_wishes(tenure, releasable, now);

    wishes.size = disk->path.size;
    lg_session_start_job(session, &wishes, now);
    return LG_NEVER;
}

/* Running */

static bool awaits_first_open(const struct lg_disk *disk, const struct lg_disk_status *status)
{
    return !disk->was_ready && status->result == -ENOTCONN && !disk->session.failure &&
           !disk->tenure.drained && disk->path.now < disk->birth_time + FIRST_OPEN_GRACE;
}

static void tick(struct lg_disk *disk)
{
    const struct lg_session *session = &disk->session;
    struct lg_path *path = &disk->path;

    disk->next_tick = path->now + TICK;
    disk->stalled =
        path->now - STALL_LIMIT >= lg_path_oldest_start(path) ||
        (session->job_running && path->now - session->job_start_time >=
                                     (is_shared(disk) ? SHARED_CALL_LIMIT : STALL_LIMIT));
    lg_path_expire(path, path->now, -ENOTCONN);
    lg_requests_expire(&disk->arrivals, &path->finished, path->now, -ENOTCONN);
    lg_requests_expire(&disk->refused, &path->finished, path->now, -EAGAIN);
    lg_cache_share(&path->cache);
}

static int64_t advance(struct lg_disk *disk)
{
    struct lg_path *path = &disk->path;
    struct lg_disk_status status = lg_disk_status(disk);
    const char *fault;
    int64_t wake = LG_NEVER;

    if (awaits_first_open(disk, &status))
        return wake;
    disk->was_ready |= !status.result;
    log_changes(disk, &status);
    if (status.result) {
        lg_requests_expire(&disk->arrivals, &path->finished, LG_NEVER, status.result);
        lg_requests_expire(&disk->refused, &path->finished, LG_NEVER, status.result);
    } else {
        admit_arrivals(disk);
    }
    flush_before_release(disk);
    /* A disk that is only drained finishes what it has admitted. */
    if (find_fault(disk, &fault))
        lg_path_expire(path, LG_NEVER, status.result);
    else if (may_use_engine(disk))
        wake = lg_path_advance(path, disk->session.volume);
    lg_transfers_flush(&path->transfers);
    return wake;
}

int64_t lg_disk_run(struct lg_disk *disk)
{
    struct lg_path *path = &disk->path;
    int64_t wake;

    path->now = disk->host->now(disk->host);
    if (path->now - OVERSLEEP > disk->wake_time)
        lg_tenure_wake(&disk->tenure, path->now);
    else if (path->now > disk->wake_time)
        lg_tenure_note_delay(&disk->tenure, disk->wake_time, path->now);
    if (path->now >= disk->next_tick)
        tick(disk);
    follow_claim(disk);
    while (wake = advance(disk), path->finished.length) {
        /* What their callbacks submit arrives now. */
        disk->arrival_time = path->now;
        for (struct lg_request *request; (request = lg_list_pop(&path->finished));) {
            count(&path->stats, request);
            request->done(request, request->result);
        }
    }
    disk->arrival_time = 0;

    int64_t session_wake = run_session(disk);

    bool busy = disk->arrivals.length || disk->refused.length || !lg_path_is_empty(path) ||
                disk->session.job_running || disk->stalled || role_of(disk) == LG_ROLE_CLAIMING ||
                path->now < disk->tenure.not_before;

    disk->wake_time = MIN(MIN(wake, session_wake), busy ? disk->next_tick : LG_NEVER);
    return disk->wake_time;
}

/* The rest of the interface */

struct lg_disk *lg_disk_new(struct lg_host *host, const struct lg_disk_config *config)
{
    struct lg_disk *disk = g_new0(struct lg_disk, 1);

    disk->host = disk->session.host = disk->tenure.host = host;
    disk->birth_time = host->now(host);
    disk->session.address = config->address;
    disk->session.engine = config->engine;
    disk->tenure.anonymous = !config->is_lun || config->address->readonly;
    disk->wake_time = INT64_MIN; /* a start may follow a freeze of the whole machine */
    lg_path_init(&disk->path, host, config->address, config->budget);
    disk->path.size = config->size;
    disk->path.broken = path_broken;
    disk->path.transfers.lender = config->lender;
    return disk;
}

struct lg_stats lg_disk_stats(const struct lg_disk *disk)
{
    struct lg_stats stats = lg_path_stats(&disk->path);

    stats.takeovers = disk->tenure.anonymous ? 0 : disk->tenure.count;
    return stats;
}

const struct lg_abilities *lg_disk_abilities(const struct lg_disk *disk)
{
    return &disk->path.queue.abilities;
}

uint64_t lg_disk_size(const struct lg_disk *disk)
{
    return disk->path.size;
}

void lg_disk_grow(struct lg_disk *disk, uint64_t size)
{
    disk->tenure.urgent |= size > disk->path.size;
    disk->path.size = MAX(disk->path.size, size);
}

void lg_disk_set_gateway(struct lg_disk *disk, const struct lg_gateway *gateway)
{
    struct lg_gateway *self = &disk->tenure.self;

    disk->tenure.urgent |= strcmp(self->serial, gateway->serial) != 0 ||
                           self->pinned != gateway->pinned || self->group != gateway->group;
    *self = *gateway;
}

void lg_disk_set_drained(struct lg_disk *disk, bool drained)
{
    disk->tenure.drained = drained || disk->closing;
}

void lg_disk_take_over(struct lg_disk *disk, bool confirmed)
{
    lg_tenure_demand(&disk->tenure, confirmed, disk->session.claim.record.generation,
                     disk->host->now(disk->host));
}

void lg_disk_close(struct lg_disk *disk)
{
    disk->closing = disk->tenure.drained = true;
    if (!disk->flushing)
        lg_path_expire(&disk->path, LG_NEVER, -ENOTCONN);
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
    assert(lg_disk_is_closed(disk) && !disk->arrivals.length && !disk->path.finished.length);
    lg_path_clear(&disk->path);
    g_clear_error(&disk->session.failure);
    g_free(disk->logged_trouble);
    g_free(disk);
}
