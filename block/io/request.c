#include "block/request.h"

#include <errno.h>

void lg_request_finish(GQueue *finished, struct lg_request *request, int result)
{
    request->result = result;
    g_queue_push_tail_link(finished, &request->link);
    /* The data of a write that failed may never be on the disk. */
    for (struct lg_request *read; (read = lg_list_pop(&request->followers));) {
        read->result = result == 0 || result == -ENOTCONN ? result : -EAGAIN;
        g_queue_push_tail_link(finished, &read->link);
    }
}

void lg_requests_expire(GQueue *list, GQueue *finished, int64_t now, int result)
{
    for (GList *link = list->head, *next; link; link = next) {
        struct lg_request *request = link->data;

        next = link->next;
        if (request->deadline <= now) {
            g_queue_unlink(list, link);
            lg_request_finish(finished, request, result);
        }
    }
}
