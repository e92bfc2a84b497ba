#include "block/disk.h"

#include "block/session.h"
#include "block/transfer.h"

#include <assert.h>

/* How often deadlines are looked at while there is work. */
#define TICK (100 * LG_MILLISECOND)
/* Requests wait this long for the first connection, so that a host's first scan finds a disk. */
#define FIRST_OPEN_GRACE (5 * LG_SECOND)
/* An engine that has kept an operation or a call this long makes the disk not ready. */
#define STALL_LIMIT (20 * LG_SECOND)

struct lg_disk {
    struct lg_host *host;
    uint64_t size;
    int64_t now; /* as of this run */
    int64_t birth_time;
    int64_t next_tick;
    bool stalled;
    char *logged_trouble;
    int logged_fault;

    /* A request moves down through these. */
    GQueue arrivals;
    struct lg_queue queue;
    struct lg_transfers transfers;
    GQueue finished;

    struct lg_session session;
};

static G_GNUC_PRINTF(3, 4) void say(struct lg_disk *disk, enum lg_log_level level,
                                    const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    disk->host->log(disk->host, level, message);
}

struct lg_disk_status lg_disk_status(const struct lg_disk *disk)
{
    const struct lg_session *session = &disk->session;

    if (session->stopping)
        return (struct lg_disk_status){-ENOTCONN, "closed", 0};
    if (session->failure)
        return (struct lg_disk_status){session->failure->code == ENOTCONN ? -ENOTCONN : -ENODEV,
                                       session->failure->message, 0};
    if (session->state != LG_SESSION_OPEN)
        return (struct lg_disk_status){-ENOTCONN, "still connecting", 0};
    if (disk->stalled)
        return (struct lg_disk_status){-ENOTCONN, "the engine has stopped answering",
                                       session->volume_size};
    return (struct lg_disk_status){0, NULL, session->volume_size};
}

static bool awaits_first_open(const struct lg_disk *disk)
{
    return disk->session.state <= LG_SESSION_OPENING && !disk->session.failure &&
           !disk->session.stopping && disk->now < disk->birth_time + FIRST_OPEN_GRACE;
}

/* Says what changed, once, however many commands and retries meet it. */
static void log_status(struct lg_disk *disk, const char *trouble)
{
    if (g_strcmp0(trouble, disk->logged_trouble) == 0 || disk->session.stopping)
        return;
    if (trouble)
        say(disk, LG_LOG_ERROR, "not ready: %s: %s", disk->session.address->location, trouble);
    else
        say(disk, LG_LOG_NOTICE, "ready");
    g_free(disk->logged_trouble);
    disk->logged_trouble = g_strdup(trouble);
}

static void log_fault(struct lg_disk *disk, const struct lg_batch *batch, int result)
{
    if (result != disk->logged_fault)
        say(disk, LG_LOG_ERROR, "%s failed at byte %" G_GUINT64_FORMAT ": %s (repeats not logged)",
            lg_kind_writes(batch->kind) ? "a write" : "a read", batch->range.offset,
            g_strerror(-result));
    disk->logged_fault = result;
}

static void batch_ended(struct lg_transfers *transfers, struct lg_batch *batch, int result)
{
    struct lg_disk *disk = lg_container_of(transfers, struct lg_disk, transfers);

    if (result == -ENOTCONN || result == -EBUSY) {
        lg_session_break(&disk->session, g_error_new_literal(LG_ERROR, ENOTCONN,
                                                             "lost the connection or the lock"));
        result = -ENOTCONN;
    } else if (result && result != -ECANCELED) {
        if (batch->members.length > 1) {
            lg_queue_split(&disk->queue, batch);
            return;
        }
        log_fault(disk, batch, result);
    }
    for (struct lg_request *request; (request = lg_list_pop(&batch->members));)
        lg_request_finish(&disk->finished, request, result);
    lg_queue_retire(&disk->queue, batch);
}

static void start_batch(void *context, struct lg_batch *batch)
{
    struct lg_disk *disk = context;

    batch->start_time = disk->now;
    lg_transfer_start(&disk->transfers, batch);
}

struct lg_disk *lg_disk_new(struct lg_host *host, const struct lg_disk_config *config)
{
    struct lg_disk *disk = g_new(struct lg_disk, 1);

    *disk = (struct lg_disk){
        .host = host,
        .size = config->size,
        .birth_time = host->now(host),
        .transfers = {.host = host, .ended = batch_ended},
        .session = {.host = host,
                    .address = config->address,
                    .engine = config->engine,
                    .needed_size = config->size},
    };
    lg_queue_init(&disk->queue);
    return disk;
}

