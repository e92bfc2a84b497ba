/*
 * Follows a VDI through the snapshots that others take of it, and mends what they raced with.
 *
 * To take a snapshot, a node reads the inode, writes it all back, and copies it for the new
 * generation. It refuses data for the old one meanwhile, but not index updates. An update that
 * falls in between may be missing from either inode, although the object that it replaced has been
 * released. Repeating it would release that object twice, and so take it from some other clone.
 */
#pragma once

#include "block/engines/sheepdog/vdi.h"

/* Index entries that were set while a snapshot may have been under way. */
struct sd_update {
    uint32_t first;
    uint32_t count;
    uint32_t holder;
};

/*
 * Finds the generation that has succeeded `vid`, if any has, and makes every one since look as if
 * the updates (struct sd_update) had come first. At worst that leaks an object. -ENOTCONN if the
 * VDI has been rolled back or replaced. Blocks; nothing else may be updating the index.
 */
int sd_follow(struct sd_link *link, const char *vdi, uint32_t vid, const GArray *doubtful,
              struct sd_inode *current, GError **error);
