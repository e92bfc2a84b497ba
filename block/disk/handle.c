#include "block/disk/handle.h"

struct lg_disk_handle {
    GMutex lock; /* held to post, and to close */
    struct lg_host *host;
    struct lg_disk *disk;
};

struct lg_disk_handle *lg_disk_handle_new(struct lg_host *host, struct lg_disk *disk)
{
    struct lg_disk_handle *handle = g_atomic_rc_box_new0(struct lg_disk_handle);

    g_mutex_init(&handle->lock);
    handle->host = host;
    handle->disk = disk;
    return handle;
}

struct lg_disk_handle *lg_disk_handle_ref(struct lg_disk_handle *handle)
{
    return g_atomic_rc_box_acquire(handle);
}

static void clear_handle(void *handle)
{
    g_mutex_clear(&((struct lg_disk_handle *)handle)->lock);
}

void lg_disk_handle_unref(struct lg_disk_handle *handle)
{
    g_atomic_rc_box_release_full(handle, clear_handle);
}

bool lg_disk_handle_post(struct lg_disk_handle *handle, struct lg_task *task)
{
    /* The task may run at once, and drop the caller's reference. */
    g_mutex_lock(&lg_disk_handle_ref(handle)->lock);
    bool is_open = handle->disk != NULL;

    if (is_open)
        handle->host->post(handle->host, task);
    g_mutex_unlock(&handle->lock);
    lg_disk_handle_unref(handle);
    return is_open;
}

struct lg_disk *lg_disk_handle_disk(const struct lg_disk_handle *handle)
{
    return handle->disk;
}

void lg_disk_handle_close(struct lg_disk_handle *handle)
{
    g_mutex_lock(&handle->lock);
    handle->disk = NULL;
    g_mutex_unlock(&handle->lock);
}
