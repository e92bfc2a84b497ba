#!/usr/bin/python3
"""Shows that the simulator can fail: removes one safeguard at a time from a copy of the source.

usage: tests/sim/mutate.py [GLOB...]    (by default, every mutation)
"""

import fnmatch
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

SOURCE = Path(__file__).resolve().parents[2]
# As many as CI runs.
SEEDS = ["--count", "10000"]


class Mutation(NamedTuple):
    name: str
    path: str
    old: str
    new: str
    scenario: str = ""  # which must catch it; otherwise a seed must


CLAIM = "block/ownership/claim.c"
DISK = "block/disk/disk.c"
PLACEMENT = "block/ownership/placement.c"
STEERING = "block/ownership/steering.c"
TENURE = "block/ownership/tenure.c"
MUTATIONS = [
    # The fence is the engine's, so it is taken out of the model.
    Mutation("fence", "tests/sim/store.c", "return fenced_out ||", "return (fenced_out && 0) ||"),
    Mutation("fence-required", CLAIM, "return is_fenced(round) || is_ours", "return 1 || is_ours"),
    Mutation("lease-wait", CLAIM, "? LG_LEASE_WAIT :", "? 0 :",
             "cached_read_just_after_losing_the_lock"),
    Mutation("lease", DISK, "claim && pipeline->now < claim->lease_end", "claim",
             "cached_read_just_after_losing_the_lock"),
    Mutation("settle-wait", CLAIM, "LG_LEASE_WAIT : LG_SETTLE_WAIT", "LG_LEASE_WAIT : 0",
             "old_write_in_the_network_without_a_fence"),
    Mutation("overlap-order", "block/io/queue.c", "batch->started || batch->blocker)",
             "batch->started)"),
    # A write that came to a non-owner waits for the takeover, and then runs.
    Mutation("refusal", DISK, "if (disk->tenure.state == LG_TENURE_YIELDING && !writes",
             "if (writes && !(request->tenure = disk->tenure.number)) {"
             "  disk->placement.writes_wait_until = disk->pipeline.now + 2 * LG_SECOND;"
             "  continue; }"
             "if (disk->tenure.state == LG_TENURE_YIELDING && !writes"),
    Mutation("refusal-at-all", DISK, "writes && !lg_tenure_may_write(&disk->tenure, request)", "0"),
    Mutation("drain-before-release", DISK, "return lg_pipeline_is_empty(&disk->pipeline) ||",
             "return 1 ||"),
    Mutation("invalidate-on-takeover", DISK, "lg_pipeline_distrust(pipeline);", ""),
    Mutation("invalidate-on-write", "block/io/pipeline.c", "} else if (known) {",
             "} else if (known) { return;"),
    Mutation("invalidate-on-zeroing", "block/io/pipeline.c",
             "lg_cache_forget(&pipeline->cache, batch->range);", ""),
    Mutation("spoil-on-write", "block/io/pipeline.c",
             "lg_readahead_spoil(&pipeline->readahead, batch->range);", ";"),
    Mutation("spoil-on-fetch", "block/io/readahead.c", "spoil(fetch, batch->range);", ";"),
    Mutation("sync", "block/io/transfer.c", "!transfers->write_back || transfers->volume",
             "transfers->volume"),
    Mutation("sync-forced", "block/io/transfer.c", "batch->must_sync |= member->force;", ""),
    Mutation("sync-flush", "block/io/pipeline.c", "!needs_flushes(pipeline)",
             "request->deadline != LG_NEVER || !needs_flushes(pipeline)"),
    Mutation("sync-again", "block/io/transfer.c", "transfers->sync_failures += result != 0;", ""),
    Mutation("deadline", DISK, "lg_pipeline_expire(pipeline, pipeline->now, -ENOTCONN);", ""),
    Mutation("wait-after-thaw", DISK, "lg_tenure_wake(&disk->tenure, pipeline->now);", ";",
             "old_write_in_the_socket_after_a_thaw"),
    Mutation("wait-after-start", DISK, "wake_time = INT64_MIN", "wake_time = LG_NEVER",
             "old_write_in_the_socket_after_a_restart"),
    Mutation("follow-under-lease", "block/io/pipeline.c", "!pipeline->lease_valid || !follow_write",
             "!follow_write", "read_behind_a_write_that_was_superseded"),
    Mutation("watchdog-on-standby", "block/disk/status.c", "!disk->session.can_evict",
             "!disk->session.can_evict && claim && claim->holding",
             "freeze_just_after_taking_the_lock"),
    Mutation("intent", CLAIM, "!record.fenced && (", "0 && (",
             "late_claim_without_a_fence"),
    Mutation("intent-to-seize", CLAIM, "|| *claim->record.owner.name", "",
             "late_takeover_without_a_fence"),
    Mutation("confirmed-generation", CLAIM,
             "round->goal->confirmed_generation == round->claim->record.generation", "1",
             "confirmation_outlived_by_its_owner"),
    Mutation("patience-with-a-competitor", CLAIM, "result == -EBUSY && round->claim->record.held",
             "0", "competitor_gets_the_lock_after_an_eviction"),
    Mutation("sticky", CLAIM, "lg_reason_leaves_hosts(goal->reason)", "0",
             "failback_past_a_third_gateway"),
    Mutation("redirection-of-each-host", PLACEMENT, "MAX(placement->tenure->self.host_count, 1)",
             "1", "second_host_is_misdirected_late"),
    Mutation("redirection-to-a-silent-owner", PLACEMENT, "if (claim->owner_silent)", "if (0)",
             "misdirected_hosts_are_not_sent_to_a_dead_owner"),
    Mutation("redirection-while-moving", PLACEMENT, "now < placement->misdirected_until ? 1 :",
             "0 ? 1 :", "misdirected_hosts_get_their_turn_while_the_lun_moves"),
    Mutation("promised-vacancy", CLAIM, "age < LG_PROMISE_TIME", "0",
             "third_gateway_leaves_a_failback_alone"),
    Mutation("watching-a-vacancy", CLAIM, "round.start < claim->record_time + LG_VACANCY_GRACE / 2",
             "0", "last_owner_soon_names_the_next"),
    Mutation("redirect-ends", "block/ownership/times.h", "LG_REDIRECT_TIME (3 *",
             "LG_REDIRECT_TIME (25 *", "death_just_after_a_move"),
    Mutation("bounce-ends", PLACEMENT, "placement->bounces == MAX_BOUNCES", "0",
             "hosts_that_disagree"),
    Mutation("stall-gives-up", DISK, "give_up_volume(disk, STALLED);", ";",
             "owner_with_a_write_that_hangs"),
    Mutation("stall-in-read-ahead", "block/io/pipeline.c",
             "lg_readahead_oldest_start(&pipeline->readahead)",
             "LG_NEVER", "hung_read_ahead_with_eviction"),
    Mutation("release-past-reads", DISK, "(disk->io_stalled && can_release_past_reads(disk))", "0",
             "hung_read_ahead_without_eviction"),
    Mutation("absence", DISK, "now + disk->absence", "now",
             "strict_host_leaves_an_owner_whose_writes_keep_failing"),
    Mutation("silent-owner", STEERING, "claim->owner_silent && fit", "0",
             "strict_host_leaves_a_cut_off_owner"),
    Mutation("guess", STEERING, "!fit && steering->guess &&", "0 &&",
             "strict_host_asks_only_gateways_that_are_cut_off"),
    Mutation("proof-of-reads", TENURE, "tenure->self.host_count <= 1 &&", "",
             "cached_read_after_a_hidden_pause"),
    Mutation("proof-of-probes", DISK, "return checks_path(request) ||", "return",
             "lone_host_returns_after_a_hidden_pause"),
    Mutation("login-wait", TENURE, "? LG_LOGIN_WAIT : 0", "? 0 : 0",
             "second_host_waits_for_a_paused_owners_only_one"),
    Mutation("sticky-after-login-wait", PLACEMENT, "|| waited ?", "|| (waited && 0) ?",
             "second_host_waits_for_a_paused_owners_only_one"),
    Mutation("long-first-read", DISK, "request->range.length > LONGEST_PATH_CHECK", "0",
             "strict_host_with_only_the_first_blocks_to_read"),
    Mutation("loss-in-a-release", DISK, "if (claim->record.lost)", "if (0)", "loss_in_a_handover"),
    Mutation("loss-recorded-at-once", DISK, "goal.lost = lost;",
             "goal.lost = lost && releasable;", "loss_outlives_its_owner"),
    Mutation("loss-recorded-on-closing", CLAIM, "!goal->lost || record.lost", "1",
             "loss_in_a_flush_that_hung"),
    Mutation("outdated", CLAIM, "own && lg_changes_include(own, export.changes)", "own",
             "outdated_owner"),
    Mutation("host-name", CLAIM, "(same_backstore && owner->group", "(0 && owner->group",
             "renamed_owner"),
]


