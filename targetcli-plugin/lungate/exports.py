"""The API that makes and changes exports, for the command, the targetcli node and programs.

Every method can be repeated, after an interruption too, and run while others run anywhere else.
Values are taken as people type them. A failure is a LungateError.
"""

from __future__ import annotations

import secrets
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from lungate import access, changes, cutoff, switch, values, volumes
from lungate.errors import LungateError, invalid
from lungate.model import Export, Gateway, Login, Lun, check_size, validate
from lungate.peers import Site
from lungate.programs import main_address, require_success
from lungate.store import require_live
from lungate.transaction import Outcome, Transaction
from lungate.values import ANY_HOST, format_size

IQN_PREFIX = "iqn.2027-01.org.lungate"
_FORCE = ", or add --force"


def parse_gateway(text: str, tag: int) -> Gateway:
    """ADDRESS, or ADDRESS=PORTAL[+PORTAL...] where hosts do not use the address that ssh does."""
    address, _, portals = text.partition("=")
    return Gateway(values.parse_address(address), tag,
                   tuple(map(values.parse_portal, (portals or address).split("+"))))


class Exports:
    def __init__(self, site: Site = Site()) -> None:
        self.site = site

    def all(self) -> tuple[list[Export], list[str]]:
        """This machine's copies, and the faults of the files that cannot be read."""
        exports, faults = self.site.new_node().store.load_all()
        return [export for export in exports.values() if not export.deleted], [*faults.values()]

    def get(self, name: str) -> Export:
        return require_live(name, self.site.new_node().store.load(name))

    def create(self, name: str, volume: str, size: int | None = None, *,
               gateways: Sequence[str] = (), hosts: Sequence[str] = (), chap: str = "off",
               block_size: int = 512) -> Outcome:
        """Makes the volume too, if it is missing. Without gateways, this machine serves it."""
        label = values.parse_name(name).lower().replace("_", "-")
        wanted = Export(name, f"{IQN_PREFIX}:{label}.{secrets.token_hex(6)}", tuple(
            parse_gateway(text, tag) for tag, text in enumerate(gateways or [main_address()], 1)),
            luns=(), chap=chap)
        wanted = access.with_hosts(wanted, hosts, force=False)
        lun = Lun(0, volume, size or 0, str(uuid.uuid4()), block_size)
        # Before any volume is made, with a size that will do if none is given.
        validate(replace(wanted, luns=(replace(lun, size=1 << 20 if size is None else size),)))

        with Transaction(self.site, name, wanted.addresses) as change:
            if change.current and not change.current.deleted:
                _require_same(change.current, wanted, lun)
                return change.commit(change.current)
            return change.commit(_with_new_lun(change, wanted, lun))

    def delete(self, name: str, *, purge: bool = False, force: bool = False) -> Outcome:
        """Keeps the volumes unless told to purge them. With `force`, hosts lose their disks."""
        with Transaction(self.site, name) as change:
            return delete_export(change, purge=purge, force=force)

    def resize(self, name: str, size: int, *, lun: int | None = None) -> Outcome:
        with Transaction(self.site, name) as change:
            export = change.export
            old = export.lun(lun)
            check_size(size, old.block_size)
            if size < old.size:
                raise invalid(f"{name} has {format_size(old.size)}, and is never shrunk to "
                              f"{format_size(size)}")
            if change.volume(export, "info", old.volume)["size"] < size:
                change.progress(f"Growing {old.volume}")
                change.volume(export, "grow", old.volume, options=[f"--size={size}"])
            return change.commit(_with_lun(export, replace(old, size=size)))

    def add_lun(self, name: str, volume: str, size: int | None = None, *,
                number: int | None = None, block_size: int = 512) -> Outcome:
        with Transaction(self.site, name) as change:
            export = change.export
            if any(lun.volume == volume and size in (None, lun.size)
                   and number in (None, lun.number) for lun in export.luns):
                return change.commit(export)
            if number is None:
                number = max(lun.number for lun in export.luns) + 1
            lun = Lun(values.parse_lun_number(str(number)), volume, size or 0, str(uuid.uuid4()),
                      block_size)
            validate(replace(export, luns=(
                *export.luns, replace(lun, size=1 << 20 if size is None else size))))
            return change.commit(_with_new_lun(change, export, lun))

    def remove_lun(self, name: str, number: int, *, force: bool = False) -> Outcome:
        """Keeps the volume."""
        with Transaction(self.site, name) as change:
            export = change.export
            was_there = any(lun.number == number for old in (*change.withdrawn, *change.copies)
                            for lun in old.luns)
            if was_there and all(lun.number != number for lun in export.luns):
                return change.commit(export, must_release=True)
            lun = export.lun(number)
            if len(export.luns) == 1:
                raise invalid(f"that is the only LUN of {name}; use 'lungate delete'")
            if not force:
                change.require_logged_out(export, _FORCE)
            hosts = {host_name: host if host.luns is None else replace(
                host, luns={seen: own for seen, own in host.luns.items() if own != number})
                for host_name, host in export.hosts.items()}
            return change.commit(replace(
                export, hosts=hosts, luns=tuple(other for other in export.luns if other != lun)),
                must_release=True)

    def allow(self, name: str, hosts: Sequence[str], *, force: bool = False) -> Outcome:
        """A host may be "any", which without CHAP needs `force`."""
        with Transaction(self.site, name) as change:
            return change.commit(access.with_hosts(change.export, hosts, force))

    def deny(self, name: str, hosts: Sequence[str]) -> Outcome:
        """Ends their sessions too."""
        denied = set(map(values.parse_host, hosts))
        with Transaction(self.site, name) as change:
            export = change.export
            if ANY_HOST in export.hosts.keys() - denied:
                raise invalid(f"{name} lets any host in; allow the others by name, and deny "
                              f"'{ANY_HOST}' too")
            change.outcome.warnings += [f"{host} is not among the hosts of {name}"
                                        for host in sorted(denied - export.hosts.keys())]
            if access.shared_login(export) and denied & export.hosts.keys():
                change.outcome.warnings.append("a denied host still knows the login that the "
                                               f"others share; run 'lungate set {name} "
                                               "--new-secrets'")
            return change.commit(replace(export, hosts={
                host: entry for host, entry in export.hosts.items() if host not in denied}))

    def set(self, name: str, *, chap: str | None = None, discovery_chap: str | None = None,
            new_secrets: bool = False, preferred: str | None = None, volume: str | None = None,
            lun: int | None = None, shared_login: bool = False, compare: bool = True,
            force: bool = False) -> Outcome:
        """`preferred` is a gateway or "none". `volume` has new options, or is a copy of the old.

        Without `compare` it may hold other data. `force` vouches that absent gateways are off.
        """
        with Transaction(self.site, name, force=force) as change:
            export = old = change.export
            if chap or new_secrets:
                export = access.with_chap(export, chap or export.chap, new_secrets, change.others())
            if discovery_chap:
                export = access.with_discovery(export, discovery_chap, change.others())
            if shared_login:
                export = access.with_shared_login(export, change.others())
            if export.hosts != old.hosts:
                change.outcome.warnings.append("each host needs the output of 'lungate "
                                               "host-config' again before its next login")
            if preferred:
                address = None if preferred == "none" else values.parse_address(preferred)
                for each in export.luns if lun is None else [export.lun(lun)]:
                    export = _with_lun(export, replace(each, preferred=address))
            if volume and volume != export.lun(lun).volume:
                switch.require_idle(change, export, export.lun(lun))
                export = _with_lun(export, replace(export.lun(lun), volume=volume))
            return _commit_volumes(change, export, compare)

    def add_gateway(self, name: str, gateway: str) -> Outcome:
        new = parse_gateway(gateway, 0)
        with Transaction(self.site, name, [new.address]) as change:
            export = change.export
            if new.address in export.addresses:
                if not any(replace(new, tag=old.tag) == old for old in export.gateways):
                    raise LungateError("exists", f"{new.address} is a gateway of {name} already, "
                                       "with other portals")
                return change.commit(export)
            change.first_of([new.address])
            _require_no_reservations(change, export)
            tag = max(export.last_tag, *(old.tag for old in export.gateways)) + 1
            export = replace(export, gateways=(*export.gateways, replace(new, tag=tag)))
            validate(export)
            for lun in export.luns:
                check_volume(change, export, lun.volume)
            return change.commit(export)

    def remove_gateway(self, name: str, address: str, *, force: bool = False) -> Outcome:
        """It may be dead. The others keep their numbers."""
        address = values.parse_address(address)
        with Transaction(self.site, name, [address]) as change:
            export = change.export
            if address in export.former_gateways:
                return change.commit(export)
            if address not in export.addresses:
                raise LungateError("not-found", f"{address} is not a gateway of {name}")
            if len(export.gateways) == 1:
                raise invalid(f"that is the only gateway of {name}; use 'lungate delete'")
            logins = change.logins(export)
            if not force and (hosts := set(logins.pop(address, [])).difference(*logins.values())):
                raise LungateError("in-use", f"{', '.join(sorted(hosts))} has no other path; log "
                                   f"it in to another gateway{_FORCE}")
            if address in change.peers.lost:
                change.outcome.warnings.append(f"{address} cannot be reached; if it returns, it "
                                               f"drops {name} as it next runs 'lungate apply'")
            export = replace(export, gateways=tuple(
                gateway for gateway in export.gateways if gateway.address != address))
            for lun in export.luns:
                if lun.preferred == address:
                    export = _with_lun(export, replace(
                        lun, preferred=least_preferred(export, change.others())))
            return change.commit(export)

    def publish(self, name: str, *, compare: bool = True, force: bool = False) -> Outcome:
        """Makes this machine's file the newest: after an edit, or to settle a conflict.

        `compare` and `force` are as for `set`. `force` also drops what absent gateways changed.
        """
        with Transaction(self.site, name, overrule=True, force=force) as change:
            export = change.export
            switched = {new for _, new in switch.pending(change, export)}
            # Without the note, nothing shows what an edit has taken away.
            cut_off = force or not change.node.store.published(name)
            for lun in export.luns:
                sizes = [old.size for copy in change.versions for old in copy.luns
                         if old.serial == lun.serial]
                if lun.size < max(sizes):
                    raise invalid(f"LUN {lun.number} has {format_size(max(sizes))} already, and "
                                  f"is never shrunk to {format_size(lun.size)}")
                info = volumes.inspect(change, export, lun)
                require_capacity(info, lun)
                if lun not in switched:
                    record = volumes.Record.of(info, lun)
                    record.require_understood(change, lun)
                    cut_off = cut_off or record.stops_all
            return _commit_volumes(change, export, compare, cut_off=cut_off)

    def snapshot(self, action: str, name: str, snapshot: str | None = None, *,
                 lun: int | None = None) -> dict[str, Any]:
        """`action` is create, list or delete. Returns what lungate-volume reports."""
        with Transaction(self.site, name) as change:
            return change.volume(change.export, f"snapshot {action}", change.export.lun(lun).volume,
                                 *([] if snapshot is None else [snapshot]))


