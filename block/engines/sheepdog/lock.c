/*
 * The lock is an exclusively created attribute whose value is its holder's token. Sheepdog's own
 * VDI lock cannot serve: most clusters ignore it, it does not say which client has it, and it stays
 * behind with each snapshot. We take that one as well, because it is the one that QEMU respects.
 */
#include "block/engines/sheepdog/volume.h"

#include <unistd.h>

#define KEY "lock"

/*
 * The tokens of this process's handles that were closed with the cluster out of reach. Without
 * them a LUN would find its own old lock after every outage, and need an operator.
 */
static GHashTable *abandoned;
G_LOCK_DEFINE_STATIC(abandoned);

/* Takes the token. */
static void abandon(char *token)
{
    G_LOCK(abandoned);
    abandoned = abandoned ?: g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_hash_table_add(abandoned, token);
    G_UNLOCK(abandoned);
}

static bool adopt(const char *token)
{
    G_LOCK(abandoned);
    bool found = abandoned && g_hash_table_remove(abandoned, token);
    G_UNLOCK(abandoned);
    return found;
}

static char *make_token(void)
{
    g_autofree char *random = g_uuid_string_random();

    return g_strdup_printf("process %d on %s, token %s", getpid(), g_get_host_name(), random);
}

static int fail_held_by(const char *token, GError **error)
{
    g_autofree char *printable = g_strescape(token, NULL);
    g_autoptr(GError) refusal = NULL;

    lg_fail_in_use(&refusal);
    return lg_fail(error, EBUSY, "%s (%s)", refusal->message, printable);
}

static int release_vdi(struct sd_link *link, uint32_t vid, GError **error)
{
    struct sd_call call = {.request = {.opcode = SD_RELEASE_VDI, .vdi.base_vid = vid}};

    return vid ? sd_link_call(link, &call, error, "release Sheepdog's lock") : 0;
}

/* Moves Sheepdog's own lock to the current generation, which was `vid` a moment ago. */
static int lock_vdi(struct sd_volume *sd, uint32_t vid, GError **error)
{
    struct sd_names names;
    struct sd_call call = sd_vdi_call(SD_LOCK_VDI, &names, sd->address->volume, NULL);
    uint32_t old_vid = sd->lock.vid;
    int result = sd_link_call(sd->link, &call, error, "lock Sheepdog VDI %s", sd->address->volume);

    if (result == -EBUSY) {
        g_clear_error(error);
        return fail_held_by("a client such as QEMU; see `dog vdi lock list`", error);
    }
    /* With no answer we may have it, and keeping it by mistake would lock everyone out. */
    if (result == -ENOTCONN)
        sd->lock.vid = vid;
    if (result)
        return result;
    sd->lock.vid = call.reply.vid;
    return old_vid == sd->lock.vid ? 0 : release_vdi(sd->link, old_vid, error);
}

/* The attribute goes last: while it is there, Sheepdog's lock is known to be its holder's. */
static int remove_lock(struct sd_link *link, uint32_t vid, uint64_t oid, GError **error)
{
    return release_vdi(link, vid, error) ?: sd_remove(link, oid, error);
}

static int remove_other_lock(struct sd_volume *sd, uint64_t oid, GError **error)
{
    uint32_t vid;

    return sd_find(sd->link, sd->address->volume, NULL, &vid, error)
               ?: remove_lock(sd->link, vid, oid, error);
}

static void forget_lock(struct sd_volume *sd)
{
    g_clear_pointer(&sd->lock.token, g_free);
    sd->lock.held = false;
    sd->lock.oid = 0;
    sd->lock.vid = 0;
    sd_index_set_writable(sd->index, false);
}

