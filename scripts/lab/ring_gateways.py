"""Several gateways on the ring rig, each a machine of its own as far as the daemon can tell.

    with RingGateway(lab, 1, of=2) as a, RingGateway(lab, 2, of=2) as b:
        first, second = (gateway.serve(address, size) for gateway in (a, b))
        second.write(0, bytes(512))
"""

import struct
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from lab import scsi
from lab.bus import Bus, Status
from lab.machine import LabError
from lab.namespace import Lab
from lab.ring import DEFAULT_ALUA_GROUP, TIMEOUT, Lun, Reply, RingRig, default_serial, put

_TARGET = "iqn.2027-01.org.lungate:shared"
_REPORT_TARGET_PORT_GROUPS = bytes([0xA3, 0x0A, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0])
# Linux sends a command again after about this long.
_RETRY_DELAY = 0.01


class RingPath:
    """A host's way to a LUN through one gateway."""

    def __init__(self, gateway: "RingGateway", lun: Lun) -> None:
        self.gateway = gateway
        self.lun = lun

    def status(self) -> Status:
        return self.gateway.bus.status(self.lun.name)

    def wait(self, timeout: float = 90, **wanted: object) -> Status:
        return self.gateway.bus.wait(self.lun.name, timeout, **wanted)

    def release(self) -> None:
        self.gateway.bus.release(self.lun.name)

    def resume(self) -> None:
        self.gateway.bus.resume(self.lun.name)

    def take_over(self, *, confirmed: bool = False) -> None:
        self.gateway.bus.take_over(self.lun.name, confirmed=confirmed)

    def send(self, cdb: bytes, data_out: bytes = b"", data_in: int = 0, *,
             queue: bool = False) -> Reply:
        """Repeats a command as Linux would; with `queue`, also while the path is not ready."""
        deadline = time.monotonic() + 2 * TIMEOUT
        while time.monotonic() < deadline:
            reply = self.lun.command(cdb, data_out, data_in)
            if not (reply.status == scsi.BUSY or reply.key == scsi.UNIT_ATTENTION
                    or queue and reply.key == scsi.NOT_READY):
                return reply
            time.sleep(_RETRY_DELAY)
        raise LabError(f"{self.gateway.name} still answers {reply}")

    def try_write(self, lba: int, data: bytes, *, queue: bool = False) -> Reply:
        return self.send(scsi.write(lba, len(data) // self.lun.block_size), data, queue=queue)

    def write(self, lba: int, data: bytes, *, queue: bool = False) -> None:
        self.try_write(lba, data, queue=queue).check()

    def read(self, lba: int, blocks: int, *, queue: bool = False) -> bytes:
        return self.send(scsi.read(lba, blocks), data_in=blocks * self.lun.block_size,
                         queue=queue).check()

    def probe(self) -> Reply:
        return self.send(scsi.TEST_UNIT_READY)

    def capacity(self) -> int:
        data = self.send(scsi.READ_CAPACITY_16, data_in=32).check()
        return (int.from_bytes(data[:8], "big") + 1) * self.lun.block_size

    def optimized_groups(self) -> list[int]:
        data = self.send(_REPORT_TARGET_PORT_GROUPS, data_in=256).check()
        return [int.from_bytes(data[at + 2:at + 4], "big")
                for at in range(4, 4 + int.from_bytes(data[:4], "big"), 12) if data[at] == 0]

    def lio_calls_it_optimized(self) -> bool:
        state = self.lun.configfs / f"alua/gateway{self.gateway.tag}/alua_access_state"
        return int(state.read_text()) == 0

    def set_preferred(self, preferred: bool) -> None:
        put(self.lun.configfs / f"alua/gateway{self.gateway.tag}/preferred", int(preferred))
        self.wait(preferred=preferred)


class RingGateway:
    """The gateway with portal group `tag`, among `of` gateways. suspended() needs `virtual`."""

    def __init__(self, lab: Lab, tag: int, *, of: int, virtual: bool = False) -> None:
        self._lab = lab
        self.tag = tag
        self._tags = range(1, of + 1)
        self.name = f"gateway{tag}"
        self._number = lab.allocate_host_number()
        self._node = lab.add_node(self.name, self._number)
        self.rig = RingRig(self._node, dbus=True, shims=["still_clock"] if virtual else [])
        self.bus = Bus(lab, self.rig.bus_address)
        self.drain_file = self.rig.root / "var/lib/lungate/drained"
        self._target = self.rig.root / "sys/kernel/config/target/iscsi" / _TARGET
        self._paused_file = self.rig.root / "paused"
        self._virtual = virtual

    def __enter__(self) -> Self:
        put(self.rig.root / "etc/machine-id", uuid.uuid4().hex)
        for tag in self._tags:
            put(self.portal_group(tag) / "enable", int(tag == self.tag))
        if self._virtual:
            self._paused_file.write_bytes(bytes(8))
        self.plug()
        self.rig.__enter__()
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        self.plug()
        self.rig.__exit__(failure)

    def serve(self, address: str, size: int, *, serial: str | None = None,
              reservations: bool = False) -> RingPath:
        """Configures a LUN as docs/multipath.md says. It need not be ready."""
        lun = self.rig.add_lun(f"lungate/{address}", size, serial="")
        put(lun.configfs / "attrib/emulate_pr", int(reservations))
        put(lun.configfs / "attrib/cmd_time_out", 0)
        for tag in self._tags:
            group = {**DEFAULT_ALUA_GROUP, "tg_pt_gp_id": tag, "alua_access_type": "Implicit",
                     "members": f"iSCSI/{_TARGET}/tpgt_{tag}/lun_{lun.minor}"}
            for name, value in group.items():
                put(lun.configfs / f"alua/gateway{tag}" / name, value)
            # The daemon reads these as it starts.
            statistics = self.portal_group(tag) / f"lun/lun_{lun.minor}/statistics"
            put(statistics / "scsi_port/indx", tag)
            put(statistics / "scsi_transport/proto_id", 5)
        lun.set_serial(serial or default_serial(lun.cfgstring))
        return RingPath(self, lun)

    def portal_group(self, tag: int) -> Path:
        return self._target / f"tpgt_{tag}"

    def set_host_name(self, name: str) -> None:
        self._node.run(["hostname", name])

    def log_in(self, *initiators: str) -> None:
        """Makes these the hosts that are logged in here."""
        put(self.portal_group(self.tag) / "dynamic_sessions", "\n".join(initiators))

    def plug(self) -> None:
        self._lab.plug("storage", self._number)

    def unplug(self) -> None:
        self._lab.unplug("storage", self._number)

    @contextmanager
    def cut_off_from(self, port: int) -> Iterator[None]:
        """Meanwhile, one server's port is out of reach from this gateway alone."""
        rule = ["ipproto", "tcp", "dport", str(port), "prohibit"]
        self._node.run(["ip", "rule", "add", *rule])
        # Connected sockets keep their routes until told to look again.
        self._node.run(["ip", "route", "flush", "cache"])
        try:
            yield
        finally:
            self._node.run(["ip", "rule", "delete", *rule])

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Meanwhile the daemon and its clock stand still. It stays unplugged afterwards."""
        with self._paused_file.open("r+b", buffering=0) as file:
            (earlier,) = struct.unpack("q", file.read())
            self.rig.pause()
            start = time.monotonic_ns()
            try:
                self.unplug()
                yield
            finally:
                file.seek(0)
                file.write(struct.pack("q", earlier + time.monotonic_ns() - start))
                self.rig.resume()

    def power_off(self) -> None:
        """The daemon ends, and the servers are not told."""
        self.unplug()
        self.rig.kill()

    def power_on(self) -> None:
        self.plug()
        self.rig.start()

    def log_lines(self) -> list[str]:
        """Those of the handler."""
        lines = self.rig.daemon.log_file.read_text().splitlines()
        return [line for line in lines if " lungate:0: " in line]

    def logged(self, text: str) -> int:
        return sum(text in line for line in self.log_lines())