def delete_export(change: Transaction, *, purge: bool, force: bool) -> Outcome:
    """The tombstone keeps its LUNs until their volumes are released, for a second attempt."""
    export = change.current or change.export
    if not export.deleted and not force:
        change.require_logged_out(export, _FORCE)
    if purge:
        for lun in export.luns:
            _require_purgeable(change, export, lun)
        if not export.luns:
            change.outcome.warnings.append(f"{export.name} was deleted before, so no volume was "
                                           "purged now")
    export = replace(export, deleted=True, hosts={}, discovery=Login())
    outcome = change.commit(export)
    export = change.current or export
    if not export.luns:
        return outcome
    # One that still has the LUN would claim the volume again.
    if outcome.behind and not force:
        outcome.warnings.append("its volumes are untouched; run this again once every gateway has "
                                "caught up, or add --force if one never will")
        return outcome
    for lun in export.luns:
        volumes.release(change, export, lun, purge=purge)
    # Releasing has cleared the records that keep out a gateway which returns after all.
    if outcome.behind and not purge:
        outcome.errors = []
        if not all([cutoff.stop_outdated(change, export, lun, [], dict(outcome.behind))
                    for lun in export.luns]):
            return outcome
    return change.commit(replace(export, luns=()))


def _require_purgeable(change: Transaction, export: Export, lun: Lun) -> None:
    location, readonly = volumes.locate(change, export, lun.volume)
    if readonly:
        raise invalid(f"{lun.volume} is read-only here, so it is not this export's to purge")
    if users := volumes.users_of(change, export, location, lun):
        raise LungateError("in-use", f"{location} is exported by {users[0]} too")
    try:
        info = volumes.inspect(change, export, lun)
    except LungateError as error:
        if error.kind != "not-found":
            raise
        return
    require_unowned(info, lun)
    if names := ", ".join(snapshot["name"] for snapshot in info["snapshots"]):
        raise LungateError("has-snapshots", f"{location} has snapshots ({names}); delete them "
                           "first, or leave out --purge")


