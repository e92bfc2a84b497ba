"""Making LIO match one export.

Each step compares first, so a run may be cut short anywhere and repeated, and one that finds
nothing to do disturbs nobody.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from lungate import changes, configfs, programs
from lungate.configfs import ISCSI, entries, numbers, read
from lungate.errors import LungateError
from lungate.model import Export, Gateway, Host, Login, Lun
from lungate.values import ANY_HOST, format_size

SUBTYPE = "lungate/"
# In a backstore's alias. The handler compares what follows with the volume's export record.
_CHANGES_PREFIX = "lungate-changes "
MAX_TRANSFER = 1 << 20
# LIO's largest. A deep queue is what gives the handler requests to merge.
QUEUE_DEPTH = 512


def _group_name(gateway: Gateway) -> str:
    return f"gateway{gateway.tag}"


def _group_folder(export: Export, gateway: Gateway) -> str:
    return f"{ISCSI}/{export.iqn}/tpgt_{gateway.tag}"


def _named_hosts(export: Export) -> dict[str, Host]:
    return {name: host for name, host in export.hosts.items() if name != ANY_HOST}


def _require_switched(export: Export, lun: Lun) -> None:
    """A command writes the LUN's record to its new volume once the old one is out of service."""
    record = programs.require_success(programs.volume_tool("info", lun.volume))["export"]
    if not record or record["serial"] != lun.serial or record["retired"]:
        raise LungateError("conflict", f"LUN {lun.number} has not been switched to {lun.volume}; "
                           f"run 'lungate publish {export.name}'")


