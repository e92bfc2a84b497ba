"""A QEMU guest: Debian's kernel, with LIO, on the host's own root file system."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from lab import paths
from lab.guest_channel import Channel, GuestProcess
from lab.machine import TIMEOUT, Argv, LabError, Machine, Result, command_line, wait_for
from lab.namespace import NETWORKS, NOBODYS_MAC, SILENT, Lab, Network

_HERE = Path(__file__).resolve().parent
_BOOT_MODULES = ("virtio_pci", "virtio_console", "virtio_net", "virtio_blk", "9pnet_virtio", "9p",
                 "overlay")
_DISK_SIZE = 8 << 30


class Guest(Machine):
    """A machine on both of the lab's networks, which sees the host's files and the scratch folder.

    It caches the host's files outside scratch, so build before it boots. Its changes to them are
    lost at power-off. What it writes under mount_disk() survives.

    Given the `root` of a system of its own, it sees that in place of the host's files, boots its
    systemd, and keeps all its changes.
    """

    def __init__(self, lab: Lab, *, cpus: int = 2, memory_mib: int = 2048,
                 root: Path | None = None) -> None:
        self._root = root
        self.lab = lab
        self.scratch = lab.scratch
        self._cpus = cpus
        self._memory_mib = memory_mib
        self._number = lab.allocate_host_number()
        self.name = f"guest{self._number}"
        self.addresses = {name: f"{prefix}.{self._number}" for name, prefix in NETWORKS.items()}
        self.folder = lab.scratch / self.name
        self.console = self.folder / "console.log"

    def __enter__(self) -> Self:
        self.folder.mkdir()
        self._make_initramfs()
        self.lab.run(["truncate", f"--size={_DISK_SIZE}", self.folder / "disk.img"])
        self.lab.run(["mkfs.xfs", "-q", self.folder / "disk.img"])
        for network in NETWORKS:
            self.lab.run(["ip", "tuntap", "add", self._tap(network), "mode", "tap"])
        self.plug()
        self.power_on()
        return self

    def __exit__(self, *exception: object) -> None:
        self.power_off()

    def spawn(self, argv: Argv, *, env: Mapping[str, str] | None = None,
              log: Path | None = None) -> GuestProcess:
        return self._channel.start(command_line(argv, env), log=log or self.default_log(argv))

    def default_log(self, argv: Argv) -> Path:
        return self.folder / super().default_log(argv).name

    def mount_disk(self) -> Path:
        """Mounts the guest's own XFS disk, and returns the folder."""
        self.shell("mountpoint -q /mnt || mount -t xfs /dev/vda /mnt")
        return Path("/mnt")

    def start_udev(self) -> None:
        """multipath and /dev/disk need it. It probes every new disk, so it is off by default."""
        self.run(["/lib/systemd/systemd-udevd", "--daemon"])

    def unplug(self, *networks: Network) -> None:
        """Silently drops the guest's traffic on these networks, or on all."""
        for network in networks or NETWORKS:
            self.lab.unplug(network, self._number)

    def plug(self, *networks: Network) -> None:
        for network in networks or NETWORKS:
            self.lab.plug(network, self._number)

    def pause(self) -> None:
        """Freezes the whole machine, clock included. Commands wait for resume()."""
        self._monitor_command("stop")

    def resume(self) -> None:
        self._monitor_command("cont")

    def power_off(self) -> None:
        """Pulls the plug: nothing is flushed, and no connection is closed."""
        self._power.close()

    def reboot(self) -> None:
        """A clean one, which needs systemd."""
        self.spawn(["systemctl", "reboot"])
        self._qemu.wait(TIMEOUT)
        self.power_off()
        self.power_on()

    def power_on(self) -> None:
        with ExitStack() as stack:
            channel, qemu_channel = socket.socketpair()
            monitor, qemu_monitor = socket.socketpair()
            with qemu_channel, qemu_monitor:
                fds = qemu_channel.fileno(), qemu_monitor.fileno()
                qemu = self.lab.spawn(self._qemu_command(*fds), log=self.console, pass_fds=fds)
            self._qemu = qemu
            stack.callback(qemu.wait)
            stack.callback(qemu.kill)
            with monitor:
                monitor.settimeout(TIMEOUT)
                self._monitor = stack.enter_context(monitor.makefile("rwb"))
            self._channel = Channel(channel)
            wait_for(f"{self.name} to boot",
                     lambda: self._channel.ready.is_set() or qemu.poll() is not None)
            if not self._channel.ready.is_set():
                raise LabError(f"{self.name} did not boot:\n"
                               + self.console.read_text(errors="replace"))
            self._monitor_command("qmp_capabilities")
            self._power = stack.pop_all()

    def _run(self, argv: list[str], input: str, timeout: float) -> Result:
        process = self._channel.start(argv, input)
        try:
            return process.result(timeout)
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGKILL)
            raise

    def _network_commands(self) -> str:
        commands = ["link set lo up"]
        for index, (network, address) in enumerate(self.addresses.items()):
            commands += [f"link set eth{index} name {network} up",
                         f"address add {address}/24 dev {network}"]
        commands.append(f"neighbour add {SILENT} lladdr {NOBODYS_MAC} dev storage")
        return "\n".join([*commands, ""])

    def _monitor_command(self, command: str) -> None:
        self._monitor.write(json.dumps({"execute": command}).encode())
        self._monitor.flush()
        # The greeting and events come between the replies.
        while "return" not in (reply := json.loads(self._monitor.readline())):
            if "error" in reply:
                raise LabError(f"QEMU refused {command}: {reply['error']}")

    def _tap(self, network: Network) -> str:
        return f"{network}{self._number}"

    def _qemu_command(self, channel_fd: int, monitor_fd: int) -> Argv:
        def escaped(path: Path) -> str:
            return str(path).replace(",", ",,")

        share = "local,security_model=none,multidevs=remap"
        command: list[str | int | Path] = [
            "qemu-system-x86_64", "-nodefaults", "-display", "none", "-no-reboot",
            "-accel", "kvm" if _has_kvm() else "tcg,thread=multi", "-cpu", "max",
            "-smp", self._cpus, "-m", self._memory_mib, "-serial", "stdio",
            "-kernel", _kernel_image(), "-initrd", self.folder / "initramfs.cpio",
            # An emulated CPU on a busy host can be too slow for the kernel's timer check.
            "-append", "console=ttyS0 loglevel=5 panic=-1 mitigations=off no_timer_check"
                       f" cryptomgr.notests net.ifnames=0 hostname={self.name}",
            "-virtfs", f"{share},mount_tag=host,path=/,readonly=on",
            "-virtfs", f"{share},mount_tag=scratch,path={escaped(self.scratch)}",
            "-drive", f"if=virtio,format=raw,file={escaped(self.folder / 'disk.img')}",
            "-chardev", f"socket,id=monitor,fd={monitor_fd}", "-mon", "monitor,mode=control",
            "-chardev", f"socket,id=agent,fd={channel_fd}",
            "-device", "virtio-serial", "-device", "virtserialport,chardev=agent"]
        for index, network in enumerate(NETWORKS):
            mac = f"02:00:00:00:{index:02x}:{self._number:02x}"
            command += [
                "-netdev", f"tap,id={network},ifname={self._tap(network)},script=no,downscript=no",
                "-device", f"virtio-net,netdev={network},mac={mac},romfile="]
        return command

    def _make_initramfs(self) -> None:
        root = self.folder / "initramfs"
        for folder in ("bin", "modules", "settings"):
            (root / folder).mkdir(parents=True)
        shutil.copy("/bin/busybox", root / "bin")
        shutil.copy(_HERE / "guest_init.sh", root / "init")
        settings = {"kernel": paths.KERNEL, "scratch": self.scratch,
                    "agent": _HERE / "guest_agent.py", "root": self._root or "",
                    "network": self._network_commands()}
        for name, value in settings.items():
            (root / "settings" / name).write_text(str(value))
        plan = self.lab.run([
            "modprobe", "--all", "--show-depends", "--config=/dev/null", "--dirname", paths.KERNEL,
            "--set-version", _kernel_image().name.removeprefix("vmlinuz-"), *_BOOT_MODULES,
            *(["crc32c_generic", "xfs"] if self._root else [])]).stdout
        modules = dict.fromkeys(re.findall(r"^insmod (.*\.ko\S*)", plan, re.MULTILINE))
        for order, module in enumerate(modules):
            shutil.copy(module, root / "modules" / f"{order:02}-{Path(module).name}")
        self.lab.shell('cd "$1"; find . | cpio --quiet -o -H newc >"$1.cpio"', root)


def _kernel_image() -> Path:
    for image in paths.KERNEL.glob("boot/vmlinuz-*"):
        return image
    raise LabError(f"there is no kernel in {paths.KERNEL}: run scripts/setup")


def _has_kvm() -> bool:
    # Some virtual machines have a /dev/kvm without the CPU feature that makes it usable.
    return os.access("/dev/kvm", os.W_OK) and bool(
        re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text()))
