/*
 * Operations. A read or an overwrite that the cached index can place goes straight to the link.
 * All else takes several round trips, and runs as plain blocking code on a thread of its own.
 * Each does what lies in its first object, or run of objects, and is then sent the rest.
 */
#include "block/base/loop.h"
#include "block/engines/sheepdog/volume.h"

#include <string.h>

/* Reloads that may find the same generation before an operation is given up. */
#define FRUITLESS_RELOADS 3
#define RECLAIM_TIME (30 * LG_SECOND)

/* Where an operation starts, as one visit sees it. */
struct place {
    struct sd_view view;
    uint32_t object;
    uint32_t offset; /* in the object */
    uint32_t length; /* of the operation, in the object */
    uint32_t holder;
    uint32_t run;        /* objects of the operation that are, like this one, holes or not */
    uint64_t run_length; /* of the operation, in those */
};

static bool moves_data(const struct lg_op *op)
{
    return op->kind == LG_OP_READ || op->kind == LG_OP_WRITE;
}

static int locate(struct sd_volume *sd, const struct lg_op *op, struct place *place)
{
    uint64_t start = op->range.offset;
    uint64_t end = MIN(lg_range_end(op->range), place->view.size);

    if (!place->view.writable && op->kind != LG_OP_READ && op->kind != LG_OP_MAP)
        return -EBUSY;
    if (start >= end)
        return -ESTALE;
    place->object = start / sd->object_size;
    place->offset = start % sd->object_size;
    place->length = MIN(end - start, sd->object_size - place->offset);

    uint32_t objects = moves_data(op) ? 1 : (end - 1) / sd->object_size - place->object + 1;
    int run = sd_index_look_up(sd->index, place->object, objects, &place->holder);

    if (run < 0)
        return run;
    place->run = run;
    place->run_length = MIN(end, (place->object + place->run) * sd->object_size) - start;
    return 0;
}

/* Returns the bytes done, or 0 if the operation needs the cluster. */
static int64_t answer_from_index(struct lg_op *op, const struct place *place)
{
    if (op->kind == LG_OP_MAP)
        op->hole = !place->holder;
    else if (place->holder || op->kind == LG_OP_WRITE)
        return 0;
    else if (op->kind == LG_OP_READ)
        memset(op->buffer, 0, place->run_length);
    return (int64_t)place->run_length;
}

static bool means_stale(int64_t result)
{
    return result == -ESTALE || result == -SD_FROZEN || result == -SD_NO_OBJECT;
}

static struct sd_call data_call(enum sd_opcode opcode, uint32_t vid, const struct place *place,
                                void *data)
{
    return sd_object_call(opcode, sd_data_oid(vid, place->object), place->offset, data,
                          place->length);
}

/*
 * The caller has claimed the object, since a second creation would replace the first. The index
 * comes last, so that it never names an object that does not exist.
 */
static int64_t write_object(struct sd_volume *sd, const struct place *place, void *data)
{
    uint32_t vid = place->view.vid;
    bool own = place->holder == vid;
    struct sd_call call = data_call(own ? SD_WRITE_OBJECT : SD_CREATE_OBJECT, vid, place, data);

    if (!own && place->holder) {
        call.request.flags |= SD_COPY_PARENT;
        call.request.object.parent_oid = sd_data_oid(place->holder, place->object);
    }

    int result = sd_link_call(sd->link, &call, NULL, "write");

    if (!result && !own)
        result = sd_index_update(sd->index, place->object, 1, vid);
    return result ?: (int64_t)place->length;
}

/* A node removes a released object later, by its name, and would take a new one of that name. */
static int await_removal(struct sd_volume *sd, uint64_t oid)
{
    int64_t deadline = lg_now() + RECLAIM_TIME;

    for (int64_t pause = LG_MILLISECOND; lg_now() < deadline;
         pause = MIN(2 * pause, 100 * LG_MILLISECOND)) {
        char byte;
        int result = sd_read(sd->link, oid, 0, &byte, 1, NULL);

        if (result == -SD_NO_OBJECT)
            return 0;
        if (result)
            break;
        g_usleep(pause);
    }
    sd_link_break(sd->link, "the cluster has not removed a discarded object");
    return -ENOTCONN;
}

/* No other operation touches these objects, since it would overlap this one. */
static int64_t discard_objects(struct sd_volume *sd, const struct place *place)
{
    uint32_t count = MIN(place->run_length / sd->object_size, SD_ENTRY_BATCH);
    uint32_t holders[SD_ENTRY_BATCH];

    for (uint32_t i = 0; i < count; i++)
        sd_index_look_up(sd->index, place->object + i, 1, &holders[i]);

    int result = sd_index_update(sd->index, place->object, count, 0);

    for (uint32_t i = 0; i < count && !result; i++)
        if (holders[i] == place->view.vid)
            result = await_removal(sd, sd_data_oid(holders[i], place->object + i));
    return result ?: (int64_t)(count * sd->object_size);
}

