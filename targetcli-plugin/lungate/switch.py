"""Giving a LUN another volume, so that hosts never find two volumes behind one WWID.

The old volume is retired, the two are compared, and the new one is held. Only then is the file
written. The commit marks the old volume as left, and then lifts the new one's hold. After an
interruption at most one volume is in service.
"""

from __future__ import annotations

from contextlib import ExitStack, suppress
from typing import Any

from lungate import changes, volumes
from lungate.errors import LungateError
from lungate.model import Export, Lun
from lungate.transaction import Transaction


def require_idle(change: Transaction, export: Export, lun: Lun) -> None:
    """A gateway that cannot be asked still notes in the volume whether it has hosts."""
    change.require_logged_out(export)
    if not change.absent(export) or change.force:
        return
    try:
        owner = volumes.inspect(change, export, lun)["ownership"]
    except LungateError:
        # Whoever goes on to write the record reports that.
        return
    if owner and owner["held"] and owner.get("has_hosts"):
        raise LungateError("in-use", f"a host is logged in to {owner['owner']}, which has LUN "
                           f"{lun.number}; log out first, or add --force if that gateway is off")


def require_settled(change: Transaction, export: Export, lun: Lun, info: dict[str, Any]) -> None:
    """For a LUN that turns read-only: its shared lock will keep the owner's record as it is."""
    owner = info["ownership"]
    if not owner:
        return
    if owner["serial"] == volumes.RETIRED_SERIAL:
        raise LungateError("conflict", f"a switch of LUN {lun.number} was interrupted; repeat it, "
                           f"or undo it with 'lungate publish {export.name}'")
    reports = change.peers.each("report", export.addresses).values()
    roles = {entry["role"] for report in reports for entry in report["luns"].values()
             if entry["serial"] == lun.serial}
    if owner["held"] and not roles & {"claiming", "owner", "yielding"}:
        raise LungateError("in-use", f"{owner['owner']} has not released LUN {lun.number}, and "
                           f"does not answer; run 'lungate takeover {export.name}' first")


def warn_if_unreleased(change: Transaction, export: Export, lun: Lun) -> None:
    """For a LUN that has turned read-only. Its owner may have lost the storage meanwhile."""
    # The change stands, whether or not the volume can be looked at.
    with suppress(LungateError):
        owner = volumes.inspect(change, export, lun)["ownership"]
        if owner and owner["held"]:
            change.outcome.warnings.append(
                f"{owner['owner']} has not released LUN {lun.number}, so its volume cannot be "
                "copied. If that gateway is not behind, make the LUN writable again, wait until "
                "'lungate status' shows an owner, and repeat this")


def pending(change: Transaction, export: Export) -> list[tuple[Lun, Lun]]:
    """The switches that `export` asks for, less those that some gateway has merely missed."""
    return [(old, new) for baseline in change.baselines
            for old, new in changes.switches(baseline, export)
            if not _has_taken_place(change, export, old, new)]


def _has_taken_place(change: Transaction, export: Export, old: Lun, new: Lun) -> bool:
    if not any(lun.wwid == new.wwid and changes.same_volume(lun.volume, new.volume)
               for baseline in change.baselines for lun in baseline.luns):
        return False
    try:
        return volumes.Record.of(volumes.inspect(change, export, old), old).is_left
    except LungateError:
        # prepare() reports that.
        return False


def prepare(change: Transaction, export: Export, switches: list[tuple[Lun, Lun]], *,
            compare: bool) -> None:
    """All that precedes the commit of `export`. A refusal puts the old volumes back in service."""
    for old, new in switches:
        if volumes.is_read_only(change, export, new):
            raise LungateError("unsupported", f"{new.volume} is read-only, so the switch cannot be "
                               "recorded there; switch to a writable address first, or remove LUN "
                               f"{new.number} and add another")
        if volumes.is_read_only(change, export, old):
            _require_all_reached(change, export, old, "nothing can stop a read-only LUN")
        require_idle(change, export, old)
    hold = volumes.new_hold(change, export)
    undo = ExitStack()
    try:
        for old, new in switches:
            _leave(change, export, old, new, hold, compare, undo)
        # A host may have logged in during a long comparison.
        change.check(export)
        for _, new in switches:
            volumes.require(change, export, new, changes.to_text(hold), force=True)
            if not _is_held(change, export, new, hold):
                raise LungateError("unsupported", f"the switch cannot be recorded in {new.volume}; "
                                   "use a file system with extended attributes")
    # Not after an interruption, when a program may still be at work on a volume.
    except LungateError:
        undo.close()
        raise


