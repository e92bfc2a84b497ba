"""Stopping the gateways that have missed a change which takes something away.

They cannot be told, so the volumes tell them: see "When a gateway is down" in docs/exports.md.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from lungate import FIRST_RELEASE, changes, volumes
from lungate.errors import LungateError
from lungate.model import Export, Lun

if TYPE_CHECKING:
    from lungate.transaction import Transaction


def finish_withdrawal(change: Transaction, export: Export, earlier: list[Export], *,
                      must_release: bool) -> bool:
    """For once the others have applied `export`. Returns whether nothing is left for a repeat."""
    for lun in export.luns:
        for old in _forms(lun, earlier):
            if not changes.same_volume(old.volume, lun.volume):
                _mark_as_left(change, export, old)
    absent = change.absent(export, *earlier)
    serials = {lun.serial for lun in export.luns}
    removed = {lun.serial: lun for old in earlier for lun in old.luns if lun.serial not in serials}
    done = [stop_outdated(change, export, lun, earlier, absent)
            for lun in (*removed.values(), *export.luns)]
    if absent and all(done) and not export.deleted:
        change.outcome.warnings.append(f"{', '.join(absent)} serves no writable LUN of "
                                       f"{export.name} until it has caught up, unless its daemon "
                                       f"is release {FIRST_RELEASE}")
    for lun in removed.values():
        if absent:
            change.outcome.warnings.append(f"once every gateway has caught up, 'lungate-volume "
                                           f"disown' frees {lun.volume} for another export")
            continue
        try:
            volumes.release(change, export, lun)
        except LungateError as error:
            # A store that is gone for good must not fail every later change.
            if must_release:
                raise
            change.outcome.warnings.append(f"{error}; 'lungate-volume disown' frees that volume")
    return all(done) or not (absent or change.outcome.errors)


def _mark_as_left(change: Transaction, export: Export, old: Lun) -> None:
    """Takes the hold out of a retired volume, so that only `publish --force` can revive it."""
    try:
        record = volumes.Record.of(volumes.inspect(change, export, old), old)
    except LungateError:
        # It was gone already, or the switch would have been refused.
        return
    if record.retired and record.holds:
        volumes.retire(change, export, old, changes.to_text(record.required))


def stop_outdated(change: Transaction, export: Export, lun: Lun, earlier: list[Export],
                  absent: dict[str, str]) -> bool:
    """Writes one volume's record. A failure goes into the outcome, and gives False."""
    outcome = change.outcome
    is_gone = export.deleted or lun not in export.luns
    try:
        if not (writable := _as_writable(change, export, lun, earlier)):
            for address, reason in absent.items():
                outcome.behind[address] = (f"{outcome.behind.get(address, reason)}; LUN "
                                           f"{lun.number} is read-only, so nothing stops it "
                                           "serving that as before")
        elif not is_gone:
            _require(change, export, writable, earlier, absent)
        elif not volumes.users_of(change, export, volumes.locate(change, export, lun.volume)[0],
                                  lun, writers_only=True):
            _require(change, export, writable, [], absent)
    except _StillStopped as error:
        if absent or not is_gone:
            outcome.errors.append(f"LUN {lun.number} is out of service here: {error}")
        return False
    except LungateError as error:
        # A volume that is missing, or another LUN's, is lost to this one already.
        if is_gone and error.kind in ("not-found", "in-use"):
            return True
        if absent:
            outcome.behind = absent | outcome.behind
            outcome.errors.append(f"{', '.join(absent)} may go on serving LUN {lun.number} as "
                                  f"before; run this again. {error}")
        elif not is_gone and _has_moved(lun, earlier):
            outcome.errors.append(f"LUN {lun.number} is out of service; run this again. {error}")
        return False
    return True


class _StillStopped(LungateError):
    """The record keeps out the gateways that have this change too, and has to stay."""


def _forms(lun: Lun, earlier: list[Export]) -> list[Lun]:
    return [old for export in earlier for old in export.luns if old.wwid == lun.wwid]


def _has_moved(lun: Lun, earlier: list[Export]) -> bool:
    return any(not changes.same_volume(old.volume, lun.volume) for old in _forms(lun, earlier))


def _as_writable(change: Transaction, export: Export, lun: Lun,
                 earlier: list[Export]) -> Lun | None:
    """A LUN that has just become read-only still has its old address to write the record with."""
    return next((form for form in (lun, *_forms(lun, earlier))
                 if form.serial == lun.serial and changes.same_volume(form.volume, lun.volume)
                 and not volumes.is_read_only(change, export, form)), None)


def _require(change: Transaction, export: Export, lun: Lun, earlier: list[Export],
             absent: dict[str, str]) -> None:
    try:
        volumes.require(change, export, lun, changes.of(export), force=False)
        return
    except LungateError as error:
        if error.kind != "exists":
            raise
    record = volumes.Record.of(volumes.inspect(change, export, lun), lun)
    try:
        record.require_understood(change, lun)
    except LungateError as error:
        raise _StillStopped(error.kind, str(error)) from None
    for old in _forms(lun, earlier) if absent and not change.force else ():
        if not changes.same_volume(old.volume, lun.volume) and _may_be_served(change, export, old):
            raise _StillStopped("behind", f"{', '.join(absent)} may still serve {old.volume}; run "
                                "this again once it has caught up, or add --force if it is off")
    volumes.require(change, export, lun, changes.of(export), force=True)


def _may_be_served(change: Transaction, export: Export, lun: Lun) -> bool:
    try:
        return (volumes.is_read_only(change, export, lun)
                or not volumes.Record.of(volumes.inspect(change, export, lun), lun).stops_all)
    except LungateError:
        return True
