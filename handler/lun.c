#include "handler/lun.h"

#include "block/base/loop.h"
#include "handler/directory.h"
#include "handler/lio/access.h"
#include "handler/lio/configfs.h"
#include "handler/log.h"
#include "handler/ring/ring.h"
#include "handler/watchdog.h"

#include <inttypes.h>

/* Below a Linux host's 30 s, so that it gets an answer and has nothing to abort. */
#define COMMAND_DEADLINE (25 * LG_SECOND)
#define CLOSE_PATIENCE (5 * LG_SECOND)
#define GROWTH_PATIENCE (3 * LG_SECOND)
#define REPORT_INTERVAL (100 * LG_MILLISECOND)
/* configfs announces no change, so it is read again and again: often while the LUN is being set up.
 */
#define FIRST_SETTINGS_INTERVAL (10 * LG_MILLISECOND)
#define SETTINGS_INTERVAL (2 * LG_SECOND)

/* What the daemon wants of the LUN's thread. */
struct orders {
    uint64_t size;
    bool drained;
    bool take_over;
    bool confirmed;
    bool close;
};

/* The ALUA groups of the LUN's owner and of this gateway. */
struct alua_view {
    uint16_t optimized;
    uint16_t local;
};

/* Counted: the daemon and the LUN's thread each hold a reference. */
struct lun {
    char *folder;
    char *name;
    struct lg_address *address;
    struct lg_loop loop;

    /* The LUN's thread alone. */
    struct ring ring;
    struct scsi_unit unit;
    struct watchdog_client watchdog;
    struct settings settings;
    bool drained_by_order;
    int64_t open_time;
    int64_t next_settings_time; /* LG_NEVER while `reading` is away on another thread */
    int64_t next_report_time;
    struct alua_view announced;
    struct {
        struct lg_task task;
        struct alua_view news; /* to announce as well; zero if there is none */
        struct settings settings;
        int result;
        bool write_protected;
    } reading;

    GMutex lock; /* guards all below */
    GCond changed;
    bool has_ring;
    bool closed;
    struct lun_report report;
    struct orders orders;
    bool orders_posted;
    struct lg_task orders_task;
};

static GList *luns;

static void clear_lun(void *data)
{
    struct lun *lun = data;

    lg_loop_clear(&lun->loop);
    lg_address_free(lun->address);
    g_free(lun->folder);
    g_free(lun->name);
    g_mutex_clear(&lun->lock);
    g_cond_clear(&lun->changed);
}

/* The LUN's thread */

static void log_for_disk(struct lg_host *host, enum lg_log_level level, const char *message)
{
    struct lun *lun = lg_container_of(host, struct lun, loop.host);

    log_message(level, lun->name, "%s", message);
    if (level == LG_LOG_ERROR) {
        G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lun->lock);

        g_strlcpy(lun->report.last_error, message, sizeof(lun->report.last_error));
    }
}

static char *read_changes(struct lg_host *host)
{
    return configfs_read_changes(lg_container_of(host, struct lun, loop.host)->folder);
}

static void answer(struct scsi_unit *unit, struct scsi_command *command)
{
    ring_answer(&lg_container_of(unit, struct lun, unit)->ring, command);
}

static void apply_settings(struct lun *lun, const struct settings *settings)
{
    lun->settings = *settings;
    lun->unit.identity = settings->identity;
    lg_disk_set_gateway(lun->unit.disk, &settings->gateway);
    lg_disk_set_drained(lun->unit.disk, settings->drained || lun->drained_by_order);
    directory_publish(&lun->unit, lun->folder);
}

static void refresh_identity(struct scsi_unit *unit)
{
    struct lun *lun = lg_container_of(unit, struct lun, unit);
    struct settings settings;

    if (configfs_read_settings(lun->folder, false, &settings))
        return;
    settings.gateway.hosts = lun->settings.gateway.hosts;
    settings.gateway.host_count = lun->settings.gateway.host_count;
    apply_settings(lun, &settings);
}

