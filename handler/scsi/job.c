#include "handler/scsi/job.h"

#include "block/base/memory.h"

static void free_job(struct scsi_job *job)
{
    g_clear_pointer(&job->self.handle, lg_disk_handle_unref);
    for (size_t i = 0; i < job->peer_count; i++)
        g_clear_pointer(&job->peers[i].handle, lg_disk_handle_unref);
    lg_disk_handle_unref(job->home);
    g_free(job);
}

struct scsi_command *job_end(struct scsi_job *job)
{
    struct scsi_command *command = job->command;

    if (command)
        g_queue_unlink(&job->unit->jobs, &job->link);
    job->unit->job_count--;
    free_job(job);
    return command;
}

static void come_home(struct lg_task *task)
{
    struct scsi_job *job = lg_container_of(task, struct scsi_job, task);

    job->looking = false;
    if (!job->command) {
        job_end(job);
        return;
    }
    job->unit->write_protected = job->self.access.writers == SCSI_NO_HOST;
    job->resume(job);
}

static void look(struct lg_task *task)
{
    struct scsi_job *job = lg_container_of(task, struct scsi_job, task);

    job->look_up(job->home, NULL, &job->self);
    for (size_t i = 0; i < job->peer_count; i++)
        job->look_up(job->home, job->names[i], &job->peers[i]);
    task->run = come_home;
    if (!lg_disk_handle_post(job->home, task))
        free_job(job);
}

void job_start(struct scsi_job *job, struct scsi_command *command)
{
    struct scsi_unit *unit = command->unit;

    if (unit->job_count == MAX_JOBS) {
        g_free(job);
        answer_result(command, -EAGAIN);
        return;
    }
    note_origin(command);
    job->command = command;
    job->unit = unit;
    job->link.data = job;
    job->task.run = look;
    job->home = lg_disk_handle_ref(unit->handle);
    job->look_up = unit->look_up;
    job->looking = true;
    unit->job_count++;
    g_queue_push_tail_link(&unit->jobs, &job->link);
    unit->host->offload(unit->host, &job->task);
}

static void give_up(struct scsi_job *job)
{
    struct scsi_command *command = job->command;

    if (job->abandon)
        job->abandon(job);
    if (job->looking) {
        g_queue_unlink(&job->unit->jobs, &job->link);
        job->command = NULL;
        answer_result(command, -EAGAIN);
    } else {
        answer_sense(job_end(job), SENSE_COPY_TARGET_SILENT);
    }
}

int64_t scsi_run(struct scsi_unit *unit, int64_t now)
{
    int64_t wake = LG_NEVER;

    for (GList *link = unit->jobs.head, *next; link; link = next) {
        struct scsi_job *job = link->data;
        int64_t deadline = job->command->request.deadline;

        next = link->next;
        if (deadline <= now || lg_disk_is_closing(unit->disk))
            give_up(job);
        else
            wake = MIN(wake, deadline);
    }
    return wake;
}

struct access_job {
    struct scsi_job job;
    void (*resume)(struct scsi_command *command, struct scsi_access access);
};

static void access_was_read(struct scsi_job *job)
{
    struct access_job ended = *(struct access_job *)job;

    ended.resume(job_end(job), ended.job.self.access);
}

void with_fresh_access(struct scsi_command *command,
                       void (*resume)(struct scsi_command *command, struct scsi_access access))
{
    struct access_job *job = g_new0(struct access_job, 1);

    job->job.resume = access_was_read;
    job->resume = resume;
    job_start(&job->job, command);
}
