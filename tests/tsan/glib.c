/*
 * Tells ThreadSanitizer what order glib's futex-based primitives give. The linker sends only our
 * own calls here, so the locks that glib takes inside itself order nothing, and hide no race.
 */
#include <glib.h>
#include <sanitizer/tsan_interface.h>

#define WRAP(type, name, ...)                                                                      \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)

WRAP(void, g_mutex_lock, GMutex *mutex)
{
    g_mutex_lock(mutex);
    __tsan_acquire(mutex);
}

WRAP(void, g_mutex_unlock, GMutex *mutex)
{
    __tsan_release(mutex);
    g_mutex_unlock(mutex);
}

WRAP(void, g_cond_wait, GCond *cond, GMutex *mutex)
{
    __tsan_release(mutex);
    g_cond_wait(cond, mutex);
    __tsan_acquire(mutex);
}

WRAP(gboolean, g_cond_wait_until, GCond *cond, GMutex *mutex, gint64 end)
{
    __tsan_release(mutex);

    gboolean signalled = g_cond_wait_until(cond, mutex, end);

    __tsan_acquire(mutex);
    return signalled;
}

WRAP(gboolean, g_once_init_enter, void *location)
{
    gboolean first = (g_once_init_enter)(location);

    __tsan_acquire(location);
    return first;
}

WRAP(void, g_once_init_leave, void *location, gsize result)
{
    __tsan_release(location);
    (g_once_init_leave)(location, result);
}

WRAP(void, g_async_queue_push, GAsyncQueue *queue, void *item)
{
    __tsan_release(item);
    g_async_queue_push(queue, item);
}

WRAP(void *, g_async_queue_pop, GAsyncQueue *queue)
{
    void *item = g_async_queue_pop(queue);

    __tsan_acquire(item);
    return item;
}

/* Not on the heap, where libc would free it unseen. */
static _Thread_local GDestroyNotify box_clear __attribute__((tls_model("initial-exec")));

static void clear_box(void *box)
{
    __tsan_acquire(box);
    box_clear(box);
}

WRAP(void, g_atomic_rc_box_release_full, void *box, GDestroyNotify clear)
{
    box_clear = clear;
    __tsan_release(box);
    g_atomic_rc_box_release_full(box, clear_box);
}

struct pool_work {
    GFunc run;
    void *data;
};

static void run_item(void *item, void *data)
{
    struct pool_work *work = data;

    __tsan_acquire(item);
    work->run(item, work->data);
    __tsan_release(work);
}

WRAP(GThreadPool *, g_thread_pool_new, GFunc run, void *data, int threads, gboolean exclusive,
     GError **error)
{
    struct pool_work *work = g_new(struct pool_work, 1);

    *work = (struct pool_work){run, data};
    return g_thread_pool_new(run_item, work, threads, exclusive, error);
}

WRAP(gboolean, g_thread_pool_push, GThreadPool *pool, void *item, GError **error)
{
    __tsan_release(item);
    return g_thread_pool_push(pool, item, error);
}

WRAP(void, g_thread_pool_free, GThreadPool *pool, gboolean immediate, gboolean wait)
{
    void *work = pool->user_data;

    g_assert(wait);
    g_thread_pool_free(pool, immediate, wait);
    __tsan_acquire(work);
    g_free(work);
}
