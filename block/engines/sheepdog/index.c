#include "block/engines/sheepdog/index.h"

#include "block/engines/sheepdog/lineage.h"

#include <string.h>

/* Entries to read at once when they are not cached. Mapping the largest VDI takes 32 such reads. */
#define LOOK_AHEAD 32768U

struct sd_index {
    struct sd_link *link;
    const struct lg_address *address;

    GMutex mutex; /* for the rest; `view.vid` and `cached` are also fixed during a visit */
    GCond changed;
    struct sd_view view;
    bool cached;
    uint32_t *entries;
    uint32_t entry_count;

    unsigned visitors;
    bool stale;
    bool reloading;
    bool has_lock;
    GHashTable *claimed; /* object numbers */
    GArray *doubtful;    /* struct sd_update */

    /* Look-ups of the VDI's vid. One runs at a time, for all who were waiting when it began. */
    struct {
        uint64_t begun;
        uint64_t ended;
        int result;
    } checks;
};

struct sd_index *sd_index_new(struct sd_link *link, const struct lg_address *address,
                              const struct sd_inode *inode)
{
    struct sd_index *index = g_new(struct sd_index, 1);

    *index = (struct sd_index){
        .link = link,
        .address = address,
        .view = {.vid = inode->vid, .size = inode->size},
        .stale = address->snapshot != NULL,
        .claimed = g_hash_table_new(NULL, NULL),
        .doubtful = g_array_new(false, false, sizeof(struct sd_update)),
    };
    g_mutex_init(&index->mutex);
    g_cond_init(&index->changed);
    return index;
}

void sd_index_free(struct sd_index *index)
{
    g_hash_table_unref(index->claimed);
    g_array_unref(index->doubtful);
    g_cond_clear(&index->changed);
    g_mutex_clear(&index->mutex);
    g_free(index->entries);
    g_free(index);
}

#define LOCK(index) G_GNUC_UNUSED g_autoptr(GMutexLocker) held = g_mutex_locker_new(&(index)->mutex)

/* Whoever deletes a snapshot first turns its objects into holes, which must not be read as such. */
static int load_snapshot(const struct sd_index *index, struct sd_inode *inode, uint32_t **entries,
                         GError **error)
{
    uint32_t vid = index->view.vid;
    int result = sd_read_snapshot(index->link, vid, inode, error);

    if (result)
        return result;

    uint32_t count = sd_object_count(inode);

    *entries = g_new(uint32_t, count);
    result = sd_read_entries(index->link, vid, 0, count, *entries, error)
                 ?: sd_read_snapshot(index->link, vid, &(struct sd_inode){0}, error);
    /* `dog` leaves no mark while it does that. */
    for (uint32_t i = 0; i < MIN(count, index->entry_count) && !result; i++) {
        if (index->entries[i] && !(*entries)[i])
            result = lg_fail(error, ENOENT, "snapshot %s of Sheepdog VDI %s is being deleted",
                             index->address->snapshot, index->address->volume);
    }
    return result;
}

/* Runs with no visitor, and without the mutex. */
static int load(struct sd_index *index, bool cached, struct sd_inode *inode, uint32_t **entries,
                GError **error)
{
    if (index->address->snapshot)
        return load_snapshot(index, inode, entries, error);
    for (uint32_t vid = index->view.vid;; vid = inode->vid) {
        int result =
            sd_follow(index->link, index->address->volume, vid, index->doubtful, inode, error);

        if (result)
            return result;
        g_array_set_size(index->doubtful, 0);
        if (!cached)
            return 0;
        *entries = g_renew(uint32_t, *entries, sd_object_count(inode));

        struct sd_inode after;

        result =
            sd_read_entries(index->link, inode->vid, 0, sd_object_count(inode), *entries, error)
                ?: sd_read_inode(index->link, inode->vid, &after, error);
        /* Had it become a snapshot meanwhile, someone might have been emptying it. */
        if (result || (!after.frozen && after.names.vdi[0]))
            return result;
    }
}

static int reload(struct sd_index *index, GError **error)
{
    index->reloading = true;
    while (index->visitors)
        g_cond_wait(&index->changed, &index->mutex);

    bool has_lock = index->has_lock;
    bool cached = has_lock || index->address->snapshot;
    struct sd_inode inode;
    g_autofree uint32_t *entries = NULL;

    index->stale = false;
    g_mutex_unlock(&index->mutex);

    int result = load(index, cached, &inode, &entries, error);

    g_mutex_lock(&index->mutex);
    if (result) {
        index->stale = true;
    } else {
        g_free(index->entries);
        index->entries = g_steal_pointer(&entries);
        index->entry_count = cached ? sd_object_count(&inode) : 0;
        index->cached = cached;
        index->view = (struct sd_view){inode.vid, inode.size, has_lock};
    }
    index->reloading = false;
    g_cond_broadcast(&index->changed);
    return result;
}

int sd_index_enter(struct sd_index *index, struct sd_view *view, GError **error)
{
    LOCK(index);

    while (index->stale || index->reloading) {
        if (index->reloading) {
            g_cond_wait(&index->changed, &index->mutex);
            continue;
        }

        int result = reload(index, error);

        if (result)
            return result;
    }
    index->visitors++;
    *view = index->view;
    return 0;
}

bool sd_index_try_enter(struct sd_index *index, struct sd_view *view)
{
    LOCK(index);

    if (index->stale || index->reloading || !index->cached)
        return false;
    index->visitors++;
    *view = index->view;
    return true;
}

