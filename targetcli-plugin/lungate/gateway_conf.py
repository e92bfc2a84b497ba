"""Targets in ceph-iscsi's gateway.conf, the RADOS object that its gateways share.

Its layout changed with these versions:

     4  several targets; before, the one target's parts were at the top level
     6  `acl_enabled`
     8  a login is several fields; before, it was USER/PASSWORD
     9  several portals on a gateway
    11  a target's disks have LUN numbers, and the target has a login
"""

from __future__ import annotations

from lungate import cfgstring, values
from lungate.ceph_iscsi_settings import Settings
from lungate.document import Value
from lungate.model import Credentials, Gateway, Host, Login, Lun
from lungate.stock_source import StockTarget, assemble, credentials

_VERSIONS = range(3, 12)
# Before version 8, only its length showed that a password was encrypted.
_LONGEST_PASSWORD = 16


class GatewayConf:
    def __init__(self, conf: Value) -> None:
        self._conf = conf
        self._settings = Settings()
        self._version = conf["version"].parse(values.parse_number)
        if self._version not in _VERSIONS:
            raise conf["version"].error(
                f"import reads versions {_VERSIONS[0]} to {_VERSIONS[-1]} of gateway.conf, and "
                f"this is {self._version}")
        if self._version >= 4:
            self._targets = conf["targets"].members()
        elif "iqn" in conf["gateways"]:
            self._targets = {conf["gateways"]["iqn"].text(): conf}
        else:
            self._targets = {}

    def cfgstrings(self) -> dict[str, list[str]]:
        return {iqn: [self._cfgstring(self._conf["disks"][key]) for key in self._numbers(target)]
                for iqn, target in self._targets.items()}

    def read(self, name: str, iqn: str) -> StockTarget:
        target = self._targets[iqn]
        numbers = self._numbers(target)
        disks = {number: self._conf["disks"][key] for key, number in numbers.items()}
        if len(disks) < len(numbers):
            raise target["disks"].error("two disks have the same LUN number")
        hosts = {values.parse_iqn(client): self._host(entry, numbers)
                 for client, entry in target["clients"].members().items()}
        login = self._login(target.get("auth", {}))
        # ceph-iscsi turns its ACLs back on as soon as the target has a client.
        if not hosts and not target.get("acl_enabled", True).flag():
            hosts[values.ANY_HOST] = Host(login)
        export = assemble(name, iqn, self._gateways(target),
                          [self._lun(number, disk) for number, disk in disks.items()], hosts,
                          demands_chap=bool(login.chap),
                          discovery=self._login(self._conf.get("discovery_auth", {})))
        tuned = {iqn: target, **{key: disks[number] for key, number in numbers.items()}}
        return StockTarget(
            export, {number: self._cfgstring(disk) for number, disk in disks.items()},
            [f"Lungate's own settings replace these controls of {what}: {', '.join(controls)}"
             for what, entry in tuned.items() if (controls := entry.get("controls", {}).members())])

    def _numbers(self, target: Value) -> dict[str, int]:
        """The LUN number of each of the target's disks."""
        if self._version >= 11:
            return {key: entry["lun_id"].parse(values.parse_lun_number)
                    for key, entry in target["disks"].members().items()}
        if self._version >= 4:
            keys = [entry.text() for entry in target["disks"].elements()]
        else:
            keys = list(target["disks"].members())
        if len(keys) > 256:
            raise target["disks"].error("an export has at most 256 LUNs")
        # As ceph-iscsi numbers them when it upgrades. A client's own numbers are always stored.
        return {key: number for number, key in enumerate(sorted(keys))}

    def _cfgstring(self, disk: Value) -> str:
        return self._settings.cfgstring(disk["pool"].text(), disk["image"].text())

    def _lun(self, number: int, disk: Value) -> Lun:
        if (backstore := disk.get("backstore", "user:rbd").text()) != "user:rbd":
            raise disk.error(f"its backstore is {backstore}, and only user:rbd can be imported")
        return Lun(number, cfgstring.volume_address(self._cfgstring(disk)), 0,
                   disk["wwn"].parse(values.parse_serial))

    def _gateways(self, target: Value) -> list[Gateway]:
        """ceph-iscsi numbers the portal groups as it meets their gateways in `ip_list`."""
        if self._version >= 4:
            ip_list, machines = target["ip_list"], target["portals"].members()
        else:
            ip_list = target["gateways"]["ip_list"]
            machines = {name: entry for name, entry in target["gateways"].members().items()
                        if isinstance(entry.raw, dict)}
        machine_at = {
            address.parse(values.parse_address): name for name, entry in machines.items()
            for address in (entry["portal_ip_addresses"].elements() if self._version >= 9
                            else [entry["portal_ip_address"]])}
        listed = [entry.parse(values.parse_address) for entry in ip_list.elements()]
        # A gateway that was left out could go on serving the images unnoticed.
        if unmatched := machine_at.keys() ^ set(listed):
            raise ip_list.error(f"this and the gateways' portals disagree about {min(unmatched)}")
        addresses: dict[str, list[str]] = {}
        for address in listed:
            addresses.setdefault(machine_at[address], []).append(address)
        return [Gateway(own[0], tag, tuple(map(values.format_portal, own)))
                for tag, own in enumerate(addresses.values(), 1)]

    def _host(self, client: Value, numbers: dict[str, int]) -> Host:
        """A host group's disks are copied to each member, and ceph-iscsi serves the copies."""
        luns = {}
        for key, entry in client["luns"].members().items():
            seen = entry["lun_id"].parse(values.parse_lun_number)
            if key not in numbers:
                raise entry.error("the target has no such disk")
            if seen in luns:
                raise entry.error(f"the client has another disk as LUN {seen}")
            luns[seen] = numbers[key]
        return Host(self._login(client["auth"]), luns)

    def _login(self, auth: Value) -> Login:
        if self._version >= 8:
            return Login(self._credentials(auth, ""), self._credentials(auth, "mutual_"))
        return Login(self._joined_credentials(auth.get("chap", "")),
                     self._joined_credentials(auth.get("chap_mutual", "")))

    def _credentials(self, auth: Value, prefix: str) -> Credentials | None:
        password = auth.get(f"{prefix}password", "")
        secret = password.text()
        if secret and auth.get(f"{prefix}password_encryption_enabled", False).flag():
            secret = password.parse(self._settings.decrypt)
        return credentials(auth.get(f"{prefix}username", "").text(), secret)

    def _joined_credentials(self, joined: Value) -> Credentials | None:
        user, _, secret = joined.text().partition("/")
        if len(secret) > _LONGEST_PASSWORD:
            secret = joined.parse(lambda _: self._settings.decrypt(secret))
        return credentials(user, secret)
