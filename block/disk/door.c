#include "block/disk/door.h"

struct lg_door {
    GMutex lock; /* held to post, and to shut */
    struct lg_host *host;
    struct lg_disk *disk;
};

struct lg_door *lg_door_new(struct lg_host *host, struct lg_disk *disk)
{
    struct lg_door *door = g_atomic_rc_box_new0(struct lg_door);

    g_mutex_init(&door->lock);
    door->host = host;
    door->disk = disk;
    return door;
}

struct lg_door *lg_door_ref(struct lg_door *door)
{
    return g_atomic_rc_box_acquire(door);
}

static void clear_door(void *door)
{
    g_mutex_clear(&((struct lg_door *)door)->lock);
}

void lg_door_unref(struct lg_door *door)
{
    g_atomic_rc_box_release_full(door, clear_door);
}

bool lg_door_post(struct lg_door *door, struct lg_task *task)
{
    /* The task may run at once, and drop the caller's reference. */
    g_mutex_lock(&lg_door_ref(door)->lock);
    bool is_open = door->disk != NULL;

    if (is_open)
        door->host->post(door->host, task);
    g_mutex_unlock(&door->lock);
    lg_door_unref(door);
    return is_open;
}

struct lg_disk *lg_door_disk(const struct lg_door *door)
{
    return door->disk;
}

void lg_door_shut(struct lg_door *door)
{
    g_mutex_lock(&door->lock);
    door->disk = NULL;
    g_mutex_unlock(&door->lock);
}
