#include "block/ownership/proof.h"

static void move_all(GQueue *from, GQueue *to)
{
    for (struct lg_request *request; (request = lg_list_pop(from));) {
        request->from_memory = false;
        g_queue_push_tail_link(to, &request->link);
    }
}

void lg_proof_hold(struct lg_proof *proof, struct lg_request *request)
{
    g_queue_push_tail_link(&proof->waiting, &request->link);
}

bool lg_proof_is_wanted(const struct lg_proof *proof)
{
    return proof->waiting.length > 0;
}

void lg_proof_begin(struct lg_proof *proof)
{
    move_all(&proof->waiting, &proof->covered);
}

void lg_proof_succeed(struct lg_proof *proof, GQueue *finished)
{
    move_all(&proof->covered, finished);
}

void lg_proof_fail(struct lg_proof *proof, GQueue *arrivals)
{
    move_all(&proof->covered, arrivals);
    move_all(&proof->waiting, arrivals);
}

void lg_proof_expire(struct lg_proof *proof, GQueue *finished, int64_t time, int result)
{
    lg_requests_expire(&proof->covered, finished, time, result);
    lg_requests_expire(&proof->waiting, finished, time, result);
}
