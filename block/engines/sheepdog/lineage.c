#include "block/engines/sheepdog/lineage.h"

static int mend(struct sd_link *link, uint32_t vid, const struct sd_update *update,
                struct sd_reference reference, GError **error)
{
    /* A write that starts ahead of the index is taken as plain bytes, and releases nothing. */
    uint32_t offset = SD_ENTRY_OFFSET(0) - sizeof(uint32_t);
    uint32_t length = SD_ENTRY_OFFSET(update->first + update->count) - offset;
    g_autofree uint32_t *words = g_malloc(length);
    struct sd_reference references[SD_ENTRY_BATCH];
    uint64_t oid = sd_inode_oid(vid);
    int result = update->holder
                     ? sd_read(link, sd_data_oid(update->holder, update->first), 0, words, 1, error)
                     : 0;

    /* A snapshot that alone had the new object has been deleted. The old one is then still held. */
    if (result)
        return sd_forgive(SD_NO_OBJECT, result, error);
    result = sd_read(link, oid, offset, words, length, error);
    for (uint32_t i = 0; i < update->count; i++) {
        words[1 + update->first + i] = update->holder;
        references[i] = update->holder ? reference : (struct sd_reference){0};
    }
    return result
               ?: sd_write(link, oid, SD_REFERENCE_OFFSET(update->first), references,
                           update->count * sizeof(*references), error)
                      ?: sd_write(link, oid, offset, words, length, error);
}

/* Lists, oldest first, the generations from `vid` to `current` that have not been deleted. */
static int trace(struct sd_link *link, uint32_t vid, const struct sd_inode *current, GArray *vids,
                 GError **error)
{
    for (struct sd_inode inode = *current;;) {
        if (inode.names.vdi[0])
            g_array_prepend_val(vids, inode.vid);
        if (inode.vid == vid)
            return 0;

        int result = sd_step_back(link, &inode, error);

        if (result > 0)
            return lg_fail(error, ENOTCONN, "Sheepdog VDI %s has been rolled back or replaced",
                           current->names.vdi);
        if (result)
            return result;
    }
}

int sd_follow(struct sd_link *link, const char *vdi, uint32_t vid, const GArray *doubtful,
              struct sd_inode *current, GError **error)
{
    for (;;) {
        g_autoptr(GArray) vids = g_array_new(false, false, sizeof(uint32_t));
        uint32_t latest = 0;
        int result = sd_find_inode(link, vdi, NULL, current, error)
                         ?: trace(link, vid, current, vids, error);

        if (result || !doubtful->len)
            return result;
        for (unsigned age = 0; age < vids->len && !result; age++)
            for (unsigned i = 0; i < doubtful->len && !result; i++)
                result = mend(link, g_array_index(vids, uint32_t, age),
                              &g_array_index(doubtful, struct sd_update, i),
                              (struct sd_reference){(int32_t)age, age + 1 < vids->len}, error);
        /* The mending itself can race with the next snapshot. */
        result = result ?: sd_find(link, vdi, NULL, &latest, error);
        if (result || latest == current->vid)
            return result;
    }
}
