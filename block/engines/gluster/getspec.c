/*
 * Asks glusterd for a brick's volfile, as a brick does when it starts. libgfapi can fetch only its
 * own. This is one ONC RPC call (RFC 5531) over TCP.
 */
#include "block/engines/connect.h"
#include "block/engines/gluster/gluster.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define HANDSHAKE_PROGRAM 14398633
#define HANDSHAKE_VERSION 2
#define GETSPEC 2
#define RPC_VERSION 2
#define LAST_FRAGMENT 0x80000000u
#define MAX_REPLY LG_MIB

/* All of it big-endian, and followed by the name, its padding, and an empty dictionary. */
struct call {
    uint32_t fragment, id, is_reply, rpc_version, program, version, procedure;
    uint32_t credential[2], verifier[2];
    uint32_t flags, name_length;
};

/* Followed by the text. A call that was rejected gets less. */
struct reply {
    uint32_t fragment, id, is_reply, denied, verifier[2], status;
    uint32_t result, errnum, text_length;
};

static bool send_call(int fd, const char *name)
{
    size_t length = strlen(name);
    size_t size = sizeof(struct call) + (length + 3) / 4 * 4 + sizeof(uint32_t);
    struct call *call = g_malloc0(size);

    *call = (struct call){
        .fragment = GUINT32_TO_BE(LAST_FRAGMENT | (size - sizeof(call->fragment))),
        .id = GUINT32_TO_BE(1),
        .rpc_version = GUINT32_TO_BE(RPC_VERSION),
        .program = GUINT32_TO_BE(HANDSHAKE_PROGRAM),
        .version = GUINT32_TO_BE(HANDSHAKE_VERSION),
        .procedure = GUINT32_TO_BE(GETSPEC),
        .name_length = GUINT32_TO_BE(length),
    };
    memcpy(call + 1, name, length + 1);

    ssize_t sent = send(fd, call, size, MSG_NOSIGNAL);

    g_free(call);
    return sent == (ssize_t)size;
}

static char *receive_text(int fd)
{
    struct reply reply;

    if (recv(fd, &reply, sizeof(reply), MSG_WAITALL) != sizeof(reply))
        return NULL;

    uint32_t length = GUINT32_FROM_BE(reply.text_length);

    if (reply.denied || reply.status || (int32_t)GUINT32_FROM_BE(reply.result) <= 0 ||
        length > MAX_REPLY)
        return NULL;

    g_autofree char *text = g_malloc0(length + 1);

    return recv(fd, text, length, MSG_WAITALL) == length ? g_steal_pointer(&text) : NULL;
}

GPtrArray *gluster_brick_graph(const struct lg_address *address,
                               const struct gluster_xlator *client)
{
    static const struct timeval timeout = {.tv_sec = 3};
    const char *host = gluster_option(client, "remote-host");
    const char *folder = gluster_option(client, "remote-subvolume");
    unsigned server = 0;
    int fd = host && folder && *folder ? lg_connect_any(address, &server, NULL) : -1;

    if (fd < 0)
        return NULL;

    g_autofree char *name = g_strjoin(".", address->volume, host, folder + 1, NULL);

    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));

    g_autofree char *text = send_call(fd, g_strdelimit(name, "/", '-')) ? receive_text(fd) : NULL;

    close(fd);
    return text ? gluster_parse_volfile(text) : NULL;
}
