"""`import`: adopt a target of gluster-block, ceph-iscsi or a stock handler, as hosts know it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from lungate import savefile, stock, values
from lungate.errors import LungateError, invalid
from lungate.exports import (check_volume, delete_export, least_preferred, require_capacity,
                             require_unexported, require_unowned)
from lungate.model import Credentials, Export, Gateway, Host, Login, Lun, validate
from lungate.peers import Site
from lungate.programs import main_address
from lungate.transaction import Outcome, Transaction

_ENGINES = {"glfs": "gluster", "rbd": "rbd"}
# Lungate keeps its own deadlines.
_DROPPED_OPTIONS = ("tcmur_cmd_time_out", "osd_op_timeout")


def _is_stock(backstore: dict[str, Any]) -> bool:
    return backstore["plugin"] == "user" and backstore["config"].partition("/")[0] in _ENGINES


def volume_address(cfgstring: str) -> str:
    """The stock handlers name a volume as we do, but without escapes."""
    location, *options = cfgstring.split(";")
    handler, _, rest = location.partition("/")
    return ";".join([f"{_ENGINES[handler]}/{quote(rest, safe='/@')}", *(
        quote(option, safe="/=") for option in options
        if option and option.partition("=")[0] not in _DROPPED_OPTIONS)])


def _load(site: Site, file: Path | None) -> dict[str, Any]:
    return savefile.load(file) if file else site.new_node().stock_configuration()


def candidates(site: Site, file: Path | None = None) -> dict[str, list[str]]:
    """The targets with stock backstores that are not exports, and the volumes of each."""
    saved = _load(site, file)
    known = {export.iqn for export in site.new_node().store.load_all()[0].values()
             if not export.deleted}
    found = {target["wwn"]: [volume_address(entry["config"])
                             for entry in filter(_is_stock, stock.backstores_of(saved, target))]
             for target in saved["targets"] if target["fabric"] == "iscsi"}
    return {iqn: volumes for iqn, volumes in found.items() if volumes and iqn not in known}


def _login(entry: dict[str, Any]) -> Login:
    def credentials(prefix: str) -> Credentials | None:
        user, secret = entry.get(f"{prefix}_userid"), entry.get(f"{prefix}_password")
        if not user or not secret:
            return None
        try:
            return Credentials(values.parse_credential(user), values.parse_credential(secret))
        except LungateError as error:
            raise invalid(f"change the CHAP login {user!r} first: {error}") from None

    return Login(credentials("chap"), credentials("chap_mutual"))


def _gateway(group: dict[str, Any]) -> Gateway:
    portals = tuple(values.parse_portal(f"{portal['ip_address']}:{portal['port']}")
                    for portal in group["portals"])
    address = values.split_portal(portals[0])[0]
    return Gateway(main_address() if values.is_wildcard(address) else address, group["tag"],
                   portals)


def _hosts(group: dict[str, Any], numbers: set[int]) -> dict[str, Host]:
    attributes = group.get("attributes", {})
    hosts = {}
    if attributes.get("generate_node_acls"):
        if attributes.get("demo_mode_write_protect", 1):
            raise invalid("the target is read-only for unnamed hosts, which an export cannot be")
        hosts[values.ANY_HOST] = Host(_login(group))
    for acl in group.get("node_acls", []):
        mapped = acl.get("mapped_luns", [])
        if any(entry.get("write_protect") for entry in mapped):
            raise invalid(f"{acl['node_wwn']} has a LUN read-only, and an export's hosts all write")
        luns = {entry["index"]: entry["tpg_lun"] for entry in mapped}
        hosts[values.parse_iqn(acl["node_wwn"])] = Host(
            _login(acl), None if luns == {number: number for number in numbers} else luns)
    return hosts


def translate(name: str, saved: dict[str, Any], target: dict[str, Any]) -> Export:
    """Both projects keep every gateway's portal group on each, and enable the local one."""
    backstores = {f"/backstores/user/{entry['name']}": entry
                  for entry in filter(_is_stock, stock.backstores_of(saved, target))}
    groups = [group for group in target["tpgs"] if group.get("portals")]
    enabled = [group for group in groups if group.get("enable", True)]
    if len(enabled) != 1:
        raise invalid(f"{target['wwn']} has {len(enabled)} enabled portal groups with portals "
                      "here, and an export has one on each gateway")
    luns = []
    for entry in enabled[0]["luns"]:
        if not (backstore := backstores.get(entry["storage_object"])):
            raise invalid(f"LUN {entry['index']} is not a user:glfs or user:rbd backstore")
        control = dict(item.split("=") for item in backstore.get("control", "").split(",") if item)
        luns.append(Lun(values.parse_lun_number(str(entry["index"])),
                        volume_address(backstore["config"]), backstore["size"],
                        values.parse_serial(backstore["wwn"]),
                        int(control.get("hw_block_size", 512))))
    hosts = _hosts(enabled[0], {lun.number for lun in luns})
    logins = [host.login for host in hosts.values()]
    # A secret that LIO merely accepted is demanded from now on: never the other way round.
    if enabled[0].get("attributes", {}).get("authentication") or any(x.chap for x in logins):
        chap = "mutual" if logins and all(login.mutual for login in logins) else "one-way"
    else:
        chap = "off"
    export = Export(name, values.parse_iqn(target["wwn"]),
                    tuple(sorted(map(_gateway, groups), key=lambda gateway: gateway.tag)),
                    tuple(sorted(luns, key=lambda lun: lun.number)), hosts, chap,
                    discovery=_discovery(saved))
    validate(export)
    return export