/* Succeeds if nobody has the lock, or nobody but a closed handle of this process. */
static int check_free(struct sd_volume *sd, GError **error)
{
    g_autofree char *token = NULL;
    uint64_t oid;
    int result = sd_get_attribute(sd->link, &sd->identity, KEY, &token, &oid, error);

    if (result || !token)
        return result;
    if (!adopt(token))
        return fail_held_by(token, error);
    result = remove_other_lock(sd, oid, error);
    if (result)
        abandon(g_steal_pointer(&token));
    return result;
}

static int unlock_through(struct sd_volume *sd, struct sd_link *link, GError **error)
{
    g_autofree char *token = NULL;
    uint64_t oid = sd->lock.oid;

    if (!sd->lock.token)
        return 0;
    sd->lock.held = false;
    sd_index_set_writable(sd->index, false);

    int result = oid ? sd_read_attribute(link, oid, &token, error)
                     : sd_get_attribute(link, &sd->identity, KEY, &token, &oid, error);

    if (!result && g_strcmp0(token, sd->lock.token) == 0)
        result = remove_lock(link, sd->lock.vid, oid, error);
    if (!result)
        forget_lock(sd);
    return result;
}

static int acquire(struct sd_volume *sd, GError **error)
{
    struct sd_inode inode;
    uint64_t oid;
    int result = unlock_through(sd, sd->link, error) ?: check_free(sd, error);

    if (result)
        return result;
    sd->lock.token = make_token();
    result = sd_set_attribute(sd->link, &sd->identity, KEY, sd->lock.token, true, &oid, error);
    if (result == -EEXIST) {
        forget_lock(sd);
        g_clear_error(error);
        return lg_fail_in_use(error);
    }
    if (!result) {
        sd->lock.oid = oid;
        sd_index_set_writable(sd->index, true);
        result = sd_index_refresh(sd->index, &inode, error) ?: lock_vdi(sd, inode.vid, error);
    }
    /* If the link has failed, we may have either lock without knowing. The token stays for that. */
    if (result && result != -ENOTCONN)
        unlock_through(sd, sd->link, NULL);
    sd->lock.held = !result;
    return result;
}

static int renew(struct sd_volume *sd, GError **error)
{
    g_autofree char *token = NULL;
    struct sd_inode inode;
    int result = sd_read_attribute(sd->link, sd->lock.oid, &token, error);

    if (result)
        return result;
    if (g_strcmp0(token, sd->lock.token) != 0) {
        forget_lock(sd);
        return fail_held_by(token ?: "ours has been evicted", error);
    }
    return sd_index_refresh(sd->index, &inode, error)
               ?: inode.vid == sd->lock.vid ? 0
                                            : lock_vdi(sd, inode.vid, error);
}

int sd_lock(struct lg_volume *volume, GError **error)
{
    struct sd_volume *sd = sd_volume_of(volume);
    struct sd_inode inode;

    if (sd->address->snapshot)
        return sd_index_refresh(sd->index, &inode, error);
    /* A reader leaves no mark, which would outlive its crash and lock the writers out. */
    if (sd->address->readonly)
        return check_free(sd, error);
    return sd->lock.held ? renew(sd, error) : acquire(sd, error);
}

int sd_unlock(struct lg_volume *volume, GError **error)
{
    struct sd_volume *sd = sd_volume_of(volume);

    return unlock_through(sd, sd->link, error);
}

void sd_give_up_lock(struct sd_volume *sd)
{
    g_autoptr(sd_link) fresh = NULL;

    if (unlock_through(sd, sd->link, NULL) &&
        (sd_link_open(sd->address, &fresh, NULL) || unlock_through(sd, fresh, NULL)))
        abandon(g_steal_pointer(&sd->lock.token));
}

int sd_evict(struct lg_volume *volume, GError **error)
{
    struct sd_volume *sd = sd_volume_of(volume);
    g_autofree char *token = NULL;
    uint64_t oid;
    int result = sd_get_attribute(sd->link, &sd->identity, KEY, &token, &oid, error);

    if (result || !token || g_strcmp0(token, sd->lock.token) == 0)
        return result;
    return remove_other_lock(sd, oid, error);
}
