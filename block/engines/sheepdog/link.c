#include "block/engines/sheepdog/link.h"

#include "block/base/loop.h"
#include "block/base/memory.h"
#include "block/engines/connect.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

/* A node takes in one request at a time on each connection. */
#define CONNECTIONS 4

#define OPEN_TIME (11 * LG_SECOND)
#define GREETING_TIME (3 * LG_SECOND)
/* TCP finds a dead host sooner. This is for a hung node, whose kernel still answers. */
#define REPLY_TIME (30 * LG_SECOND)

/* Only the link's thread touches a connection. */
struct connection {
    int fd;
    GQueue unsent;
    size_t sent; /* of the first of those */
    GQueue unanswered;
    struct sd_reply reply;
    struct sd_call *answered; /* whose reply is coming in; still among the unanswered */
    size_t received;
};

struct sd_link {
    struct connection connections[CONNECTIONS];
    struct sd_cluster cluster;
    GThread *thread;
    int wake_fd;
    uint32_t last_id;
    _Atomic int64_t expiry;

    GMutex mutex; /* for the rest */
    GQueue inbox;
    const char *broken;
};

static void finish(struct sd_call *call, int result, const char *cause)
{
    call->result = result;
    call->cause = cause;
    call->done(call);
}

static void fail_all(GQueue *calls, const char *cause)
{
    for (GList *place; (place = g_queue_pop_head_link(calls));)
        finish(place->data, -ENOTCONN, cause);
}

static const char *socket_failure(void)
{
    return errno == EAGAIN || errno == EINTR ? NULL : g_strerror(errno);
}

/* This and the next few return why the link must break, or NULL. */
static const char *transmit(struct connection *connection)
{
    for (struct sd_call *call; (call = g_queue_peek_head(&connection->unsent));) {
        size_t header = sizeof(call->request);
        size_t length = call->request.flags & SD_SENDS_DATA ? call->request.length : 0;
        size_t of_header = MIN(connection->sent, header);
        size_t of_data = connection->sent - of_header;
        struct iovec parts[] = {{(char *)&call->request + of_header, header - of_header},
                                {length ? (char *)call->data + of_data : NULL, length - of_data}};
        ssize_t count = sendmsg(connection->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2},
                                MSG_DONTWAIT | MSG_NOSIGNAL);

        if (count < 0)
            return socket_failure();
        connection->sent += count;
        if (connection->sent == header + length) {
            connection->sent = 0;
            g_queue_push_tail_link(&connection->unanswered,
                                   g_queue_pop_head_link(&connection->unsent));
        }
    }
    return NULL;
}

static struct sd_call *match_reply(struct connection *connection)
{
    for (GList *place = connection->unanswered.head; place; place = place->next) {
        struct sd_call *call = place->data;

        if (sd_reply_fits(&connection->reply, &call->request))
            return call;
    }
    return NULL;
}

static void deliver(struct connection *connection)
{
    struct sd_call *call = g_steal_pointer(&connection->answered);
    const char *cause;
    int result = sd_result_errno(connection->reply.result, &cause);

    connection->received = 0;
    g_queue_unlink(&connection->unanswered, &call->place);
    call->reply = connection->reply;
    if (!(call->request.flags & SD_SENDS_DATA) && call->reply.length < call->request.length)
        memset((char *)call->data + call->reply.length, 0,
               call->request.length - call->reply.length);
    finish(call, result, cause);
}

static const char *receive(struct connection *connection)
{
    for (;;) {
        struct sd_call *call = connection->answered;
        char *buffer = call ? call->data : (void *)&connection->reply;
        size_t length = call ? connection->reply.length : sizeof(connection->reply);

        if (connection->received < length) {
            ssize_t count = recv(connection->fd, buffer + connection->received,
                                 length - connection->received, MSG_DONTWAIT);

            if (count <= 0)
                return count ? socket_failure() : "the node has closed the connection";
            connection->received += count;
        } else if (call) {
            deliver(connection);
        } else {
            connection->received = 0;
            connection->answered = match_reply(connection);
            if (!connection->answered)
                return "the answer is not in Sheepdog's protocol";
        }
    }
}

