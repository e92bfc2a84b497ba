"""The host's side of a LUN: open-iscsi in a guest, and the disks that a kernel finds."""

import signal
from dataclasses import dataclass
from typing import Self

from lab.machine import Machine, wait_for

ISCSI_PORT = 3260


@dataclass(frozen=True)
class Target:
    """An iSCSI target with one LUN, behind one portal."""

    iqn: str
    host: str
    port: int = ISCSI_PORT

    @property
    def portal(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        """The LUN as libiscsi and QEMU name it."""
        return f"iscsi://{self.portal}/{self.iqn}/0"


class Disk:
    """A SCSI device in a machine's kernel, by its folder in sysfs."""

    def __init__(self, machine: Machine, sysfs: str) -> None:
        self.machine = machine
        self.sysfs = sysfs

    @property
    def path(self) -> str:
        """/dev/sdX, once the kernel has probed the disk."""
        return self._node("block")

    @property
    def generic_path(self) -> str:
        """/dev/sgN, which takes commands even while the LUN is not ready."""
        return self._node("scsi_generic")

    def writes_completed(self) -> int:
        return int(self.machine.shell('cat "$1"/block/*/stat', self.sysfs).stdout.split()[4])

    def _node(self, kind: str) -> str:
        # A node appears in /dev a moment before it can be opened.
        script = ('node=/dev/$(ls "$1" 2>/dev/null) && '
                  'dd if="$node" iflag=nonblock count=0 status=none && echo "$node" || :')
        return wait_for(f"a {kind} device in {self.sysfs}",
                        lambda: self.machine.shell(script, f"{self.sysfs}/{kind}").stdout.strip())


class Initiator:
    """open-iscsi in a guest, which may be the gateway's own."""

    def __init__(self, machine: Machine, name: str = "iqn.2027-01.org.lungate:host") -> None:
        self.machine = machine
        self.name = name

    def __enter__(self) -> Self:
        self.machine.run(["modprobe", "--all", "iscsi_tcp", "sd_mod", "sg"])
        self.machine.shell("""
            mkdir -p /run/lock/iscsi
            echo "InitiatorName=$1" >/etc/iscsi/initiatorname.iscsi
            touch /etc/iscsi/iscsid.conf
        """, self.name)
        self._iscsid = self.machine.spawn(["iscsid", "--foreground"])
        wait_for("iscsid",
                 lambda: "@ISCSIADM" in self.machine.run(["cat", "/proc/net/unix"]).stdout)
        return self

    def __exit__(self, *exception: object) -> None:
        self._iscsid.send_signal(signal.SIGKILL)

    def login(self, target: Target) -> Disk:
        self._node(target, "--op", "new")
        self._node(target, "--login")
        return Disk(self.machine, wait_for(f"LUN 0 of {target.iqn}", lambda: self.machine.shell("""
            for session in /sys/class/iscsi_session/*; do
                if [[ $(<"$session/targetname") == "$1" &&
                      $(cat "$session"/device/connection*/iscsi_connection/*/address) == "$2" ]]
                then
                    compgen -G "$session/device/target*/*:0" || :
                fi
            done
        """, target.iqn, target.host).stdout.strip()))

    def logout(self, target: Target) -> None:
        self._node(target, "--logout")

    def logout_all(self) -> None:
        if self.machine.run(["ls", "/sys/class/iscsi_session"]).stdout:
            self.machine.run(["iscsiadm", "--mode", "node", "--logoutall", "all"])

    def _node(self, target: Target, *arguments: str) -> None:
        self.machine.run(["iscsiadm", "--mode", "node", "--targetname", target.iqn,
                          "--portal", target.portal, *arguments])
