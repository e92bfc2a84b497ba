#include "handler/directory.h"

#include "handler/lio/access.h"

#include <string.h>

struct listing {
    char *folder;
    bool has_name;
    uint8_t name[SCSI_NAME_LENGTH];
    struct scsi_peer peer; /* the handle is the unit's reference */
};

static GMutex lock;
static GList *listings;

static struct listing *listing_of(const struct lg_disk_handle *handle)
{
    for (GList *link = listings; link; link = link->next) {
        if (((struct listing *)link->data)->peer.handle == handle)
            return link->data;
    }
    return NULL;
}

void directory_publish(const struct scsi_unit *unit, const char *folder)
{
    if (!lg_disk_handle_disk(unit->handle))
        return;
    g_mutex_lock(&lock);
    struct listing *listing = listing_of(unit->handle);

    if (!listing) {
        listing = g_new0(struct listing, 1);
        listing->folder = g_strdup(folder);
        listings = g_list_prepend(listings, listing);
    }
    listing->has_name = *unit->identity.serial;
    scsi_name(unit->identity.serial, listing->name);
    listing->peer = (struct scsi_peer){.handle = unit->handle,
                                       .block_size = unit->block_size,
                                       .size = lg_disk_size(unit->disk),
                                       .readonly = unit->readonly};
    g_mutex_unlock(&lock);
}

void directory_withdraw(const struct scsi_unit *unit)
{
    g_mutex_lock(&lock);
    struct listing *listing = listing_of(unit->handle);

    listings = g_list_remove(listings, listing);
    g_mutex_unlock(&lock);
    if (listing)
        g_free(listing->folder);
    g_free(listing);
}

static bool is_named(const struct listing *listing, const uint8_t *name)
{
    return listing->has_name && memcmp(listing->name, name, SCSI_NAME_LENGTH) == 0;
}

/* Serials that differ can give one name. It then means the asker, or else nobody. */
static const struct listing *find(const struct lg_disk_handle *asker, const uint8_t *name)
{
    const struct listing *own = listing_of(asker), *found = NULL;
    unsigned count = 0;

    if (!own || !name || is_named(own, name))
        return own;
    for (GList *link = listings; link; link = link->next) {
        if (is_named(link->data, name)) {
            found = link->data;
            count++;
        }
    }
    return count == 1 ? found : NULL;
}

void directory_look_up(const struct lg_disk_handle *asker, const uint8_t *name,
                       struct scsi_peer *peer)
{
    g_autofree char *folder = NULL;

    g_mutex_lock(&lock);
    const struct listing *listing = find(asker, name);

    if (listing) {
        *peer = listing->peer;
        lg_disk_handle_ref(peer->handle);
        folder = g_strdup(listing->folder);
    }
    g_mutex_unlock(&lock);
    if (folder)
        peer->access = access_read(folder);
}
