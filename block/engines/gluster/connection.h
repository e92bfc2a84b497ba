/*
 * One libgfapi client for each Gluster volume, shared by its LUNs. Any thread; the table of
 * connections has its own lock.
 */
#pragma once

#include "block/engines/address.h"

#include <glusterfs/api/glfs.h>

struct gluster_connection;

/* Blocks for ten seconds at most. 0 or a negative errno. */
int gluster_connect(const struct lg_address *address, struct gluster_connection **result,
                    GError **error);
void gluster_disconnect(struct gluster_connection *connection);

/* Valid until gluster_disconnect(). */
glfs_t *gluster_client(const struct gluster_connection *connection);

/* The client's current configuration, as text. Free it with g_free(). */
char *gluster_volfile(const struct gluster_connection *connection);

/* Reports whether the bricks answered. A client that long fails to reach them is replaced. */
void gluster_note_reachable(struct gluster_connection *connection, bool reachable);
