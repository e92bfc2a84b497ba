/*
 * engine-driver ADDRESS: lets a test use a volume, through a disk or through a bare engine handle.
 *
 * A command is a line "NAME A B LENGTH", with two numbers, and then LENGTH bytes. The reply is a
 * line "RESULT LENGTH" and then the bytes: data, or the words for an error. driver.py speaks it.
 */
#include "block/base/loop.h"
#include "block/base/memory.h"
#include "tests/engines/churn.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Only turns a hang into a failure. */
#define PATIENCE (120 * LG_SECOND)

struct command {
    char name[16];
    struct lg_range range;
    GString *input;
    GString *output;
};

static struct lg_loop loop;
static struct lg_address *address;
static struct lg_disk *disk;
static struct churn churn;
static struct lg_volume *handle;

static void log_message(struct lg_host *host G_GNUC_UNUSED, enum lg_log_level level G_GNUC_UNUSED,
                        const char *message)
{
    fprintf(stderr, "%s\n", message);
}

/* Runs the disk, and sleeps unless that has set `*until`. Returns whether `fd` is readable. */
static bool turn(int fd, const bool *until)
{
    int64_t wake = lg_now() + CHURN_RETRY_DELAY;

    if (disk) {
        churn_run(&churn);

        int64_t due = lg_disk_run(disk);

        wake = MIN(wake, due);
    }
    return lg_loop_turn(&loop, fd, (until && *until) || churn_is_due(&churn) ? 0 : wake);
}

struct awaited {
    struct lg_request request;
    struct lg_op op;
    bool done;
};

static void request_done(struct lg_request *request, int result G_GNUC_UNUSED)
{
    lg_container_of(request, struct awaited, request)->done = true;
}

static void op_done(struct lg_task *task)
{
    lg_container_of(task, struct awaited, op.completion)->done = true;
}

static int send_request(struct command *command, enum lg_kind kind, GError **error)
{
    GString *data = kind == LG_READ ? g_string_set_size(command->output, command->range.length)
                                    : command->input;
    struct iovec part = {data->str, data->len};
    struct awaited awaited = {.request = {.kind = kind,
                                          .range = command->range,
                                          .data = {&part, 1},
                                          .deadline = lg_now() + PATIENCE,
                                          .done = request_done}};

    lg_disk_submit(disk, &awaited.request);
    while (!awaited.done)
        turn(-1, &awaited.done);

    int result = awaited.request.result;

    if (result)
        return lg_fail(error, -result, "%s", lg_disk_status(disk).trouble ?: g_strerror(-result));
    if (kind == LG_MAP)
        g_string_printf(command->output, "%" PRIu64 " %d", awaited.request.extent_length,
                        awaited.request.extent_is_hole);
    return 0;
}

static int peek(struct command *command, GError **error)
{
    g_string_set_size(command->output, command->range.length);
    for (uint64_t done = 0; done < command->range.length;) {
        uint64_t length = MIN(command->range.length - done, handle->abilities.max_transfer);
        struct awaited awaited = {.op = {.kind = LG_OP_READ,
                                         .range = {command->range.offset + done, length},
                                         .buffer = command->output->str + done,
                                         .host = &loop.host,
                                         .completion.run = op_done}};

        handle->engine->submit(handle, &awaited.op);
        while (!awaited.done)
            turn(-1, NULL);
        if (awaited.op.result <= 0)
            return lg_fail_errno(error, (int)-awaited.op.result, "cannot read");
        done += awaited.op.result;
    }
    return 0;
}

/* Waits for so many more of the churn's requests, or for it to end. */
static int await_churn(uint64_t count, GError **error)
{
    int64_t deadline = lg_now() + PATIENCE;

    for (uint64_t start = churn.completed; churn.active && churn.completed - start < count;) {
        if (lg_now() > deadline)
            return lg_fail(error, ETIMEDOUT, "I/O has stalled: %s",
                           lg_disk_status(disk).trouble ?: "ready");
        turn(-1, NULL);
    }
    return churn.failure ? lg_fail(error, EIO, "%s", churn.failure) : 0;
}

static int settle(struct command *command, GError **error)
{
    churn.stopping = true;

    int result = await_churn(UINT64_MAX, error);

    g_string_append_len(command->output, churn.model, (gssize)churn.range.length);
    return result;
}

