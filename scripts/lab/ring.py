"""The ring rig: the stock daemon at native speed, with this process in the kernel's place.

    with Lab() as lab, RingRig(lab) as rig:
        lun = rig.add_lun("lungate/file/...", size).wait_ready()
        lun.write(0, bytes(512))

tests/ring/rig/ has the ring itself, and the library that is preloaded into the daemon. LIO's core
is not there: every command reaches the handler, also those that the kernel would answer itself.
"""

import ctypes
import errno
import os
import signal
import socket
import struct
import tempfile
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lab import ring_native as native
from lab import scsi
from lab.daemon import Daemon
from lab.load import GIB, MIB, Load, Sample
from lab.machine import LabError, wait_for
from lab.namespace import Lab

TIMEOUT = 60.0

# From linux/target_core_user.h. The family's number is the shim's.
_FAMILY, _NETLINK_VERSION = 32, 2
_ADDED, _REMOVED, _RECONFIGURED = 1, 2, 3
_DEVICE, _MINOR, _DEV_SIZE, _CMD_STATUS, _DEVICE_ID = 1, 2, 5, 7, 8

_PARAMETERS = "sys/module/target_core_user/parameters"
_ATTRIBUTES = {"alua_support": 1, "cmd_time_out": 30, "emulate_pr": 1, "emulate_write_cache": 0,
               "hw_queue_depth": 128, "pgr_support": 1, "qfull_time_out": -1}
DEFAULT_ALUA_GROUP = {
    "alua_access_state": 0, "alua_access_status": "None",
    "alua_access_type": "Implicit and Explicit", "alua_support_active_nonoptimized": 1,
    "alua_support_active_optimized": 1, "alua_support_lba_dependent": 0, "alua_support_offline": 1,
    "alua_support_standby": 1, "alua_support_transitioning": 1, "alua_support_unavailable": 1,
    "implicit_trans_secs": 0, "nonop_delay_msecs": 100, "preferred": 0, "tg_pt_gp_id": 0,
    "trans_delay_msecs": 0}
_RING_ERRORS = {errno.ETIMEDOUT: "no answer came", errno.EPIPE: "the daemon closed the device",
                errno.EPROTO: "the daemon corrupted the ring", errno.ENOSPC: "the ring is full"}


def put(path: Path, value: object, end: str = "\n") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{value}{end}")


