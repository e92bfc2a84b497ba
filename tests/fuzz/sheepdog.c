/* What a Sheepdog node sends: a reply's header, and then an inode or an attribute. */
#include "block/engines/sheepdog/wire.h"
#include "tests/fuzz/fuzz.h"

#include <assert.h>

static void try_header(struct input input)
{
    struct sd_request request;
    struct sd_reply reply;
    const char *words = NULL;

    take(&input, &request, sizeof(request));
    take(&input, &reply, sizeof(reply));
    sd_seal_request(&request, request.id);
    if (sd_reply_fits(&reply, &request))
        assert(reply.length <= request.length && reply.id == request.id);

    int result = sd_result_errno(reply.result, &words);

    assert(result <= 0 && (result == 0) == (reply.result == 0) && words);
}

static void try_inode(struct input input)
{
    g_autofree struct sd_inode *inode = g_new(struct sd_inode, 1);
    g_autoptr(GError) error = NULL;
    uint32_t vid;

    take(&input, &vid, sizeof(vid));
    take(&input, inode, sizeof(*inode));
    if (sd_parse_inode(inode, vid, &error) || sd_check_layout(inode, &error)) {
        assert(error);
        return;
    }
    assert(strlen(inode->names.vdi) < SD_NAME_SIZE && strlen(inode->names.tag) < SD_NAME_SIZE);
    assert(sd_object_count(inode) <= SD_MAX_OBJECTS);
    assert(sd_object_count(inode) * sd_object_size(inode) >= inode->size);
}

static void try_attribute(struct input input)
{
    struct sd_attribute attribute;
    g_autoptr(GError) error = NULL;
    g_autofree char *value = NULL;

    take(&input, &attribute, sizeof(attribute));
    if (sd_parse_attribute(&attribute, &value, &error))
        assert(error && !value);
    else
        assert(strlen(value) <= SD_VALUE_MAX);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {data, size};

    try_header(input);
    try_inode(input);
    try_attribute(input);
    return 0;
}
