/* The copy manager: EXTENDED COPY (LID1) between disks, and RECEIVE COPY RESULTS. */
#include "handler/scsi/job.h"

#include <string.h>

#define HEADER 16
#define TARGET_DESCRIPTOR 32
#define SEGMENT_DESCRIPTOR 28
#define IDENTIFICATION_TARGET 0xe4
#define BLOCK_TO_BLOCK_SEGMENT 0x02

#define MAX_TARGETS MAX_JOB_PEERS
#define MAX_SEGMENTS 8
#define MAX_SEGMENT_BYTES (32 * LG_MIB)
#define MAX_DESCRIPTOR_BYTES (MAX_TARGETS * TARGET_DESCRIPTOR + MAX_SEGMENTS * SEGMENT_DESCRIPTOR)

enum list_usage {
    HOLD_RESULTS,
    RESERVED_USAGE,
    DISCARD_RESULTS,
    NO_LIST_IDENTIFIER,
};

struct copy_job {
    struct scsi_job job;
    uint8_t list[HEADER + MAX_DESCRIPTOR_BYTES];
    size_t segment_count;
    struct lg_copy_segment segments[MAX_SEGMENTS];
    struct lg_copy *copy;
};

static enum list_usage usage_of(const struct copy_job *job)
{
    return job->list[1] >> 3 & 3;
}

static const uint8_t *target_descriptor(const struct copy_job *job, size_t index)
{
    return job->list + HEADER + index * TARGET_DESCRIPTOR;
}

static const uint8_t *segment_descriptor(const struct copy_job *job, size_t index)
{
    return target_descriptor(job, job->job.peer_count) + index * SEGMENT_DESCRIPTOR;
}

/* Reading the list */

static enum sense parse_targets(struct copy_job *job, size_t length)
{
    if (length > MAX_TARGETS * TARGET_DESCRIPTOR)
        return SENSE_TOO_MANY_TARGETS;
    for (size_t at = 0; at < length; at += TARGET_DESCRIPTOR) {
        const uint8_t *target = target_descriptor(job, job->job.peer_count);

        if (target[0] != IDENTIFICATION_TARGET)
            return SENSE_BAD_TARGET_TYPE;
        if (length - at < TARGET_DESCRIPTOR)
            return SENSE_BAD_LIST_LENGTH;
        /* A disk, by its binary NAA name. Anything else keeps a name that no unit has. */
        if ((target[1] & 0x3f) == 0 && (target[4] & 0x0f) == 0x01 && (target[5] & 0x3f) == 0x03 &&
            target[7] == SCSI_NAME_LENGTH)
            memcpy(job->job.names[job->job.peer_count], target + 8, SCSI_NAME_LENGTH);
        job->job.peer_count++;
    }
    return SENSE_NONE;
}

static enum sense parse_segments(struct copy_job *job, size_t length)
{
    if (length > MAX_SEGMENTS * SEGMENT_DESCRIPTOR)
        return SENSE_TOO_MANY_SEGMENTS;
    for (size_t at = 0; at < length; at += SEGMENT_DESCRIPTOR) {
        const uint8_t *segment = segment_descriptor(job, job->segment_count++);

        if (segment[0] != BLOCK_TO_BLOCK_SEGMENT)
            return SENSE_BAD_SEGMENT_TYPE;
        if (length - at < SEGMENT_DESCRIPTOR)
            return SENSE_BAD_LIST_LENGTH;
        if (get_be(segment + 2, 2) != SEGMENT_DESCRIPTOR - 4)
            return SENSE_BAD_LIST_FIELD;
    }
    return SENSE_NONE;
}

static enum sense parse_list(struct copy_job *job, size_t length)
{
    uint64_t targets = get_be(job->list + 2, 2), segments = get_be(job->list + 8, 4);