def simulate(copy: Path, scenario: str) -> str:
    """What the simulator's failure says, or an empty string if it passes."""
    built = subprocess.run(["cmake", "--build", copy / "build", "--target", "lungate-sim"],
                           stdout=subprocess.PIPE, text=True)
    if built.returncode:
        sys.exit(built.stdout)
    arguments = ["--scenario", scenario] if scenario else SEEDS
    run = subprocess.run([copy / "build/bin/lungate-sim", *arguments], capture_output=True,
                         text=True)
    if not run.returncode:
        return ""
    # A crash would say nothing of the simulator's checks.
    found = re.search(r"FAILED: (.*)\n.*lungate-sim (.*) --trace", run.stderr)
    if not found:
        sys.exit(f"the simulator crashed:\n{run.stderr}")
    return f"{found[2]}: {found[1]}"


def is_caught(copy: Path, mutation: Mutation) -> bool:
    path = copy / mutation.path
    original = path.read_text()
    if original.count(mutation.old) != 1:
        print(f"{mutation.name}: NO LONGER APPLIES to {mutation.path}", flush=True)
        return False
    path.write_text(original.replace(mutation.old, mutation.new))
    failure = simulate(copy, mutation.scenario)
    path.write_text(original)
    print(f"{mutation.name}: {failure or 'SURVIVED'}", flush=True)
    return bool(failure)


def main() -> None:
    chosen = [mutation for mutation in MUTATIONS
              if any(fnmatch.fnmatch(mutation.name, glob) for glob in sys.argv[1:] or ["*"])]
    if not chosen:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory(prefix="lungate-mutate-") as folder:
        copy = Path(folder) / "source"
        shutil.copytree(SOURCE, copy, ignore=shutil.ignore_patterns(".git", "build", "build-*"))
        subprocess.run(["cmake", "-S", copy, "-B", copy / "build", "-G", "Ninja"], check=True,
                       stdout=subprocess.DEVNULL)
        if failure := simulate(copy, "*") or simulate(copy, ""):
            sys.exit(f"it fails with no mutation: {failure}")
        missed = [mutation.name for mutation in chosen if not is_caught(copy, mutation)]
    if missed:
        sys.exit(f"not caught: {', '.join(missed)}")


if __name__ == "__main__":
    main()