def _leave(change: Transaction, export: Export, old: Lun, new: Lun, hold: dict[str, int],
           compare: bool, undo: ExitStack) -> None:
    try:
        record, held = _hold(change, export, old, hold, undo)
    except LungateError as error:
        if error.kind in ("conflict", "exists"):
            raise
        if compare:
            raise LungateError(error.kind, f"{error}. If that volume is gone for good, add "
                               "--no-compare") from None
        _require_all_reached(change, export, old, f"it cannot be retired: {error}")
        return
    # Another list of servers, say, names the same volume.
    if _is_held(change, export, new, hold):
        return
    try:
        if held:
            change.progress(f"Retiring {old.volume}")
            volumes.retire(change, export, old, record.with_hold(hold))
        if compare:
            change.progress(f"Comparing {old.volume} with {new.volume}")
            change.volume(export, "compare", old.volume, new.volume, anywhere=True,
                          options=[f"--size={old.size}"])
    except LungateError as error:
        message = str(error).replace("add --confirm", "add --force")
        if error.kind == "mismatch":
            message += (f". LUN {old.number} keeps its volume; copy it again, or add --no-compare "
                        "to give hosts the other data")
        if record.stops_all:
            command = f"lungate publish {export.name}{' --force' if record.is_left else ''}"
            message += (f". It stays out of service until a switch succeeds, or '{command}' is run "
                        "on a file with the old volume")
        raise LungateError(error.kind, message) from None


def _hold(change: Transaction, export: Export, old: Lun, hold: dict[str, int],
          undo: ExitStack) -> tuple[volumes.Record, bool]:
    """Returns the record that it found, and whether the volume has a record to retire now."""
    info = volumes.inspect(change, export, old)
    record = volumes.Record.of(info, old)
    writable = volumes.without_readonly(old)
    if volumes.is_read_only(change, export, old):
        serials = {found["serial"] for found in (info["ownership"], info.get("export")) if found}
        if old.serial not in serials or volumes.is_read_only(change, export, writable):
            return record, False
    record.require_understood(change, old)
    text = record.with_hold(hold)
    if record.retired:
        # Waiting for the owner comes later, where a failure does not suggest a lost volume.
        volumes.retire(change, export, old, text, record_only=True)
    else:
        volumes.require(change, export, writable, text, force=record.stops_all)
    # A refusal must not revive a volume that an earlier command has stopped.
    if not record.stops_all:
        undo.callback(_put_back, change, export, writable, record)
    # A file without extended attributes forgets it. Its one gateway is at hand.
    return record, _is_held(change, export, old, hold)


def _is_held(change: Transaction, export: Export, lun: Lun, hold: dict[str, int]) -> bool:
    holds = volumes.Record.of(volumes.inspect(change, export, lun), lun).holds
    return holds.items() >= hold.items()


def _require_all_reached(change: Transaction, export: Export, old: Lun, why: str) -> None:
    """Where the volume cannot stop the gateways, each one has to be told."""
    if (absent := change.absent(export)) and not change.force:
        raise LungateError("unreachable", f"{', '.join(absent)} cannot be reached, and may go on "
                           f"serving {old.volume} ({why}); add --force if it is off, and will "
                           "catch up before hosts reach it")


def _put_back(change: Transaction, export: Export, old: Lun, record: volumes.Record) -> None:
    try:
        volumes.require(change, export, old, changes.to_text(record.required), force=True)
    except LungateError as error:
        raise LungateError(error.kind, f"the switch failed, and LUN {old.number} is out of "
                           f"service until 'lungate publish {export.name}': {error}") from None
