"""`apply`: trade newer files with the other gateways, and make LIO match them."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from lungate.errors import LungateError
from lungate.model import Export
from lungate.peers import LinkLost, Peers, Site
from lungate.store import PUBLISHED, Scan, newest, require_published_volumes
from lungate.transaction import Outcome
from lungate.values import is_name


def gateways_of(exports: Iterable[Export]) -> set[str]:
    """A deleted export's gateways matter until all of them have let go of its volumes."""
    return {address for export in exports if export.luns for address in export.addresses}


def scan_gateways(scan: Scan) -> Iterator[str]:
    """The gateways of all of a machine's files, while those are being read."""
    for _, found in scan:
        if isinstance(found, Export):
            yield from gateways_of([found])


def apply(site: Site, *, dry_run: bool = False, local: bool = False,
          ask: Collection[str] = ()) -> Outcome:
    """`ask` adds gateways that no file here names. With `local`, none is asked.

    It holds one machine's lock at a time, and each machine judges for itself what is newer.
    """
    node, outcome = site.new_node(), Outcome()
    addresses = () if local else chain(ask, scan_gateways(node.store.scan()))
    with Peers(site, node, addresses) as peers:
        due = _files_due(peers, outcome)
        own = due.pop(peers.here, {})
        if own and not dry_run:
            peers.call(peers.here, "offer", texts=own)
        site.progress("Configuring this machine")
        exports = node.store.load_all()[0]
        applied = peers.call(peers.here, "apply", dry_run=dry_run,
                             assumed=own if dry_run else None)
        failed = {error.partition(":")[0] for error in applied["errors"]}
        for name in () if dry_run else exports.keys() - failed:
            node.store.note_published(exports[name])
        outcome.changes[peers.here] = [f"{name}: take a newer file" for name in own]
        outcome.changes[peers.here] += applied["changes"]
        outcome.errors += applied["errors"]
        for address, texts in due.items():
            outcome.changes[address] = [f"{name}: take a newer file" for name in texts]
            try:
                if not dry_run:
                    peers.call(address, "offer", texts=texts)
                outcome.add_applied(address, peers.call(
                    address, "apply", names=list(texts), dry_run=dry_run,
                    assumed=texts if dry_run else None))
            except LinkLost:
                continue
            except LungateError as error:
                outcome.behind[address] = str(error)
        outcome.behind |= peers.lost
    return outcome


def _files_due(peers: Peers, outcome: Outcome) -> dict[str, dict[str, str]]:
    """For each machine, the files of which it lacks the newest."""
    node = peers.node
    held = peers.each("read")
    due: dict[str, dict[str, str]] = {}
    names = sorted({name for texts in held.values() for name in texts})
    notes = peers.each("read", names=[name + PUBLISHED for name in names if is_name(name)])
    held = {address: texts for address, texts in held.items() if address in notes}
    for name in names:
        copies, unreadable = {}, set()
        for address, texts in held.items():
            try:
                if name in texts:
                    copy = node.store.parse(name, texts[name], address)
                    require_published_volumes(copy, node.store.parse_note(
                        name, notes[address].get(name + PUBLISHED)))
                    copies[address] = copy
            except LungateError:
                # Somebody may be editing it. That machine reports it itself.
                unreadable.add(address)
        try:
            export = newest(copies)
        except LungateError as conflict:
            outcome.errors.append(str(conflict))
            continue
        if not export:
            continue
        text = next(held[address][name] for address, copy in copies.items() if copy == export)
        for address in held.keys() - unreadable:
            own_addresses = node.addresses if address == peers.here else {address}
            concerned = address in copies or not own_addresses.isdisjoint(export.addresses)
            if concerned and copies.get(address) != export:
                due.setdefault(address, {})[name] = text
    return due