class Lio:
    """One run. `changes` says what it did, or in a dry run what it would do."""

    def __init__(self, *, dry_run: bool = False) -> None:
        self.dry_run = dry_run
        self.changes: list[str] = []
        self.backstores = configfs.user_backstores()
        self._new_folders: tuple[str, ...] = ()

    @cached_property
    def rtslib(self) -> Any:
        import rtslib_fb
        rtslib_fb.RTSRoot().invalidate_caches()
        return rtslib_fb

    def serve(self, export: Export, own: Gateway) -> None:
        self._new_folders = ()
        # First, so that no later failure leaves a host with what it has been denied.
        self._withdraw_from_target(export, own)
        self._withdraw_backstores(export)
        for lun in export.luns:
            self._serve_backstore(export, own, lun)
        self._make(f"{ISCSI}/{export.iqn}", f"create target {export.iqn}",
                   lambda: self._target(export.iqn))
        for gateway in export.gateways:
            self._serve_portal_group(export, gateway, gateway == own)
        self._serve_hosts(export, own)
        self._set(f"{_group_folder(export, own)}/enable", 1)

    def remove_target(self, iqn: str) -> None:
        if os.path.isdir(f"{ISCSI}/{iqn}"):
            self._change(f"remove target {iqn}", lambda: self._target(iqn).delete())

    def remove_backstore(self, name: str) -> None:
        """rtslib takes it out of every target first."""
        if name in self.backstores:
            self._change(f"remove backstore {name}",
                         lambda: self._backstore(self.backstores[name]).delete())
            del self.backstores[name]

    def set_discovery(self, login: Login) -> None:
        if login.chap and not os.path.isdir(ISCSI) and not self.dry_run:
            os.mkdir(ISCSI)
        self._set_login(f"{ISCSI}/discovery_auth", login)
        self._set(f"{ISCSI}/discovery_auth/enforce_discovery_auth", int(bool(login.chap)))

    # Steps

    def _change(self, description: str, action: Callable[[], object], folder: str = "") -> None:
        """What goes into a folder that this run has made is not worth a line of its own."""
        if not folder.startswith(self._new_folders):
            self.changes.append(description)
        if self.dry_run:
            return
        try:
            action()
        except OSError as error:
            raise LungateError("failed", f"cannot {description}: {error}") from None
        except self.rtslib.RTSLibError as error:
            raise LungateError("failed", f"cannot {description}: {error}") from None

    def _make(self, folder: str, description: str, action: Callable[[], object]) -> bool:
        """Returns whether it was missing."""
        if os.path.isdir(folder):
            return False
        self._change(description, action, folder)
        self._new_folders += (f"{folder}/",)
        return True

    def _set(self, path: str, value: int | str, reads_as: str | None = None) -> None:
        if read(path) != (reads_as or str(value)):
            self._change(f"set {path.removeprefix(configfs.TARGET + '/')} to {value}",
                         lambda: configfs.write(path, str(value)), path)

    def _set_login(self, folder: str, login: Login) -> None:
        def set_text(path: str, text: str) -> None:
            if (read(path) or "NULL") != text:
                self._change(f"change {path.removeprefix(configfs.TARGET + '/')}",
                             lambda: configfs.write(path, text), path)

        for suffix, given in ("", login.chap), ("_mutual", login.mutual):
            set_text(f"{folder}/userid{suffix}", given.user if given else "NULL")
            set_text(f"{folder}/password{suffix}", given.secret if given else "NULL")

    def _remove(self, what: str, extras: Iterable[Any], find: Callable[[Any], Any]) -> None:
        for extra in sorted(extras):
            self._change(f"remove {what} {extra}", lambda: find(extra).delete())

    # rtslib's objects, which come into being as they are named

    def _target(self, iqn: str) -> Any:
        return self.rtslib.Target(self.rtslib.FabricModule("iscsi"), iqn)

    def _tpg(self, export: Export, tag: int) -> Any:
        return self.rtslib.TPG(self._target(export.iqn), tag)

    def _acl(self, export: Export, gateway: Gateway, host: str) -> Any:
        return self._tpg(export, gateway.tag).node_acl(host)

    def _portal(self, export: Export, gateway: Gateway, text: str) -> Any:
        return self._tpg(export, gateway.tag).network_portal(*text.rsplit(":", 1))

    def _backstore(self, folder: str) -> Any:
        return self.rtslib.tcm.StorageObject.so_from_path(folder)

    # Backstores

    def _withdraw_backstores(self, export: Export) -> None:
        """Ends the withdrawal, LUN by LUN: one that cannot follow must not hold the others back."""
        errors = []
        for lun in export.luns:
            try:
                self._remove_if_unusable(export, lun)
                if export.backstore(lun) in self.backstores:
                    self._declare_changes(export, lun)
            except LungateError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def _declare_changes(self, export: Export, lun: Lun) -> None:
        """The handler takes this to mean that LIO allows nothing which these changes took away."""
        alias = _CHANGES_PREFIX + changes.of(export)
        self._set(f"{self.backstores[export.backstore(lun)]}/alias", alias, alias.strip())

    def _serve_backstore(self, export: Export, own: Gateway, lun: Lun) -> None:
        name = export.backstore(lun)
        if name not in self.backstores:
            self._create_backstore(name, lun)
            self._declare_changes(export, lun)
        folder = self.backstores[name]
        # The kernel would free a command's buffers under the handler, which has its own deadline.
        self._set(f"{folder}/attrib/cmd_time_out", 0)
        # Each gateway would keep reservations of its own, which only look as if they worked.
        self._set(f"{folder}/attrib/emulate_pr", int(len(export.gateways) == 1))
        self._serve_alua_groups(export, own, lun, folder)
        if not configfs.serial(folder):
            self._change(f"give {name} its serial", lambda: self._set_serial(folder, lun),
                         f"{folder}/wwn")
        size = int(read(f"{folder}/attrib/dev_size") or lun.size)
        if size > lun.size:
            raise LungateError("invalid", f"LUN {lun.number} has {format_size(size)}, and is never "
                               f"shrunk to {format_size(lun.size)}")
        if size < lun.size:
            self._change(f"grow {name} to {format_size(lun.size)}",
                         lambda: configfs.write(f"{folder}/attrib/dev_size", str(lun.size)))

    def _remove_if_unusable(self, export: Export, lun: Lun) -> None:
        """One that was left half made, or has what cannot be changed while it exists."""
        name = export.backstore(lun)
        if not (folder := self.backstores.get(name)):
            return
        if read(f"{folder}/enable") == "1":
            volume = (read(f"{folder}/attrib/dev_config") or "").removeprefix(SUBTYPE)
            if (volume == lun.volume
                    and read(f"{folder}/attrib/hw_block_size") == str(lun.block_size)
                    and configfs.serial(folder) in ("", lun.serial)):
                return
            programs.require_servable(SUBTYPE + lun.volume)
            switches = (configfs.serial(folder) == lun.serial
                        and not changes.same_volume(volume, lun.volume))
            if switches:
                # Hosts must have neither the old volume, nor other data under a mounted disk.
                for gateway in export.gateways:
                    self._unmap(export, gateway, {lun.number})
                _require_switched(export, lun)
            if hosts := configfs.logins(export.iqn):
                state = ("is out of service" if switches
                         else "keeps its volume, serial and block size")
                raise LungateError("in-use", f"LUN {lun.number} {state} until these log out: "
                                   + ", ".join(hosts))
        self.remove_backstore(name)

    def _create_backstore(self, name: str, lun: Lun) -> None:
        def create() -> None:
            # The handler claims the volume once it has a serial, so that must come last. rtslib
            # invents one unless it is given one, and the kernel strips this one to nothing.
            self.backstores[name] = self.rtslib.UserBackedStorageObject(
                name, SUBTYPE + lun.volume, lun.size, wwn=" ",
                hw_max_sectors=MAX_TRANSFER // lun.block_size,
                control=f"hw_block_size={lun.block_size}").path

        programs.require_servable(SUBTYPE + lun.volume)
        self._change(f"create backstore {name} on {lun.volume}", create)
        folder = self.backstores.setdefault(name, f"{configfs.TARGET}/core/user_new/{name}")
        self._new_folders += (f"{folder}/",)

    def _set_serial(self, folder: str, lun: Lun) -> None:
        backstore = self._backstore(folder)
        backstore.wwn = lun.serial
        # Reservations that were to outlive a restart are filed under the serial.
        backstore._config_pr_aptpl()

    def _serve_alua_groups(self, export: Export, own: Gateway, lun: Lun, folder: str) -> None:
        def find(name: str, tag: int | None = None) -> Any:
            return self.rtslib.ALUATargetPortGroup(self._backstore(folder), name, tag)

        wanted = {"default_tg_pt_gp", *map(_group_name, export.gateways)}
        self._remove("ALUA group", set(entries(f"{folder}/alua")) - wanted, find)
        for gateway in export.gateways:
            name = _group_name(gateway)
            group = f"{folder}/alua/{name}"
            self._make(group, f"add ALUA group {name} to {export.backstore(lun)}",
                       lambda: find(name, gateway.tag))
            self._set(f"{group}/tg_pt_gp_id", gateway.tag)
            self._set(f"{group}/alua_access_type", 1, "Implicit")
            self._set(f"{group}/nonop_delay_msecs", 0)
            self._set(f"{group}/preferred", int(gateway.address == lun.preferred))

    # The target

    def _withdraw_from_target(self, export: Export, own: Gateway) -> None:
        groups = configfs.portal_groups(export.iqn)
        unwanted = groups.keys() - {gateway.tag for gateway in export.gateways}
        # LIO remembers whom it let in as "any", for as long as the portal group exists.
        if (ANY_HOST not in export.hosts
                and read(f"{_group_folder(export, own)}/attrib/generate_node_acls") == "1"):
            unwanted.add(own.tag)
        self._remove("portal group", unwanted, lambda tag: self._tpg(export, tag))
        for gateway in export.gateways:
            if gateway.tag in groups.keys() - unwanted:
                self._withdraw_from_group(export, gateway, gateway == own)

    def _withdraw_from_group(self, export: Export, gateway: Gateway, is_own: bool) -> None:
        group = _group_folder(export, gateway)
        self._remove("host", set(entries(f"{group}/acls")) - export.hosts.keys(),
                     lambda host: self._acl(export, gateway, host))
        self._guard_group(export, gateway, is_own)
        for name, host in _named_hosts(export).items() if is_own else ():
            if os.path.isdir(f"{group}/acls/{name}"):
                self._restrict_host(export, gateway, name, host)
        names = {lun.number: export.backstore(lun) for lun in export.luns}
        self._unmap(export, gateway, {
            number for number in numbers(f"{group}/lun", "lun_") if number not in names
            or configfs.linked_name(f"{group}/lun/lun_{number}") != names[number]})
        self._remove("portal", set(entries(f"{group}/np")).difference(gateway.portals),
                     lambda text: self._portal(export, gateway, text))

    def _unmap(self, export: Export, gateway: Gateway, luns: set[int]) -> None:
        self._remove("LUN", luns & numbers(f"{_group_folder(export, gateway)}/lun", "lun_"),
                     lambda number: self._tpg(export, gateway.tag).lun(number))

    def _guard_group(self, export: Export, gateway: Gateway, is_own: bool) -> None:
        group, anyone = _group_folder(export, gateway), export.hosts.get(ANY_HOST)
        if is_own:
            self._set(f"{group}/attrib/authentication", int(export.chap != "off"))
            self._set_login(f"{group}/auth", anyone.login if anyone else Login())
        else:
            self._set(f"{group}/enable", 0)
        # Without it, discovery lists a portal group only to the hosts that have an ACL in it.
        self._set(f"{group}/attrib/demo_mode_discovery", int(bool(anyone)))

    def _restrict_host(self, export: Export, own: Gateway, name: str, host: Host) -> None:
        folder, wanted = f"{_group_folder(export, own)}/acls/{name}", export.lun_map(host)
        self._set_login(f"{folder}/auth", host.login)
        self._remove(f"from {name} LUN",
                     [seen for seen in numbers(folder, "lun_")
                      if configfs.linked_name(f"{folder}/lun_{seen}") != f"lun_{wanted.get(seen)}"],
                     lambda seen: self._acl(export, own, name).mapped_lun(seen))

    def _serve_portal_group(self, export: Export, gateway: Gateway, is_own: bool) -> None:
        def tpg() -> Any:
            return self._tpg(export, gateway.tag)

        group = _group_folder(export, gateway)
        if self._make(group, f"add portal group {gateway.tag} for {gateway.address}", tpg):
            self._guard_group(export, gateway, is_own)
        # Discovery through any gateway then lists the portals of all.
        self._set(f"{group}/attrib/tpg_enabled_sendtargets", 0)
        for name in () if is_own else _named_hosts(export):
            self._make(f"{group}/acls/{name}", f"list portal group {gateway.tag} to {name}",
                       lambda: self._acl(export, gateway, name))

        for lun in export.luns:
            folder = f"{group}/lun/lun_{lun.number}"
            backstore = self.backstores[export.backstore(lun)]
            self._make(folder, f"add LUN {lun.number} to portal group {gateway.tag}",
                       lambda: tpg().lun(lun.number, self._backstore(backstore)))
            binding = f"{folder}/alua_tg_pt_gp"
            if not (read(binding) or "").startswith(f"TG Port Alias: {_group_name(gateway)}\n"):
                self._set(binding, _group_name(gateway))

        for text in gateway.portals:
            self._make(f"{group}/np/{text}", f"add portal {text}",
                       lambda: self._portal(export, gateway, text))

    def _serve_hosts(self, export: Export, own: Gateway) -> None:
        group = _group_folder(export, own)
        self._set(f"{group}/attrib/default_cmdsn_depth", QUEUE_DEPTH)
        if ANY_HOST in export.hosts:
            self._set(f"{group}/attrib/demo_mode_write_protect", 0)
            self._set(f"{group}/attrib/generate_node_acls", 1)
        for name, host in _named_hosts(export).items():
            folder = f"{group}/acls/{name}"
            # It takes its queue depth from the portal group. Setting that later ends its sessions.
            if self._make(folder, f"allow {name}", lambda: self._acl(export, own, name)):
                self._set_login(f"{folder}/auth", host.login)
            for seen, number in export.lun_map(host).items():
                self._make(f"{folder}/lun_{seen}", f"give LUN {number} to {name}",
                           lambda: self._acl(export, own, name).mapped_lun(seen, number, False))