def check_volume(change: Transaction, export: Export, volume: str) -> None:
    """Each gateway must reach the volume, and find it safe."""
    options = ["--several-gateways"] if len(export.gateways) > 1 else []
    reports = change.peers.each("volume", export.addresses, command="check", operands=[volume],
                                options=options)
    for address, report in reports.items():
        findings = ["\n    ".join([finding["problem"], *finding["remedy"]])
                    for finding in report.get("findings", [])
                    if options or finding["severity"] != "one-gateway"]
        if error := report.get("error"):
            raise LungateError(error["kind"],
                               "\n  ".join([f"{address}: {error['message']}", *findings]))
        change.outcome.warnings += [text for text in findings
                                    if text not in change.outcome.warnings]


def require_unexported(change: Transaction, export: Export, lun: Lun) -> bool:
    """Returns whether the address is read-only, and so may share its volume."""
    location, readonly = volumes.locate(change, export, lun.volume)
    if not readonly and (users := volumes.users_of(change, export, location, lun)):
        raise LungateError("in-use", f"{location} is exported by {users[0]} already")
    return readonly


def require_unowned(info: dict[str, Any], lun: Lun) -> None:
    """The handler would not serve a volume whose record names another LUN."""
    serial = info["ownership"]["serial"] if info["ownership"] else ""
    if serial == volumes.RETIRED_SERIAL:
        raise LungateError("in-use", f"{lun.volume} is retired, since its LUN moved to another "
                           "volume; once every gateway has caught up, 'lungate-volume disown' "
                           "frees it")
    if serial not in ("", lun.serial):
        raise LungateError("in-use", f"{lun.volume} belongs to another LUN, last served by "
                           f"{info['ownership']['owner']}; finish that export's 'lungate delete', "
                           "or see 'lungate-volume disown'")


