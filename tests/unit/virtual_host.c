#include "tests/unit/virtual_host.h"

#include "block/base/memory.h"
#include "tests/unit/fake_engine.h"

#include <string.h>

static struct virtual_host *host_of(struct lg_host *host)
{
    return lg_container_of(host, struct virtual_host, host);
}

static int64_t now(struct lg_host *host)
{
    return host_of(host)->now;
}

static void post(struct lg_host *host, struct lg_task *task)
{
    g_queue_push_tail(&host_of(host)->posted, task);
}

static void offload(struct lg_host *host, struct lg_task *task)
{
    g_queue_push_tail(&host_of(host)->offloaded, task);
}

static void log_line(struct lg_host *host, enum lg_log_level level G_GNUC_UNUSED, const char *line)
{
    g_string_append_printf(host_of(host)->log, "%s\n", line);
}

void virtual_host_start(struct virtual_host *host, const char *options, uint64_t size)
{
    g_autofree char *address = g_strconcat("file/fake", options, NULL);

    *host = (struct virtual_host){
        .host = {.now = now, .post = post, .offload = offload, .log = log_line},
        .now = LG_SECOND,
        .budget.limit = 64 * LG_MIB,
        .log = g_string_new(NULL),
        .address = lg_address_parse(address, NULL),
    };
    host->disk = lg_disk_new(&host->host, &(struct lg_disk_config){.address = host->address,
                                                                   .engine = &fake_engine,
                                                                   .size = size,
                                                                   .budget = &host->budget,
                                                                   .zero_copy = &host->zero_copy});
}

void virtual_host_stop(struct virtual_host *host)
{
    host->calls_hang = false;
    lg_disk_close(host->disk);
    do {
        fake_finish_all();
        virtual_host_settle(host);
    } while (!lg_disk_is_closed(host->disk));
    lg_disk_free(host->disk);
    lg_address_free(host->address);
    g_string_free(host->log, TRUE);
}

void virtual_host_settle(struct virtual_host *host)
{
    do {
        struct lg_task *task;

        while (!host->calls_hang && (task = g_queue_pop_head(&host->offloaded)))
            task->run(task);
        while ((task = g_queue_pop_head(&host->posted)))
            task->run(task);
        lg_disk_run(host->disk);
    } while (host->posted.length || (host->offloaded.length && !host->calls_hang));
}

void virtual_host_pass(struct virtual_host *host, int64_t duration)
{
    for (int64_t end = host->now + duration; host->now < end;) {
        host->now = MIN(end, host->now + 50 * LG_MILLISECOND);
        virtual_host_settle(host);
    }
}

unsigned virtual_host_logged(const struct virtual_host *host, const char *text)
{
    unsigned count = 0;

    for (const char *at = host->log->str; (at = strstr(at, text)); at++)
        count++;
    return count;
}