def default_serial(cfgstring: str) -> str:
    """A serial that stays with the volume, whatever the options of its address."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, cfgstring.partition(";")[0]))


@dataclass(frozen=True)
class Reply:
    status: int
    raw_sense: bytes
    data: bytes

    @property
    def good(self) -> bool:
        return self.status == scsi.GOOD

    @property
    def sense(self) -> tuple[int, int, int]:
        """The key, ASC and ASCQ, from either format; zeros without a CHECK CONDITION."""
        raw = self.raw_sense
        return (raw[1] & 15, raw[2], raw[3]) if raw[0] & 2 else (raw[2] & 15, raw[12], raw[13])

    @property
    def key(self) -> int:
        return self.sense[0]

    def check(self) -> bytes:
        """The data of a command that must have succeeded."""
        if not self.good:
            raise LabError(f"a command failed: {self}")
        return self.data

    def __repr__(self) -> str:
        return f"status {self.status:#04x}, sense {bytes(self.sense).hex('/')}"


class Command:
    """A command that has been put in the ring."""

    def __init__(self, lun: "Lun", cdb: bytes, data: bytes, flags: int) -> None:
        self._lun = lun
        self._buffer = ctypes.create_string_buffer(data, len(data))
        self.native = native.Cmd(cdb=tuple(cdb), cdb_length=len(cdb), flags=flags,
                                 data=self._buffer, length=len(data))
        self.done = False

    def wait(self, timeout: float = TIMEOUT) -> Reply:
        while not self.done:
            self._lun.next_done(timeout)
        return Reply(self.native.status, bytes(self.native.sense),
                     self._buffer.raw[:self.native.received])


class Lun:
    """One device of a RingRig, for one thread at a time. Tests may edit the tree at `configfs`."""

    def __init__(self, rig: "RingRig", minor: int, cfgstring: str, size: int, block_size: int,
                 hw_max_sectors: int, ring_mib: int) -> None:
        self._rig = rig
        self.minor = minor
        self.name = f"lun{minor}"
        self.cfgstring = cfgstring
        self.block_size = block_size
        self.uio_name = f"tcm-user/{minor}/{self.name}/{cfgstring}"
        self.configfs = rig.root / f"sys/kernel/config/target/core/user_{minor}" / self.name
        self._ring_mib = ring_mib
        self._in_flight: dict[int | None, Command] = {}
        self._make_configfs(size, hw_max_sectors)
        self._ring: int | None = None
        self._resources: ExitStack = self._make_uio()

    @property
    def completions(self) -> int:
        """How many commands the daemon has answered. Any thread may ask."""
        return int(native.library().ring_completions(self._ring))

    def submit(self, cdb: bytes, data_out: bytes = b"", data_in: int = 0, *, wake: bool = True,
               scatter: bool = False) -> Command:
        """Queues a command. Data-in buffers start dirty; `scatter` gives each page an iovec."""
        if data_out and data_in:
            raise ValueError("a command moves data in one direction")
        flags = ((native.DATA_OUT if data_out else native.STALE)
                 | (0 if wake else native.PLUGGED) | (native.SCATTER if scatter else 0))
        command = Command(self, cdb, data_out or bytes(data_in), flags)
        self._check(native.library().ring_submit(self._ring, command.native))
        self._in_flight[ctypes.addressof(command.native)] = command
        return command

    def wake(self) -> None:
        """Tells the daemon of the commands that were submitted with wake=False."""
        native.library().ring_wake(self._ring)

    def next_done(self, timeout: float = TIMEOUT) -> Command:
        """Waits for whichever command is answered next."""
        address = ctypes.c_void_p()
        self._check(native.library().ring_next_done(self._ring, int(timeout * 1000), address))
        command = self._in_flight.pop(address.value)
        command.done = True
        return command

    def command(self, cdb: bytes, data_out: bytes = b"", data_in: int = 0, *,
                scatter: bool = False) -> Reply:
        return self.submit(cdb, data_out, data_in, scatter=scatter).wait()

    def read(self, lba: int, blocks: int) -> bytes:
        return self.command(scsi.read(lba, blocks), data_in=blocks * self.block_size).check()

    def write(self, lba: int, data: bytes) -> None:
        self.command(scsi.write(lba, len(data) // self.block_size), data).check()

    def wait_ready(self) -> Self:
        try:
            wait_for("TEST UNIT READY", lambda: self.command(scsi.TEST_UNIT_READY).good, TIMEOUT)
        except LabError as error:
            raise LabError(f"{self.name} is not ready: {error}\n{self._rig.log()}") from None
        return self

    def run(self, load: Load, seconds: float = 0, *, ramp: float = 0, verify: bool = False,
            seed: int = 1) -> Sample:
        """Runs a load natively: for `seconds`, or else until each job has moved load.size bytes.

        Raises on any status but GOOD. load.h says what `verify` expects of a handler.
        """
        if self._in_flight or load.bs % self.block_size:
            raise ValueError("a load needs an idle LUN, and a bs of whole blocks")
        spec = native.LoadSpec(
            size=load.size, seed=seed, ramp_seconds=ramp, seconds=seconds, bs=load.bs,
            iodepth=load.iodepth, numjobs=load.numjobs, read_percent=load.read_percent,
            block_size=self.block_size, daemon_pid=self._rig.pid, timeout_ms=int(TIMEOUT * 1000),
            random=load.is_random, verify=verify)
        result = native.LoadResult()
        if not native.library().load_run(self._ring, spec, result):
            raise LabError(f"{self.name}: {result.error.decode()}\n{self._rig.log()}")
        return Sample(result.commands / result.seconds, result.p99_seconds * 1e6,
                      result.daemon_cpu_seconds * 1e6 / result.commands)

    def set_serial(self, serial: str) -> None:
        put(self.configfs / "wwn/vpd_unit_serial", f"T10 VPD Unit Serial Number: {serial}")

    def resize(self, size: int) -> None:
        """As a write to attrib/dev_size. Raises OSError if the handler refuses."""
        self._rig.notify(_RECONFIGURED, self, {_DEV_SIZE: struct.pack("Q", size)})
        self._show_size(size)

    def reset(self) -> None:
        """What a starting daemon asks of the kernel: commands in flight complete with BUSY."""
        native.library().ring_reset(self._ring)

    def close(self) -> None:
        self._resources.close()
        self._ring = None

    def _check(self, result: int) -> None:
        if result:
            cause = _RING_ERRORS.get(-result, os.strerror(-result))
            raise LabError(f"{self.name}: {cause}\n{self._rig.log()}")

    def _show_size(self, size: int) -> None:
        self.size = size
        put(self.configfs / "attrib/dev_size", size)
        put(self.configfs / "info",
            f"Status: ACTIVATED  Max Queue Depth: 128  SectorSize: {self.block_size}\n"
            f"        Config: {self.cfgstring} Size: {size} MaxDataAreaMB: 1024"
            f" DataPagesPerBlk: 1 CmdRingSizeMB: {self._ring_mib}")

    def _make_configfs(self, size: int, hw_max_sectors: int) -> None:
        attributes = {**_ATTRIBUTES, "dev_config": self.cfgstring, "hw_block_size": self.block_size,
                      "hw_max_sectors": hw_max_sectors}
        for name, value in attributes.items():
            put(self.configfs / "attrib" / name, value)
        for name, value in DEFAULT_ALUA_GROUP.items():
            put(self.configfs / "alua/default_tg_pt_gp" / name, value)
        for name in ("alua/default_tg_pt_gp/members", "action/reset_ring", "control"):
            put(self.configfs / name, "", end="")
        put(self.configfs / "action/block_dev", 0)
        self.set_serial("")
        self._show_size(size)

    def _make_uio(self) -> ExitStack:
        uio, dev = f"uio{self.minor}", self._rig.root / "dev"
        put(self._rig.root / "sys/class/uio" / uio / "name", self.uio_name)
        put(self._rig.root / "sys/class/uio" / uio / "maps/map0/size",
            hex(self._ring_mib * MIB + GIB))
        os.mkfifo(dev / uio)
        os.mkfifo(dev / f"kick-{uio}")
        with ExitStack() as stack:
            def opened(path: Path, flags: int) -> int:
                descriptor = os.open(path, flags | os.O_NONBLOCK, 0o600)
                stack.callback(os.close, descriptor)
                return descriptor

            for name in (uio, f"kick-{uio}", f"map-{uio}"):
                stack.callback((dev / name).unlink, missing_ok=True)
            self._ring = native.library().ring_new(
                opened(dev / f"map-{uio}", os.O_RDWR | os.O_CREAT), opened(dev / uio, os.O_RDWR),
                opened(dev / f"kick-{uio}", os.O_RDONLY),
                opened(self.configfs / "action/block_dev", os.O_RDONLY), self._ring_mib * MIB, GIB)
            if not self._ring:
                raise OSError(ctypes.get_errno(), "cannot map a ring")
            stack.callback(native.library().ring_free, self._ring)
            resources = stack.pop_all()
        return resources


class RingRig:
    """One daemon in a lab, which has room for many. Leaving the block checks for a clean stop.

    With `dbus` the daemon has a system bus of its own, at `bus_address`; otherwise it has none.
    `shims` name more of the libraries in tests/ring/rig to preload.
    """

    def __init__(self, lab: Lab, handlers: Sequence[str] = ("lungate",), *, tcmalloc: bool = True,
                 dbus: bool = False, shims: Sequence[str] = ()) -> None:
        self._lab = lab
        self._shims = [native.built(f"libring_{name}.so") for name in ("shim", *shims)]
        self.folder = Path(tempfile.mkdtemp(prefix="ring-", dir=lab.scratch))
        self.daemon = Daemon(self.folder, handlers, tcmalloc=tcmalloc)
        self.bus_address = f"unix:path={self.folder}/bus"
        self.luns: list[Lun] = []
        self._dbus = dbus
        self._next_minor = 0
        # On the lab's tmpfs, so that the rings are never written back to a disk.
        self._root_in_lab = Path("/run") / self.folder.name
        self.root = lab.path(self._root_in_lab)

    def __enter__(self) -> Self:
        put(self.root / "etc/tcmu/tcmu.conf", "# The defaults.")
        put(self.root / _PARAMETERS / "reset_netlink", 0)
        (self.root / "dev").mkdir()
        (self.root / "run").mkdir()
        with ExitStack() as stack:
            if self._dbus:
                self._start_bus(stack)
            self.start()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        with self._cleanup:
            for lun in self.luns:
                self._cleanup.callback(lun.close)
            self._cleanup.callback(self.kill)
            if failure is None and not self._ended:
                self.stop()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def exit_status(self) -> int | None:
        return self._process.poll()

    def log(self) -> str:
        return self.daemon.log()

    def wait_log(self, text: str) -> None:
        try:
            wait_for(f"{text!r} in the log", lambda: text in self.log(), TIMEOUT)
        except LabError as error:
            raise LabError(f"{error}\n{self.log()}") from None

    def add_lun(self, cfgstring: str, size: int, *, block_size: int = 512,
                hw_max_sectors: int | None = None, serial: str | None = None,
                ring_mib: int = 8) -> Lun:
        """As targetcli's create. Transfers are 1 MiB by default. Raises OSError on a refusal."""
        lun = Lun(self, self._next_minor, cfgstring, size, block_size,
                  hw_max_sectors or MIB // block_size, ring_mib)
        self._next_minor += 1
        with ExitStack() as on_refusal:
            on_refusal.callback(lun.close)
            self.notify(_ADDED, lun)
            on_refusal.pop_all()
        # rtslib too sets the serial only once the handler has opened the device.
        lun.set_serial(default_serial(cfgstring) if serial is None else serial)
        self.luns.append(lun)
        return lun

    def remove_lun(self, lun: Lun) -> None:
        """As targetcli's delete. Commands still in the ring stand for ones that have timed out."""
        self.notify(_REMOVED, lun)
        self.luns.remove(lun)
        lun.close()

    def start(self) -> None:
        """Starts the daemon again after stop() or kill(). It finds the LUNs that are there."""
        for lun in self.luns:
            lun.reset()
        blocked = self.root / _PARAMETERS / "block_netlink"
        put(blocked, 1)
        self._netlink, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._netlink.settimeout(TIMEOUT)
        with theirs:
            argv = self.daemon.argv(self._shims, {
                # GCC 12's leak checker misreads the handler's thread-local storage, and crashes.
                "ASAN_OPTIONS": "detect_leaks=1:intercept_tls_get_addr=0",
                "LUNGATE_RIG_ROOT": str(self._root_in_lab),
                "LUNGATE_RIG_NETLINK": str(theirs.fileno()),
                "DBUS_SYSTEM_BUS_ADDRESS": self.bus_address})
            self._process = self._lab.spawn(argv, pass_fds=[theirs.fileno()])
        self._ended = False
        # Unblocking netlink is the last thing that the daemon does before it serves.
        wait_for("tcmu-runner to start",
                 lambda: blocked.read_text()[0] == "0" or self._process.poll() is not None)
        if self._process.poll() is not None:
            self.kill()
            raise LabError(f"tcmu-runner did not start:\n{self.log()}")

    def stop(self) -> None:
        """Stops the daemon as systemd does, and raises unless it ends cleanly."""
        self._process.terminate()
        self.resume()
        try:
            wait_for("tcmu-runner to stop", lambda: self._process.poll() is not None, TIMEOUT)
        finally:
            self.kill()
        self.daemon.check_exit(self._process.returncode)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self._netlink.close()
        self._ended = True

    def pause(self) -> None:
        """Returns once every thread of the daemon has stopped."""
        self._process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def notify(self, event: int, lun: Lun, extra: dict[int, bytes] | None = None) -> None:
        """Sends a netlink event, and raises OSError unless the daemon's reply is success."""
        attributes = {_DEVICE: lun.uio_name.encode() + b"\0", _MINOR: struct.pack("I", lun.minor),
                      _DEVICE_ID: struct.pack("I", lun.minor), **(extra or {})}
        body = struct.pack("BB2x", event, _NETLINK_VERSION) + b"".join(
            struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)
            for kind, value in attributes.items())
        self._netlink.send(struct.pack("IH10x", 16 + len(body), _FAMILY) + body)
        reply = self._netlink.recv(4096)
        if not reply:
            raise LabError(f"tcmu-runner has ended:\n{self.log()}")
        kind, status = struct.unpack_from("22xHi", reply)
        assert kind == _CMD_STATUS
        if status:
            raise OSError(-status, f"the daemon refused {lun.name}:\n{self.log()}")

    def _start_bus(self, stack: ExitStack) -> None:
        # The session configuration lets its one user own any name, with no policy installed.
        bus = self._lab.spawn(["dbus-daemon", "--session", "--nofork",
                               f"--address={self.bus_address}"])
        stack.callback(bus.wait)
        stack.callback(bus.kill)
        wait_for("the bus", (self.folder / "bus").exists)
