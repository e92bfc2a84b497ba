/*
 * The image's exclusive lock, or on an image without that feature, an advisory one. Both outlive
 * their holder, and breaking either blocklists it.
 */
#include "block/engines/rbd/rbd.h"

#include <string.h>

#define COOKIE "lungate"
#define LOCKER_RECORD "locker"
#define MAX_WATCHERS 256
#define READERS_LOCK "lungate.snapshots"
#define READERS_LOCK_SECONDS 30
#define READERS_TEXT (MAX_WATCHERS * 128)

struct holder {
    char client[128];
    char cookie[128];
    char address[256];
};

/* A silent holder has stopped watching the image: it is dead, paused or cut off. */
enum standing {
    NO_HOLDER,
    ALIVE,
    SILENT_LUNGATE,
    SILENT_STRANGER,
};

static bool has_exclusive_lock(const struct ceph_volume *ceph)
{
    return ceph->features & RBD_FEATURE_EXCLUSIVE_LOCK;
}

/* Both kinds are listed alike. Returns how many there are, or a negative errno. */
static int find_holder(struct ceph_volume *ceph, struct holder *holder)
{
    char tag[128];
    size_t tag_size = sizeof(tag), client_size = sizeof(holder->client),
           cookie_size = sizeof(holder->cookie), address_size = sizeof(holder->address);
    rados_ioctx_t context = ceph->pool.context;
    int exclusive;

    /* Ask the OSD: librbd's own list can be out of date. */
    int count = (int)rados_list_lockers(context, ceph->header, "rbd_lock", &exclusive, tag,
                                        &tag_size, holder->client, &client_size, holder->cookie,
                                        &cookie_size, holder->address, &address_size);

    /* librbd names watchers and lock owners without the protocol's version. */
    if (count > 0 && g_str_has_prefix(holder->address, "v1:"))
        memmove(holder->address, holder->address + 3, strlen(holder->address + 3) + 1);
    return count;
}

int ceph_count_watchers(struct ceph_volume *ceph, const char *client_address)
{
    rbd_image_watcher_t watchers[MAX_WATCHERS];
    size_t size = MAX_WATCHERS;
    int count = rbd_watchers_list(ceph->image, watchers, &size);

    if (count < 0)
        return count;
    count = 0;
    for (size_t i = 0; i < size; i++)
        count += !client_address || g_str_has_suffix(watchers[i].addr, client_address);
    rbd_watchers_list_cleanup(watchers, size);
    return count;
}

/*
 * After librbd's own hour, a gateway that was cut off could send its old writes. This must come
 * first, since a monitor keeps the first expiry that it is given.
 */
static int blocklist_for_a_year(struct ceph_volume *ceph, const struct holder *holder)
{
    g_autofree char *command =
        g_strdup_printf("{\"prefix\": \"osd blocklist\", \"blocklistop\": \"add\", "
                        "\"addr\": \"%s\", \"expire\": 31536000.0}",
                        holder->address);

    return rados_mon_command(ceph->pool.cluster, (const char **)&command, 1, "", 0, NULL, NULL,
                             NULL, NULL);
}

static char *own_client_name(const struct ceph_volume *ceph)
{
    return g_strdup_printf("client.%" G_GUINT64_FORMAT, rados_get_instance_id(ceph->pool.cluster));
}

/* Nothing in librbd's lock says which program has it, so ours name themselves in a record. */
static int sign(struct ceph_volume *ceph, GError **error)
{
    g_autofree char *us = own_client_name(ceph);

    return ceph->volume.engine->set_record(&ceph->volume, LOCKER_RECORD, us, error);
}

static int examine_holder(struct ceph_volume *ceph, struct holder *holder, enum standing *standing,
                          GError **error)
{
    g_autofree char *locker = NULL;
    int count = find_holder(ceph, holder);

    *standing = count > 0 ? ALIVE : NO_HOLDER;
    if (count <= 0 || !has_exclusive_lock(ceph))
        return ceph_check(count, error, "examine the lock of", ceph->address);
    count = ceph_count_watchers(ceph, holder->address);
    if (count)
        return ceph_check(count, error, "examine the lock of", ceph->address);

    int result = ceph->volume.engine->get_record(&ceph->volume, LOCKER_RECORD, &locker, error);

    *standing = g_strcmp0(locker, holder->client) == 0 ? SILENT_LUNGATE : SILENT_STRANGER;
    return result;
}

int ceph_query_lock(struct lg_volume *volume, enum lg_lock_state *state, GError **error)
{
    static const enum lg_lock_state states[] = {[NO_HOLDER] = LG_LOCK_FREE,
                                                [ALIVE] = LG_LOCK_HELD,
                                                [SILENT_LUNGATE] = LG_LOCK_FREE,
                                                [SILENT_STRANGER] = LG_LOCK_SILENT};
    struct holder holder;
    enum standing standing;
    int result = examine_holder(ceph_of(volume), &holder, &standing, error);

    *state = states[standing];
    return result;
}

/*
 * Comes before librbd wants the lock, since it breaks that of any holder that has stopped watching.
 * One of ours survives that. A paused virtual machine would lose its disk.
 */
