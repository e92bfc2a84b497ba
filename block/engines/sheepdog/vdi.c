#include "block/engines/sheepdog/vdi.h"

#include <inttypes.h>
#include <string.h>

int sd_forgive(int errnum, int result, GError **error)
{
    if (result != -errnum)
        return result;
    g_clear_error(error);
    return 0;
}

struct sd_call sd_object_call(enum sd_opcode opcode, uint64_t oid, uint32_t offset, void *data,
                              uint32_t length)
{
    bool sends = opcode == SD_WRITE_OBJECT || opcode == SD_CREATE_OBJECT;

    return (struct sd_call){
        .request = {.opcode = opcode,
                    .flags = sends ? SD_SENDS_DATA : 0,
                    .length = length,
                    .object = {.oid = oid, .offset = offset}},
        .data = data,
    };
}

int sd_read(struct sd_link *link, uint64_t oid, uint32_t offset, void *data, uint32_t length,
            GError **error)
{
    struct sd_call call = sd_object_call(SD_READ_OBJECT, oid, offset, data, length);

    return sd_link_call(link, &call, error, "read Sheepdog object %016" PRIx64, oid);
}

int sd_write(struct sd_link *link, uint64_t oid, uint32_t offset, const void *data, uint32_t length,
             GError **error)
{
    struct sd_call call = sd_object_call(SD_WRITE_OBJECT, oid, offset, (void *)data, length);

    return sd_link_call(link, &call, error, "write Sheepdog object %016" PRIx64, oid);
}

int sd_remove(struct sd_link *link, uint64_t oid, GError **error)
{
    struct sd_call call = sd_object_call(SD_REMOVE_OBJECT, oid, 0, NULL, 0);

    return sd_forgive(SD_NO_OBJECT,
                      sd_link_call(link, &call, error, "remove Sheepdog object %016" PRIx64, oid),
                      error);
}

int sd_read_inode(struct sd_link *link, uint32_t vid, struct sd_inode *inode, GError **error)
{
    return sd_read(link, sd_inode_oid(vid), 0, inode, sizeof(*inode), error)
               ?: sd_parse_inode(inode, vid, error);
}

int sd_read_snapshot(struct sd_link *link, uint32_t vid, struct sd_inode *inode, GError **error)
{
    int result = sd_read_inode(link, vid, inode, error);

    if (result)
        return result;
    if (!inode->names.vdi[0])
        return lg_fail(error, ENOENT, "the Sheepdog snapshot has been deleted");
    if (g_str_has_prefix(inode->names.tag, SD_HALF_DELETED))
        return lg_fail(error, ENOENT,
                       "snapshot %s of Sheepdog VDI %s is half deleted; it can only be deleted",
                       inode->names.tag, inode->names.vdi);
    return sd_check_layout(inode, error);
}

int sd_read_entries(struct sd_link *link, uint32_t vid, uint32_t first, uint32_t count,
                    uint32_t *entries, GError **error)
{
    if (!count)
        return 0;
    return sd_read(link, sd_inode_oid(vid), SD_ENTRY_OFFSET(first), entries,
                   count * sizeof(*entries), error);
}

int sd_set_entries(struct sd_link *link, uint32_t vid, uint32_t first, uint32_t count,
                   uint32_t holder, GError **error)
{
    uint32_t entries[SD_ENTRY_BATCH];

    g_assert(count <= SD_ENTRY_BATCH);
    for (uint32_t i = 0; i < count; i++)
        entries[i] = holder;
    return sd_write(link, sd_inode_oid(vid), SD_ENTRY_OFFSET(first), entries,
                    count * sizeof(*entries), error);
}

int sd_check_name(const char *what, const char *name, GError **error)
{
    if (!*name || strlen(name) >= SD_NAME_SIZE)
        return lg_fail(error, EINVAL, "the name of a Sheepdog %s must have 1 to %d bytes", what,
                       SD_NAME_SIZE - 1);
    return 0;
}

uint32_t sd_snapshot_id(const char *snapshot)
{
    guint64 id = 0;

    g_ascii_string_to_unsigned(snapshot, 10, 1, UINT32_MAX, &id, NULL);
    return id;
}

struct sd_call sd_vdi_call(enum sd_opcode opcode, struct sd_names *names, const char *vdi,
                           const char *snapshot)
{
    uint32_t id = snapshot ? sd_snapshot_id(snapshot) : 0;

    *names = (struct sd_names){0};
    g_strlcpy(names->vdi, vdi, sizeof(names->vdi));
    if (snapshot && !id)
        g_strlcpy(names->tag, snapshot, sizeof(names->tag));
    return (struct sd_call){
        .request = {.opcode = opcode,
                    .flags = SD_SENDS_DATA,
                    .length = opcode == SD_NEW_VDI ? sizeof(names->vdi) : sizeof(*names),
                    .vdi.snapshot_id = id},
        .data = names,
    };
}

