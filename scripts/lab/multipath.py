"""One LUN behind several gateway guests, and hosts that reach it through multipathd.

    with GatewayGuest(lab, 1, of=2) as a, GatewayGuest(lab, 2, of=2) as b, \\
            MultipathHost(lab) as host:
        host.attach([gateway.serve(address, size, serial) for gateway in (a, b)])
        host.guest.run(["mkfs.xfs", host.device])
"""

import re
import signal
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

from lab.bus import Bus, Status
from lab.gateway import Backstore, Gateway
from lab.guest import Guest
from lab.initiator import Disk, Initiator, Target
from lab.machine import TIMEOUT, wait_for
from lab.namespace import Lab

BACKSTORE = Backstore("lungate", "shared")
_IQN = "iqn.2027-01.org.lungate:shared"


def _small_guest(lab: Lab) -> Guest:
    return Guest(lab, cpus=1, memory_mib=1024)


class GatewayGuest(ExitStack):
    """The gateway with portal group `tag`, among `of` gateways."""

    def __init__(self, lab: Lab, tag: int, *, of: int) -> None:
        super().__init__()
        self.tag = tag
        self._tags = range(1, of + 1)
        self._machine_id = uuid.uuid4().hex
        self.guest = _small_guest(lab)
        self.gateway = Gateway(self.guest)
        self.bus = Bus(self.guest)
        self.target = Target(_IQN, self.guest.addresses["iscsi"])
        self._saved = self.guest.folder / "saveconfig.json"

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self.guest)
            self._start()
            self.push(stack.pop_all())
        return self

    def serve(self, address: str, size: int, serial: str, *, preferred: bool = False,
              alua: bool = True) -> Target:
        """The commands of docs/multipath.md, but that any initiator may log in."""
        store = BACKSTORE.path
        commands = [
            f"{BACKSTORE.folder} create name={BACKSTORE.name} size={size} wwn={serial}"
            f" hw_max_sectors=2048 cfgstring={address}",
            f"{store} set attribute emulate_pr=0 cmd_time_out=0",
            "set global auto_enable_tpgt=false",
            f"/iscsi create {_IQN}"]
        for tag in self._tags:
            group = f"/iscsi/{_IQN}/tpg{tag}"
            commands += [*([f"/iscsi/{_IQN} create {tag}"] if tag > 1 else []),
                         f"{group}/luns create {store}"]
            if alua:
                commands += [
                    f"{store}/alua create gateway{tag} {tag}",
                    f"{store}/alua/gateway{tag} set alua alua_access_type=1 alua_access_state=0"
                    f" nonop_delay_msecs=0 preferred={int(preferred and tag == self.tag)}",
                    f"{group}/luns/lun0 set alua alua_tg_pt_gp_name=gateway{tag}"]
        own = f"/iscsi/{_IQN}/tpg{self.tag}"
        self.gateway.script(
            *commands, f"{own} set attribute generate_node_acls=1 demo_mode_write_protect=0",
            f"{own}/portals create {self.target.host}", f"{own} enable",
            f"saveconfig {self._saved}")
        return self.target

    def status(self) -> Status:
        return self.bus.status(BACKSTORE.name)

    def wait(self, **wanted: object) -> Status:
        return self.bus.wait(BACKSTORE.name, TIMEOUT, **wanted)

    def power_off(self) -> None:
        self.guest.power_off()

    def power_on(self) -> None:
        """Boots, and restores LIO's saved configuration."""
        self.guest.power_on()
        self._start()
        self.guest.run(["targetctl", "restore", self._saved])

    def _start(self) -> None:
        self.guest.shell('echo "$1" >/etc/machine-id', self._machine_id)
        self.gateway.__enter__()


@dataclass(frozen=True)
class PathState:
    usable: bool
    priority: int


class MultipathHost(ExitStack):
    """open-iscsi and multipathd on their built-in settings, with one LUN."""

    def __init__(self, lab: Lab) -> None:
        super().__init__()
        self.guest = _small_guest(lab)
        self.initiator = Initiator(self.guest, f"iqn.2027-01.org.lungate:{self.guest.name}")
        self.log = self.guest.folder / "multipathd.log"
        self.disks: dict[Target, Disk] = {}
        self.device = ""

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self.guest)
            self.guest.run(["modprobe", "--all", "dm-multipath", "dm-service-time",
                            "scsi_dh_alua"])
            self.guest.start_udev()
            stack.enter_context(self.initiator)
            self._write_configuration({})
            daemon = self.guest.spawn(["multipathd", "-d"], log=self.log)
            stack.callback(daemon.send_signal, signal.SIGKILL)
            self.push(stack.pop_all())
        return self

    def attach(self, targets: Sequence[Target]) -> None:
        """Logs in to every gateway, and waits for one device with that many paths."""
        self.disks = {target: self.initiator.login(target) for target in targets}
        wait_for("every path", lambda: sum(
            path.usable for path in self.paths().values()) == len(targets))
        (name,) = self._show("maps", "%n").split()
        self.device = f"/dev/mapper/{name}"
        wait_for(self.device, lambda: not self.guest.run(
            ["test", "-b", self.device], check=False).returncode)

    def override(self, settings: Mapping[str, str]) -> None:
        """Changes these of multipath's settings, and gives the rest their built-in values."""
        self._write_configuration(settings)
        self.guest.run(["multipathd", "reconfigure", "all"])
        wait_for("multipathd to reconfigure", lambda: re.search(
            "idle|running", self.guest.run(["multipathd", "show", "daemon"], check=False).stdout))

    def paths(self) -> dict[str, PathState]:
        """By the name of the disk, as in sda."""
        rows = map(str.split, self._show("paths", "%d %t %T %p").splitlines())
        return {row[0]: PathState(row[1:3] == ["active", "ready"], int(row[3]))
                for row in rows if len(row) == 4}

    def path_to(self, target: Target) -> PathState:
        name = self.disks[target].path.removeprefix("/dev/")
        return self.paths().get(name, PathState(False, 0))

    def writes_completed(self) -> int:
        return int(self._statistic("stat").split()[4])

    def in_flight(self) -> int:
        return sum(map(int, self._statistic("inflight").split()))

    def _statistic(self, name: str) -> str:
        return self.guest.run(["cat", f"/sys/block/dm-0/{name}"]).stdout

    def _show(self, what: str, format: str) -> str:
        return self.guest.run(["multipathd", "show", what, "raw", "format", format],
                              check=False).stdout

    def _write_configuration(self, overrides: Mapping[str, str]) -> None:
        # Debian's default is to make no device until its WWID has been registered.
        lines = ["defaults {", "find_multipaths no", "}",
                 "blacklist {", 'devnode "^vd"', "}",
                 "overrides {", *(f"{name} {value}" for name, value in overrides.items()), "}", ""]
        self.guest.run(["tee", "/etc/multipath.conf"], input="\n".join(lines))
