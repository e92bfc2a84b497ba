/* The times of the ownership protocol, and the order in which they must stand. */
#pragma once

#include "block/base/host.h"

#include <assert.h>

/* Safety: with a wrong value here, a host can read old data or lose new. */

/* An owner may trust its cache for this long after it sent a proof of its lock. */
#define LG_LEASE (3 * LG_SECOND)
/* A successor waits longer, because clocks run at slightly different rates. */
#define LG_LEASE_WAIT (LG_LEASE + LG_LEASE / 10)
/* Without a fence: the time that a dead process's writes are given to land. */
#define LG_SETTLE_WAIT (10 * LG_SECOND)
/*
 * A machine that was paused still has writes in its sockets, which their hosts have since retried
 * elsewhere and overwritten. They are given this long to arrive, and be refused.
 */
#define LG_SOCKET_WAIT (1500 * LG_MILLISECOND)
/*
 * A paused owner with one host trusts its cache on waking. Before any other host may write, the
 * first is given this long to find its login dead.
 */
#define LG_LOGIN_WAIT (25 * LG_SECOND)
/* A gateway that gets the LUN twice within this may have hosts that write through several. */
#define LG_CONTEST_WINDOW (30 * LG_SECOND)

static_assert(LG_LEASE < LG_LEASE_WAIT, "a successor must outwait the lease");
static_assert(LG_LEASE_WAIT <= LG_SETTLE_WAIT, "and must also where there is no fence");

/* The pace of rounds, and of requests for the LUN. */

#define LG_IDLE_INTERVAL LG_SECOND
/* How often an owner looks for requests, and a waiting gateway repeats its own. */
#define LG_REQUEST_INTERVAL (400 * LG_MILLISECOND)
#define LG_EAGER_INTERVAL (100 * LG_MILLISECOND)
/* An owner forgets a request that has not been repeated for this long. */
#define LG_REQUEST_LIFE (2 * LG_SECOND)
/* An owner that has not answered for this long is taken for dead. */
#define LG_SILENCE_LIMIT (3 * LG_SECOND)
/* A released LUN is left this long for whoever asked for it, or is preferred. */
#define LG_VACANCY_GRACE (2 * LG_SECOND)
/* After a failback's or an operator's request, even hosts' writes elsewhere wait this long. */
#define LG_PROMISE_TIME (5 * LG_SECOND)

static_assert(LG_EAGER_INTERVAL < LG_REQUEST_INTERVAL && LG_REQUEST_INTERVAL < LG_IDLE_INTERVAL,
              "the more is at stake, the sooner the next round");
static_assert(2 * LG_IDLE_INTERVAL < LG_LEASE, "a lease must outlast one late renewal");
static_assert(2 * LG_REQUEST_INTERVAL < LG_REQUEST_LIFE, "a request must outlast one lost repeat");
static_assert(LG_IDLE_INTERVAL < LG_SILENCE_LIMIT / 2, "a live owner's lock must not be tried");
static_assert(LG_IDLE_INTERVAL < LG_VACANCY_GRACE && LG_VACANCY_GRACE < LG_PROMISE_TIME,
              "whoever is first in line must see the vacancy in time");

/* Placement: with a wrong value here, hosts only wait. */

/* A retry within this time shows a live host. */
#define LG_RETRY_WINDOW (5 * LG_SECOND)
/* How long a gateway asks for the LUN after a host's last retry, and for an operator. */
#define LG_WRITES_PATIENCE (2 * LG_SECOND)
#define LG_OPERATOR_PATIENCE (30 * LG_SECOND)
/*
 * Hosts that disagree about the owner can agree only if it stays put while their path checkers
 * ask. So a gateway that keeps getting the LUN back holds on to it for a while, if it is in use.
 */
#define LG_CONTESTED_TENURE (6 * LG_SECOND)
#define LG_WRITE_LULL (200 * LG_MILLISECOND)
/* It doubles whenever a failback is undone within the probation. */
#define LG_FAILBACK_DELAY (10 * LG_SECOND)
#define LG_FAILBACK_PROBATION (120 * LG_SECOND)
/* multipathd looks at a healthy path at least this often. */
#define LG_PATH_CHECK_INTERVAL (20 * LG_SECOND)
/* A sticky owner keeps the LUN this long, while the standbys send hosts to it. */
#define LG_STICKY_TIME (25 * LG_SECOND)
/* They do so for this long after its last sign of life. */
#define LG_REDIRECT_TIME (3 * LG_SECOND)
/* Long enough for every busy host to fail the path, which makes it look at all its paths again. */
#define LG_MISDIRECTED_REFUSAL_TIME (5 * LG_SECOND)
/* Linux fails a path at once. A host that stays on it sends again well within this. */
#define LG_FAILURE_GAP (5 * LG_SECOND)
/* A gateway that cannot serve names another group this often. */
#define LG_GUESS_INTERVAL (10 * LG_SECOND)

static_assert(LG_WRITES_PATIENCE < LG_RETRY_WINDOW, "a later retry must make us ask again");
static_assert(LG_SILENCE_LIMIT + LG_SETTLE_WAIT < LG_OPERATOR_PATIENCE,
              "an operator's request must outlast a takeover");
static_assert(LG_CONTESTED_TENURE < LG_CONTEST_WINDOW, "holding on must not hide a contest");
static_assert(LG_PATH_CHECK_INTERVAL < LG_STICKY_TIME, "every host must see the sticky owner");
static_assert(LG_STICKY_TIME < LG_FAILBACK_PROBATION, "a failback can be undone only afterwards");
static_assert(LG_IDLE_INTERVAL + LG_SILENCE_LIMIT < LG_GUESS_INTERVAL,
              "a standby must have time to find the owner silent, and name itself");

/* An owner that cannot do its work. */

/* An engine that has kept an operation or a call this long makes the disk not ready. */
#define LG_STALL_LIMIT (20 * LG_SECOND)
/* With other gateways to turn to, hosts are told sooner that this one is cut off. */
#define LG_SHARED_CALL_LIMIT (5 * LG_SECOND)
/* And a handover waits no longer for operations that it can leave behind. */
#define LG_YIELD_LIMIT (5 * LG_SECOND)
/* An owner that fails again within this stays away. It outlasts an engine's own timeout. */
#define LG_PROBATION (90 * LG_SECOND)
#define LG_FIRST_ABSENCE (8 * LG_SECOND)
#define LG_LONGEST_ABSENCE (32 * LG_SECOND)

static_assert(LG_LEASE < LG_SHARED_CALL_LIMIT, "a renewal that is merely late is no fault");
static_assert(LG_SHARED_CALL_LIMIT <= LG_STALL_LIMIT && LG_YIELD_LIMIT <= LG_STALL_LIMIT,
              "another gateway makes the wait shorter");
static_assert(LG_SILENCE_LIMIT + LG_LEASE_WAIT < LG_FIRST_ABSENCE, "a standby must get its turn");
static_assert(LG_LONGEST_ABSENCE + LG_STALL_LIMIT < LG_PROBATION,
              "the next failure must fall within the probation");