static void settings_were_read(struct lg_task *task)
{
    struct lun *lun = lg_container_of(task, struct lun, reading.task);
    int64_t now = lg_now();

    if (!lun->reading.result) {
        lun->unit.write_protected = lun->reading.write_protected;
        apply_settings(lun, &lun->reading.settings);
    } else if (lun->reading.news.optimized) {
        /* It was not announced, so it is still news at the next reading. */
        lun->announced = (struct alua_view){0};
    }
    lun->next_settings_time =
        now + CLAMP((now - lun->open_time) / 4, FIRST_SETTINGS_INTERVAL, SETTINGS_INTERVAL);
}

/*
 * Linux asks for the groups' states only when it is told that they have changed, and multipathd
 * ranks paths by what it last heard. Only LIO knows the hosts apart, and so can tell each of them.
 */
static void announce(struct lun *lun, struct alua_view news, const struct settings *settings)
{
    if (!news.local || news.local != settings->identity.local.id)
        return;

    int result =
        configfs_announce_state(lun->folder, settings->group_name, news.optimized == news.local);

    if (result && result != -ENOENT)
        log_message(LG_LOG_ERROR, lun->name,
                    "cannot tell hosts of the new owner (%s); ALUA group %s needs "
                    "alua_access_type=1",
                    g_strerror(-result), settings->group_name);
}

static void read_settings(struct lg_task *task)
{
    struct lun *lun = lg_container_of(task, struct lun, reading.task);
    int result = configfs_read_settings(lun->folder, true, &lun->reading.settings)
                     ?: access_read_write_protection(lun->folder, &lun->reading.write_protected);

    if (!result)
        announce(lun, lun->reading.news, &lun->reading.settings);
    else if (result != -ENOENT && result != lun->reading.result)
        log_message(LG_LOG_ERROR, lun->name, "cannot read its settings (%s), and keeps the last",
                    g_strerror(-result));
    lun->reading.result = result;
    task->run = settings_were_read;
    lun->loop.host.post(&lun->loop.host, task);
}

static void follow_orders(struct lg_task *task)
{
    struct lun *lun = lg_container_of(task, struct lun, orders_task);
    struct lg_disk *disk = lun->unit.disk;

    g_mutex_lock(&lun->lock);
    struct orders orders = lun->orders;

    lun->orders_posted = lun->orders.take_over = false;
    g_mutex_unlock(&lun->lock);

    lun->drained_by_order = orders.drained;
    lg_disk_set_drained(disk, lun->settings.drained || orders.drained);
    lg_disk_grow(disk, orders.size);
    directory_publish(&lun->unit, lun->folder);
    if (orders.take_over)
        lg_disk_take_over(disk, orders.confirmed);
    if (orders.close)
        lg_disk_close(disk);
}

static void publish_report(struct lun *lun, int64_t now)
{
    struct lg_disk *disk = lun->unit.disk;
    struct lg_disk_status status = lg_disk_status(disk);
    struct lun_report *report = &lun->report;

    /* A host tries for two minutes to abort its commands before it leaves a frozen daemon. */
    watchdog_feed(&lun->watchdog, status.blocks_takeover || lun->unit.identity.group_count > 1,
                  now);

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lun->lock);

    report->result = status.result;
    g_strlcpy(report->trouble, status.trouble ?: "", sizeof(report->trouble));
    report->role = status.role;
    report->self = lun->settings.gateway;
    g_strlcpy(report->owner, status.owner ? status.owner->name : "", sizeof(report->owner));
    report->owner_group = status.owner ? status.owner->group : 0;
    report->generation = status.generation;
    report->fenced = status.fenced;
    report->drained = lun->settings.drained || lun->drained_by_order;
    report->size = lg_disk_size(disk);
    report->volume_size = status.volume_size;
    report->stats = lg_disk_stats(disk);
    g_cond_broadcast(&lun->changed);
}

static void visit_configfs(struct lun *lun, int64_t now)
{
    struct alua_view view = {lg_disk_status(lun->unit.disk).optimized_group,
                             lun->unit.identity.local.id};
    bool is_news = view.optimized && (view.optimized != lun->announced.optimized ||
                                      view.local != lun->announced.local);

    if (lun->next_settings_time == LG_NEVER || (now < lun->next_settings_time && !is_news))
        return;
    lun->announced = view;
    lun->reading.news = is_news ? view : (struct alua_view){0};
    lun->next_settings_time = LG_NEVER;
    lun->reading.task.run = read_settings;
    lg_offload(&lun->reading.task);
}

