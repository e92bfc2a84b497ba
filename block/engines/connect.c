#include "block/engines/connect.h"

#include <netdb.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* Long enough for one lost SYN. The kernel alone would wait two minutes for a silent host. */
static const struct timeval connect_timeout = {.tv_sec = 2};

static int connect_to(const struct addrinfo *target)
{
    int fd = socket(target->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &connect_timeout, sizeof(connect_timeout));
    if (connect(fd, target->ai_addr, target->ai_addrlen) != 0) {
        int cause = errno;

        close(fd);
        return -cause;
    }
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){0}, sizeof(struct timeval));
    return fd;
}

static int connect_to_server(const struct lg_server *server, const char **cause)
{
    g_autofree char *port = g_strdup_printf("%u", server->port);
    struct addrinfo *targets;
    int result =
        getaddrinfo(server->host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &targets);
    int fd = -EHOSTUNREACH;

    if (result) {
        *cause = gai_strerror(result);
        return fd;
    }
    for (const struct addrinfo *target = targets; target && fd < 0; target = target->ai_next)
        fd = connect_to(target);
    freeaddrinfo(targets);
    /* A silent host gives either error, by chance, and the log must not take that for news. */
    if (fd < 0)
        *cause = fd == -EINPROGRESS || fd == -EHOSTUNREACH ? "no answer" : g_strerror(-fd);
    return fd;
}

int lg_connect_any(const struct lg_address *address, unsigned *index, GError **error)
{
    /* Each server takes two bytes of an address at least. */
    const char *causes[LG_ADDRESS_MAX / 2] = {0};
    g_autoptr(GString) message = g_string_new(NULL);

    for (unsigned tried = 0; tried < address->server_count; tried++) {
        unsigned i = (*index + tried) % address->server_count;
        int fd = connect_to_server(&address->servers[i], &causes[i]);

        if (fd >= 0) {
            *index = i;
            return fd;
        }
    }
    for (unsigned i = 0; i < address->server_count; i++)
        g_string_append_printf(message, "%s%s port %u: %s", i ? "; " : "", address->servers[i].host,
                               address->servers[i].port, causes[i]);
    return lg_fail(error, ENOTCONN, "no server is reachable (%s)", message->str);
}
