"""One change to one export: lock its gateways, find the newest file, and hand out the next."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from lungate import exportfile
from lungate.errors import LungateError
from lungate.model import Export, validate
from lungate.peers import Peers, Site
from lungate.programs import require_success
from lungate.store import newest, require_live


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

    With `overrule`, that is this machine's file, whatever the others hold.
    """

    def __init__(self, site: Site, name: str, also: Iterable[str] = (), *,
                 overrule: bool = False) -> None:
        self.name = name
        self.node = site.new_node()
        self.progress = site.progress
        self.outcome = Outcome()
        self.current = self.node.store.load(name)
        self._site = site
        self._addresses = {*also, *(self.current.addresses if self.current else ())}
        self._overrule = overrule
        self._copies: dict[str, Export] = {}

    def __enter__(self) -> "Transaction":
        while True:
            with ExitStack() as stack:
                self.peers = stack.enter_context(Peers(self._site, self.node, self._addresses))
                self.peers.lock()
                self._read_copies()
                # A newer file may name gateways that ours did not.
                named = {address for export in self._copies.values()
                         for address in export.addresses
                         if self._overrule or export == self.current}
                if self._addresses >= named:
                    stack.pop_all()
                    return self
                self._addresses |= named

    def __exit__(self, *exception: object) -> None:
        self.peers.__exit__()

    def _read_copies(self) -> None:
        self._copies = {}
        for address, texts in self.peers.each("read", names=[self.name]).items():
            try:
                if texts:
                    self._copies[address] = self.node.store.parse(self.name, texts[self.name],
                                                                  address)
            except LungateError:
                if not self._overrule or address == self.peers.here:
                    raise
        self.current = self._copies.get(self.peers.here) if self._overrule else newest(self._copies)

    @property
    def export(self) -> Export:
        return require_live(self.name, self.current)

    @property
    def copies(self) -> list[Export]:
        return list(self._copies.values())

    def others(self) -> list[Export]:
        """The other exports that this machine knows."""
        return [export for export in self.node.store.load_all()[0].values()
                if export.name != self.name and not export.deleted]

    def first_of(self, addresses: Iterable[str]) -> str:
        if reached := self.peers.among(addresses):
            return reached[0]
        raise LungateError("unreachable", "; ".join(
            f"{address} {reason}" for address, reason in self.peers.lost.items()))

    def volume(self, export: Export, command: str, *operands: str,
               options: Iterable[str] = ()) -> dict[str, Any]:
        """Runs lungate-volume on a gateway, since this machine may not reach the storage."""
        return require_success(self.peers.call(self.first_of(export.addresses), "volume",
                                               command=command, operands=list(operands),
                                               options=list(options)))

    def logins(self, export: Export) -> dict[str, list[str]]:
        """The hosts on each gateway."""
        return self.peers.each("logins", export.addresses, iqn=export.iqn)

    def require_logged_out(self, export: Export, advice: str = "") -> None:
        if hosts := {host for hosts in self.logins(export).values() for host in hosts}:
            raise LungateError("in-use", f"{export.name} is in use by {', '.join(sorted(hosts))}; "
                               f"log out first{advice}")

    def commit(self, export: Export) -> Outcome:
        """An export that is unchanged keeps its generation, and is still handed out and applied."""
        validate(export)
        author = self.first_of(export.addresses)
        if export != self.current or any(copy != export and not export.supersedes(copy)
                                         for copy in self.copies):
            export = self._next_generation(export, author)
        text = exportfile.dump(export)
        # No gateway is given a file that it would refuse.
        self.node.store.parse(self.name, text)
        # The author has it first, so that it never gives the same generation to another change.
        self.peers.call(author, "write", name=self.name, text=text)
        self.current = self.outcome.export = export
        self.peers.each("write", name=self.name, text=text)
        # For old volumes too: the commit that first named one may have been killed just here.
        self.peers.each("note_exported", addresses=[lun.volume for lun in export.luns])
        self._copies = dict.fromkeys(self.peers.links, export)

        concerned = self.peers.among(self._addresses)
        self.progress(f"Configuring {', '.join(concerned)}")
        self.outcome.behind = {}
        for address, applied in self.peers.each("apply", concerned, names=[self.name]).items():
            self.outcome.add_applied(address, applied)
        self.outcome.behind |= {address: reason for address, reason in self.peers.lost.items()
                                if address in export.addresses}
        return self.outcome

    def require_none_behind(self) -> None:
        if behind := self.peers.lost | self.outcome.behind:
            raise LungateError("behind", "; ".join(
                f"{address} is behind: {reason}" for address, reason in behind.items()))

    def forget(self) -> None:
        """Removes a finished deletion's tombstone, unless a gateway could revive the export."""
        self.require_none_behind()
        if self.current and self.current.deleted and not self.current.former_gateways:
            self.peers.each("remove", name=self.name)

    def _next_generation(self, export: Export, author: str) -> Export:
        earlier = [export, *self.copies]
        generation = max(copy.generation for copy in earlier) + 1
        changed_on = dict(sorted(entry for copy in earlier for entry in copy.changed_on.items()))
        former = {address for copy in earlier
                  for address in (*copy.addresses, *copy.former_gateways)}
        return replace(
            export, generation=generation, changed_on=changed_on | {author: generation},
            former_gateways=tuple(sorted(former.difference(export.addresses))),
            last_tag=max(export.last_tag, *(gateway.tag for gateway in export.gateways)))
