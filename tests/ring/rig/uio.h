/*
 * What the two halves of the ring rig agree on. A UIO device is three files in the rig's folder:
 *
 *   dev/uioN          a FIFO that becomes readable when commands arrive
 *   dev/kick-uioN     a FIFO that takes the daemon's 4-byte writes
 *   dev/map-uioN      the shared memory, followed by one page that the daemon does not map
 */
#ifndef LUNGATE_RIG_UIO_H
#define LUNGATE_RIG_UIO_H

#include <stdatomic.h>

#define UIO_PAGE 4096u

/* The last page of the shared memory. */
struct uio_state {
    /*
     * Set by every interrupt and cleared by the daemon's read. As with UIO's own event count, an
     * interrupt costs a wake-up only when the descriptor is not readable already.
     */
    atomic_bool interrupted;
};

#endif
