"""LIO and the stock tcmu-runner on one machine, configured as a user would: with targetcli."""

import secrets
import signal
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lab.daemon import Daemon
from lab.initiator import ISCSI_PORT, Disk, Target
from lab.machine import TIMEOUT, LabError, Machine, Process, Result, wait_for

LIO_MODULES = ("target_core_user", "iscsi_target_mod")


@dataclass(frozen=True)
class Backstore:
    handler: str
    name: str

    @property
    def folder(self) -> str:
        return "/backstores/" + ("fileio" if self.handler == "fileio" else f"user:{self.handler}")

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}"


class Gateway:
    """Runs D-Bus and the daemon with these handlers.

    Leaving the context stops the daemon, and raises on an unclean exit or a sanitizer's report.
    """

    def __init__(self, machine: Machine, handlers: Sequence[str] = ("lungate",), *,
                 tcmalloc: bool = True) -> None:
        self.machine = machine
        folder = Path(tempfile.mkdtemp(prefix="gateway-", dir=machine.scratch))
        self.daemon = Daemon(folder, handlers, tcmalloc=tcmalloc)
        self.process: Process | None = None

    def __enter__(self) -> Self:
        self.machine.run(["modprobe", "--all", *LIO_MODULES])
        self.machine.shell("""
            mountpoint -q /sys/kernel/config || mount -t configfs configfs /sys/kernel/config
            mkdir -p /run/dbus /etc/rtslib-fb-target/pr
            [[ -S /run/dbus/system_bus_socket ]] || dbus-daemon --system --fork
        """)
        with ExitStack() as stack:
            stack.callback(self.kill_daemon)
            self.start_daemon()
            # A portal on every address must never appear unasked: this may be the user's kernel.
            self.targetcli("set", "global", "auto_add_default_portal=false")
            stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        if self.process:
            self.stop_daemon()

    def start_daemon(self) -> None:
        self.process = self.machine.spawn(self.daemon.argv())

        def is_on_the_bus() -> bool:
            self.check_daemon()
            return "true" in self.machine.run([
                "dbus-send", "--system", "--print-reply", "--dest=org.freedesktop.DBus", "/",
                "org.freedesktop.DBus.NameHasOwner", "string:org.kernel.TCMUService1"]).stdout

        wait_for("tcmu-runner", is_on_the_bus)

    def check_daemon(self) -> None:
        """Raises if the daemon has ended by itself."""
        assert self.process
        if (status := self.process.poll()) is not None:
            raise LabError(f"tcmu-runner ended with status {status}:\n{self.daemon.log()}")

    def stop_daemon(self) -> None:
        self.daemon.check_exit(self._end_daemon(signal.SIGTERM))

    def kill_daemon(self) -> None:
        self._end_daemon(signal.SIGKILL)

    def targetcli(self, *arguments: str, check: bool = True) -> Result:
        return self.machine.run(["targetcli", *arguments], check=check)

    def create_backstore(self, name: str, size: int, address: str, *, handler: str = "lungate",
                         control: str | None = None, wwn: str | None = None) -> Backstore:
        backstore = Backstore(handler, name)
        self.targetcli(backstore.folder, "create", f"name={name}", f"size={size}",
                       f"cfgstring={address}", *([f"control={control}"] if control else []),
                       *([f"wwn={wwn}"] if wwn else []))
        return backstore

    def export(self, backstore: Backstore, host: str, port: int = ISCSI_PORT) -> Target:
        """Makes a backstore LUN 0 of a new iSCSI target, which any initiator may use."""
        return self.export_all([backstore], host, port)[0]

    def export_all(self, backstores: Sequence[Backstore], host: str,
                   port: int = ISCSI_PORT) -> list[Target]:
        targets, commands = [], []
        for backstore in backstores:
            targets.append(Target(f"iqn.2027-01.org.lungate:{backstore.name}", host, port))
            group = f"/iscsi/{targets[-1].iqn}/tpg1"
            commands += [f"/iscsi create {targets[-1].iqn}",
                         f"{group}/luns create {backstore.path}",
                         f"{group} set attribute generate_node_acls=1 demo_mode_write_protect=0",
                         f"{group}/portals create {host} {port}"]
        self.script(*commands)
        return targets

    def attach_loopback(self, backstore: Backstore) -> Disk:
        """Makes a backstore a disk of the gateway's own, through tcm_loop."""
        self.machine.run(["modprobe", "--all", "tcm_loop", "sd_mod", "sg"])
        wwn = f"naa.5001405{secrets.token_hex(5)[:9]}"
        self.script(f"/loopback create {wwn}", f"/loopback/{wwn}/luns create {backstore.path}")
        bus = self.machine.run(["cat", f"/sys/kernel/config/target/loopback/{wwn}/tpgt_1/address"])
        return Disk(self.machine, f"/sys/bus/scsi/devices/{bus.stdout.strip()}:0")

    def script(self, *commands: str) -> None:
        """Runs several commands for the price of one start of targetcli."""
        result = self.machine.run(
            ["targetcli"], input="\n".join(["set global auto_save_on_exit=false", *commands, ""]),
            timeout=TIMEOUT * (1 + len(commands) // 8))
        # Reading commands from its input, targetcli exits with 0 whatever became of them.
        if result.stderr:
            raise LabError(f"targetcli failed in {commands}:\n{result.stderr}")

    def _end_daemon(self, ending: signal.Signals) -> int:
        assert self.process
        process, self.process = self.process, None
        process.send_signal(ending)
        return process.wait(TIMEOUT)
