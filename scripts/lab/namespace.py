"""The lab itself: a scratch folder, and namespaces that end when their owner does."""

import copy
import ctypes
import itertools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, Literal, Self

from lab import paths
from lab.machine import PATH, Argv, LabError, Machine, Result, command_line, wait_for

# Two bridges, by name and /24 prefix, so that a gateway can lose its engine or its hosts alone.
Network = Literal["storage", "iscsi"]
NETWORKS: dict[Network, str] = {"storage": "192.0.2", "iscsi": "198.51.100"}

# Storage servers listen here.
SERVER = "192.0.2.1"
# Three ways for a server to be down: it resets connections, fails ARP, or swallows packets.
REFUSING = "192.0.2.2"
UNASSIGNED = "192.0.2.3"
SILENT = "192.0.2.4"
NOBODYS_MAC = "02:00:00:00:00:04"

# Where servers and tools write whatever they are told. The lab sees folders in scratch instead.
PRIVATE_FOLDERS = ("/var/log", "/var/lib/glusterd", "/var/lib/ceph", "/etc/ceph",
                   "/etc/rtslib-fb-target")

_libc = ctypes.CDLL(None, use_errno=True)


class Lab(Machine):
    """PID, mount and network namespaces, with a bridge for each of NETWORKS and no way out.

    The namespaces' init reads a pipe from this process. However this process ends, the pipe
    closes, init exits, and the kernel kills the rest and drops the mounts and the network.
    Scratch is removed on exit, unless LUNGATE_KEEP is set or `keep` has become true.
    """

    def __init__(self) -> None:
        self.keep = bool(os.environ.get("LUNGATE_KEEP"))
        self._children: list[subprocess.Popen[Any]] = []
        self._host_numbers = itertools.count(11)
        self._namespaces = ["--mount", "--ipc", "--net"]

    def __enter__(self) -> Self:
        if os.geteuid() != 0:
            raise LabError("the lab makes namespaces, which needs root")
        with ExitStack() as stack:
            self.scratch = Path(tempfile.mkdtemp(prefix="lungate-", dir=paths.SCRATCH))
            stack.callback(self._remove_scratch)
            self._start_init(stack)
            self._make_mounts()
            self._make_network()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def spawn(self, argv: Argv, *, env: Mapping[str, str] | None = None, log: Path | None = None,
              pass_fds: Sequence[int] = ()) -> subprocess.Popen[Any]:
        with open(log or self.default_log(argv), "ab") as output:
            return self.popen(argv, env=env, stdin=subprocess.DEVNULL, stdout=output,
                              stderr=subprocess.STDOUT, pass_fds=pass_fds)

    def popen(self, argv: Argv, *, env: Mapping[str, str] | None = None,
              **options: Any) -> subprocess.Popen[Any]:
        """subprocess.Popen in the lab. Its pid, signals and status are the command's own."""
        enter = ["nsenter", f"--target={self._init_pid}", *self._namespaces,
                 "env", f"--chdir={self.scratch}"]
        # nsenter would fork to enter a PID namespace, and stand between us and the command.
        with self._entered("pid"):
            child = subprocess.Popen(
                enter + command_line(argv, env), start_new_session=True,
                env={"PATH": PATH, "HOME": str(self.scratch), "LC_ALL": "C.UTF-8"}, **options)
        self._children.append(child)
        return child

    def path(self, path: str | Path) -> Path:
        """The caller's way to a file under one of the lab's private mounts."""
        return Path(f"/proc/{self._init_pid}/root{path}")

    def socket(self) -> socket.socket:
        """An unconnected TCP socket on the lab's network."""
        with self._entered("net"):
            return socket.socket()

    def allocate_host_number(self) -> int:
        """An unused last byte for an address, the same on every network."""
        return next(self._host_numbers)

    def on_host_network(self) -> Machine:
        """The same lab, but its commands use the caller's own network."""
        view = copy.copy(self)
        view._namespaces = ["--mount", "--ipc"]
        return view

    def add_node(self, name: str, number: int) -> Self:
        """The same lab, but its commands have this host name, and a link of their own to storage.

        The link's other end is `storageNUMBER`, which plug() puts on the bridge.
        """
        holder = self.spawn(["unshare", "--net", "--uts", "sleep", "infinity"])
        wait_for("a node's namespaces",
                 lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n")
        view = copy.copy(self)
        view._init_pid = holder.pid
        view._namespaces = [*self._namespaces, "--uts"]
        view.run(["hostname", name])
        view.run(["ip", "-batch", "-"], input=f"""
            link add storage up type veth peer storage{number} netns 1
            address add {NETWORKS['storage']}.{number}/24 dev storage
            link set lo up""")
        return view

    def plug(self, network: Network, number: int) -> None:
        self.run(["ip", "link", "set", f"{network}{number}", "master", network, "up"])

    def unplug(self, network: Network, number: int) -> None:
        """Silently drops a guest's or a node's traffic."""
        self.run(["ip", "link", "set", f"{network}{number}", "nomaster"])

    def connect_host(self) -> None:
        """Gives the caller's own network a link to the servers, which goes away with the lab."""
        address = f"{NETWORKS['storage']}.{self.allocate_host_number()}/24"
        link = f"lungate{self._init_pid}"
        for command in (
            ["link", "add", link, "type", "veth", "peer", "host", "netns", str(self._init_pid)],
            ["address", "add", address, "dev", link],
            ["link", "set", link, "up"],
        ):
            subprocess.run(["ip", *command], check=True, env={"PATH": PATH})
        self.run(["ip", "link", "set", "host", "master", "storage", "up"])

    def _run(self, argv: list[str], input: str, timeout: float) -> Result:
        # Files, not pipes: a command that leaves a daemon behind would hold a pipe open.
        with _text_file(input) as stdin, _text_file() as stdout, _text_file() as stderr:
            child = self.popen(argv, stdin=stdin, stdout=stdout, stderr=stderr)
            try:
                child.wait(timeout)
            finally:
                child.kill()
            stdout.seek(0)
            stderr.seek(0)
            return subprocess.CompletedProcess(argv, child.returncode, stdout.read(), stderr.read())

    def _start_init(self, stack: ExitStack) -> None:
        # With SIGCHLD ignored the kernel reaps orphans, which is all else that an init must do.
        self._unshare = subprocess.Popen(
            ["unshare", "--pid", "--mount", "--net", "--ipc", "--fork", "--kill-child",
             "sh", "-ec", 'read -r pid _ </proc/self/stat; mount -t proc proc /proc; echo "$pid";'
             "exec env --ignore-signal=CHLD cat"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        stack.callback(self._stop_init)
        assert self._unshare.stdout
        pid = self._unshare.stdout.readline()
        if not pid:
            raise LabError("this machine does not allow PID, mount and network namespaces")
        self._init_pid = int(pid)

    def _stop_init(self) -> None:
        assert self._unshare.stdin and self._unshare.stdout
        self._unshare.stdin.close()
        self._unshare.stdout.close()
        # Init cannot finish exiting until we have reaped our own children in its namespace.
        for child in self._children:
            child.wait()
        self._unshare.wait()

    def _make_mounts(self) -> None:
        self.run(["mount", "--no-mtab", "-t", "tmpfs", "-o", "mode=755", "run", "/run"])
        for folder in ("/run/lock", "/run/dbus"):
            self.path(folder).mkdir()
        for folder in PRIVATE_FOLDERS:
            private = self.scratch / "root" / folder.lstrip("/")
            private.mkdir(parents=True)
            if Path(folder).is_dir():
                self.run(["mount", "--bind", private, folder])

    def _make_network(self) -> None:
        commands = ["link set lo up"]
        for index, (bridge, prefix) in enumerate(NETWORKS.items()):
            # A bridge with no MAC of its own would change it whenever a port comes or goes.
            commands += [f"link add {bridge} address 02:00:00:00:{index:02x}:01 up type bridge",
                         f"address add {prefix}.1/24 dev {bridge}"]
        commands += [f"address add {REFUSING}/24 dev storage",
                     f"neighbour add {SILENT} lladdr {NOBODYS_MAC} dev storage"]
        self.run(["ip", "-batch", "-"], input="\n".join(commands))

    def _remove_scratch(self) -> None:
        if self.keep:
            print(f"The lab's logs and data are kept in {self.scratch}", file=sys.stderr)
        else:
            shutil.rmtree(self.scratch)

    @contextmanager
    def _entered(self, kind: str) -> Iterator[None]:
        """Puts the calling thread's new children (pid) or new sockets (net) in the lab."""
        with open(f"/proc/thread-self/ns/{kind}", "rb") as home, \
                open(f"/proc/{self._init_pid}/ns/{kind}", "rb") as lab:
            _setns(lab)
            try:
                yield
            finally:
                _setns(home)


def _setns(namespace: IO[bytes]) -> None:
    if _libc.setns(namespace.fileno(), 0) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), namespace.name)


def _text_file(text: str = "") -> IO[str]:
    file = tempfile.TemporaryFile("w+", errors="replace")
    file.write(text)
    file.seek(0)
    return file
