#include "block/request.h"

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