static int64_t carry_out(struct sd_volume *sd, struct lg_op *op, struct place *place)
{
    if (op->kind == LG_OP_READ) {
        struct sd_call call = data_call(SD_READ_OBJECT, place->holder, place, op->buffer);

        return sd_link_call(sd->link, &call, NULL, "read") ?: (int64_t)place->length;
    }
    if (op->kind == LG_OP_WRITE)
        return write_object(sd, place, op->buffer);
    if (place->length == sd->object_size)
        return discard_objects(sd, place);
    place->length = MIN(place->length, sd->volume.abilities.max_transfer);

    g_autofree void *zeros = g_malloc0(place->length);

    return write_object(sd, place, zeros);
}

struct claim {
    uint32_t object;
    bool held;
};

static void release(struct sd_volume *sd, struct claim *claim)
{
    if (claim->held)
        sd_index_release(sd->index, claim->object);
    claim->held = false;
}

/* Every repetition follows a definite answer, so none can be overtaken by an earlier attempt. */
static int64_t run_to_end(struct sd_volume *sd, struct lg_op *op)
{
    uint32_t last_vid = 0;

    for (unsigned fruitless = 0; fruitless < FRUITLESS_RELOADS;) {
        struct claim claim = {op->range.offset / sd->object_size,
                              op->kind == LG_OP_WRITE || op->kind == LG_OP_DISCARD};
        struct place place;

        if (claim.held)
            sd_index_claim(sd->index, claim.object);

        int64_t result = sd_index_enter(sd->index, &place.view, NULL);

        if (result) {
            release(sd, &claim);
            return result;
        }
        result = locate(sd, op, &place);
        /* Those who waited for the object's creation need not wait for each other. */
        if (!result && place.holder == place.view.vid)
            release(sd, &claim);
        result = result ?: answer_from_index(op, &place) ?: carry_out(sd, op, &place);
        (means_stale(result) ? sd_index_leave_stale : sd_index_leave)(sd->index);
        release(sd, &claim);
        if (!means_stale(result))
            return result;
        fruitless += place.view.vid == last_vid;
        last_vid = place.view.vid;
    }
    return -EIO;
}

static void run_slowly(struct lg_task *task)
{
    struct lg_op *op = lg_container_of(task, struct lg_op, engine_task);

    lg_op_complete(op, run_to_end(op->engine_data, op));
}

static void take_slow_path(struct lg_op *op)
{
    op->engine_task.run = run_slowly;
    lg_offload(&op->engine_task);
}

struct direct_call {
    struct sd_call call;
    struct lg_op *op;
};

static void direct_call_done(struct sd_call *call)
{
    struct direct_call *direct = lg_container_of(call, struct direct_call, call);
    struct lg_op *op = direct->op;
    struct sd_volume *sd = op->engine_data;
    int64_t result = call->result ?: (int64_t)call->request.length;

    lg_free(direct);
    if (means_stale(result)) {
        sd_index_leave_stale(sd->index);
        take_slow_path(op);
    } else {
        sd_index_leave(sd->index);
        lg_op_complete(op, result);
    }
}

static void send_directly(struct sd_volume *sd, struct lg_op *op, const struct place *place)
{
    struct direct_call *direct = lg_alloc(sizeof(*direct));

    direct->op = op;
    direct->call = data_call(op->kind == LG_OP_READ ? SD_READ_OBJECT : SD_WRITE_OBJECT,
                             place->holder, place, op->buffer);
    direct->call.done = direct_call_done;
    sd_link_send(sd->link, &direct->call);
}

void sd_submit(struct lg_volume *volume, struct lg_op *op)
{
    struct sd_volume *sd = sd_volume_of(volume);
    struct place place;
    int64_t done = 0;

    op->engine_data = sd;
    /* Zeros that stay allocated can only be written, which the block layer then does. */
    if (op->kind == LG_OP_ZERO || op->kind == LG_OP_FLUSH) {
        lg_op_complete(op, op->kind == LG_OP_ZERO ? -EOPNOTSUPP : 0);
        return;
    }
    if (sd_index_try_enter(sd->index, &place.view)) {
        if (!locate(sd, op, &place) && !(done = answer_from_index(op, &place)) &&
            (op->kind == LG_OP_READ ||
             (op->kind == LG_OP_WRITE && place.holder == place.view.vid))) {
            send_directly(sd, op, &place);
            return;
        }
        sd_index_leave(sd->index);
    }
    if (done)
        lg_op_complete(op, done);
    else
        take_slow_path(op);
}
