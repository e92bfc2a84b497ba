/* Finds a storage server that answers. Any thread; blocks for a few seconds per dead server. */
#pragma once

#include "block/engines/address.h"

/*
 * Tries the address's servers in turn, starting at *index, and returns a blocking TCP socket to
 * the first that accepts, with *index set to it. Otherwise -ENOTCONN, with each server's cause.
 */
int lg_connect_any(const struct lg_address *address, unsigned *index, GError **error);
