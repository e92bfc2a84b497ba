/*
 * The lock is an exclusively created attribute whose value is its holder's token. Sheepdog's own
 * VDI lock cannot serve: most clusters ignore it, it does not say which client has it, and it stays
 * behind with each snapshot. We take that one as well, because it is the one that QEMU respects.
 */
#include "block/engines/sheepdog/volume.h"

#include "block/base/loop.h"

#include <unistd.h>

#define KEY "lock"
/* Where in the attribute's object, past its value, the holder notes the snapshot id it has reached.
 */
#define PROGRESS_OFFSET sizeof(struct sd_attribute)
/* A holder catches up each time that it renews the lock. */
#define CATCH_UP_TIME (12 * LG_SECOND)
/* By this age of a snapshot, a holder that has not caught up has lost its link and mends nothing.
 */
#define SETTLED_SECONDS 60
#define FEW_VIDS 128
#define MOST_VIDS (1 << 19)

/*
 * A token of this process that no handle has in use is a leftover, and anyone here may remove it.
 * Either the cluster was out of reach when its handle closed, or a node that was down has brought
 * the attribute back. Otherwise a LUN could meet its own old lock after an outage.
 */
static struct {
    GMutex mutex;
    char *prefix;
    uint64_t count;
    GHashTable *in_use;
} tokens;

static char *make_token(void)
{
    g_mutex_lock(&tokens.mutex);
    if (!tokens.prefix) {
        g_autofree char *random = g_uuid_string_random();

        tokens.prefix =
            g_strdup_printf("process %d on %s, token %s-", getpid(), g_get_host_name(), random);
        tokens.in_use = g_hash_table_new(g_str_hash, g_str_equal);
    }

    char *token = g_strdup_printf("%s%" G_GUINT64_FORMAT, tokens.prefix, ++tokens.count);

    g_hash_table_add(tokens.in_use, token);
    g_mutex_unlock(&tokens.mutex);
    return token;
}

/* Puts a leftover in use, so that only one handle removes it. */
static bool adopt_token(char *token)
{
    g_mutex_lock(&tokens.mutex);

    bool adopted = tokens.prefix && g_str_has_prefix(token, tokens.prefix) &&
                   !g_hash_table_contains(tokens.in_use, token);

    if (adopted)
        g_hash_table_add(tokens.in_use, token);
    g_mutex_unlock(&tokens.mutex);
    return adopted;
}

