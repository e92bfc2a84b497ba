/* libnl still builds and parses every message; only its socket and the set-up are replaced. */
#include <netlink/genl/ctrl.h>
#include <netlink/genl/genl.h>
#include <netlink/genl/mngt.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "shim.h"

#define FAMILY_ID 32 /* as in scripts/lab/ring.py */
#define MAX_MESSAGE 4096

int nl_socket_get_fd(const struct nl_sock *sock)
{
    const char *descriptor = getenv("LUNGATE_RIG_NETLINK");

    (void)sock;
    return descriptor ? (int)strtol(descriptor, NULL, 10) : -1;
}

static int receive_message(struct nl_sock *sock, struct sockaddr_nl *sender, unsigned char **buffer,
                           struct ucred **credentials)
{
    (void)sender, (void)credentials;
    *buffer = malloc(MAX_MESSAGE);
    if (!*buffer)
        return -NLE_NOMEM;
    ssize_t bytes = recv(nl_socket_get_fd(sock), *buffer, MAX_MESSAGE, 0);
    /* The rig has gone without stopping the daemon, which must not be left behind. */
    if (bytes <= 0)
        _Exit(EXIT_FAILURE);
    return (int)bytes;
}

static int send_message(struct nl_sock *sock, struct nl_msg *message)
{
    const struct nlmsghdr *header = nlmsg_hdr(message);

    return (int)send(nl_socket_get_fd(sock), header, header->nlmsg_len, MSG_NOSIGNAL);
}

int genl_connect(struct nl_sock *sock)
{
    struct nl_cb *callbacks = nl_socket_get_cb(sock);

    nl_cb_overwrite_recv(callbacks, receive_message);
    nl_cb_overwrite_send(callbacks, send_message);
    nl_cb_put(callbacks);
    return 0;
}

int genl_ops_resolve(struct nl_sock *sock, struct genl_ops *family)
{
    (void)sock;
    family->o_id = FAMILY_ID;
    return 0;
}

int genl_ctrl_resolve_grp(struct nl_sock *sock, const char *family, const char *group)
{
    (void)sock, (void)family, (void)group;
    return 1;
}

int nl_socket_add_membership(struct nl_sock *sock, int group)
{
    (void)sock, (void)group;
    return 0;
}

/* The daemon's one request: that the kernel wait for its replies, which the rig always does. */
int nl_send_sync(struct nl_sock *sock, struct nl_msg *message)
{
    (void)sock;
    nlmsg_free(message);
    return 0;
}
