"""`import`: adopt a target of gluster-block, ceph-iscsi or a stock handler, as hosts know it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from lungate import cfgstring, document, exportfile, values
from lungate.errors import LungateError, invalid
from lungate.exports import (check_volume, delete_export, least_preferred, require_capacity,
                             require_unexported, require_unowned)
from lungate.gateway_conf import GatewayConf
from lungate.model import Export, Lun, validate
from lungate.peers import Site
from lungate.saved_lio import SavedLio
from lungate.stock_source import Source, StockTarget
from lungate.transaction import Outcome, Transaction


def _source(site: Site, file: Path | None) -> Source:
    if not file:
        return SavedLio(document.Value(site.new_node().stock_configuration(), "LIO"))
    top = document.load(file)
    if "disks" in top and "gateways" in top:
        return GatewayConf(top)
    if "storage_objects" in top:
        return SavedLio(top)
    raise invalid(f"{file} is neither ceph-iscsi's gateway.conf nor targetcli's saveconfig.json")


def candidates(site: Site, file: Path | None = None) -> dict[str, list[str]]:
    """The targets with stock backstores that are not exports, and the volumes of each."""
    known = {export.iqn for export in site.new_node().store.load_all()[0].values()
             if not export.deleted}
    return {iqn: list(map(cfgstring.volume_address, cfgstrings))
            for iqn, cfgstrings in _source(site, file).cfgstrings().items()
            if cfgstrings and iqn not in known}


def _read_target(site: Site, name: str, iqn: str, file: Path | None) -> StockTarget:
    source = _source(site, file)
    if iqn not in source.cfgstrings():
        raise LungateError("not-found", f"there is no target {iqn}; 'lungate import' lists them")
    target = source.read(name, iqn)
    # Before any gateway is contacted, so with a stand-in for the sizes that only volumes know.
    validate(replace(target.export, luns=tuple(replace(lun, size=lun.size or 1 << 20)
                                               for lun in target.export.luns)))
    return target


def _require_all_reached(change: Transaction) -> None:
    for address, reason in change.peers.lost.items():
        raise LungateError("unreachable", f"{address} {reason}; it may still serve the volumes, "
                           "and two handlers on one volume destroy its data")


def adopt(site: Site, name: str, iqn: str, *, file: Path | None = None, dry_run: bool = False,
          confirm: Callable[[str], bool] = lambda question: False) -> Outcome:
    """`file` is a gateway.conf or a saveconfig.json, to read in place of this machine's LIO."""
    iqn = values.parse_iqn(iqn)
    known = site.new_node().store.load(name)
    if known and not known.deleted and known.iqn == iqn and not dry_run:
        with Transaction(site, name) as change:
            return change.commit(change.export)
    target = _read_target(site, name, iqn, file)

    with Transaction(site, name, target.export.addresses) as change:
        if change.current and not change.current.deleted:
            raise LungateError("exists", f"an export named {name} exists")
        change.outcome.warnings += target.warnings
        export = _with_shared_addresses(target, _configurations(change, target.export))
        obstacles = _obstacles(change, export, _backstores(target, export))
        try:
            export = _prepare(change, export, confirm if not dry_run else lambda question: True)
        except LungateError as error:
            # Administrators go by a dry run to know that every host has logged out.
            raise LungateError(error.kind, f"{error}\n{obstacles}".strip()) from None
        if obstacles:
            raise LungateError("in-use", obstacles)
        if dry_run:
            change.outcome.export = export
            return change.outcome
        change.progress("Withdrawing the stock target")
        change.peers.each("withdraw_stock", export.addresses, iqn=iqn,
                          backstores=_backstores(target, export))
        _require_all_reached(change)
        for lun in export.luns:
            if change.volume(export, "info", lun.volume)["in_use"]:
                change.peers.each("restore_stock", export.addresses, iqn=iqn)
                raise LungateError("in-use", f"some other machine has {lun.volume} locked; the "
                                   "stock target has been put back")
        return change.commit(export)


