#include "load.h"

#include <endian.h>
#include <glib.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#define NS_PER_SECOND 1e9
#define NOISE_BYTES (1u << 20)
/* Latencies are counted in 64 steps for each power of two, so within 1.6%. */
#define STEP_BITS 6
#define BUCKETS (64 << STEP_BITS)

struct job {
    uint64_t random_state;
    uint64_t cursor[2]; /* by whether the command is a write */
    uint64_t issued;
};

struct slot {
    struct ring_cmd cmd; /* first, so that a completed command is its slot */
    struct job *job;
    uint8_t *buffer;
    uint64_t block;
    uint32_t version;
    uint64_t submitted_ns;
};

/* One fio run. Blocks are `bs` bytes. */
struct run {
    struct ring *ring;
    struct load_spec spec;
    struct load_result *result;
    uint32_t *versions; /* how often each block has been written, when verifying */
    uint64_t blocks;
    uint8_t *noise;
    uint8_t *expected;
    uint32_t in_flight;
    uint64_t latencies[BUCKETS];
};

static uint64_t scramble(uint64_t value)
{
    value = (value ^ (value >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ (value >> 27)) * UINT64_C(0x94d049bb133111eb);
    return value ^ (value >> 31);
}

static uint64_t next_random(uint64_t *state)
{
    *state += UINT64_C(0x9e3779b97f4a7c15);
    return scramble(*state);
}

static void fill_random(uint8_t *buffer, size_t bytes, uint64_t state)
{
    for (size_t at = 0; at < bytes; at += sizeof(uint64_t)) {
        uint64_t word = next_random(&state);
        memcpy(buffer + at, &word, sizeof(word));
    }
}

/* The place of `index` in the permutation of 0..count-1 that `key` selects. */
static uint64_t permute(uint64_t index, uint64_t count, uint64_t key)
{
    unsigned bits = 64 - __builtin_clzll(count);
    uint64_t mask = (UINT64_C(1) << bits) - 1;

    /* Every step is reversible within `bits` bits, so repeating them leads back into range. */
    do {
        uint64_t state = key;

        for (int round = 0; round < 3; round++) {
            index = (index * (next_random(&state) | 1) + (state >> 20)) & mask;
            index ^= index >> (bits / 2 + 1);
        }
    } while (index >= count);
    return index;
}

static uint64_t read_clock(clockid_t clock)
{
    struct timespec now = {0};

    clock_gettime(clock, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

static unsigned bucket_of(uint64_t ns)
{
    unsigned shift = 63 - __builtin_clzll(ns | (1u << STEP_BITS)) - STEP_BITS;

    return (shift << STEP_BITS) + (ns >> shift);
}

static double p99_seconds(const struct run *run)
{
    uint64_t seen = 0;
    unsigned bucket = 0;

    while ((seen += run->latencies[bucket]) * 100 < run->result->commands * 99)
        bucket++;
    unsigned shift = bucket >> STEP_BITS ? (bucket >> STEP_BITS) - 1 : 0;
    return (double)((uint64_t)(bucket - (shift << STEP_BITS) + 1) << shift) / NS_PER_SECOND;
}

static bool failed(const struct run *run)
{
    return run->result->error[0] != '\0';
}

G_GNUC_PRINTF(2, 3) static void fail(struct run *run, const char *format, ...)
{
    va_list arguments;

    if (failed(run))
        return;
    va_start(arguments, format);
    g_vsnprintf(run->result->error, sizeof(run->result->error), format, arguments);
    va_end(arguments);
}

static void fill_block(const struct run *run, const struct slot *slot, uint8_t *buffer)
{
    fill_random(buffer, run->spec.bs,
                scramble(scramble(run->spec.seed + slot->block) + slot->version));
}

/* Linux sends the 10-byte commands wherever their fields suffice. */
static void set_cdb(struct ring_cmd *cmd, bool is_write, uint64_t lba, uint32_t count)
{
    memset(cmd->cdb, 0, sizeof(cmd->cdb));
    if (lba <= UINT32_MAX && count <= UINT16_MAX) {
        cmd->cdb_length = 10;
        cmd->cdb[0] = is_write ? 0x2a : 0x28;
        memcpy(cmd->cdb + 2, &(uint32_t){htobe32(lba)}, 4);
        memcpy(cmd->cdb + 7, &(uint16_t){htobe16(count)}, 2);
    } else {
        cmd->cdb_length = 16;
        cmd->cdb[0] = is_write ? 0x8a : 0x88;
        memcpy(cmd->cdb + 2, &(uint64_t){htobe64(lba)}, 8);
        memcpy(cmd->cdb + 10, &(uint32_t){htobe32(count)}, 4);
    }
}

static uint64_t next_block(const struct run *run, struct job *job, bool is_write)
{
    if (!run->spec.random)
        return job->cursor[is_write]++ % run->blocks;
    if (job->issued % run->blocks == 0)
        job->cursor[0] = next_random(&job->random_state);
    return permute(job->issued % run->blocks, run->blocks, job->cursor[0]);
}

static void issue(struct run *run, struct slot *slot, uint64_t now)
{
    const struct load_spec *spec = &run->spec;
    struct job *job = slot->job;

    if (failed(run) || (spec->seconds == 0 && job->issued == run->blocks))
        return;
    bool is_write = next_random(&job->random_state) % 100 >= spec->read_percent;
    uint32_t count = spec->bs / spec->block_size;

    slot->block = next_block(run, job, is_write);
    slot->submitted_ns = now;
    slot->cmd.flags = is_write ? RING_DATA_OUT : 0;
    slot->cmd.length = spec->bs;
    slot->cmd.data = slot->buffer;
    set_cdb(&slot->cmd, is_write, slot->block * count, count);
    if (run->versions) {
        slot->cmd.flags |= RING_STALE;
        slot->version = run->versions[slot->block] += is_write;
        if (is_write)
            fill_block(run, slot, slot->buffer);
    } else if (is_write) {
        slot->cmd.data = run->noise + (next_random(&job->random_state) % NOISE_BYTES & ~63u);
    }
    job->issued++;
    if (ring_submit(run->ring, &slot->cmd) == 0)
        run->in_flight++;
    else
        fail(run, "the load does not fit in the ring: lower bs, iodepth or numjobs");
}

static void check(struct run *run, const struct slot *slot)
{
    const struct ring_cmd *cmd = &slot->cmd;
    bool is_write = cmd->flags & RING_DATA_OUT;
    uint64_t offset = slot->block * run->spec.bs;

    if (cmd->status != RING_GOOD) {
        fail(run, "%s at byte %" PRIu64 ": status 0x%02x, sense %x/%02x/%02x",
             is_write ? "write" : "read", offset, cmd->status, cmd->sense[2] & 0xf, cmd->sense[12],
             cmd->sense[13]);
    } else if (!is_write && cmd->received != cmd->length) {
        fail(run, "read at byte %" PRIu64 ": only %u bytes came", offset, cmd->received);
    } else if (!is_write && run->versions) {
        fill_block(run, slot, run->expected);
        if (memcmp(slot->buffer, run->expected, cmd->length) != 0)
            fail(run, "read at byte %" PRIu64 ": not the data of write %u to that block", offset,
                 slot->version);
    }
}

/* Waits for one command and checks it. Returns NULL when no more will come. */
static struct slot *next_done(struct run *run)
{
    struct ring_cmd *cmd;

    if (run->in_flight == 0)
        return NULL;
    int error = ring_next_done(run->ring, run->spec.timeout_ms, &cmd);
    if (error) {
        fail(run, "%u commands were not answered: %s", run->in_flight, g_strerror(-error));
        ring_abandon(run->ring);
        run->in_flight = 0;
        return NULL;
    }
    run->in_flight--;
    check(run, (struct slot *)cmd);
    return (struct slot *)cmd;
}

/* Keeps every slot busy until the deadline, or until the jobs have done their share. */
static void keep_busy(struct run *run, uint64_t deadline)
{
    struct slot *slot;

    while ((slot = next_done(run))) {
        uint64_t now = read_clock(CLOCK_MONOTONIC);

        run->result->commands++;
        run->latencies[bucket_of(now - slot->submitted_ns)]++;
        issue(run, slot, now);
        if (now >= deadline)
            return;
    }
}

static void measure(struct run *run)
{
    clockid_t daemon_clock;

    if (clock_getcpuclockid(run->spec.daemon_pid, &daemon_clock) != 0) {
        fail(run, "the daemon is not running");
        return;
    }
    uint64_t start = read_clock(CLOCK_MONOTONIC), cpu_start = read_clock(daemon_clock);
    uint64_t span = (uint64_t)(run->spec.seconds * NS_PER_SECOND);

    run->result->commands = 0;
    memset(run->latencies, 0, sizeof(run->latencies));
    keep_busy(run, span ? start + span : UINT64_MAX);
    run->result->seconds = (double)(read_clock(CLOCK_MONOTONIC) - start) / NS_PER_SECOND;
    run->result->daemon_cpu_seconds =
        (double)(read_clock(daemon_clock) - cpu_start) / NS_PER_SECOND;
    run->result->p99_seconds = p99_seconds(run);
}

static bool run_jobs(struct ring *ring, const struct load_spec *spec, uint32_t *versions,
                     struct load_result *result)
{
    size_t slot_count = (size_t)spec->numjobs * spec->iodepth;
    g_autofree struct job *jobs = g_new0(struct job, spec->numjobs);
    struct slot *slots = g_new0(struct slot, slot_count);
    g_autofree uint8_t *buffers = g_malloc_n(slot_count, spec->bs);
    g_autofree uint8_t *noise = g_malloc(NOISE_BYTES + spec->bs);
    g_autofree uint8_t *expected = g_malloc(spec->bs);
    struct run run = {.ring = ring,
                      .spec = *spec,
                      .result = result,
                      .versions = versions,
                      .blocks = spec->size / spec->bs,
                      .noise = noise,
                      .expected = expected};

    *result = (struct load_result){0};
    fill_random(noise, NOISE_BYTES + spec->bs, spec->seed);
    for (uint32_t job = 0; job < spec->numjobs; job++)
        jobs[job].random_state = scramble(scramble(spec->seed) + job);
    for (size_t slot = 0; slot < slot_count; slot++) {
        slots[slot].job = &jobs[slot % spec->numjobs];
        slots[slot].buffer = buffers + slot * spec->bs;
        issue(&run, &slots[slot], read_clock(CLOCK_MONOTONIC));
    }
    if (spec->ramp_seconds > 0)
        keep_busy(&run,
                  read_clock(CLOCK_MONOTONIC) + (uint64_t)(spec->ramp_seconds * NS_PER_SECOND));
    measure(&run);
    while (next_done(&run))
        continue;
    g_free(slots);
    return !failed(&run);
}

/* Writes or reads the whole range once. Only a failure reaches `result`. */
static bool sweep(struct ring *ring, struct load_spec spec, uint32_t read_percent,
                  uint32_t *versions, struct load_result *result)
{
    struct load_result own;

    spec.read_percent = read_percent;
    spec.random = false;
    spec.numjobs = 1;
    spec.seconds = spec.ramp_seconds = 0;
    if (run_jobs(ring, &spec, versions, &own))
        return true;
    *result = own;
    return false;
}

bool load_run(struct ring *ring, const struct load_spec *spec, struct load_result *result)
{
    if (!spec->verify)
        return run_jobs(ring, spec, NULL, result);

    g_autofree uint32_t *versions = g_new0(uint32_t, spec->size / spec->bs);
    return sweep(ring, *spec, 0, versions, result) && run_jobs(ring, spec, versions, result) &&
           sweep(ring, *spec, 100, versions, result);
}