static bool is(const struct command *command, const char *name)
{
    return g_strcmp0(command->name, name) == 0;
}

static int run_on_disk(struct command *command, GError **error)
{
    static const char *const kinds[] = {
        [LG_READ] = "read",   [LG_WRITE] = "write", [LG_ZERO] = "zero",  [LG_DISCARD] = "discard",
        [LG_FLUSH] = "flush", [LG_MAP] = "map",     [LG_PROBE] = "probe"};

    for (enum lg_kind kind = 0; kind < G_N_ELEMENTS(kinds); kind++) {
        if (is(command, kinds[kind]))
            return send_request(command, kind, error);
    }
    if (is(command, "progress"))
        return await_churn(command->range.length, error);
    if (is(command, "settle"))
        return settle(command, error);
    if (is(command, "churn"))
        churn_start(&churn, disk, command->range, 1);
    else if (is(command, "grow"))
        lg_disk_grow(disk, command->range.length);
    else if (is(command, "size"))
        g_string_printf(command->output, "%" PRIu64, lg_disk_status(disk).volume_size);
    else
        g_error("no such command: %s", command->name);
    return 0;
}

static int run_on_handle(struct command *command, GError **error)
{
    const struct lg_engine *engine = handle->engine;
    const char *record = command->input->str;
    g_autofree char *text = NULL;

    if (is(command, "read"))
        return peek(command, error);
    if (is(command, "lock"))
        return engine->lock(handle, error);
    if (is(command, "unlock"))
        return engine->unlock(handle, error);
    if (is(command, "evict"))
        return engine->evict(handle, error);
    if (is(command, "set")) /* the record's name, a null, and its text */
        return engine->set_record(handle, record, record + strlen(record) + 1, error);
    if (!is(command, "get"))
        g_error("no such command: %s", command->name);

    int result = engine->get_record(handle, record, &text, error);

    g_string_assign(command->output, text ?: "");
    return result;
}

static int run(struct command *command, GError **error)
{
    if (disk)
        return run_on_disk(command, error);
    if (handle)
        return run_on_handle(command, error);
    if (is(command, "attach")) {
        disk = lg_disk_new(&loop.host, &(struct lg_disk_config){.address = address,
                                                                .size = command->range.length});
        return 0;
    }

    const struct lg_engine *engine = lg_engine_load(address->engine, error);

    return engine ? engine->open(address, &handle, error) : -ENOPKG;
}

static bool serve_command(void)
{
    g_autoptr(GString) input = g_string_new(NULL);
    g_autoptr(GString) output = g_string_new(NULL);
    g_autoptr(GError) error = NULL;
    struct command command = {.input = input, .output = output};
    char line[128];
    size_t length;

    /* A command is sent only after the last reply, so none waits unseen in stdio's buffer. */
    while (!turn(STDIN_FILENO, NULL))
        continue;
    if (!fgets(line, sizeof(line), stdin) ||
        sscanf(line, "%15s %" SCNu64 " %" SCNu64 " %zu", command.name, &command.range.offset,
               &command.range.length, &length) != 4 ||
        fread(g_string_set_size(input, length)->str, 1, length, stdin) != length)
        return false;

    int result = run(&command, &error);

    if (error)
        g_string_assign(output, error->message);
    printf("%d %zu\n", result, output->len);
    fwrite(output->str, 1, output->len, stdout);
    return fflush(stdout) == 0;
}

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;

    address = lg_address_parse(argc == 2 ? argv[1] : "", &error);
    if (!address || lg_loop_init(&loop))
        g_error("cannot start: %s", error ? error->message : "no event loop");
    loop.host.log = log_message;
    while (serve_command())
        continue;
    if (handle)
        handle->engine->close(handle);
    if (disk) {
        if (churn.lanes) {
            churn.stopping = true;
            await_churn(UINT64_MAX, NULL);
            churn_clear(&churn);
        }
        lg_disk_close(disk);
        while (lg_disk_run(disk), !lg_disk_is_closed(disk))
            lg_loop_turn(&loop, -1, lg_now() + CHURN_RETRY_DELAY);
        lg_disk_free(disk);
    }
    /* The engines' threads are still running, and would trip over exit handlers. */
    _exit(0);
}
