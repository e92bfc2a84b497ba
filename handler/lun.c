#include "handler/lun.h"

#include "block/loop.h"
#include "handler/configfs.h"
#include "handler/log.h"
#include "handler/ring.h"

#include <inttypes.h>

/* Below the kernel's 30 s, after which it would fail the command and reuse its buffers. */
#define COMMAND_DEADLINE (25 * LG_SECOND)
#define CLOSE_PATIENCE (5 * LG_SECOND)
#define GROWTH_PATIENCE (3 * LG_SECOND)

/* Counted: the daemon and the LUN's thread each hold a reference. */
struct lun {
    char *folder;
    char *name;
    struct lg_address *address;
    struct lg_loop loop;

    /* The LUN's thread alone. */
    struct ring ring;
    struct scsi_unit unit;
    uint64_t published_volume_size;

    GMutex lock; /* guards all below */
    GCond changed;
    bool has_ring;
    bool closed;
    uint64_t volume_size; /* 0 while unknown */
    /* What the daemon wants. `wishes` is posted to have the LUN's thread look. */
    uint64_t size;
    bool closing;
    bool wishes_posted;
    struct lg_task wishes;
};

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

static void log_for_disk(struct lg_host *host, enum lg_log_level level, const char *message)
{
    log_message(level, lg_container_of(host, struct lun, loop.host)->name, "%s", message);
}

static void answer(struct scsi_unit *unit, struct scsi_command *command)
{
    ring_answer(&lg_container_of(unit, struct lun, unit)->ring, command);
}

static char *read_serial(struct scsi_unit *unit)
{
    return configfs_serial(lg_container_of(unit, struct lun, unit)->folder);
}

static void grant_wishes(struct lg_task *task)
{
    struct lun *lun = lg_container_of(task, struct lun, wishes);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lun->lock);

    lun->wishes_posted = false;
    if (lun->size > lg_disk_size(lun->unit.disk)) {
        lg_disk_grow(lun->unit.disk, lun->size);
        scsi_unit_note_growth(&lun->unit);
    }
    if (lun->closing)
        lg_disk_close(lun->unit.disk);
}

/* With the lock held. */
static void post_wishes(struct lun *lun)
{
    if (!lun->wishes_posted)
        lun->loop.host.post(&lun->loop.host, &lun->wishes);
    lun->wishes_posted = true;
}

static void publish_volume_size(struct lun *lun)
{
    uint64_t size = lg_disk_status(lun->unit.disk).volume_size;

    if (size == lun->published_volume_size)
        return;

    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lun->lock);

    lun->volume_size = lun->published_volume_size = size;
    g_cond_broadcast(&lun->changed);
}

static void publish_flag(struct lun *lun, bool *flag, bool value)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lun->lock);

    *flag = value;
    g_cond_broadcast(&lun->changed);
}

/* Each round takes all that the ring holds, so that it can be merged and answered together. */
static void serve_ring(struct lun *lun)
{
    struct lg_disk *disk = lun->unit.disk;

    for (;;) {
        int64_t deadline = lg_now() + COMMAND_DEADLINE;

        for (struct scsi_command *command; (command = ring_next(&lun->ring));)
            scsi_execute(&lun->unit, command, deadline);

        int64_t wake = lg_disk_run(disk);

        ring_announce(&lun->ring);
        if (lg_disk_is_closing(disk))
            return;
        publish_volume_size(lun);
        if (lg_loop_turn(&lun->loop, lun->ring.fd, wake))
            ring_clear_wakeup(&lun->ring);
    }
}

static void *serve(void *data)
{
    struct lun *lun = data;
    struct lg_disk *disk = lun->unit.disk;

    serve_ring(lun);
    ring_release(&lun->ring);
    publish_flag(lun, &lun->has_ring, false);

    while (!lg_disk_is_closed(disk)) {
        int64_t wake = lg_disk_run(disk);

        lg_loop_turn(&lun->loop, -1, wake);
    }
    lg_disk_free(disk);
    publish_flag(lun, &lun->closed, true);
    g_atomic_rc_box_release_full(lun, clear_lun);
    return NULL;
}

static int set_up(struct lun *lun, struct tcmu_device *device, GError **error)
{
    uint32_t block_size = tcmu_dev_get_block_size(device);
    uint64_t max_transfer = (uint64_t)tcmu_dev_get_max_xfer_len(device) * block_size;
    int result = lg_loop_init(&lun->loop);

    if (result)
        return lg_fail_errno(error, -result, "cannot make an event descriptor");
    if (block_size != 512 && block_size != 4096)
        return lg_fail(error, EINVAL, "hw_block_size is %u; use 512 or 4096", block_size);
    lun->size = tcmu_dev_get_num_lbas(device) * block_size;
    if (!lun->size)
        return lg_fail(error, EINVAL, "the size is less than one block");
    lun->folder = configfs_folder(device);
    if (!lun->folder)
        return lg_fail(error, ENOENT, "cannot find the backstore in sysfs");
    result = ring_take(&lun->ring, device);
    if (result)
        return lg_fail_errno(error, -result, "cannot take the kernel's command ring");

    lun->name = g_path_get_basename(lun->folder);
    lun->has_ring = true;
    lun->wishes.run = grant_wishes;
    lun->loop.host.log = log_for_disk;
    lun->unit = (struct scsi_unit){
        .disk = lg_disk_new(&lun->loop.host,
                            &(struct lg_disk_config){.address = lun->address, .size = lun->size}),
        .block_size = block_size,
        .max_transfer = CLAMP(max_transfer, block_size, LG_MAX_TRANSFER),
        .readonly = lun->address->readonly,
        .answer = answer,
        .read_serial = read_serial,
    };
    return 0;
}

struct lun *lun_open(struct tcmu_device *device, struct lg_address *address, GError **error)
{
    struct lun *lun = g_atomic_rc_box_new0(struct lun);

    lun->address = address;
    g_mutex_init(&lun->lock);
    g_cond_init(&lun->changed);
    if (set_up(lun, device, error)) {
        g_atomic_rc_box_release_full(lun, clear_lun);
        return NULL;
    }
    g_thread_unref(g_thread_new("lungate", serve, g_atomic_rc_box_acquire(lun)));
    return lun;
}

int lun_resize(struct lun *lun, uint64_t size)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lun->lock);
    int64_t limit = g_get_monotonic_time() + GROWTH_PATIENCE;

    size -= size % lun->unit.block_size;
    if (size < lun->size) {
        log_message(LG_LOG_ERROR, lun->name, "refusing to shrink, which would cut off data");
        return -EINVAL;
    }
    /* The volume may have grown a moment ago; the disk looks every second. */
    while (lun->volume_size && lun->volume_size < size) {
        if (!g_cond_wait_until(&lun->changed, &lun->lock, limit)) {
            log_message(LG_LOG_ERROR, lun->name,
                        "cannot grow to %" PRIu64 " bytes: the volume has %" PRIu64
                        "; grow the volume first",
                        size, lun->volume_size);
            return -ENOSPC;
        }
    }
    lun->size = size;
    post_wishes(lun);
    return 0;
}

void lun_close(struct lun *lun)
{
    int64_t limit = g_get_monotonic_time() + CLOSE_PATIENCE;

    g_mutex_lock(&lun->lock);
    lun->closing = true;
    post_wishes(lun);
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
