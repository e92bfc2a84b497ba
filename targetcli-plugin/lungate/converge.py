"""Making this machine's LIO match its export files, and leaving the rest of it alone.

A ledger says which targets and backstores are ours. An object enters it before it is made, and
leaves it once it is gone, so nothing is forgotten after a crash or when a file is replaced.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from lungate import configfs, savefile
from lungate.errors import LungateError, invalid
from lungate.files import write_atomically
from lungate.lio import Lio
from lungate.model import Export, Gateway, Login


class Ledger:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._saved = json.loads(path.read_text()) if path.exists() else {}
        # By export: {"iqn": IQN, "backstores": {NAME: SERIAL}}
        self.exports: dict[str, dict[str, Any]] = dict(self._saved.get("exports", {}))
        self.discovery: bool = self._saved.get("discovery", False)

    def save(self) -> None:
        content = {"version": 1, "exports": dict(self.exports), "discovery": self.discovery}
        if content != self._saved:
            write_atomically(self._path, json.dumps(content))
            self._saved = content

    def unsave(self) -> bool:
        """Takes our objects out of targetcli's saved configuration."""
        return savefile.remove(
            {entry["iqn"] for entry in self.exports.values()},
            {serial for entry in self.exports.values() for serial in entry["backstores"].values()})


class Convergence:
    """One run, for which the caller holds the machine's lock unless it is dry."""

    def __init__(self, ledger: Path, local_addresses: Collection[str], dry_run: bool) -> None:
        self._ledger = Ledger(ledger)
        self._addresses = local_addresses
        self._lio = Lio(dry_run=dry_run)

    def run(self, exports: Mapping[str, Export], faults: Mapping[str, str],
            names: Collection[str] | None) -> tuple[list[str], list[str]]:
        """Returns the changes and the errors. One export's trouble does not hold up the others."""
        changes: list[str] = []
        errors: list[str] = []
        known = self._ledger.exports
        duplicates = self._find_duplicates(exports)
        # What goes, goes first: its name or its volume may be wanted by what comes.
        for name in sorted({*known, *exports, *faults},
                           key=lambda name: (name in exports and not exports[name].deleted, name)):
            if names is not None and name not in names:
                continue
            if name in faults:
                errors.append(faults[name])
                continue
            try:
                if name in duplicates:
                    raise invalid(duplicates[name])
                self._converge(name, exports.get(name))
            except LungateError as error:
                errors.append(f"{name}: {error}")
            changes += [f"{name}: {change}" for change in self._lio.changes]
            self._lio.changes.clear()
        try:
            self._converge_discovery(exports, bool(faults))
            if changes:
                self._unsave()
        except LungateError as error:
            errors.append(str(error))
        return changes + self._lio.changes, errors

    def _own_gateway(self, export: Export) -> Gateway | None:
        own = [gateway for gateway in export.gateways if gateway.address in self._addresses]
        if len(own) > 1:
            raise invalid(f"{own[0].address} and {own[1].address} are both this machine")
        return own[0] if own else None

    def _find_duplicates(self, exports: Mapping[str, Export]) -> dict[str, str]:
        """A copied file must not take over the identity of the export that is being served."""
        holders: dict[str, str] = {}
        duplicates = {}
        for name in sorted(exports, key=lambda name: name not in self._ledger.exports):
            export = exports[name]
            for identity in [] if export.deleted else [export.iqn, *(x.wwid for x in export.luns)]:
                if holders.setdefault(identity, name) != name:
                    duplicates[name] = (f"{identity} belongs to {holders[identity]}; every export "
                                        "needs an IQN and serials of its own")
        return duplicates

    def _converge(self, name: str, export: Export | None) -> None:
        entry = self._ledger.exports.get(name)
        own = self._own_gateway(export) if export and not export.deleted else None
        if entry and not (export and own and export.iqn == entry["iqn"]):
            self._require_removable(entry["iqn"], export, bool(own))
            self._retire(name, entry)
            entry = None
        if not export or not own:
            return
        wanted = {export.backstore(lun): lun.serial for lun in export.luns}
        self._require_unclaimed(export, wanted, entry)
        held = entry["backstores"] if entry else {}
        self._record(name, {"iqn": export.iqn, "backstores": held | wanted})
        self._lio.serve(export, own)
        if unwanted := held.keys() - wanted.keys():
            self._unsave()
            for backstore in unwanted:
                self._lio.remove_backstore(backstore)
            self._record(name, {"iqn": export.iqn, "backstores": wanted})

    def _require_removable(self, iqn: str, export: Export | None, is_gateway: bool) -> None:
        """Only a command's decision takes a disk from a host: a slip with a file does not."""
        if export and (export.deleted or set(export.former_gateways) & set(self._addresses)):
            return
        if export and not is_gateway:
            raise LungateError("failed", "this machine has none of the gateways' addresses, "
                               f"{', '.join(export.addresses)}; is its network up?")
        if hosts := configfs.logins(iqn):
            raise LungateError("in-use", f"no file has the target {iqn} any more, but it stays "
                               f"until these log out: {', '.join(hosts)}")

    def _require_unclaimed(self, export: Export, wanted: Mapping[str, str],
                           entry: Mapping[str, Any] | None) -> None:
        for name, serial in wanted.items():
            folder = self._lio.backstores.get(name)
            if (folder and not (entry and name in entry["backstores"])
                    and configfs.serial(folder) != serial):
                raise LungateError("exists", f"the backstore {name} is not Lungate's")
        for group in [] if entry else configfs.portal_groups(export.iqn).values():
            for lun in configfs.entries(f"{group}/lun"):
                if configfs.linked_name(f"{group}/lun/{lun}") not in wanted:
                    raise LungateError("exists", f"the target {export.iqn} is not Lungate's; see "
                                       "'lungate import'")

    def _retire(self, name: str, entry: Mapping[str, Any]) -> None:
        self._unsave()
        self._lio.remove_target(entry["iqn"])
        for backstore in entry["backstores"]:
            self._lio.remove_backstore(backstore)
        self._record(name, None)

    def _unsave(self) -> None:
        if not self._lio.dry_run:
            self._ledger.unsave()

    def _record(self, name: str, entry: dict[str, Any] | None) -> None:
        if entry == self._ledger.exports.get(name):
            return
        if entry:
            self._ledger.exports[name] = entry
        else:
            del self._ledger.exports[name]
        if not self._lio.dry_run:
            self._ledger.save()

    def _converge_discovery(self, exports: Mapping[str, Export], some_unread: bool) -> None:
        """LIO has one discovery login for the whole machine."""
        logins = {export.discovery: name for name, export in exports.items()
                  if export.discovery.chap and name in self._ledger.exports}
        if len(logins) > 1:
            raise invalid(f"{' and '.join(logins.values())} differ in their discovery secrets, "
                          "and a gateway has only one")
        if logins or (self._ledger.discovery and not some_unread):
            self._lio.set_discovery(next(iter(logins), Login()))
            self._ledger.discovery = bool(logins)
            if not self._lio.dry_run:
                self._ledger.save()
