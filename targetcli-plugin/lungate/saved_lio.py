"""Stock targets in LIO's configuration, as rtslib dumps it and targetcli saves it."""

from __future__ import annotations

from lungate import cfgstring, values
from lungate.document import Value
from lungate.errors import invalid
from lungate.model import Gateway, Host, Login, Lun
from lungate.programs import main_address
from lungate.stock_source import StockTarget, assemble, credentials


class SavedLio:
    def __init__(self, saved: Value) -> None:
        self._saved = saved
        self._targets = {target["wwn"].text(): target for target in _list(saved, "targets")
                         if target["fabric"].text() == "iscsi"}
        self._backstores = {
            f"/backstores/user/{entry['name'].text()}": entry
            for entry in _list(saved, "storage_objects")
            if entry["plugin"].text() == "user"
            and cfgstring.is_stock(entry.get("config", "").text())}

    def cfgstrings(self) -> dict[str, list[str]]:
        def of(target: Value) -> list[str]:
            paths = dict.fromkeys(lun["storage_object"].text() for group in _list(target, "tpgs")
                                  for lun in _list(group, "luns"))
            return [self._backstores[path]["config"].text() for path in paths
                    if path in self._backstores]

        return {iqn: of(target) for iqn, target in self._targets.items()}

    def read(self, name: str, iqn: str) -> StockTarget:
        """Both projects keep every gateway's portal group on each, and enable the local one."""
        groups = [group for group in _list(self._targets[iqn], "tpgs") if _list(group, "portals")]
        enabled = [group for group in groups if group.get("enable", True).flag()]
        if len(enabled) != 1:
            raise invalid(f"{iqn} has {len(enabled)} enabled portal groups with portals here, and "
                          "an export has one on each gateway")
        own = enabled[0]
        luns, cfgstrings = [], {}
        for entry in _list(own, "luns"):
            number = entry["index"].parse(values.parse_lun_number)
            path = entry["storage_object"].text()
            if not (backstore := self._backstores.get(path)):
                raise invalid(f"LUN {number} is {path}, which is missing or is not a user:glfs or "
                              "user:rbd backstore")
            luns.append(_lun(number, backstore))
            cfgstrings[number] = backstore["config"].text()
        return StockTarget(assemble(
            name, iqn, map(_gateway, groups), luns, _hosts(own), discovery=self._discovery(),
            demands_chap=own.get("attributes", {}).get("authentication", 0).flag()), cfgstrings)

    def _discovery(self) -> Login:
        for fabric in _list(self._saved, "fabric_modules"):
            if fabric["name"].text() == "iscsi" and fabric.get("discovery_enable_auth", 0).flag():
                return _login(fabric, "discovery")
        return Login()


def _list(entry: Value, key: str) -> list[Value]:
    return entry.get(key, []).elements()


def _block_size(control: str) -> int:
    settings = dict(item.partition("=")[::2] for item in control.split(","))
    return values.parse_number(settings.get("hw_block_size", "512"), 1)


def _lun(number: int, backstore: Value) -> Lun:
    block_size = backstore.get("control", "").parse(_block_size)
    size = backstore["size"].parse(lambda text: values.parse_number(text, block_size))
    # Hosts never saw a last block that is not whole.
    return Lun(number, backstore["config"].parse(cfgstring.volume_address),
               size - size % block_size, backstore["wwn"].parse(values.parse_serial), block_size)


def _login(entry: Value, prefix: str = "chap") -> Login:
    return Login(*(credentials(entry.get(f"{kind}_userid", "").text(),
                               entry.get(f"{kind}_password", "").text())
                   for kind in (prefix, f"{prefix}_mutual")))


def _portal(entry: Value) -> str:
    port = entry["port"].parse(values.parse_number)
    return entry["ip_address"].parse(lambda address: values.parse_portal(f"{address}:{port}"))


def _gateway(group: Value) -> Gateway:
    portals = tuple(map(_portal, _list(group, "portals")))
    address = values.split_portal(portals[0])[0]
    return Gateway(main_address() if values.is_wildcard(address) else address,
                   group["tag"].parse(lambda text: values.parse_number(text, 1, 65535)), portals)


def _hosts(group: Value) -> dict[str, Host]:
    attributes = group.get("attributes", {})
    hosts = {}
    if attributes.get("generate_node_acls", 0).flag():
        if attributes.get("demo_mode_write_protect", 1).flag():
            raise invalid("the target is read-only for unnamed hosts, which an export cannot be")
        hosts[values.ANY_HOST] = Host(_login(group))
    for acl in _list(group, "node_acls"):
        name, mapped = acl["node_wwn"].parse(values.parse_iqn), _list(acl, "mapped_luns")
        if any(entry.get("write_protect", False).flag() for entry in mapped):
            raise invalid(f"{name} has a LUN read-only, and an export's hosts all write")
        hosts[name] = Host(_login(acl), {
            entry["index"].parse(values.parse_lun_number):
            entry["tpg_lun"].parse(values.parse_lun_number) for entry in mapped})
    return hosts
