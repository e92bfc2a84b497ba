/* Reaching a cluster, and saying why when that fails. */
#include "block/engines/rbd/rbd.h"

#include "block/base/loop.h"

#include <unistd.h>

#define FIND_LIMIT (5 * LG_SECOND)

/* These win over the configuration file. */
static const char *const client_options[][2] = {
    /* The cache acknowledges writes from memory. */
    {"rbd_cache", "false"},
    /* An operation that timed out could still land; the block layer has deadlines of its own. */
    {"rados_osd_op_timeout", "0"},
    {"rbd_blocklist_on_break_lock", "true"},
    /* With any other value, librados 16 sends a command that the monitors refuse. */
    {"rbd_blocklist_expire_seconds", "0"},
    /* It would make a read take the lock. */
    {"rbd_clone_copy_on_read", "false"},
    /* The block layer has merged already. */
    {"rbd_io_scheduler", "none"},
    /* Without its own copy, librbd 16 may never complete a write that meets the fence. */
    {"rbd_disable_zero_copy_writes", "true"},
    {"client_mount_timeout", "6"},
    {"rados_mon_op_timeout", "6"},
    /* The block layer logs each cause once, and many clients cannot share one socket. */
    {"log_to_stderr", "false"},
    {"err_to_stderr", "false"},
    {"admin_socket", ""},
};

int ceph_result(int result)
{
    switch (-result) {
    case ESHUTDOWN: /* blocklisted */
    case ETIMEDOUT:
        return -ENOTCONN;
    case EDQUOT:
        return -ENOSPC;
    default:
        return result;
    }
}

static const char *const *client_ids(const struct lg_address *address)
{
    static const char *const by_default[] = {"admin", NULL};

    return address->client_ids ? (const char *const *)address->client_ids : by_default;
}

int ceph_check(int result, GError **error, const char *action, const struct lg_address *address)
{
    if (result >= 0)
        return 0;
    if (result == -ESHUTDOWN)
        return lg_fail(error, ENOTCONN, "the Ceph cluster has fenced this client");
    if (result == -EPERM || result == -EACCES) {
        g_autofree char *ids = g_strjoinv(" or client.", (char **)client_ids(address));

        return lg_fail(error, EACCES,
                       "client.%s may not %s RBD image %s; it needs 'profile rbd' for mon and osd",
                       ids, action, address->volume);
    }
    return lg_fail(error, -ceph_result(result), "cannot %s RBD image %s: %s", action,
                   address->volume, g_strerror(-result));
}

static int configure(rados_t cluster, const struct lg_address *address, GError **error)
{
    int result = rados_conf_read_file(cluster, address->conf);

    if (result)
        return lg_fail_errno(error, -result, "cannot read the Ceph configuration %s",
                             address->conf ?: "/etc/ceph/ceph.conf");
    if (address->keyring) {
        if (access(address->keyring, R_OK))
            return lg_fail_errno(error, errno, "cannot read the keyring %s", address->keyring);
        result = rados_conf_set(cluster, "keyring", address->keyring);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(client_options) && !result; i++)
        result = rados_conf_set(cluster, client_options[i][0], client_options[i][1]);
    /* With few cores, a second only contends. The messengers stay: large transfers need them. */
    if (!result && g_get_num_processors() < 4)
        result = rados_conf_set(cluster, "librados_thread_count", "1");
    return result ? lg_fail_errno(error, -result, "cannot configure the Ceph client") : 0;
}

