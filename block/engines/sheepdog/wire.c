#include "block/engines/sheepdog/wire.h"

#include <inttypes.h>
#include <stddef.h>

G_STATIC_ASSERT(sizeof(struct sd_request) == 48 && sizeof(struct sd_reply) == 48);
G_STATIC_ASSERT(offsetof(struct sd_request, object.offset) == 40);
G_STATIC_ASSERT(offsetof(struct sd_inode, parent_vid) == 564);
G_STATIC_ASSERT(offsetof(struct sd_attribute, value) == SD_ATTRIBUTE_SIZE - 65536);
G_STATIC_ASSERT(sizeof(struct sd_cluster) == 48);
G_STATIC_ASSERT(sizeof(struct sd_vdi_state) == 1428);

void sd_seal_request(struct sd_request *request, uint32_t id)
{
    /* The upper opcodes belong to the protocol between nodes, which has its own version. */
    request->version = request->opcode >= 0x80 ? 0x0a : 0x02;
    request->id = id;
}

bool sd_reply_fits(const struct sd_reply *reply, const struct sd_request *request)
{
    uint32_t room = request->flags & SD_SENDS_DATA ? 0 : request->length;

    return reply->id == request->id && reply->opcode == request->opcode && reply->length <= room;
}

static const struct {
    uint32_t result;
    int errnum;
    const char *words;
} results[] = {
    {0x00, 0, "success"},
    {0x02, SD_NO_OBJECT, "an object is missing"},
    {0x03, EIO, "a node cannot read or write its disk"},
    {0x04, EEXIST, "it already exists"},
    {0x05, EINVAL, "the node does not accept the request"},
    {0x07, EBUSY, "another program has its lock"},
    {0x08, ENOENT, "there is no such VDI"},
    {0x0b, EIO, "an inode cannot be written: the cluster is full, or too few nodes are up"},
    {0x0d, EIO, "an inode cannot be written: the cluster is full, or too few nodes are up"},
    {0x0e, ENOENT, "there is no such snapshot"},
    {0x0f, ENOTCONN, "the node is starting"},
    {0x11, ENOTCONN, "the cluster is shutting down"},
    {0x13, ENOSPC, "the cluster has as many VDIs as it can hold"},
    {0x14, EPROTONOSUPPORT, "the node does not speak the protocol of Sheepdog 1.0"},
    {0x15, ENOSPC, "the cluster is full"},
    {0x16, ENOTCONN, "the cluster is not formatted; see `dog cluster format`"},
    {0x17, ENOTCONN, "the cluster is waiting for its other nodes"},
    {0x18, ENOTCONN, "the node has failed to join the cluster"},
    {0x19, ENOTCONN, "too few nodes are up to hold every copy"},
    {0x1a, SD_FROZEN, "it has become a snapshot"},
    {0x81, ENOTCONN, "the cluster's membership is changing"},
    {0x82, ENOTCONN, "the cluster's membership is changing"},
    {0x86, ENOTCONN, "the nodes cannot reach each other"},
    {0x88, SD_NO_ROOM, "the reply is too long"},
    {0x8d, ENOTCONN, "the node has been told to stop"},
    {0x91, ENOTCONN, "the node has lost its cluster manager"},
    {0x95, ENOTCONN, "the node is still joining the cluster"},
};

int sd_result_errno(uint32_t result, const char **words)
{
    size_t i = 0;

    while (i < G_N_ELEMENTS(results) && results[i].result != result)
        i++;

    bool known = i < G_N_ELEMENTS(results);

    if (words)
        *words = known ? results[i].words : "the node reports an error; see its sheep.log";
    return known ? -results[i].errnum : -EIO;
}

int sd_parse_inode(struct sd_inode *inode, uint32_t vid, GError **error)
{
    inode->names.vdi[SD_NAME_SIZE - 1] = '\0';
    inode->names.tag[SD_NAME_SIZE - 1] = '\0';
    if (inode->vid != vid || vid >= SD_VID_COUNT || inode->parent_vid >= SD_VID_COUNT)
        return lg_fail(error, EIO, "the inode of Sheepdog VDI %" PRIx32 " is damaged", vid);
    return 0;
}

int sd_check_layout(const struct sd_inode *inode, GError **error)
{
    const char *name = inode->names.vdi;

    if (inode->tree_index)
        return lg_fail(error, EOPNOTSUPP, "VDI %s is a hyper volume, which is not supported", name);
    if (inode->erasure_code)
        return lg_fail(error, EOPNOTSUPP, "VDI %s is erasure-coded, which is not supported", name);
    if (inode->object_shift < 20 || inode->object_shift > 31)
        return lg_fail(error, EOPNOTSUPP, "VDI %s has objects of 2^%u bytes, not 1 MiB to 2 GiB",
                       name, inode->object_shift);
    if (inode->size > sd_object_size(inode) * SD_MAX_OBJECTS)
        return lg_fail(error, EFBIG, "VDI %s can hold at most %" PRIu64 " bytes", name,
                       sd_object_size(inode) * SD_MAX_OBJECTS);
    return 0;
}

uint64_t sd_object_size(const struct sd_inode *inode)
{
    return (uint64_t)1 << inode->object_shift;
}

uint32_t sd_object_count(const struct sd_inode *inode)
{
    return (inode->size + sd_object_size(inode) - 1) >> inode->object_shift;
}

int sd_parse_attribute(const struct sd_attribute *attribute, char **value, GError **error)
{
    if (!attribute->names.vdi[0])
        return lg_fail(error, SD_NO_OBJECT, "the attribute has been deleted");
    if (attribute->length > SD_VALUE_MAX)
        return lg_fail(error, EIO, "VDI attribute %.*s is too long to be Lungate's", SD_NAME_SIZE,
                       attribute->key);
    *value = g_strndup(attribute->value, attribute->length);
    return 0;
}
