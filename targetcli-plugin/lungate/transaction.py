"""One change to one export: lock its gateways, find the newest file, and hand out the next."""

from __future__ import annotations

import secrets
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from lungate import FIRST_RELEASE, changes, cutoff, exportfile
from lungate.errors import LungateError
from lungate.model import Export, validate
from lungate.peers import Peers, Site
from lungate.programs import require_success
from lungate.store import (NOTES, PUBLISHED, TRIAL, WITHDRAWN, is_later_command, newest,
                           require_live, require_published_volumes)

# What lungate-volume would say on any other gateway too.
_VERDICTS = ("exists", "in-use", "mismatch")
# For the ledger, and for the last block of each file.
_SPARE_BYTES = 64 << 10


@dataclass
class Outcome:
    """What a change came to. It stands even if some gateways are behind."""

    export: Export | None = None
    changes: dict[str, list[str]] = field(default_factory=dict)
    behind: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def add_applied(self, address: str, applied: dict[str, list[str]]) -> None:
        self.changes.setdefault(address, []).extend(applied["changes"])
        if applied["errors"]:
            self.behind[address] = "; ".join(applied["errors"])


class Transaction:
    """`current` is the export as it stands, which may be deleted, or None if there never was one.

    With `overrule`, that is this machine's file, whatever the others hold. With `force`, the user
    vouches that the gateways which are behind are off.
    """

    def __init__(self, site: Site, name: str, also: Iterable[str] = (), *,
                 overrule: bool = False, force: bool = False) -> None:
        self.name = name
        self.force = force
        # Whether this machine's file overrules even one that the volumes know to be newer.
        self.takes_over = overrule and force
        self.node = site.new_node()
        self.progress = site.progress
        self.outcome = Outcome()
        self.current = self.node.store.load(name)
        self._site = site
        self._addresses = {*also, *(self.current.addresses if self.current else ())}
        self._overrule = overrule
        self._copies: dict[str, Export] = {}
        self._published: list[Export] = []
        self._withdrawn: dict[str, Export] = {}
        self._author: str | None = None

    def __enter__(self) -> "Transaction":
        while True:
            with ExitStack() as stack:
                self.peers = stack.enter_context(Peers(self._site, self.node, self._addresses))
                self.peers.lock()
                self._read_copies()
                # A newer file may name gateways that ours did not.
                named = {address for export in (*self.copies, *self.baselines)
                         for address in export.addresses
                         if self._overrule or export == self.current}
                if self._addresses >= named:
                    stack.pop_all()
                    return self
                self._addresses |= named

    def __exit__(self, *exception: object) -> None:
        self.peers.__exit__()

    def _read_copies(self) -> None:
        store = self.node.store
        held = self.peers.each("read", names=[self.name, *(self.name + note for note in NOTES)])
        self._copies = {}
        for address, texts in held.items():
            try:
                if self.name in texts:
                    self._copies[address] = store.parse(self.name, texts[self.name], address)
            except LungateError:
                if not self._overrule or address == self.peers.here:
                    raise
        self.current = self._copies.get(self.peers.here) if self._overrule else newest(self._copies)

        self._published, self._withdrawn = [], {}
        for address, texts in held.items():
            if withdrawn := store.parse_note(self.name, texts.get(self.name + WITHDRAWN)):
                self._withdrawn[address] = withdrawn
            if address not in self._copies:
                continue
            note = store.parse_note(self.name, texts.get(self.name + PUBLISHED))
            if note:
                self._published.append(note)
            # A file from an editor has no note. After a switch by the first release, the note
            # names the new volume though the old one was never retired.
            if not note or self._overrule:
                served = self._as_served(address, note or self._copies[address])
                if not note or changes.switches(served, note):
                    self._published.append(served)
        if self.current and not self._overrule:
            for published in self.baselines:
                require_published_volumes(self.current, published)

    def _as_served(self, address: str, export: Export) -> Export:
        """`export`, with the volumes that this gateway's daemon has."""
        report = self.peers.each("report", [address]).get(address, {"luns": {}})
        served = {entry["serial"]: entry["address"] for entry in report["luns"].values()}
        return replace(export, luns=tuple(replace(lun, volume=served.get(lun.serial, lun.volume))
                                          for lun in export.luns))

    @property
    def export(self) -> Export:
        return require_live(self.name, self.current)

    @property
    def copies(self) -> list[Export]:
        return list(self._copies.values())

    @property
    def holders(self) -> list[str]:
        """The machines at hand that have the file."""
        return list(self._copies)

    @property
    def versions(self) -> list[Export]:
        """Their files, and what those were before any edit."""
        return [*self.copies, *self._published]

    @property
    def baselines(self) -> list[Export]:
        """What a change is a change from: one version, or several after a conflict."""
        versions = [*self._published, *(
            copy for copy in self.copies
            if all(is_later_command(copy, published) for published in self._published))]
        found: list[Export] = []
        for version in versions:
            if not (version.deleted or version in found
                    or any(other.supersedes(version) for other in versions)):
                found.append(version)
        return found

    @property
    def withdrawn(self) -> list[Export]:
        """The versions from which an unfinished change has taken something."""
        return list(self._withdrawn.values())

    def absent(self, *exports: Export) -> dict[str, str]:
        """Their gateways that cannot be reached or have failed to apply a commit, and why."""
        addresses = {address for export in (*exports, *self.baselines)
                     for address in export.addresses}
        return self.outcome.behind | {address: reason for address, reason in self.peers.lost.items()
                                      if address in addresses}

    def author(self, export: Export) -> str:
        """The gateway that gets the next file first. It stays the same through a switch."""
        if not self._author:
            known = {address for version in self.versions for address in version.changed_on}
            candidates = export.addresses
            if len(known) >= changes.MAX_AUTHORS:
                candidates = [address for address in candidates if address in known] or candidates
            able = (address for address in self.peers.among(candidates)
                    if self._has_room(address, export))
            self._author = next(able, None) or self.first_of(candidates)
        return self.first_of([self._author])

    def _has_room(self, address: str, export: Export) -> bool:
        """An author with a full disk would keep the change from all the others."""
        # The file and its two notes. Random, so that a leftover trial cannot stand in for it.
        size = 3 * len(exportfile.dump(export)) + _SPARE_BYTES
        try:
            self.peers.call(address, "write", name=self.name + TRIAL,
                            text=secrets.token_hex(size // 2))
            self.peers.call(address, "remove", name=self.name + TRIAL)
        except LungateError:
            return False
        return True

    def others(self) -> list[Export]:
        """The other exports that this machine knows."""
        return [export for export in self.node.store.load_all()[0].values()
                if export.name != self.name and not export.deleted]

    def first_of(self, addresses: Iterable[str]) -> str:
        if reached := self.peers.among(addresses):
            return reached[0]
        raise LungateError("unreachable", "; ".join(
            f"{address} {reason}" for address, reason in self.peers.lost.items()))

    def volume(self, export: Export, command: str, *operands: str, options: Iterable[str] = (),
               anywhere: bool = False) -> dict[str, Any]:
        """Runs lungate-volume on a gateway, since this machine may not reach the storage.

        With `anywhere`, each gateway is tried in turn. The command must be safe to repeat.
        """
        reached = self.peers.among(export.addresses) or [self.first_of(export.addresses)]
        upgraded = [address for address in reached
                    if self.peers.identities[address]["version"] != FIRST_RELEASE] or reached
        errors = []
        for address in upgraded if anywhere else upgraded[:1]:
            try:
                return require_success(self.peers.call(address, "volume", command=command,
                                                       operands=list(operands),
                                                       options=list(options)))
            except LungateError as error:
                if error.kind in _VERDICTS:
                    raise
                errors.append(error)
        raise errors[0]

    def logins(self, export: Export) -> dict[str, list[str]]:
        """The hosts on each gateway."""
        return self.peers.each("logins", export.addresses, iqn=export.iqn)

    def require_logged_out(self, export: Export, advice: str = "") -> None:
        if hosts := {host for hosts in self.logins(export).values() for host in hosts}:
            raise LungateError("in-use", f"{export.name} is in use by {', '.join(sorted(hosts))}; "
                               f"log out first{advice}")

    def commit(self, export: Export, *, cut_off: bool = False,
               must_release: bool = False) -> Outcome:
        """An export that is unchanged keeps its generation, and is still handed out and applied.

        If it takes something away, or with `cut_off`, a gateway that lacks it stops serving.
        With `must_release`, it is an error if a removed LUN's volume cannot be freed.
        """
        export = self.check(export)
        is_new = not self.current or (self.current.deleted and not export.deleted)
        earlier = [old for old in ([] if is_new else [*self.baselines, *self.withdrawn])
                   if changes.takes_away(old, export)]
        if earlier:
            self._note_withdrawn(earlier[0])
        self.outcome.behind, self.outcome.errors = {}, []
        self._hand_out(export)
        self._apply(export)
        if (earlier or cut_off) and not cutoff.finish_withdrawal(self, export, earlier,
                                                                 must_release=must_release):
            return self.outcome
        self._ask_each("remove", self._withdrawn, name=self.name + WITHDRAWN)
        self._withdrawn = {}
        return self.outcome

    def check(self, export: Export) -> Export:
        """Refuses what `commit` would, and returns what it would write."""
        validate(export)
        author = self.author(export)
        if self.takes_over or export != self.current or any(
                version != export and not export.supersedes(version) for version in self.versions):
            export = self._next_generation(export, author)
        text = exportfile.dump(export)
        # No gateway is given a file that it would refuse.
        self.node.store.parse(self.name, text)
        # Nor one that it cannot apply under its hosts, who would then lose the LUN.
        if not export.deleted and any(changes.replaces_backstore(old, export)
                                      for old in self.baselines):
            busy = [address for address, hosts in self.logins(export).items() if hosts]
            trials = self.peers.each("apply", busy, names=[self.name], dry_run=True,
                                     assumed={self.name: text})
            if any(trial["errors"] for trial in trials.values()):
                self.require_logged_out(export)
        return export

    def _note_withdrawn(self, old: Export) -> None:
        """Lets a repeat finish the change, though the file no longer shows what it took away."""
        text = exportfile.dump(old)
        for address in self.peers.among(self.peers.links.keys() - self._withdrawn.keys()):
            # One machine's trouble must not hold up a withdrawal on the others.
            with suppress(LungateError):
                self.peers.call(address, "write", name=self.name + WITHDRAWN, text=text)
                self._withdrawn[address] = old

    def _hand_out(self, export: Export) -> None:
        text = exportfile.dump(export)
        # The author has it first, so that it never gives the same generation to another change.
        self.peers.call(self.author(export), "write", name=self.name, text=text)
        self.current = self.outcome.export = export
        written = self._ask_each("write", self.peers.links, name=self.name, text=text)
        # For old volumes too: the commit that first named one may have been killed just here.
        self._ask_each("note_exported", written, addresses=[lun.volume for lun in export.luns])
        self._copies = dict.fromkeys(written, export)
        self._published = [export]

    def _ask_each(self, method: str, only: Iterable[str], /, **arguments: Any) -> dict[str, Any]:
        """A machine that fails is behind, and does not keep the change from the others."""
        answers, failures = self.peers.try_each(method, only, **arguments)
        for address, error in failures.items():
            self.outcome.behind.setdefault(address, str(error).removeprefix(f"{address}: "))
        return answers

    def _apply(self, export: Export) -> None:
        concerned = self.peers.among(self._addresses & self._copies.keys())
        self.progress(f"Configuring {', '.join(concerned)}")
        for address, applied in self._ask_each("apply", concerned, names=[self.name]).items():
            self.outcome.add_applied(address, applied)
        self.outcome.behind |= {address: reason for address, reason in self.peers.lost.items()
                                if address in export.addresses}

    def require_none_behind(self) -> None:
        if behind := self.peers.lost | self.outcome.behind:
            raise LungateError("behind", "; ".join(
                f"{address} is behind: {reason}" for address, reason in behind.items()))

    def forget(self) -> None:
        """Removes a finished deletion's tombstone, unless a gateway could revive the export."""
        self.require_none_behind()
        if self.current and self.current.deleted and not self.current.former_gateways:
            # The note goes first, since only the file leads a repeat back here.
            with suppress(LungateError):
                self.peers.each("remove", name=self.name + PUBLISHED)
            self.peers.each("remove", name=self.name)

    def _next_generation(self, export: Export, author: str) -> Export:
        earlier = [export, *self.versions]
        generation = max(copy.generation for copy in earlier) + 1
        changed_on = dict(sorted(entry for copy in earlier for entry in copy.changed_on.items()))
        former = {address for copy in earlier
                  for address in (*copy.addresses, *copy.former_gateways)}
        return replace(
            export, generation=generation, changed_on=changed_on | {author: generation},
            former_gateways=tuple(sorted(former.difference(export.addresses))),
            last_tag=max(export.last_tag, *(gateway.tag for gateway in export.gateways)))
