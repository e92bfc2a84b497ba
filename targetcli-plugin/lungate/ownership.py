"""Moving LUNs between gateways: `drain` and `takeover`, for the gateway that they run on."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from lungate.errors import LungateError, invalid
from lungate.exports import Exports
from lungate.model import Export
from lungate.node import Node
from lungate.peers import Site
from lungate.status import survey

PATIENCE = 120


def _own_address(node: Node, export: Export) -> str | None:
    return next((address for address in export.addresses if address in node.addresses), None)


def _wait(site: Site, what: str, obstacles: Callable[[], list[str]], patience: float) -> None:
    deadline = time.monotonic() + patience
    told = None
    while left := obstacles():
        if time.monotonic() > deadline:
            raise LungateError("failed", "\n  ".join([f"still waiting {what}:", *left]))
        if len(left) != told:
            site.progress(f"Waiting {what}: {len(left)} to go")
            told = len(left)
        time.sleep(0.5)


def _stranded(export: dict[str, Any], own: str, gateways: dict[str, Any]) -> list[str]:
    """What would lose its disk if this gateway went."""
    found = []
    for lun in export["luns"]:
        others = {address for address, path in lun["paths"].items()
                  if address != own and path["state"] == "ready"
                  and not gateways[address]["drained"]}
        if not others:
            found.append(f"{export['name']}: no other gateway is ready for LUN {lun['number']}")
        found += [f"{export['name']}: {host} has no other path to LUN {lun['number']}"
                  for host, addresses in export["logins"].items()
                  if others and own in addresses and others.isdisjoint(addresses)]
    return found


def drain(site: Site, *, force: bool = False, patience: float = PATIENCE) -> list[str]:
    """Returns once this gateway owns no LUN that another can serve. Returns the exports left."""
    with survey(site) as asked:
        node, picture = asked.peers.node, asked.take()
        own = {export.name: address for export in asked.exports
               if (address := _own_address(node, export))}
        shared = [export for export in asked.exports
                  if export.name in own and len(export.gateways) > 1]
    names = {export.name for export in shared}
    stranded = [text for export in picture["exports"] if export["name"] in names
                for text in _stranded(export, own[export["name"]], picture["gateways"])]
    if stranded and not force:
        raise LungateError("in-use", "\n  ".join(
            ["hosts would lose their disks; add --force to drain all the same:", *stranded]))
    node.set_drained(True)
    backstores = {export.backstore(lun) for export in shared for lun in export.luns}
    _wait(site, "for LUNs to be handed over", lambda: [
        f"{name} is {lun['role']}" for name, lun in node.report()["luns"].items()
        if name in backstores and (not lun["drained"]
                                   or lun["role"] in ("owner", "yielding", "claiming"))], patience)
    return sorted(own.keys() - names)


def end_drain(site: Site) -> None:
    site.new_node().set_drained(False)


def take_over(site: Site, name: str, *, lun: int | None = None, confirmed: bool = False,
              patience: float = PATIENCE) -> None:
    """`confirmed` vouches that the old owner is off, where the engine cannot fence it."""
    node, export = site.new_node(), Exports(site).get(name)
    if not _own_address(node, export):
        raise invalid(f"run this on the gateway that is to own it: {', '.join(export.addresses)}")
    if node.report()["drained"]:
        raise invalid("this gateway is drained; run 'lungate drain --end' first")
    backstores = [export.backstore(each)
                  for each in (export.luns if lun is None else [export.lun(lun)])]
    for backstore in backstores:
        node.take_over(backstore, confirmed)

    def unowned() -> list[str]:
        luns = node.report()["luns"]
        entries = {name: luns.get(name, {"role": "missing", "trouble": ""}) for name in backstores}
        return [f"{name} is {entry['role']}. {entry['trouble']}".strip()
                for name, entry in entries.items() if entry["role"] not in ("owner", "reader")]

    _wait(site, "to own LUNs", unowned, patience)