int sd_find(struct sd_link *link, const char *vdi, const char *snapshot, uint32_t *vid,
            GError **error)
{
    struct sd_names names;
    struct sd_call call = sd_vdi_call(SD_FIND_VDI, &names, vdi, snapshot);
    int result = snapshot
                     ? sd_check_name("snapshot", snapshot, error)
                           ?: sd_link_call(link, &call, error,
                                           "find snapshot %s of Sheepdog VDI %s", snapshot, vdi)
                     : sd_link_call(link, &call, error, "find Sheepdog VDI %s", vdi);

    *vid = call.reply.vid;
    return result;
}

int sd_find_inode(struct sd_link *link, const char *vdi, const char *snapshot,
                  struct sd_inode *inode, GError **error)
{
    uint32_t vid;

    return sd_find(link, vdi, snapshot, &vid, error)
               ?: sd_read_inode(link, vid, inode, error) ?: sd_check_layout(inode, error);
}

int sd_step_back(struct sd_link *link, struct sd_inode *inode, GError **error)
{
    struct sd_inode parent;

    /* A clone has a parent too, but counts its generations afresh. */
    if (!inode->parent_vid || inode->snapshot_id <= 1)
        return 1;

    int result = sd_read_inode(link, inode->parent_vid, &parent, error);

    if (result)
        return result;
    if (parent.snapshot_id >= inode->snapshot_id)
        return 1;
    *inode = parent;
    return 0;
}

int sd_identify(struct sd_link *link, const char *vdi, const struct sd_inode *inode,
                struct sd_identity *identity, GError **error)
{
    struct sd_inode first = *inode;
    int result;

    while (!(result = sd_step_back(link, &first, error)))
        continue;
    *identity = (struct sd_identity){vdi, first.created};
    return MIN(result, 0);
}

static int call_attribute(struct sd_link *link, const struct sd_identity *identity, const char *key,
                          const char *value, uint16_t flags, uint64_t *oid, GError **error)
{
    g_autofree char *full_key = g_strdup_printf("lungate.%" PRIx64 ".%s", identity->born, key);
    union {
        char bytes[SD_ATTRIBUTE_SIZE];
        struct sd_attribute start;
    } object = {{0}};
    struct sd_attribute *attribute = &object.start;
    struct sd_call call = {
        .request = {.opcode = SD_ATTRIBUTE,
                    .flags = SD_SENDS_DATA | flags,
                    .length = SD_ATTRIBUTE_SIZE},
        .data = &object,
    };
    size_t length = strlen(value);

    if (length > SD_VALUE_MAX)
        return lg_fail(error, EINVAL, "%s is longer than %d bytes", key, SD_VALUE_MAX);
    g_strlcpy(attribute->names.vdi, identity->vdi, SD_NAME_SIZE);
    g_strlcpy(attribute->key, full_key, SD_NAME_SIZE);
    attribute->length = length;
    memcpy(attribute->value, value, attribute->length);

    int result = sd_check_name("attribute", full_key, error)
                     ?: sd_link_call(link, &call, error, "%s attribute %s of Sheepdog VDI %s",
                                     flags ? "set" : "find", full_key, identity->vdi);

    *oid = sd_attribute_oid(&call.reply);
    /* The node hides the cause, and the usual one passes when another node returns. */
    if (result == -EIO && flags) {
        g_clear_error(error);
        return lg_fail(error, ENOTCONN,
                       "cannot set attribute %s of Sheepdog VDI %s: too few nodes are up to hold "
                       "every copy, or the cluster is full",
                       full_key, identity->vdi);
    }
    return result;
}

int sd_set_attribute(struct sd_link *link, const struct sd_identity *identity, const char *key,
                     const char *value, bool exclusive, uint64_t *oid, GError **error)
{
    return call_attribute(link, identity, key, value,
                          SD_ATTRIBUTE_SET | (exclusive ? SD_ATTRIBUTE_EXCLUSIVE : 0), oid, error);
}

int sd_get_attribute(struct sd_link *link, const struct sd_identity *identity, const char *key,
                     char **value, uint64_t *oid, GError **error)
{
    int result = call_attribute(link, identity, key, "", 0, oid, error);

    *value = NULL;
    return result ? sd_forgive(SD_NO_OBJECT, result, error)
                  : sd_read_attribute(link, *oid, value, error);
}

int sd_read_attribute(struct sd_link *link, uint64_t oid, char **value, GError **error)
{
    struct sd_attribute attribute;

    *value = NULL;
    return sd_forgive(SD_NO_OBJECT,
                      sd_read(link, oid, 0, &attribute, sizeof(attribute), error)
                          ?: sd_parse_attribute(&attribute, value, error),
                      error);
}
