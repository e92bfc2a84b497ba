/* What a disk says of itself: whether it is ready, why not, and where hosts should go. */
#include "block/disk/state.h"

enum lg_role lg_disk_role(const struct lg_disk *disk)
{
    const struct lg_claim *claim = claim_of(disk);

    if (!claim)
        return LG_ROLE_NONE;
    if (disk->session.address->readonly)
        return LG_ROLE_READER;
    if (!claim->holding)
        return LG_ROLE_STANDBY;
    return disk->tenure.state == LG_TENURE_OWNER      ? LG_ROLE_OWNER
           : disk->tenure.state == LG_TENURE_YIELDING ? LG_ROLE_YIELDING
                                                      : LG_ROLE_CLAIMING;
}

int lg_disk_find_fault(const struct lg_disk *disk, const char **trouble)
{
    const GError *failure = disk->session.failure;
    const struct lg_claim *claim = claim_of(disk);

    if (failure) {
        *trouble = failure->message;
        return failure->code == ENOTCONN ? -ENOTCONN : -ENODEV;
    }
    if (claim && claim->obstacle) {
        *trouble = claim->obstacle_text;
        return claim->obstacle;
    }
    *trouble = NULL;
    if (!claim)
        *trouble = "still connecting";
    else if (disk->io_stalled || disk->call_stalled)
        *trouble = STALLED;
    return *trouble ? -ENOTCONN : 0;
}

static int find_trouble(const struct lg_disk *disk, const char **trouble)
{
    int result = lg_disk_find_fault(disk, trouble);

    if (result)
        return result;
    if (disk->closing)
        *trouble = "closing";
    else if (disk->session.claim.outdated)
        *trouble = disk->session.claim.outdated;
    else if (disk->placement.drained)
        *trouble = "this gateway is drained";
    else if (disk->tenure.self.pinned && !disk->tenure.number)
        *trouble = "waiting for earlier writes to settle";
    return *trouble ? -ENOTCONN : 0;
}

/*
 * A host that follows ALUA stays on a path that asks for an operator. So a gateway that cannot even
 * tell who the owner is, and may be taken for it, says that it is out of reach.
 */
int lg_disk_result_for_hosts(const struct lg_disk *disk, const struct lg_disk_status *status)
{
    uint16_t seen_owner = disk->session.claim.record.owner.group;
    bool blind = !claim_of(disk) && (!seen_owner || seen_owner == disk->tenure.self.group);

    return status->result && blind && disk->tenure.self.peer_count ? -ENOTCONN : status->result;
}

struct lg_disk_status lg_disk_status(const struct lg_disk *disk)
{
    const struct lg_claim *claim = claim_of(disk);
    struct lg_disk_status status = {
        .volume_size = claim ? claim->volume_size : 0,
        .role = lg_disk_role(disk),
        .owner = claim && claim->record.held ? &claim->record.owner : NULL,
        .generation = claim ? claim->record.generation : 0,
        .fenced = claim && disk->session.volume->abilities.fenced,
        /* Not the owner alone: any round may take the lock, and freeze before we hear of it. */
        .blocks_takeover = is_shared(disk) && *disk->tenure.self.serial && !disk->session.can_evict,
    };

    status.result = find_trouble(disk, &status.trouble);
    if (!disk->tenure.anonymous)
        status.optimized_group = lg_steering_group(&disk->steering, &disk->tenure.self, claim,
                                                   !status.result, disk->pipeline.now);
    return status;
}