void lg_disk_submit(struct lg_disk *disk, struct lg_request *request)
{
    request->link = (GList){.data = request};
    if (lg_kind_writes(request->kind) && disk->session.address->readonly) {
        lg_request_finish(&disk->finished, request, -EROFS);
    } else if (!lg_range_within(request->range, disk->size)) {
        lg_request_finish(&disk->finished, request, -ERANGE);
    } else {
        assert(request->kind == LG_MAP ||
               request->range.length <=
                   (lg_kind_moves_data(request->kind) ? LG_MAX_TRANSFER : LG_MAX_ZERO));
        g_queue_push_tail_link(&disk->arrivals, &request->link);
    }
}

static void admit_arrivals(struct lg_disk *disk)
{
    while (lg_queue_has_room(&disk->queue)) {
        struct lg_request *request = lg_list_pop(&disk->arrivals);

        if (!request)
            break;
        /* A completed write is durable already, which leaves a flush nothing to do. */
        if (request->kind == LG_PROBE || request->kind == LG_FLUSH || !request->range.length)
            lg_request_finish(&disk->finished, request, 0);
        else
            lg_queue_add(&disk->queue, request);
    }
}

static void expire(struct lg_disk *disk, int64_t time, int result)
{
    lg_queue_expire(&disk->queue, &disk->finished, time, result);
    lg_requests_expire(&disk->arrivals, &disk->finished, time, result);
}

static bool engine_is_stalled(const struct lg_disk *disk)
{
    int64_t oldest = disk->session.job_running ? disk->session.job_start_time : disk->now;

    for (GList *link = disk->queue.batches.head; link; link = link->next) {
        const struct lg_batch *batch = link->data;

        if (batch->started)
            oldest = MIN(oldest, batch->start_time);
    }
    return disk->now - oldest >= STALL_LIMIT;
}

static void advance(struct lg_disk *disk)
{
    struct lg_disk_status status = lg_disk_status(disk);

    if (awaits_first_open(disk))
        return;
    log_status(disk, status.trouble);
    if (status.result) {
        expire(disk, LG_NEVER, status.result);
    } else {
        disk->transfers.volume = disk->session.volume;
        disk->queue.abilities = disk->session.volume->abilities;
        admit_arrivals(disk);
        lg_queue_start(&disk->queue, start_batch, disk);
    }
    lg_transfers_flush(&disk->transfers);
}

int64_t lg_disk_run(struct lg_disk *disk)
{
    disk->now = disk->host->now(disk->host);
    if (disk->now >= disk->next_tick) {
        disk->next_tick = disk->now + TICK;
        disk->stalled = engine_is_stalled(disk);
        expire(disk, disk->now, -ENOTCONN);
    }
    advance(disk);
    while (!g_queue_is_empty(&disk->finished)) {
        for (struct lg_request *request; (request = lg_list_pop(&disk->finished));)
            request->done(request, request->result);
        advance(disk);
    }

    int64_t wake = lg_session_run(&disk->session, disk->now, disk->queue.started_count == 0);
    bool busy = disk->arrivals.length || disk->queue.batches.length || disk->session.job_running ||
                disk->stalled;

    return busy ? MIN(wake, disk->next_tick) : wake;
}

const struct lg_abilities *lg_disk_abilities(const struct lg_disk *disk)
{
    return &disk->queue.abilities;
}

uint64_t lg_disk_size(const struct lg_disk *disk)
{
    return disk->size;
}

void lg_disk_grow(struct lg_disk *disk, uint64_t size)
{
    assert(size >= disk->size);
    disk->size = disk->session.needed_size = size;
}

void lg_disk_close(struct lg_disk *disk)
{
    lg_session_stop(&disk->session);
}

bool lg_disk_is_closing(const struct lg_disk *disk)
{
    return disk->session.stopping;
}

bool lg_disk_is_closed(const struct lg_disk *disk)
{
    return disk->session.stopping && disk->session.state == LG_SESSION_CLOSED;
}

void lg_disk_free(struct lg_disk *disk)
{
    assert(lg_disk_is_closed(disk) && !disk->arrivals.length && !disk->finished.length);
    lg_queue_clear(&disk->queue);
    g_clear_error(&disk->session.failure);
    g_free(disk->logged_trouble);
    g_free(disk);
}
