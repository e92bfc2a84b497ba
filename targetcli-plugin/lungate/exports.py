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

from lungate import values
from lungate.errors import LungateError, invalid
from lungate.model import Export, Gateway, Host, Login, Lun, check_size, validate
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
        wanted = _with_hosts(wanted, hosts, force=False)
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
            lun = export.lun(number)
            if len(export.luns) == 1:
                raise invalid(f"that is the only LUN of {name}; use 'lungate delete'")
            if not force:
                change.require_logged_out(export, _FORCE)
            hosts = {host_name: host if host.luns is None else replace(
                host, luns={seen: own for seen, own in host.luns.items() if own != number})
                for host_name, host in export.hosts.items()}
            outcome = change.commit(replace(
                export, hosts=hosts, luns=tuple(other for other in export.luns if other != lun)))
            if outcome.behind:
                outcome.warnings.append(f"once every gateway has caught up, 'lungate-volume "
                                        f"disown' frees {lun.volume} for another export")
            else:
                _release_volume(change, export, lun, purge=False)
            return outcome

    def allow(self, name: str, hosts: Sequence[str], *, force: bool = False) -> Outcome:
        """A host may be "any", which without CHAP needs `force`."""
        with Transaction(self.site, name) as change:
            return change.commit(_with_hosts(change.export, hosts, force))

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
            return change.commit(replace(export, hosts={
                host: entry for host, entry in export.hosts.items() if host not in denied}))

    def set(self, name: str, *, chap: str | None = None, discovery_chap: str | None = None,
            new_secrets: bool = False, preferred: str | None = None, volume: str | None = None,
            lun: int | None = None) -> Outcome:
        """`preferred` is a gateway or "none". `volume` has new options, or is a copy of the old."""
        with Transaction(self.site, name) as change:
            export = old = change.export
            if chap or new_secrets:
                export = _with_chap(export, chap or export.chap, new_secrets)
            if export.hosts != old.hosts:
                change.outcome.warnings.append("each host needs the output of 'lungate "
                                               "host-config' again before its next login")
            if discovery_chap:
                export = _with_discovery(export, discovery_chap, change.others())
            if preferred:
                address = None if preferred == "none" else values.parse_address(preferred)
                for each in export.luns if lun is None else [export.lun(lun)]:
                    export = _with_lun(export, replace(each, preferred=address))
            if volume and volume != export.lun(lun).volume:
                change.require_logged_out(export)
                export = _with_lun(export, _moved(change, export, export.lun(lun), volume))
            return change.commit(export)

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

    def publish(self, name: str) -> Outcome:
        """Makes this machine's file the newest: after an edit, or to settle a conflict."""
        with Transaction(self.site, name, overrule=True) as change:
            export = change.export
            for lun in export.luns:
                sizes = [old.size for copy in change.copies for old in copy.luns
                         if old.serial == lun.serial]
                if lun.size < max(sizes):
                    raise invalid(f"LUN {lun.number} has {format_size(max(sizes))} on another "
                                  f"gateway, and is never shrunk to {format_size(lun.size)}")
                require_capacity(change.volume(export, "info", lun.volume), lun)
            return change.commit(export)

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
    if not export.luns:
        return outcome
    # One that still has the LUN would claim the volume again.
    if outcome.behind and not force:
        outcome.warnings.append("its volumes are untouched; run this again once every gateway has "
                                "caught up, or add --force if one never will")
        return outcome
    for lun in export.luns:
        _release_volume(change, export, lun, purge)
    return change.commit(replace(change.current or export, luns=()))


def _location(change: Transaction, export: Export, volume: str) -> tuple[str, bool]:
    """A volume's address without its options, and whether it is read-only."""
    report = change.volume(export, "address", volume)
    return report["location"], report["readonly"]


def _users_of(change: Transaction, export: Export, location: str, but: Lun) -> list[str]:
    """The exports with another LUN on this volume. Few addresses get as far as being parsed."""
    return [other.name for other in (export, *change.others()) for lun in other.luns
            if lun.serial != but.serial and location in lun.volume
            and _location(change, export, lun.volume)[0] == location]


def _require_purgeable(change: Transaction, export: Export, lun: Lun) -> None:
    location, readonly = _location(change, export, lun.volume)
    if readonly:
        raise invalid(f"{lun.volume} is read-only here, so it is not this export's to purge")
    if users := _users_of(change, export, location, lun):
        raise LungateError("in-use", f"{location} is exported by {users[0]} too")


def _release_volume(change: Transaction, export: Export, lun: Lun, purge: bool) -> None:
    location, readonly = _location(change, export, lun.volume)
    if readonly:
        return
    change.progress(f"{'Deleting' if purge else 'Releasing'} {location}")
    try:
        change.volume(export, "disown", lun.volume, options=["--confirm"])
        if purge:
            change.volume(export, "delete", lun.volume)
    except LungateError as error:
        if error.kind != "not-found":
            raise LungateError(error.kind, f"{export.name} no longer serves LUN {lun.number}, but "
                               f"{error}") from None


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
    location, readonly = _location(change, export, lun.volume)
    if not readonly and (users := _users_of(change, export, location, lun)):
        raise LungateError("in-use", f"{location} is exported by {users[0]} already")
    return readonly


def require_unowned(info: dict[str, Any], lun: Lun) -> None:
    """The handler would not serve a volume whose record names another LUN."""
    if info["ownership"] and info["ownership"]["serial"] not in ("", lun.serial):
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


def _moved(change: Transaction, export: Export, lun: Lun, volume: str) -> Lun:
    moved = replace(lun, volume=volume)
    info = change.volume(export, "info", volume)
    if not require_unexported(change, export, moved):
        require_unowned(info, moved)
    require_capacity(info, moved)
    check_volume(change, export, volume)
    return moved


def _with_lun(export: Export, lun: Lun) -> Export:
    return replace(export, luns=tuple(lun if old.number == lun.number else old
                                      for old in export.luns))


def _with_hosts(export: Export, names: Iterable[str], force: bool) -> Export:
    hosts = dict(export.hosts)
    for name in map(values.parse_host, names):
        if name == ANY_HOST and export.chap == "off" and not force:
            raise invalid("without CHAP, 'any' gives the disk to whoever can reach a portal; turn "
                          f"CHAP on, or use 'lungate allow {export.name} any --force'")
        hosts.setdefault(name, Host(Login().for_mode(export.chap, _user(export, name))))
    return replace(export, hosts=hosts)


def _user(export: Export, host: str) -> str:
    return f"lungate-{export.name}" if host == ANY_HOST else host


def _with_chap(export: Export, mode: str, new_secrets: bool) -> Export:
    if mode == "off" != export.chap and ANY_HOST in export.hosts:
        raise invalid(f"CHAP alone guards {export.name}; deny '{ANY_HOST}' first")
    return replace(export, chap=mode, hosts={
        name: replace(host, login=(Login() if new_secrets else host.login).for_mode(
            mode, _user(export, name))) for name, host in export.hosts.items()})


def _with_discovery(export: Export, mode: str, others: Iterable[Export]) -> Export:
    """A gateway has one discovery login, so its exports share it."""
    shared = next((other for other in others if other.discovery.chap
                   and set(other.addresses) & set(export.addresses)), None)
    login = (shared or export).discovery.for_mode(mode, "lungate-discovery")
    if shared and login.chap and login != shared.discovery:
        raise invalid(f"{shared.name} has the other kind of discovery CHAP on these gateways")
    return replace(export, discovery=login)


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
