#include "tests/unit/scenario.h"

#include "block/base/memory.h"

#include <string.h>

struct virtual_host host;
static GPtrArray *jobs;

static void done(struct lg_request *request, int result)
{
    struct job *job = lg_container_of(request, struct job, request);

    assert_int_equal(job->result, PENDING);
    job->result = result;
}

struct job *queue_block(enum lg_kind kind, uint64_t block, uint8_t value)
{
    struct job *job = g_new(struct job, 1);

    g_ptr_array_add(jobs, job);
    job->result = PENDING;
    job->part = (struct iovec){memset(job->buffer, value, BLOCK), BLOCK};
    job->request = (struct lg_request){.kind = kind,
                                       .range = {block * BLOCK, kind == LG_FLUSH ? 0 : BLOCK},
                                       .data = {&job->part, 1},
                                       .deadline = host.now + 10 * LG_SECOND,
                                       .done = done};
    lg_disk_submit(host.disk, &job->request);
    return job;
}

struct job *send_block(enum lg_kind kind, uint64_t block, uint8_t value)
{
    struct job *job = queue_block(kind, block, value);

    virtual_host_settle(&host);
    return job;
}

void finish(unsigned index)
{
    fake_finish(index, UINT64_MAX);
    virtual_host_settle(&host);
}

int probe(void)
{
    return send_block(LG_PROBE, 0, 0)->result;
}

void start(enum lg_sync sync, const char *options)
{
    jobs = g_ptr_array_new_with_free_func(g_free);
    fake_create(SIZE, sync);
    virtual_host_start(&host, options, SIZE);
}

void start_ready(enum lg_sync sync)
{
    start(sync, ";cache=off");
    virtual_host_settle(&host);
}

int stop(void **state G_GNUC_UNUSED)
{
    virtual_host_stop(&host);
    fake_destroy();
    g_ptr_array_unref(jobs);
    return 0;
}