static void free_token(char *token)
{
    g_mutex_lock(&tokens.mutex);
    g_hash_table_remove(tokens.in_use, token);
    g_mutex_unlock(&tokens.mutex);
    g_free(token);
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

static int catch_up(struct sd_volume *sd, GError **error)
{
    struct sd_inode inode;
    int result = sd_index_refresh(sd->index, &inode, error);

    if (result || inode.vid == sd->lock.vid)
        return result;
    return sd_write(sd->link, sd->lock.oid, PROGRESS_OFFSET, &inode.snapshot_id,
                    sizeof(inode.snapshot_id), error)
               ?: lock_vdi(sd, inode.vid, error);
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
    g_clear_pointer(&sd->lock.token, free_token);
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
    if (!adopt_token(token))
        return fail_held_by(token, error);

    /* Another handle may have removed it, and taken the lock, before we adopted it. */
    g_autofree char *again = NULL;

    result = sd_read_attribute(sd->link, oid, &again, error);
    if (!result && again)
        result = g_str_equal(again, token) ? remove_other_lock(sd, oid, error)
                                           : fail_held_by(again, error);
    free_token(g_steal_pointer(&token));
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

static int create_attribute(struct sd_volume *sd, uint64_t *oid, GError **error)
{
    /* After a refusal, look who has it: recovery can put back a leftover that was just removed. */
    for (unsigned attempt = 0; attempt < 3; attempt++) {
        int result = check_free(sd, error);

        if (result)
            return result;
        sd->lock.token = make_token();
        result = sd_set_attribute(sd->link, &sd->identity, KEY, sd->lock.token, true, oid, error);
        if (result != -EEXIST)
            return result;
        forget_lock(sd);
        g_clear_error(error);
    }
    return lg_fail(
        error, ENOTCONN,
        "the lock of Sheepdog VDI %s keeps coming and going; the cluster may be recovering",
        sd->address->volume);
}

static int acquire(struct sd_volume *sd, GError **error)
{
    uint64_t oid;
    int result = unlock_through(sd, sd->link, error) ?: create_attribute(sd, &oid, error);

    if (!result) {
        sd->lock.oid = oid;
        sd_index_set_writable(sd->index, true);
        result = catch_up(sd, error);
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
    int result = sd_read_attribute(sd->link, sd->lock.oid, &token, error);

    if (result)
        return result;
    if (g_strcmp0(token, sd->lock.token) != 0) {
        forget_lock(sd);
        return fail_held_by(token ?: "ours has been evicted", error);
    }
    return catch_up(sd, error);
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

    if (unlock_through(sd, sd->link, NULL) && !sd_link_open(sd->address, &fresh, NULL))
        unlock_through(sd, fresh, NULL);
    forget_lock(sd);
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

/* Sheepdog tells of its own locks only in a list of all vids, whose length must be guessed. */
static int query_vdi_lock(struct sd_link *link, uint32_t vid, bool *locked, GError **error)
{
    for (uint32_t room = FEW_VIDS;; room *= 2) {
        g_autofree struct sd_vdi_state *states = g_new(struct sd_vdi_state, room);
        struct sd_call call = {
            .request = {.opcode = SD_LIST_VDI_STATES, .length = room * sizeof(*states)},
            .data = states};
        int result = sd_link_call(link, &call, error, "list Sheepdog's locks");

        for (size_t i = 0; !result && i < call.reply.length / sizeof(*states); i++) {
            if (states[i].vid == vid)
                *locked = states[i].lock > SD_VDI_UNLOCKED;
        }
        if (result != -SD_NO_ROOM || room >= MOST_VIDS)
            return result;
        g_clear_error(error);
    }
}

int sd_query_lock(struct lg_volume *volume, enum lg_lock_state *state, GError **error)
{
    struct sd_volume *sd = sd_volume_of(volume);
    g_autofree char *token = NULL;
    uint64_t oid;
    uint32_t vid;
    int result = sd_get_attribute(sd->link, &sd->identity, KEY, &token, &oid, error);
    bool locked = token != NULL;

    if (!result && !locked && sd_link_cluster(sd->link)->flags & SD_CLUSTER_LOCKS)
        result = sd_find(sd->link, sd->address->volume, NULL, &vid, error)
                     ?: query_vdi_lock(sd->link, vid, &locked, error);
    *state = locked ? LG_LOCK_HELD : LG_LOCK_FREE;
    return result;
}

int sd_await_holder(struct sd_volume *sd, const struct sd_inode *snapshot, GError **error)
{
    int64_t age = g_get_real_time() / G_USEC_PER_SEC - (int64_t)(snapshot->frozen >> 32);
    g_autofree char *token = NULL;
    uint64_t oid;

    if (sd->lock.held || age > SETTLED_SECONDS)
        return 0;

    int result = sd_get_attribute(sd->link, &sd->identity, KEY, &token, &oid, error);

    if (result || !token)
        return result;
    for (int64_t deadline = lg_now() + CATCH_UP_TIME; lg_now() < deadline;
         g_usleep(20 * LG_MILLISECOND)) {
        uint32_t reached;

        result = sd_read(sd->link, oid, PROGRESS_OFFSET, &reached, sizeof(reached), error);
        if (result || reached > snapshot->snapshot_id)
            return sd_forgive(SD_NO_OBJECT, result, error);
    }
    return lg_fail(error, EAGAIN,
                   "the program that has the lock of Sheepdog VDI %s has not yet noticed this "
                   "snapshot; try again in %d s",
                   sd->address->volume, SETTLED_SECONDS);
}