static int log_in(rados_t cluster, const char *id, GError **error)
{
    int result = rados_connect(cluster);
    char monitors[1024] = "", keyrings[1024] = "";

    rados_conf_get(cluster, "mon_host", monitors, sizeof(monitors));
    rados_conf_get(cluster, "keyring", keyrings, sizeof(keyrings));
    switch (-result) {
    case 0:
        return 0;
    case ETIMEDOUT:
        return lg_fail(error, ENOTCONN, "no Ceph monitor is reachable (%s)", monitors);
    case ENOENT:
        return lg_fail(error, ENOKEY, "found no %s; the keyring should be %s",
                       *monitors ? "key" : "mon_host or no key", keyrings);
    case EPERM:
    case EACCES:
    case EOPNOTSUPP:
        return lg_fail(error, EACCES,
                       "the Ceph cluster refuses the credentials of client.%s: its key is wrong, "
                       "or is missing from the keyring (%s)",
                       id, keyrings);
    default:
        return lg_fail_errno(error, -result, "cannot connect to Ceph as client.%s with keyring %s",
                             id, keyrings);
    }
}

int ceph_open_pool(rados_t cluster, const struct lg_address *address, rados_ioctx_t *context,
                   GError **error)
{
    int result = rados_ioctx_create(cluster, address->pool, context);

    if (result == -ENOENT)
        return lg_fail(error, ENOENT, "there is no Ceph pool named %s", address->pool);
    if (result)
        return ceph_check(result, error, "open the pool of", address);
    rados_ioctx_set_namespace(*context, address->pool_namespace);
    /* Otherwise a write to a full pool waits, and nobody learns why. */
    rados_set_pool_full_try(*context);
    return 0;
}

static int connect_as(const char *id, const struct lg_address *address, rados_t *cluster,
                      GError **error)
{
    int result = rados_create(cluster, id);

    if (result)
        return lg_fail_errno(error, -result, "cannot make a Ceph client");
    result = configure(*cluster, address, error) ?: log_in(*cluster, id, error);
    if (result)
        rados_shutdown(*cluster);
    return result;
}

/* Only a missing or refused key is a reason to try the next: the rest would fail for all. */
static int connect_as_any(const struct lg_address *address, rados_t *cluster, GError **error)
{
    g_autoptr(GString) causes = g_string_new(NULL);
    int result = -ENOKEY;

    for (const char *const *id = client_ids(address);
         *id && (result == -ENOKEY || result == -EACCES); id++) {
        g_autoptr(GError) cause = NULL;

        result = connect_as(*id, address, cluster, &cause);
        if (!result)
            return 0;
        g_string_append_printf(causes, "%s%s", causes->len ? "; " : "", cause->message);
    }
    return lg_fail(error, -result, "%s", causes->str);
}

int ceph_connect(const struct lg_address *address, struct ceph_pool *pool, GError **error)
{
    *pool = (struct ceph_pool){0};

    int result = connect_as_any(address, &pool->cluster, error);

    if (result)
        return result;
    result = ceph_open_pool(pool->cluster, address, &pool->context, error);
    if (result)
        ceph_disconnect(pool);
    return result;
}

void ceph_disconnect(struct ceph_pool *pool)
{
    if (pool->context)
        rados_ioctx_destroy(pool->context);
    rados_shutdown(pool->cluster);
}

int ceph_find_image(struct ceph_pool *pool, const struct lg_address *address, GError **error)
{
    g_autofree char *object = g_strconcat("rbd_id.", address->volume, NULL);
    int64_t limit = lg_now() + FIND_LIMIT;
    rados_completion_t completion;

    rados_aio_create_completion2(NULL, NULL, &completion);

    int result = rados_aio_stat(pool->context, object, completion, NULL, NULL);

    if (!result) {
        while (!rados_aio_is_complete(completion) && lg_now() < limit)
            g_usleep(LG_MILLISECOND);
        rados_aio_cancel(pool->context, completion);
        rados_aio_wait_for_complete(completion);
        result = rados_aio_get_return_value(completion);
    }
    rados_aio_release(completion);
    if (result == -ECANCELED)
        return lg_fail(error, ENOTCONN, "the OSDs of Ceph pool %s do not answer", address->pool);
    if (result == -ENOENT)
        return lg_fail(error, ENOENT, "there is no RBD image named %s in pool %s%s%s",
                       address->volume, address->pool,
                       address->pool_namespace ? ", namespace " : "",
                       address->pool_namespace ?: "");
    return ceph_check(result, error, "open", address);
}
