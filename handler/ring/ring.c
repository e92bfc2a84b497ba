#include "handler/ring/ring.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* The kernel's header would define struct iovec a second time. */
#define __LINUX_UIO_H
#include <linux/target_core_user.h>

struct ring_command {
    struct scsi_command scsi;
    uint16_t id;
    struct iovec *parts;
    struct iovec few_parts[4];
};

/*
 * The daemon's thread for a device begins with a read() of this descriptor, and only then looks at
 * the ring. Put a socket that nobody can reach in its place, and it sleeps there until the daemon
 * cancels it. docs/architecture.md says why libtcmu cannot read the ring for us.
 */
static int take_descriptor(int daemons)
{
    int ours = fcntl(daemons, F_DUPFD_CLOEXEC, 0);
    int silent = ours < 0 ? -1 : socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    int result = silent < 0 || dup3(silent, daemons, O_CLOEXEC) < 0 ? -errno : ours;

    if (silent >= 0)
        close(silent);
    if (result < 0 && ours >= 0)
        close(ours);
    return result;
}

int ring_take(struct ring *ring, struct tcmu_device *device)
{
    void *base = NULL;
    size_t size = 0;

    free(tcmu_dev_get_memory_info(device, &base, &size, NULL));

    struct tcmu_mailbox *mailbox = base;

    if (!mailbox || !(mailbox->flags & TCMU_MAILBOX_FLAG_CAP_OOOC))
        return -EOPNOTSUPP;
    *ring = (struct ring){
        .fd = take_descriptor(tcmu_dev_get_fd(device)),
        .mailbox = mailbox,
        .cursor = mailbox->cmd_tail,
        .tail = mailbox->cmd_tail,
        .commands.size = sizeof(struct ring_command),
    };
    ring->zero_copy = (struct lg_zero_copy){.fd = ring->fd, .base = base, .size = size};
    return MIN(ring->fd, 0);
}

void ring_release(struct ring *ring)
{
    lg_zero_copy_revoke(&ring->zero_copy);
    lg_pool_clear(&ring->commands);
    close(ring->fd);
}

static uint32_t *mailbox_word(const struct ring *ring, size_t offset)
{
    return (uint32_t *)((char *)ring->mailbox + offset);
}

static struct tcmu_cmd_entry *entry_at(const struct ring *ring, uint32_t position)
{
    return (struct tcmu_cmd_entry *)((char *)ring->mailbox + ring->mailbox->cmdr_off + position);
}

static bool is_command(const struct ring *ring, uint32_t position)
{
    return tcmu_hdr_get_op(entry_at(ring, position)->hdr.len_op) == TCMU_OP_CMD;
}

static uint32_t after(const struct ring *ring, uint32_t position)
{
    position += tcmu_hdr_get_len(entry_at(ring, position)->hdr.len_op);
    return position < ring->mailbox->cmdr_size ? position : position - ring->mailbox->cmdr_size;
}

/* Padding and task management notices need no answer. */
static void skip_to_command(struct ring *ring)
{
    while (ring->tail != ring->cursor && !is_command(ring, ring->tail)) {
        ring->tail = after(ring, ring->tail);
        ring->unannounced = true;
    }
}

void ring_clear_wakeup(struct ring *ring)
{
    uint32_t count;

    /* It fails only when there is nothing to clear. */
    if (read(ring->fd, &count, sizeof(count)) < 0)
        return;
}

/* Copies all that it needs, since the entry will hold some other command's answer. */
static struct scsi_command *read_command(struct ring *ring, const struct tcmu_cmd_entry *entry)
{
    struct ring_command *command = lg_pool_take(&ring->commands);
    char *base = (char *)ring->mailbox;
    const uint8_t *cdb = (uint8_t *)base + entry->req.cdb_off;
    size_t count = entry->req.iov_cnt;

    ring->outstanding++;
    command->id = entry->hdr.cmd_id;
    command->parts = count <= G_N_ELEMENTS(command->few_parts)
                         ? command->few_parts
                         : lg_alloc(count * sizeof(struct iovec));
    command->scsi = (struct scsi_command){.data = {command->parts, count}};
    memcpy(command->scsi.cdb, cdb, scsi_cdb_length(cdb[0]));
    memcpy(command->parts, (const char *)entry + offsetof(struct tcmu_cmd_entry, req.iov),
           count * sizeof(struct iovec));
    for (struct iovec *part = command->parts; part < command->parts + count; part++) {
        part->iov_base = base + (uintptr_t)part->iov_base;
        command->scsi.data_length += part->iov_len;
    }
    return &command->scsi;
}

struct scsi_command *ring_next(struct ring *ring)
{
    uint32_t head = __atomic_load_n(mailbox_word(ring, offsetof(struct tcmu_mailbox, cmd_head)),
                                    __ATOMIC_ACQUIRE);

    while (ring->cursor != head) {
        uint32_t position = ring->cursor;

        ring->cursor = after(ring, position);
        if (is_command(ring, position))
            return read_command(ring, entry_at(ring, position));
    }
    return NULL;
}

void ring_answer(struct ring *ring, struct scsi_command *scsi)
{
    struct ring_command *command = lg_container_of(scsi, struct ring_command, scsi);

    skip_to_command(ring);

    /* Answers fill the oldest entries, in the order that they come. */
    struct tcmu_cmd_entry *entry = entry_at(ring, ring->tail);

    entry->hdr.cmd_id = command->id;
    entry->rsp.scsi_status = scsi->status;
    if (scsi->status == SCSI_CHECK_CONDITION) {
        memset(entry->rsp.sense_buffer, 0, sizeof(entry->rsp.sense_buffer));
        memcpy(entry->rsp.sense_buffer, scsi->sense, sizeof(scsi->sense));
    } else if (scsi->reply_length && ring->mailbox->flags & TCMU_MAILBOX_FLAG_CAP_READ_LEN) {
        entry->hdr.uflags |= TCMU_UFLAG_READ_LEN;
        entry->rsp.read_len = scsi->reply_length;
    }
    ring->tail = after(ring, ring->tail);
    ring->unannounced = true;
    ring->outstanding--;
    if (command->parts != command->few_parts)
        lg_free(command->parts);
    lg_pool_give(&ring->commands, command);
}

void ring_announce(struct ring *ring)
{
    const uint32_t any = 0;

    skip_to_command(ring);
    if (!ring->unannounced)
        return;
    __atomic_store_n(mailbox_word(ring, offsetof(struct tcmu_mailbox, cmd_tail)), ring->tail,
                     __ATOMIC_RELEASE);
    /* If it fails, the next call tries again. */
    ring->unannounced = TEMP_FAILURE_RETRY(write(ring->fd, &any, sizeof(any))) < 0;
}