static void leave(struct sd_index *index, bool stale)
{
    LOCK(index);

    index->stale |= stale;
    if (--index->visitors == 0 && index->reloading)
        g_cond_broadcast(&index->changed);
}

void sd_index_leave(struct sd_index *index)
{
    leave(index, false);
}

void sd_index_leave_stale(struct sd_index *index)
{
    leave(index, true);
}

void sd_index_set_writable(struct sd_index *index, bool writable)
{
    LOCK(index);

    index->stale |= index->has_lock != writable;
    index->has_lock = writable;
}

void sd_index_restart(struct sd_index *index, uint32_t vid)
{
    LOCK(index);

    while (index->reloading)
        g_cond_wait(&index->changed, &index->mutex);
    index->reloading = true;
    while (index->visitors)
        g_cond_wait(&index->changed, &index->mutex);
    index->view.vid = vid;
    index->stale = true;
    index->reloading = false;
    g_cond_broadcast(&index->changed);
}

static bool is_current(const struct sd_index *index, const struct sd_inode *inode)
{
    return inode->names.vdi[0] && (index->address->snapshot || !inode->frozen);
}

/* Only the holder allocates, so whatever someone else has added is a hole. */
static void grow(struct sd_index *index, const struct sd_inode *inode)
{
    LOCK(index);
    uint32_t count = sd_object_count(inode);

    if (index->cached && count > index->entry_count) {
        index->entries = g_renew(uint32_t, index->entries, count);
        memset(index->entries + index->entry_count, 0,
               (count - index->entry_count) * sizeof(uint32_t));
        index->entry_count = count;
    }
    index->view.size = inode->size;
}

int sd_index_refresh(struct sd_index *index, struct sd_inode *inode, GError **error)
{
    for (;;) {
        struct sd_view view;
        int result = sd_index_enter(index, &view, error);

        if (result)
            return result;
        result =
            sd_read_inode(index->link, view.vid, inode, error) ?: sd_check_layout(inode, error);

        bool stale = !result && !is_current(index, inode);

        if (!result && !stale)
            grow(index, inode);
        leave(index, stale);
        if (!stale)
            return result;
    }
}

static int measure_run(const uint32_t *entries, uint32_t limit, uint32_t *holder)
{
    uint32_t count = 1;

    while (count < limit && !entries[count] == !entries[0])
        count++;
    *holder = entries[0];
    return (int)count;
}

int sd_index_look_up(struct sd_index *index, uint32_t object, uint32_t limit, uint32_t *holder)
{
    if (index->cached) {
        LOCK(index);

        g_assert(object + limit <= index->entry_count);
        return measure_run(index->entries + object, limit, holder);
    }

    uint32_t count = MIN(limit, LOOK_AHEAD);
    g_autofree uint32_t *entries = g_new(uint32_t, count);
    struct sd_inode inode;
    /* In this order: if the generation is current now, it was when the entries were read. */
    int result = sd_read_entries(index->link, index->view.vid, object, count, entries, NULL)
                     ?: sd_read_inode(index->link, index->view.vid, &inode, NULL);

    if (result)
        return result;
    return is_current(index, &inode) ? measure_run(entries, count, holder) : -ESTALE;
}

void sd_index_claim(struct sd_index *index, uint32_t object)
{
    LOCK(index);

    while (!g_hash_table_add(index->claimed, GUINT_TO_POINTER(object)))
        g_cond_wait(&index->changed, &index->mutex);
}

void sd_index_release(struct sd_index *index, uint32_t object)
{
    LOCK(index);

    g_hash_table_remove(index->claimed, GUINT_TO_POINTER(object));
    g_cond_broadcast(&index->changed);
}

/* Proves that no snapshot had begun when this was called. Otherwise -ESTALE. */
static int check_no_snapshot(struct sd_index *index)
{
    LOCK(index);

    for (uint64_t needed = index->checks.begun + 1; index->checks.ended < needed;) {
        if (index->checks.begun > index->checks.ended) {
            g_cond_wait(&index->changed, &index->mutex);
            continue;
        }
        index->checks.begun++;
        g_mutex_unlock(&index->mutex);

        uint32_t vid;
        int result = sd_find(index->link, index->address->volume, NULL, &vid, NULL);

        g_mutex_lock(&index->mutex);
        index->checks.result = result ?: vid == index->view.vid ? 0 : -ESTALE;
        index->checks.ended++;
        g_cond_broadcast(&index->changed);
    }
    return index->checks.result;
}

int sd_index_update(struct sd_index *index, uint32_t first, uint32_t count, uint32_t holder)
{
    /* The first check keeps the race of lineage.h rare, and the second catches it. */
    int result = check_no_snapshot(index);

    if (result == -ESTALE && holder)
        sd_remove(index->link, sd_data_oid(holder, first), NULL);
    if (result)
        return result;
    result = sd_set_entries(index->link, index->view.vid, first, count, holder, NULL)
                 ?: check_no_snapshot(index);

    LOCK(index);

    if (!result) {
        for (uint32_t i = 0; i < count; i++)
            index->entries[first + i] = holder;
    } else if (result == -ESTALE) {
        g_array_append_vals(index->doubtful, &(struct sd_update){first, count, holder}, 1);
    } else {
        /* The cache may now differ from the inode, and a write that trusted it would be lost. */
        sd_link_break(index->link, "an update of the VDI's index has failed");
    }
    return result;
}