def _backstores(target: StockTarget, export: Export) -> list[dict[str, Any]]:
    """What finds each stock backstore on a gateway, and the LUN that it becomes."""
    return [{"config": target.cfgstrings[lun.number], "wwn": lun.serial, "volume": lun.volume,
             "size": lun.size} for lun in export.luns]


def _configurations(change: Transaction, export: Export) -> list[dict[str, Any]]:
    found = change.peers.each("stock_configuration", export.addresses)
    _require_all_reached(change)
    for address, configuration in found.items():
        # The first release lacks this key.
        if "ceph_iscsi_client" not in configuration:
            raise LungateError("unsafe", f"{address} has an older Lungate, which cannot tell "
                               "whether the old manager would start at boot; upgrade it first")
    return list(found.values())


def _with_shared_addresses(target: StockTarget, configurations: list[dict[str, Any]]) -> Export:
    export = target.export

    def client_id(configuration: dict[str, Any], lun: Lun) -> str | None:
        for entry in configuration["storage_objects"]:
            if entry.get("wwn") == lun.serial and cfgstring.is_stock(entry.get("config") or ""):
                return cfgstring.client_id(entry["config"])
        return configuration.get("ceph_iscsi_client")

    return replace(export, luns=tuple(replace(lun, volume=cfgstring.shared_address(
        target.cfgstrings[lun.number], export.addresses,
        filter(None, (client_id(each, lun) for each in configurations)))) for lun in export.luns))


def _obstacles(change: Transaction, export: Export, backstores: list[dict[str, Any]]) -> str:
    """The message that lists them, which is empty if there are none."""
    found = change.peers.each("stock_obstacles", export.addresses, iqn=export.iqn,
                              backstores=backstores)
    _require_all_reached(change)
    lines = [f"{address}: {text}" for address, texts in found.items() for text in texts]
    return "\n  ".join(["a stock handler may still serve the volumes:", *lines]) if lines else ""


def _prepare(change: Transaction, export: Export, confirm: Callable[[str], bool]) -> Export:
    """Checks the volumes, and spreads them over the gateways."""
    for other in change.others():
        if other.iqn == export.iqn:
            raise LungateError("exists", f"{export.iqn} is the export {other.name} already")
    spread = replace(export, luns=())
    for lun in export.luns:
        require_unexported(change, export, lun)
        check_volume(change, export, lun.volume)
        info = change.volume(export, "info", lun.volume)
        if not lun.size:
            lun = replace(lun, size=info["size"] - info["size"] % lun.block_size)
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
    _require_all_reached(change)
    # The commit would refuse a bad or oversized file only after the stock target has gone.
    change.node.store.parse(spread.name, exportfile.dump(spread))
    return spread


def roll_back(site: Site, name: str) -> Outcome:
    """Gives the volumes back to the stock target, as it was at the import."""
    with Transaction(site, name) as change:
        export = change.current or change.export
        backups = change.peers.each("withdrawn_stock", export.addresses, iqn=export.iqn)
        _require_all_reached(change)
        before = {lun for backup in backups.values() if backup for lun in _imported_luns(backup)}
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
            outcome.warnings.append(_next_step(change, export))
        return outcome


def _imported_luns(backup: dict[str, Any]) -> list[tuple[str, int]]:
    """The volume and size of each. Backups of the first release have the backstores alone."""
    if "imported" in backup:
        return [(entry["volume"], entry["size"]) for entry in backup["imported"]]
    return [(cfgstring.volume_address(entry["config"]), entry["size"])
            for entry in backup["storage_objects"]]


def _next_step(change: Transaction, export: Export) -> str:
    if left := [other.name for other in change.others()
                if set(other.addresses) & set(export.addresses)]:
        return (f"do not start the old manager while these gateways serve {', '.join(left)}: it "
                "takes imported volumes back, and can delete other targets or lift their fences")
    return ("unmask and start the target's own manager on each gateway; if it has none, run "
            "'targetcli saveconfig' there to have it back after a reboot")