    if (targets + segments > MAX_DESCRIPTOR_BYTES || HEADER + targets + segments > length)
        return SENSE_BAD_LIST_LENGTH;
    if (get_be(job->list + 12, 4))
        return SENSE_INLINE_DATA_TOO_LONG;
    if (usage_of(job) == RESERVED_USAGE || (usage_of(job) == NO_LIST_IDENTIFIER && job->list[0]))
        return SENSE_BAD_LIST_FIELD;
    return parse_targets(job, targets) ?: parse_segments(job, segments);
}

/* Checking it against the units */

/*
 * The sender is unknown, but LIO let it reach this unit. So it can reach any other with the same
 * rules, unless a reservation there keeps some hosts out.
 */
static bool sender_can_reach(const struct scsi_peer *self, const struct scsi_peer *peer)
{
    return peer->handle == self->handle ||
           (self->access.is_known && peer->access.is_known && !peer->access.reserved &&
            memcmp(peer->access.rules, self->access.rules, sizeof(self->access.rules)) == 0);
}

/* A unit that is out of the sender's reach looks just like one that does not exist. */
static enum sense check_target(const struct copy_job *job, size_t index)
{
    if (index >= job->job.peer_count || !job->job.peers[index].handle ||
        !sender_can_reach(&job->job.self, &job->job.peers[index]))
        return SENSE_COPY_TARGET_UNREACHABLE;
    if (get_be(target_descriptor(job, index) + 29, 3) != job->job.peers[index].block_size)
        return SENSE_BAD_LIST_FIELD;
    return SENSE_NONE;
}

static bool holds(const struct scsi_peer *peer, uint64_t first_block, uint64_t bytes)
{
    return lg_range_within((struct lg_range){first_block, bytes / peer->block_size},
                           peer->size / peer->block_size);
}

static enum sense plan_segment(struct copy_job *job, size_t index)
{
    const uint8_t *descriptor = segment_descriptor(job, index);
    size_t from_index = get_be(descriptor + 4, 2), to_index = get_be(descriptor + 6, 2);
    enum sense sense = check_target(job, from_index) ?: check_target(job, to_index);

    if (sense)
        return sense;

    const struct scsi_peer *from = &job->job.peers[from_index], *to = &job->job.peers[to_index];
    bool counts_destination = descriptor[1] & 0x02; /* DC */
    uint64_t bytes = get_be(descriptor + 10, 2) * (counts_destination ? to : from)->block_size;
    uint64_t from_block = get_be(descriptor + 12, 8), to_block = get_be(descriptor + 20, 8);

    if (to->readonly || to->access.writers == SCSI_NO_HOST)
        return SENSE_WRITE_PROTECTED;
    if (to->access.writers == SCSI_SOME_HOSTS)
        return SENSE_COPY_TARGET_UNREACHABLE;
    if (bytes > MAX_SEGMENT_BYTES)
        return SENSE_BAD_LIST_FIELD;
    if (bytes % from->block_size || bytes % to->block_size)
        return SENSE_COPY_INEXACT_SEGMENT;
    if (!holds(from, from_block, bytes) || !holds(to, to_block, bytes))
        return SENSE_COPY_ABORTED;
    job->segments[index] = (struct lg_copy_segment){
        from->handle, to->handle, from_block * from->block_size, to_block * to->block_size, bytes};
    return SENSE_NONE;
}

/* Running it */

static void hold_status(const struct copy_job *job, enum scsi_copy_state state, size_t segments)
{
    struct scsi_copy_status status = {.state = state, .segments = segments};

    for (size_t i = 0; i < segments; i++)
        status.bytes += job->segments[i].length;
    if (usage_of(job) == HOLD_RESULTS)
        job->job.unit->copies[job->list[0]] = status;
}

/*
 * Never NOT READY: the trouble may be another LUN's, and the host would fail this path for it.
 * A host falls back to reads and writes, which tell it more.
 */