def require_capacity(info: dict[str, Any], lun: Lun) -> None:
    if info["size"] < lun.size:
        raise invalid(f"{lun.volume} has only {format_size(info['size'])}, and LUN {lun.number} "
                      f"needs {format_size(lun.size)}; see 'lungate-volume grow'")


def least_preferred(export: Export, others: Iterable[Export]) -> str:
    """The export's gateway that the fewest LUNs prefer."""
    counts = Counter(lun.preferred for each in (export, *others) for lun in each.luns)
    return min(export.addresses, key=counts.__getitem__)


def _with_new_lun(change: Transaction, export: Export, lun: Lun) -> Export:
    readonly = require_unexported(change, export, lun)
    change.progress(f"Preparing {lun.volume}")
    info = require_success(change.peers.call(change.first_of(export.addresses), "provide_volume",
                                             address=lun.volume, size=lun.size))
    if info["in_use"] and not readonly:
        raise LungateError("in-use", f"{lun.volume} is being served already")
    if not readonly:
        require_unowned(info, lun)
    if lun.size and lun.size != info["size"]:
        raise LungateError("exists", f"{lun.volume} exists with {format_size(info['size'])}; leave "
                           "the size out to export it as it is")
    check_volume(change, export, lun.volume)
    lun = replace(lun, size=info["size"] - info["size"] % lun.block_size,
                  preferred=least_preferred(export, change.others()))
    return replace(export, luns=(*export.luns, lun))


def _commit_volumes(change: Transaction, export: Export, compare: bool, *,
                    cut_off: bool = False) -> Outcome:
    """First checks each new address of an old LUN, and retires the volumes that LUNs leave."""
    switches = switch.pending(change, export)
    turning_read_only = []
    changed = {new: before for old in change.baselines
               for before, new in changes.same_luns(old, export) if before.volume != new.volume}
    for new, before in changed.items():
        info = volumes.inspect(change, export, new)
        record = volumes.Record.of(info, new)
        # An outdated gateway must not get back into service by making the LUN read-only.
        if all(new != switched for _, switched in switches):
            record.require_understood(change, new)
            if (volumes.is_read_only(change, export, new)
                    and not volumes.is_read_only(change, export, before)):
                switch.require_settled(change, export, new, info)
                turning_read_only.append(new)
        # A LUN may return to a volume that it has left.
        if not require_unexported(change, export, new) and not record.retired:
            require_unowned(info, new)
        require_capacity(info, new)
        check_volume(change, export, new.volume)
    if switches:
        change.check(export)
        switch.prepare(change, export, switches, compare=compare)
    outcome = change.commit(export, cut_off=cut_off)
    for lun in turning_read_only:
        switch.warn_if_unreleased(change, export, lun)
    return outcome


def _with_lun(export: Export, lun: Lun) -> Export:
    return replace(export, luns=tuple(lun if old.number == lun.number else old
                                      for old in export.luns))


def _require_same(export: Export, wanted: Export, lun: Lun) -> None:
    first = export.luns[0]
    differences = {
        "volume": first.volume != lun.volume, "size": lun.size not in (0, first.size),
        "block size": first.block_size != lun.block_size, "CHAP": export.chap != wanted.chap,
        "gateways": set(export.addresses) != set(wanted.addresses),
        "hosts": not export.hosts.keys() >= wanted.hosts.keys()}
    if any(differences.values()):
        raise LungateError("exists", f"{export.name} exists, and differs in its "
                           + ", ".join(what for what, differs in differences.items() if differs))


def _require_no_reservations(change: Transaction, export: Export) -> None:
    """They would vanish, and a cluster that fences with them would not notice."""
    if len(export.gateways) > 1:
        return
    reserved = change.peers.call(change.first_of(export.addresses), "reserved",
                                 backstores=[export.backstore(lun) for lun in export.luns])
    if reserved:
        raise LungateError("in-use", f"a host has a SCSI reservation or key on {reserved[0]}, and "
                           "several gateways cannot keep those; clear them first")
