"""What a change asks of one LUN's volume: who else uses it, and its export record."""

from __future__ import annotations

import secrets
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from lungate import changes
from lungate.errors import LungateError
from lungate.model import Export, Lun

if TYPE_CHECKING:
    from lungate.transaction import Transaction

# In the ownership record of a volume that a LUN has left for another.
RETIRED_SERIAL = "(retired)"
_HOLD = "switch-"
# Stands beside the hold on a volume that its LUN had left already.
_LEFT = _HOLD + "done"


def locate(change: Transaction, export: Export, volume: str) -> tuple[str, bool]:
    """A volume's address without its options, and whether it is read-only."""
    report = change.volume(export, "address", volume)
    return report["location"], report["readonly"]


def is_read_only(change: Transaction, export: Export, lun: Lun) -> bool:
    return locate(change, export, lun.volume)[1]


def users_of(change: Transaction, export: Export, location: str, but: Lun, *,
             writers_only: bool = False) -> list[str]:
    """The exports with another LUN on this volume. Few addresses get as far as being parsed."""
    wanted = [(location, False)] if writers_only else [(location, False), (location, True)]
    return [other.name for other in (export, *change.others()) for lun in other.luns
            if lun.serial != but.serial and location in lun.volume
            and locate(change, export, lun.volume) in wanted]


def release(change: Transaction, export: Export, lun: Lun, *, purge: bool = False) -> None:
    """Frees the volume of a LUN that is gone, unless another LUN has it by now."""
    location, readonly = locate(change, export, lun.volume)
    if readonly or users_of(change, export, location, lun, writers_only=True):
        return
    change.progress(f"{'Deleting' if purge else 'Releasing'} {location}")
    try:
        owner = inspect(change, export, lun)["ownership"]
        if owner and owner["serial"] not in ("", lun.serial, RETIRED_SERIAL):
            return
        change.volume(export, "disown", lun.volume, options=["--confirm"], anywhere=True)
        if purge:
            change.volume(export, "delete", lun.volume, anywhere=True)
    except LungateError as error:
        if error.kind != "not-found":
            raise LungateError(error.kind, f"{export.name} no longer serves LUN {lun.number}, but "
                               f"{error}") from None


def inspect(change: Transaction, export: Export, lun: Lun) -> dict[str, Any]:
    return change.volume(export, "info", lun.volume, anywhere=True)


def require(change: Transaction, export: Export, lun: Lun, text: str, *, force: bool) -> None:
    """From now on, only a gateway that has these changes serves the volume as this LUN."""
    change.volume(export, "require", lun.volume, anywhere=True, options=[
        f"--serial={lun.serial}", f"--changes={text}", *(["--force"] if force else [])])


def retire(change: Transaction, export: Export, lun: Lun, text: str, *,
           record_only: bool = False) -> None:
    """From now on no gateway writes to the volume. Its record keeps these changes."""
    options = [f"--serial={lun.serial}", f"--changes={text}"]
    if change.force:
        options.append("--confirm")
    # A read-only LUN never gives up its shared lock, which keeps writers out meanwhile.
    if record_only or is_read_only(change, export, lun):
        options.append("--record-only")
    change.volume(export, "retire", without_readonly(lun).volume, anywhere=True, options=options)


def without_readonly(lun: Lun) -> Lun:
    return replace(lun, volume=";".join(
        part for part in lun.volume.split(";") if part != "readonly"))


def new_hold(change: Transaction, export: Export) -> dict[str, int]:
    """A change that no gateway has, which keeps a volume out of service during a switch.

    It names the gateway that gets the switch's file first, and so knows whether it took place.
    """
    return {_HOLD + changes.author_token(change.author(export)): secrets.randbelow(1 << 32) + 1}


@dataclass(frozen=True)
class Record:
    """A volume's export record, as it concerns one LUN."""

    required: dict[str, int]
    holds: dict[str, int]
    retired: bool

    @classmethod
    def of(cls, info: dict[str, Any], lun: Lun) -> Record:
        record = info.get("export")
        if not record or record["serial"] != lun.serial:
            return cls({}, {}, False)
        entries = changes.parse(record["changes"])
        holds = {author: value for author, value in entries.items() if author.startswith(_HOLD)}
        return cls({author: entries[author] for author in entries.keys() - holds.keys()}, holds,
                   record["retired"])

    @property
    def stops_all(self) -> bool:
        return self.retired or bool(self.holds)

    @property
    def is_left(self) -> bool:
        """The switch has taken place, so another volume may have newer data."""
        return self.retired and (not self.holds or _LEFT in self.holds)

    def with_hold(self, hold: dict[str, int]) -> str:
        """The changes to require during a switch."""
        return changes.to_text(self.required | hold | ({_LEFT: 1} if self.is_left else {}))

    def require_understood(self, change: Transaction, lun: Lun) -> None:
        """Fails if the record comes from a change that the gateways at hand know nothing of."""
        known = dict(sorted(entry for version in change.versions
                            for entry in changes.parse(changes.of(version)).items()))
        witnesses = {_HOLD + changes.author_token(address) for address in change.holders}
        if change.takes_over:
            return
        if not self.holds.keys() <= witnesses or self.is_left:
            news = f"LUN {lun.number} may have left {lun.volume} for a volume with newer data"
        elif any(known.get(author, 0) < needed for author, needed in self.required.items()):
            news = f"{lun.volume} has seen a change to {change.name} that this file lacks"
        else:
            return
        raise LungateError("conflict", f"{news}; bring back the gateway that has the newer file, "
                           "or if it is off for good, correct this one and run "
                           f"'lungate publish {change.name} --force'")