/* Returns when it has more to do. */
static int64_t do_chores(struct lun *lun, int64_t now)
{
    if (now < MIN(lun->next_report_time, lun->next_settings_time))
        return MIN(lun->next_report_time, lun->next_settings_time);
    lun->next_report_time = now + REPORT_INTERVAL;
    visit_configfs(lun, now);
    publish_report(lun, now);
    return lun->next_settings_time;
}

/* Once the kernel has given a command up, it reuses the buffers and the host may write again. */
static int64_t command_time(const struct lun *lun)
{
    int64_t kernel_timeout = lun->settings.kernel_timeout;

    return kernel_timeout ? MIN(COMMAND_DEADLINE, kernel_timeout / 6 * 5) : COMMAND_DEADLINE;
}

/* Each round takes all that the ring holds, so that it can be merged and answered together. */
static void serve_ring(struct lun *lun)
{
    struct lg_disk *disk = lun->unit.disk;

    for (;;) {
        int64_t now = lg_now();

        for (struct scsi_command *command; (command = ring_next(&lun->ring));)
            scsi_execute(&lun->unit, command, now + command_time(lun));

        int64_t jobs_wake = scsi_run(&lun->unit, now);
        int64_t disk_wake = lg_disk_run(disk);

        ring_announce(&lun->ring);
        if (lg_disk_is_closing(disk) && !lun->ring.outstanding)
            return;

        int64_t chores_wake = do_chores(lun, now);

        if (lg_loop_turn(&lun->loop, lun->ring.fd, MIN(MIN(jobs_wake, disk_wake), chores_wake)))
            ring_clear_wakeup(&lun->ring);
    }
}

static void publish_flag(struct lun *lun, bool *flag, bool value)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lun->lock);

    *flag = value;
    g_cond_broadcast(&lun->changed);
}

static void *serve(void *data)
{
    struct lun *lun = data;
    struct lg_disk *disk = lun->unit.disk;

    directory_publish(&lun->unit, lun->folder);
    serve_ring(lun);
    lg_disk_handle_close(lun->unit.handle);
    directory_withdraw(&lun->unit);
    lg_loop_turn(&lun->loop, -1, 0);
    ring_release(&lun->ring);
    watchdog_feed(&lun->watchdog, false, 0);
    publish_flag(lun, &lun->has_ring, false);

    for (int64_t wake; wake = lg_disk_run(disk), !lg_disk_is_closed(disk);)
        lg_loop_turn(&lun->loop, -1, wake);
    publish_flag(lun, &lun->closed, true);

    /* Only now: the kernel can hold a read of configfs up until the daemon has let go. */
    while (lun->next_settings_time == LG_NEVER)
        lg_loop_turn(&lun->loop, -1, LG_NEVER);
    lg_disk_handle_unref(lun->unit.handle);
    lg_disk_free(disk);
    g_atomic_rc_box_release_full(lun, clear_lun);
    return NULL;
}

/* The main loop */

static int set_up(struct lun *lun, struct tcmu_device *device, struct lg_cache_budget *budget,
                  GError **error)
{
    uint32_t block_size = tcmu_dev_get_block_size(device);
    uint64_t max_transfer = (uint64_t)tcmu_dev_get_max_xfer_len(device) * block_size;
    uint64_t size = tcmu_dev_get_num_lbas(device) * block_size;
    int result = lg_loop_init(&lun->loop);

    if (result)
        return lg_fail_errno(error, -result, "cannot make an event descriptor");
    if (block_size < 512 || block_size > 4096 || block_size & (block_size - 1))
        return lg_fail(error, EINVAL, "hw_block_size is %u; use 512, 1024, 2048 or 4096",
                       block_size);
    if (!size)
        return lg_fail(error, EINVAL, "the size is less than one block");
    lun->folder = configfs_folder(device);
    if (!lun->folder)
        return lg_fail(error, ENOENT, "cannot find the backstore in sysfs");
    result = ring_take(&lun->ring, device);
    if (result)
        return lg_fail_errno(error, -result, "cannot take the kernel's command ring");

    lun->name = g_path_get_basename(lun->folder);
    lun->open_time = lg_now();
    lun->has_ring = true;
    lun->orders.size = size;
    lun->orders_task.run = follow_orders;
    lun->report.result = -ENOTCONN;
    lun->loop.host.log = log_for_disk;
    lun->loop.host.read_changes = read_changes;
    lun->unit = (struct scsi_unit){
        .host = &lun->loop.host,
        .disk = lg_disk_new(&lun->loop.host,
                            &(struct lg_disk_config){.address = lun->address,
                                                     .size = size,
                                                     .is_lun = true,
                                                     .budget = budget,
                                                     .zero_copy = &lun->ring.zero_copy}),
        .block_size = block_size,
        .max_transfer = CLAMP(max_transfer, block_size, LG_MAX_TRANSFER),
        .readonly = lun->address->readonly,
        .write_cache = lun->address->write_back,
        .announced_size = size,
        .answer = answer,
        .refresh_identity = refresh_identity,
        .look_up = directory_look_up,
    };
    lun->unit.handle = lg_disk_handle_new(&lun->loop.host, lun->unit.disk);
    return 0;
}