static unsigned load(const struct connection *connection)
{
    return connection->unsent.length + connection->unanswered.length;
}

static const char *share_out_inbox(struct sd_link *link)
{
    eventfd_t ignored;

    eventfd_read(link->wake_fd, &ignored);
    g_mutex_lock(&link->mutex);
    for (GList *place; (place = g_queue_pop_head_link(&link->inbox));) {
        struct sd_call *call = place->data;
        struct connection *idlest = link->connections;

        for (unsigned i = 1; i < CONNECTIONS; i++)
            if (load(&link->connections[i]) < load(idlest))
                idlest = &link->connections[i];
        sd_seal_request(&call->request, ++link->last_id);
        g_queue_push_tail_link(&idlest->unsent, place);
    }

    const char *broken = link->broken;

    g_mutex_unlock(&link->mutex);
    return broken;
}

static const char *turn(struct sd_link *link)
{
    struct pollfd fds[CONNECTIONS + 1] = {[CONNECTIONS] = {link->wake_fd, POLLIN, 0}};
    int64_t deadline = LG_NEVER;

    for (unsigned i = 0; i < CONNECTIONS; i++) {
        struct connection *connection = &link->connections[i];
        const struct sd_call *oldest =
            g_queue_peek_head(&connection->unanswered) ?: g_queue_peek_head(&connection->unsent);

        fds[i].fd = connection->fd;
        fds[i].events = POLLIN | (connection->unsent.length ? POLLOUT : 0);
        if (oldest)
            deadline = MIN(deadline, oldest->deadline);
    }

    int64_t left = deadline - lg_now();

    if (left <= 0)
        return "the node does not answer";
    poll(fds, G_N_ELEMENTS(fds), deadline == LG_NEVER ? -1 : (int)(left / LG_MILLISECOND) + 1);

    const char *cause = fds[CONNECTIONS].revents ? share_out_inbox(link) : NULL;

    for (unsigned i = 0; i < CONNECTIONS && !cause; i++) {
        cause = transmit(&link->connections[i]);
        if (!cause && fds[i].revents & ~POLLOUT)
            cause = receive(&link->connections[i]);
    }
    return cause;
}

static void *run(void *data)
{
    struct sd_link *link = data;
    const char *cause;

    while (!(cause = turn(link)))
        continue;
    sd_link_break(link, cause);
    cause = share_out_inbox(link);
    for (unsigned i = 0; i < CONNECTIONS; i++) {
        struct connection *connection = &link->connections[i];

        close(connection->fd);
        connection->fd = -1;
        fail_all(&connection->unanswered, cause);
        fail_all(&connection->unsent, cause);
    }
    return NULL;
}

void sd_link_break(struct sd_link *link, const char *static_cause)
{
    g_mutex_lock(&link->mutex);
    link->broken = link->broken ?: static_cause;
    eventfd_write(link->wake_fd, 1);
    g_mutex_unlock(&link->mutex);
}

void sd_link_send(struct sd_link *link, struct sd_call *call)
{
    int64_t expiry = link->expiry;

    call->place = (GList){.data = call};
    call->deadline = expiry == LG_NEVER ? lg_now() + REPLY_TIME : expiry;
    g_mutex_lock(&link->mutex);

    const char *broken = link->broken;

    if (!broken) {
        if (g_queue_is_empty(&link->inbox))
            eventfd_write(link->wake_fd, 1);
        g_queue_push_tail_link(&link->inbox, &call->place);
    }
    g_mutex_unlock(&link->mutex);
    if (broken)
        finish(call, -ENOTCONN, broken);
}

struct awaited_call {
    struct sd_call call;
    GAsyncQueue *finished;
};

static void wake_caller(struct sd_call *call)
{
    /* The caller drops its own reference as soon as it wakes. */
    g_autoptr(GAsyncQueue) finished =
        g_async_queue_ref(lg_container_of(call, struct awaited_call, call)->finished);

    g_async_queue_push(finished, call);
}