static void copy_done(void *context, struct lg_copy_outcome outcome)
{
    struct copy_job *job = context;
    int result = outcome.result;

    hold_status(job, result ? SCSI_COPY_FAILED : SCSI_COPY_DONE, outcome.segments);

    struct scsi_command *command = job_end(&job->job);

    /* A copy that has begun may have overwritten its own source, so it is not simply repeated. */
    if (!result || result == -ENOSPC || (result == -EAGAIN && !outcome.wrote))
        answer_result(command, result);
    else
        answer_sense(command, result == -EIO ? SENSE_COPY_TARGET_FAILED : SENSE_COPY_TARGET_SILENT);
}

static void abandon_copy(struct scsi_job *base)
{
    struct copy_job *job = (struct copy_job *)base;

    lg_copy_abandon(job->copy);
    hold_status(job, SCSI_COPY_FAILED, 0);
}

/* Checks every segment before it copies any. */
static void start_copy(struct scsi_job *base)
{
    struct copy_job *job = (struct copy_job *)base;
    const struct lg_request *request = &base->command->request;

    for (size_t i = 0; i < job->segment_count; i++) {
        enum sense sense = plan_segment(job, i);

        if (sense) {
            answer_sense(job_end(base), sense);
            return;
        }
    }
    hold_status(job, SCSI_COPY_RUNNING, 0);
    base->abandon = abandon_copy;
    job->copy = lg_copy_start(&(struct lg_copy_order){.segments = job->segments,
                                                      .segment_count = job->segment_count,
                                                      .origin_time = request->origin_time,
                                                      .deadline = request->deadline,
                                                      .home = base->unit->handle,
                                                      .done = copy_done,
                                                      .context = job});
}

void scsi_extended_copy(struct scsi_command *command)
{
    size_t length = get_be(command->cdb + 10, 4);

    if (!has_parameter_list(command, length, HEADER))
        return;

    struct copy_job *job = g_new0(struct copy_job, 1);

    lg_gather(job->list, command->data, 0, MIN(length, sizeof(job->list)));
    /* The identifier now stands for this copy, even if it is refused. */
    command->unit->copies[job->list[0]].state = SCSI_COPY_UNKNOWN;

    enum sense sense = parse_list(job, length);

    if (sense) {
        g_free(job);
        answer_sense(command, sense);
        return;
    }
    job->job.resume = start_copy;
    job_start(&job->job, command);
}

void scsi_copy_status(struct scsi_command *command)
{
    struct scsi_copy_status *status = &command->unit->copies[command->cdb[2]];
    size_t allocation = get_be(command->cdb + 10, 4);
    uint8_t reply[12] = {0};

    if (status->state == SCSI_COPY_UNKNOWN) {
        answer_bad_field(command, 2);
        return;
    }
    put_be(reply, 4, sizeof(reply) - 4);
    reply[4] = status->state - SCSI_COPY_RUNNING;
    put_be(reply + 5, 2, status->segments);
    put_be(reply + 8, 4, status->bytes);
    /* A final status is held until it has been read whole. */
    if (status->state != SCSI_COPY_RUNNING && allocation >= sizeof(reply))
        status->state = SCSI_COPY_UNKNOWN;
    answer_data(command, reply, sizeof(reply), allocation);
}

void scsi_copy_parameters(struct scsi_command *command)
{
    uint8_t reply[46] = {[43] = 2, BLOCK_TO_BLOCK_SEGMENT, IDENTIFICATION_TARGET};

    put_be(reply, 4, sizeof(reply) - 4);
    reply[4] = 0x01; /* SNLID: a list needs no identifier */
    put_be(reply + 8, 2, MAX_TARGETS);
    put_be(reply + 10, 2, MAX_SEGMENTS);
    put_be(reply + 12, 4, MAX_DESCRIPTOR_BYTES);
    put_be(reply + 16, 4, MAX_SEGMENT_BYTES);
    put_be(reply + 34, 2, MAX_JOBS);
    reply[36] = MAX_JOBS;
    reply[37] = __builtin_ctz(command->unit->block_size);
    answer_data(command, reply, sizeof(reply), get_be(command->cdb + 10, 4));
}