struct lun *lun_open(struct tcmu_device *device, struct lg_address *address,
                     struct lg_cache_budget *budget, GError **error)
{
    struct lun *lun = g_atomic_rc_box_new0(struct lun);

    lun->address = address;
    g_mutex_init(&lun->lock);
    g_cond_init(&lun->changed);
    if (set_up(lun, device, budget, error)) {
        g_atomic_rc_box_release_full(lun, clear_lun);
        return NULL;
    }
    luns = g_list_append(luns, lun);
    g_thread_unref(g_thread_new("lungate", serve, g_atomic_rc_box_acquire(lun)));
    return lun;
}

const GList *lun_list(void)
{
    return luns;
}

const char *lun_name(const struct lun *lun)
{
    return lun->name;
}

const struct lg_address *lun_address(const struct lun *lun)
{
    return lun->address;
}

void lun_report(struct lun *lun, struct lun_report *report)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lun->lock);

    *report = lun->report;
}

/* With the lock held. */
static void post_orders(struct lun *lun)
{
    if (!lun->orders_posted)
        lun->loop.host.post(&lun->loop.host, &lun->orders_task);
    lun->orders_posted = true;
}

void lun_set_drained(struct lun *lun, bool drained)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lun->lock);

    lun->orders.drained = drained;
    post_orders(lun);
}

void lun_take_over(struct lun *lun, bool confirmed)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lun->lock);

    lun->orders.drained = false;
    lun->orders.take_over = true;
    lun->orders.confirmed = confirmed;
    post_orders(lun);
}

/* The volume may have grown a moment ago; the disk looks every second. With the lock held. */
static bool volume_can_hold(struct lun *lun, uint64_t size)
{
    int64_t limit = g_get_monotonic_time() + GROWTH_PATIENCE;

    while (lun->report.volume_size && lun->report.volume_size < size) {
        if (!g_cond_wait_until(&lun->changed, &lun->lock, limit))
            return false;
    }
    return true;
}

int lun_resize(struct lun *lun, uint64_t size)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lun->lock);

    size -= size % lun->unit.block_size;
    if (size < lun->orders.size) {
        log_message(LG_LOG_ERROR, lun->name, "refusing to shrink, which would cut off data");
        return -EINVAL;
    }
    if (!volume_can_hold(lun, size)) {
        log_message(LG_LOG_ERROR, lun->name,
                    "cannot grow to %" PRIu64 " bytes: the volume has %" PRIu64
                    "; grow the volume first",
                    size, lun->report.volume_size);
        return -ENOSPC;
    }
    lun->orders.size = size;
    post_orders(lun);
    return 0;
}

void lun_close(struct lun *lun)
{
    int64_t limit = g_get_monotonic_time() + CLOSE_PATIENCE;

    luns = g_list_remove(luns, lun);
    g_mutex_lock(&lun->lock);
    lun->orders.close = true;
    post_orders(lun);
    while (lun->has_ring)
        g_cond_wait(&lun->changed, &lun->lock);
    while (!lun->closed && g_cond_wait_until(&lun->changed, &lun->lock, limit))
        continue;
    if (!lun->closed)
        log_message(LG_LOG_ERROR, lun->name,
                    "the engine does not answer; the volume stays locked until it does");
    g_mutex_unlock(&lun->lock);
    g_atomic_rc_box_release_full(lun, clear_lun);
}