int sd_link_call(struct sd_link *link, struct sd_call *call, GError **error, const char *action,
                 ...)
{
    g_autoptr(GAsyncQueue) finished = g_async_queue_new();
    struct awaited_call awaited = {*call, finished};

    awaited.call.done = wake_caller;
    sd_link_send(link, &awaited.call);
    *call = *(struct sd_call *)g_async_queue_pop(finished);
    if (!call->result)
        return 0;

    va_list arguments;

    va_start(arguments, action);
    g_autofree char *words = g_strdup_vprintf(action, arguments);
    va_end(arguments);
    return lg_fail(error, -call->result, "cannot %s: %s", words, call->cause);
}

/* A host that has been silent for six seconds is dead, whether or not we have data for it. */
static void tune(int fd)
{
    static const struct {
        int level, name, value;
    } options[] = {
        {IPPROTO_TCP, TCP_NODELAY, 1},         {SOL_SOCKET, SO_KEEPALIVE, 1},
        {IPPROTO_TCP, TCP_KEEPIDLE, 2},        {IPPROTO_TCP, TCP_KEEPINTVL, 1},
        {IPPROTO_TCP, TCP_USER_TIMEOUT, 6000},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(options); i++)
        setsockopt(fd, options[i].level, options[i].name, &options[i].value, sizeof(int));
}

/* Takes the node's first connection. */
static int start(struct sd_link *link, int fd, struct lg_server *node, GError **error)
{
    const struct lg_address only_node = {.servers = node, .server_count = 1};

    g_mutex_init(&link->mutex);
    for (unsigned i = 0; i < CONNECTIONS; i++)
        link->connections[i].fd = i ? -1 : fd;
    link->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (link->wake_fd < 0)
        return lg_fail_errno(error, errno, "cannot make an eventfd");
    for (unsigned i = 0; i < CONNECTIONS; i++) {
        if (i && (link->connections[i].fd = lg_connect_any(&only_node, &(unsigned){0}, error)) < 0)
            return -ENOTCONN;
        tune(link->connections[i].fd);
    }
    link->thread = g_thread_new("lungate-sheep", run, link);

    struct sd_call greeting = {
        .request = {.opcode = SD_DESCRIBE_CLUSTER, .length = sizeof(link->cluster)},
        .data = &link->cluster,
    };

    return sd_link_call(link, &greeting, error, "use %s port %u", node->host, node->port);
}

int sd_link_open(const struct lg_address *address, struct sd_link **opened, GError **error)
{
    int64_t expiry = lg_now() + OPEN_TIME;
    struct lg_address untried = *address;
    g_autoptr(GString) causes = g_string_new(NULL);
    int result = -ENOTCONN;

    while (untried.server_count && lg_now() < expiry - GREETING_TIME) {
        g_autoptr(GError) cause = NULL;
        unsigned node = 0;
        int fd = lg_connect_any(&untried, &node, &cause);

        if (fd < 0) {
            node = untried.server_count - 1;
        } else {
            g_autoptr(sd_link) link = g_new0(struct sd_link, 1);

            link->expiry = MIN(lg_now() + GREETING_TIME, expiry);
            result = start(link, fd, &untried.servers[node], &cause);
            if (!result) {
                link->expiry = expiry;
                *opened = g_steal_pointer(&link);
                return 0;
            }
        }
        g_string_append_printf(causes, "%s%s", causes->len ? "; " : "", cause->message);
        untried.servers += node + 1;
        untried.server_count -= node + 1;
    }
    return lg_fail(error, -result, "%s", causes->str);
}

void sd_link_keep(struct sd_link *link)
{
    link->expiry = LG_NEVER;
}

void sd_link_close(struct sd_link *link)
{
    if (link->thread) {
        sd_link_break(link, "the volume is closed");
        g_thread_join(link->thread);
    }
    for (unsigned i = 0; i < CONNECTIONS; i++)
        if (link->connections[i].fd >= 0)
            close(link->connections[i].fd);
    if (link->wake_fd >= 0)
        close(link->wake_fd);
    g_mutex_clear(&link->mutex);
    g_free(link);
}

const struct sd_cluster *sd_link_cluster(const struct sd_link *link)
{
    return &link->cluster;
}