static int deal_with_silent_holder(struct ceph_volume *ceph, enum standing *standing,
                                   GError **error)
{
    struct holder holder;
    int result = examine_holder(ceph, &holder, standing, error);

    if (result)
        return result;
    if (*standing == SILENT_STRANGER)
        return lg_fail(error, EBUSY,
                       "the volume is in use: %s at %s has its lock and does not answer, but may "
                       "only be paused (if it is gone, see lungate-volume disown)",
                       holder.client, holder.address);
    if (*standing == SILENT_LUNGATE && ceph->volume.abilities.fenced && !ceph->address->readonly)
        result = blocklist_for_a_year(ceph, &holder);
    return ceph_check(result, error, "fence the holder of", ceph->address);
}

int ceph_prepare_change(struct ceph_volume *ceph, GError **error)
{
    enum standing standing;

    return ceph->locked ? 0 : deal_with_silent_holder(ceph, &standing, error);
}

static int take(struct ceph_volume *ceph, GError **error)
{
    enum standing standing;
    int result = deal_with_silent_holder(ceph, &standing, error);

    /* An ordinary client would hand the lock over if asked, and its user's writes would then fail.
     */
    if (!result && standing == ALIVE)
        return lg_fail_in_use(error);
    if (result || ceph->address->readonly)
        return result;
    /* Before, in case we die with the lock; and after, in case another has signed meanwhile. */
    result = sign(ceph, error);
    if (result)
        return result;
    result = has_exclusive_lock(ceph) ? rbd_lock_acquire(ceph->image, RBD_LOCK_MODE_EXCLUSIVE)
                                      : rbd_lock_exclusive(ceph->image, COOKIE);
    if (result == -EROFS || result == -EBUSY || result == -EAGAIN)
        return lg_fail_in_use(error);
    if (!result && ceph->cached)
        result = rbd_invalidate_cache(ceph->image);
    ceph->locked = result == 0;
    return ceph_check(result, error, "lock", ceph->address) ?: sign(ceph, error);
}

/* By client and not by cookie, since librbd changes its cookie when an OSD restarts. */
static int renew(struct ceph_volume *ceph, GError **error)
{
    g_autofree char *us = own_client_name(ceph);
    struct holder holder;
    int result = find_holder(ceph, &holder);

    if (result == 0 || (result > 0 && strcmp(holder.client, us) != 0))
        return lg_fail_in_use(error);
    return ceph_check(result, error, "lock", ceph->address);
}

/*
 * librbd deletes a snapshot whoever is reading it. So readers share a lock that names it, and that
 * lapses if they die. A client that may not write, or whose pool is full, reads without.
 */
static int mark_snapshot(struct ceph_volume *ceph, GError **error)
{
    struct timeval life = {.tv_sec = READERS_LOCK_SECONDS};
    int result =
        rados_lock_shared(ceph->pool.context, ceph->header, READERS_LOCK, ceph->address->snapshot,
                          "", "", &life, LIBRADOS_LOCK_FLAG_MAY_RENEW);

    if (result == -EPERM || ceph_result(result) == -ENOSPC)
        return 0;
    ceph->locked = result == 0;
    return ceph_check(result, error, "lock", ceph->address);
}

int ceph_refuse_if_snapshot_is_read(struct ceph_volume *ceph, const char *name, GError **error)
{
    char tag[128], clients[READERS_TEXT], cookies[READERS_TEXT], addresses[READERS_TEXT];
    size_t tag_size = sizeof(tag), clients_size = sizeof(clients), cookies_size = sizeof(cookies),
           addresses_size = sizeof(addresses);
    int exclusive;
    int count = (int)rados_list_lockers(ceph->pool.context, ceph->header, READERS_LOCK, &exclusive,
                                        tag, &tag_size, clients, &clients_size, cookies,
                                        &cookies_size, addresses, &addresses_size);

    for (const char *cookie = cookies; count > 0; count--, cookie += strlen(cookie) + 1) {
        if (strcmp(cookie, name) == 0)
            return lg_fail(error, EBUSY, "snapshot %s is in use", name);
    }
    return ceph_check(count, error, "examine", ceph->address);
}

int ceph_lock(struct lg_volume *volume, GError **error)
{
    struct ceph_volume *ceph = ceph_of(volume);

    if (ceph->address->snapshot)
        return mark_snapshot(ceph, error);
    return ceph->locked ? renew(ceph, error) : take(ceph, error);
}

int ceph_unlock(struct lg_volume *volume, GError **error)
{
    struct ceph_volume *ceph = ceph_of(volume);

    if (!atomic_exchange(&ceph->locked, false))
        return 0;

    const char *snapshot = ceph->address->snapshot;
    int result = snapshot ? rados_unlock(ceph->pool.context, ceph->header, READERS_LOCK, snapshot)
                 : has_exclusive_lock(ceph) ? rbd_lock_release(ceph->image)
                                            : rbd_unlock(ceph->image, COOKIE);

    return ceph_check(result, error, "unlock", ceph->address);
}

int ceph_evict(struct lg_volume *volume, GError **error)
{
    struct ceph_volume *ceph = ceph_of(volume);
    struct holder holder;
    int result = find_holder(ceph, &holder);

    if (result > 0) {
        result = volume->abilities.fenced ? blocklist_for_a_year(ceph, &holder) : 0;
        if (!result)
            result = has_exclusive_lock(ceph)
                         ? rbd_lock_break(ceph->image, RBD_LOCK_MODE_EXCLUSIVE, holder.address)
                         : rbd_break_lock(ceph->image, holder.client, holder.cookie);
    }
    /* The holder has changed or gone meanwhile; the next attempt to lock will tell. */
    if (result == -ENOENT || result == -EBUSY || result == -EAGAIN)
        return 0;
    return ceph_check(result, error, "fence the holder of", ceph->address);
}
