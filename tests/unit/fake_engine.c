#include "tests/unit/fake_engine.h"

#include "tests/unit/check.h"

#include <string.h>

struct fake_store fake;

void fake_create(uint64_t size, enum lg_sync sync)
{
    fake = (struct fake_store){
        .size = size,
        .data = g_malloc0(size),
        .durable = g_malloc0(size),
        .abilities = {.sync = sync, .max_transfer = LG_MIB, .queue_depth = 64, .merge_window = 1},
        .held = g_ptr_array_new(),
    };
}

void fake_destroy(void)
{
    assert_false(fake.is_open);
    g_free(fake.data);
    g_free(fake.durable);
    g_ptr_array_unref(fake.held);
}

struct lg_op *fake_op(unsigned index)
{
    assert_true(index < fake.held->len);
    return fake.held->pdata[index];
}

void fake_fail(unsigned index, int errnum)
{
    struct lg_op *op = fake_op(index);

    g_ptr_array_remove_index(fake.held, index);
    g_free(op->engine_data);
    lg_op_complete(op, -errnum);
}

static void change(const struct lg_op *op, uint8_t *image, uint64_t length)
{
    if (op->kind == LG_OP_WRITE)
        memcpy(image + op->range.offset, op->buffer, length);
    else
        memset(image + op->range.offset, 0, length);
}

static bool only_looks(const struct lg_op *op)
{
    return op->kind == LG_OP_READ || op->kind == LG_OP_MAP;
}

/* Zeros count as a hole. Extents end at odd places, as no real engine's would. */
static uint64_t map(struct lg_op *op, uint64_t limit)
{
    const uint8_t *data = fake.data + op->range.offset;
    uint64_t length = 0;

    op->hole = lg_is_zero(data, MIN(limit, 5000));
    while (length < limit && lg_is_zero(data + length, MIN(limit - length, 5000)) == op->hole)
        length += 5000;
    return MIN(length, limit);
}

void fake_finish(unsigned index, uint64_t limit)
{
    struct lg_op *op = fake_op(index);
    uint64_t length = MIN(op->range.length, limit);

    if (fake.cannot_zero && (op->kind == LG_OP_ZERO || op->kind == LG_OP_DISCARD)) {
        fake_fail(index, EOPNOTSUPP);
        return;
    }
    if (op->kind != LG_OP_FLUSH && lg_ranges_overlap(op->range, fake.bad)) {
        fake_fail(index, EIO);
        return;
    }
    if (op->kind == LG_OP_FLUSH) {
        memcpy(fake.durable, op->engine_data, fake.size);
    } else if (op->kind == LG_OP_READ) {
        memcpy(op->buffer, fake.data + op->range.offset, length);
    } else if (op->kind == LG_OP_MAP) {
        length = map(op, length);
    } else {
        change(op, fake.data, length);
    }
    if (!only_looks(op) && (op->sync || fake.abilities.sync == LG_SYNC_ALWAYS)) {
        change(op, fake.durable, length);
        /* A flush that is under way must not take it back. */
        for (unsigned i = 0; i < fake.held->len; i++) {
            if (fake_op(i)->kind == LG_OP_FLUSH)
                change(op, fake_op(i)->engine_data, length);
        }
    }
    g_ptr_array_remove_index(fake.held, index);
    g_free(op->engine_data);
    lg_op_complete(op, (int64_t)length);
}

void fake_finish_all(void)
{
    while (fake.held->len)
        fake_finish(0, UINT64_MAX);
}

static void submit(struct lg_volume *volume G_GNUC_UNUSED, struct lg_op *op)
{
    assert_true(fake.is_open);
    assert_true(lg_range_within(op->range, fake.size));
    assert_true(!op->sync || (op->kind == LG_OP_WRITE && fake.abilities.sync == LG_SYNC_PER_WRITE));
    assert_true(op->kind != LG_OP_FLUSH || fake.abilities.sync != LG_SYNC_ALWAYS);
    assert_true(op->kind > LG_OP_WRITE || op->range.length <= fake.abilities.max_transfer);
    assert_true(fake.held->len < fake.abilities.queue_depth);
    for (unsigned i = 0; i < fake.held->len; i++) {
        const struct lg_op *other = fake_op(i);

        assert_false(op->kind == LG_OP_FLUSH && other->kind == LG_OP_FLUSH);
        if (lg_ranges_overlap(op->range, other->range))
            assert_true(only_looks(op) + only_looks(other) >= (fake.expects_readahead ? 1 : 2));
    }
    /* A flush covers what had completed when it was sent, and no more. */
    op->engine_data = op->kind == LG_OP_FLUSH ? g_memdup2(fake.data, fake.size) : NULL;
    fake.submitted[op->kind]++;
    g_ptr_array_add(fake.held, op);
}

static int open_volume(const struct lg_address *address G_GNUC_UNUSED, struct lg_volume **volume,
                       GError **error)
{
    assert_false(fake.is_open);
    if (fake.open_errno)
        return lg_fail_errno(error, fake.open_errno, "cannot open");
    fake.is_open = true;
    *volume = g_new(struct lg_volume, 1);
    **volume = (struct lg_volume){.engine = &fake_engine, .abilities = fake.abilities};
    return 0;
}

static void close_volume(struct lg_volume *volume)
{
    assert_int_equal(fake.held->len, 0);
    fake.is_open = false;
    g_free(volume);
}

static int get_size(struct lg_volume *volume G_GNUC_UNUSED, uint64_t *size,
                    GError **error G_GNUC_UNUSED)
{
    *size = fake.size;
    return 0;
}

static int lock(struct lg_volume *volume G_GNUC_UNUSED, GError **error)
{
    return fake.lock_errno ? lg_fail_errno(error, fake.lock_errno, "cannot lock") : 0;
}

static int get_record(struct lg_volume *volume G_GNUC_UNUSED, const char *name G_GNUC_UNUSED,
                      char **text, GError **error G_GNUC_UNUSED)
{
    *text = g_strdup("");
    return 0;
}

const struct lg_engine fake_engine = {
    .open = open_volume,
    .close = close_volume,
    .submit = submit,
    .get_size = get_size,
    .lock = lock,
    .get_record = get_record,
};