def _discovery(saved: dict[str, Any]) -> Login:
    for fabric in saved.get("fabric_modules", []):
        if fabric["name"] == "iscsi" and fabric.get("discovery_enable_auth"):
            return _login({key.replace("discovery", "chap"): value
                           for key, value in fabric.items()})
    return Login()


def _require_all_reached(change: Transaction) -> None:
    for address, reason in change.peers.lost.items():
        raise LungateError("unreachable", f"{address} {reason}; it may still serve the volumes, "
                           "and two handlers on one volume destroy its data")


def adopt(site: Site, name: str, iqn: str, *, file: Path | None = None, dry_run: bool = False,
          confirm: Callable[[str], bool] = lambda question: False) -> Outcome:
    """`file` is a saved configuration to read in place of this machine's running one."""
    iqn = values.parse_iqn(iqn)
    known = site.new_node().store.load(name)
    if known and not known.deleted and known.iqn == iqn and not dry_run:
        with Transaction(site, name) as change:
            return change.commit(change.export)
    saved = _load(site, file)
    target = next((target for target in saved["targets"] if target["wwn"] == iqn), None)
    if not target:
        raise LungateError("not-found", f"there is no target {iqn}; 'lungate import' lists them")
    export = translate(name, saved, target)
    backstores = [{"config": entry["config"], "wwn": entry["wwn"]}
                  for entry in filter(_is_stock, stock.backstores_of(saved, target))]

    with Transaction(site, name, export.addresses) as change:
        if change.current and not change.current.deleted:
            raise LungateError("exists", f"an export named {name} exists")
        export = _prepare(change, export, confirm if not dry_run else lambda question: True)
        found = change.peers.each("stock_obstacles", export.addresses, iqn=iqn,
                                  backstores=backstores)
        _require_all_reached(change)
        if obstacles := [f"{address}: {text}" for address, texts in found.items()
                         for text in texts]:
            raise LungateError("in-use", "\n  ".join(
                ["a stock handler may still serve the volumes:", *obstacles]))
        if dry_run:
            change.outcome.export = export
            return change.outcome
        change.progress("Withdrawing the stock target")
        change.peers.each("withdraw_stock", export.addresses, iqn=iqn, backstores=backstores)
        _require_all_reached(change)
        for lun in export.luns:
            if change.volume(export, "info", lun.volume)["in_use"]:
                change.peers.each("restore_stock", export.addresses, iqn=iqn)
                raise LungateError("in-use", f"some other machine has {lun.volume} locked; the "
                                   "stock target has been put back")
        return change.commit(export)


def _prepare(change: Transaction, export: Export, confirm: Callable[[str], bool]) -> Export:
    """Checks the volumes, and spreads them over the gateways."""
    _require_all_reached(change)
    for other in change.others():
        if other.iqn == export.iqn:
            raise LungateError("exists", f"{export.iqn} is the export {other.name} already")
    spread = replace(export, luns=())
    for lun in export.luns:
        require_unexported(change, export, lun)
        check_volume(change, export, lun.volume)
        info = change.volume(export, "info", lun.volume)
        require_capacity(info, lun)
        require_unowned(info, lun)
        if len(export.gateways) > 1 and not info["abilities"]["fenced"]:
            loss = (f"{lun.volume} cannot be fenced, so when its gateway dies an operator must run "
                    "'lungate takeover'. To regain automatic failover, copy it to a volume without "
                    "sharding with 'lungate-volume copy', and switch with 'lungate set --volume'.")
            if not confirm(loss):
                raise LungateError("unsafe", f"{loss} Add --yes to import it as it is")
        spread = replace(spread, luns=(*spread.luns, replace(
            lun, preferred=least_preferred(spread, change.others()))))
    return spread


def roll_back(site: Site, name: str) -> Outcome:
    """Gives the volumes back to the stock target, as it was at the import."""
    with Transaction(site, name) as change:
        export = change.current or change.export
        backups = change.peers.each("withdrawn_stock", export.addresses, iqn=export.iqn)
        _require_all_reached(change)
        before = {(volume_address(entry["config"]), entry["size"]) for backup in backups.values()
                  if backup for entry in backup["storage_objects"]}
        if not any(backups.values()):
            raise LungateError("not-found", f"no import of {name} is left to roll back")
        if before and not before >= {(lun.volume, lun.size) for lun in export.luns}:
            raise invalid(f"the LUNs of {name} have changed since its import, so the stock target "
                          "no longer fits them")
        outcome = delete_export(change, purge=False, force=False)
        if not outcome.behind:
            change.progress("Restoring the stock target")
            change.peers.each("restore_stock", export.addresses, iqn=export.iqn)
            _require_all_reached(change)
            outcome.warnings.append("run 'targetcli saveconfig' on each gateway, or start the "
                                    "target's own manager, to have it back after a reboot")
        return outcome
