"""Three Sheepdog nodes on the lab's network, in front of the protocol double or a real cluster.

LUNGATE_SHEEPDOG=IP:PORT,IP:PORT,IP:PORT names a running cluster that may be filled and written to,
and LUNGATE_SHEEPDOG_DOG its `dog` if that is not on the path.
"""

import importlib.util
import os
import secrets
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Protocol
from urllib.parse import quote

from lab import paths
from lab.load import GIB, MIB
from lab.machine import TIMEOUT, LabError, wait_for
from lab.namespace import SERVER, Lab
from lab.relay import join
from lab.sheepdog_wire import Reply, Request

NODES = 3
_OBJECT_SIZE = 4 * MIB
# A cluster with more room than this on a node is unlikely to be meant for tests.
_MOST_TO_FILL = 4 * GIB


class Cluster(Protocol):
    """All but `serve` go behind the engine's back."""

    def serve(self, connection: socket.socket, node: int) -> None:
        """Answers one client until it goes."""

    def create(self, name: str, size: int) -> None:
        """Makes a VDI, or grows it."""

    def snapshot(self, name: str, tag: str) -> None: ...

    def export(self, name: str, image: Path) -> None: ...

    def nearly_full(self, room: int) -> AbstractContextManager[None]: ...

    def close(self) -> None: ...


class RealCluster:
    def __init__(self, addresses: str, prefix: str) -> None:
        """`prefix` starts the names of the VDIs that are ours to delete."""
        self._nodes = [(host, int(port)) for host, _, port in
                       (address.rpartition(":") for address in addresses.split(","))]
        self._prefix = prefix
        if len(self._nodes) != NODES:
            raise LabError(f"LUNGATE_SHEEPDOG must name {NODES} nodes, not {addresses!r}")

    def dog(self, *arguments: str | int, output: IO[bytes] | None = None) -> str:
        host, port = self._nodes[0]
        result = subprocess.run(
            [os.environ.get("LUNGATE_SHEEPDOG_DOG", "dog"), *map(str, arguments)],
            env={**os.environ, "SHEEPDOG_DOG_ADDR": host, "SHEEPDOG_DOG_PORT": str(port)},
            stdout=output or subprocess.PIPE, stderr=subprocess.PIPE, text=True, timeout=TIMEOUT)
        if result.returncode:
            raise LabError(f"dog {arguments} failed: {result.stderr}")
        return result.stdout or ""

    def serve(self, connection: socket.socket, node: int) -> None:
        with socket.create_connection(self._nodes[node]) as server:
            join(connection, server)

    def create(self, name: str, size: int) -> None:
        exists = any(vdi == name for _, vdi, _ in self._list())
        self.dog("vdi", "resize" if exists else "create", name, size)

    def snapshot(self, name: str, tag: str) -> None:
        self.dog("vdi", "snapshot", "-s", tag, name)

    def export(self, name: str, image: Path) -> None:
        # It repairs what it finds, and succeeds all the same.
        report = self.dog("vdi", "check", name)
        if "fix" in report:
            raise LabError(f"the copies of {name} differed: {report}")
        with image.open("wb") as file:
            self.dog("vdi", "read", name, output=file)

    @contextmanager
    def nearly_full(self, room: int) -> Iterator[None]:
        filler = f"{self._prefix}filler"
        nodes = [line.split() for line in self.dog("node", "info", "-r").splitlines()[:-1]]
        largest = max(int(node[1]) for node in nodes)
        if largest > _MOST_TO_FILL:
            raise LabError("this test fills the cluster, so its nodes may have at most 4 GiB each")
        # A spare VDI holds the room, and the filler takes all else.
        spare = f"{self._prefix}spare"
        self.dog("vdi", "create", "--prealloc", spare, room)
        try:
            with suppress(LabError):
                self.dog("vdi", "create", "--prealloc", filler, largest + _OBJECT_SIZE)
            self._empty(spare)
            yield
        finally:
            self._empty(filler)

    def close(self) -> None:
        for kind, name, snapshot_id in self._list():
            if name.startswith(self._prefix):
                self.dog("vdi", "delete", *(["-s", snapshot_id] if kind == "s" else []), name)

    def _list(self) -> list[tuple[str, str, str]]:
        rows = (line.split() for line in self.dog("vdi", "list", "-r").splitlines())
        return [(row[0], row[1], row[2]) for row in rows]

    def _empty(self, name: str) -> None:
        """Deletes a VDI, and waits for the nodes to free its objects."""
        self.dog("vdi", "delete", name)
        usage = [""]

        def settled() -> bool:
            usage.append(self.dog("node", "info", "-r"))
            return usage[-1] == usage[-2]

        wait_for("the space to come back", settled)


def _make_double() -> Cluster:
    spec = importlib.util.spec_from_file_location(
        "sheepdog_double", paths.SOURCE / "tests" / "sheepdog" / "double.py")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    double: Cluster = module.Double()
    return double


class Node:
    """A port in the lab. Cutting it loses replies, but not the requests that it has passed on."""

    def __init__(self, lab: Lab, cluster: Cluster, number: int) -> None:
        self._lab, self._cluster, self._number = lab, cluster, number
        self._sockets: set[socket.socket] = set()
        self._guard = threading.Lock()
        self.port = 0
        self.restore()

    def restore(self) -> None:
        listener = self._lab.socket()
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        listener.bind((SERVER, self.port))
        listener.listen(256)
        self.port = listener.getsockname()[1]
        self._listener = listener
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def cut(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        with self._guard:
            for connection in self._sockets:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with self._listener, suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                with self._guard:
                    self._sockets.add(connection)
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with suppress(OSError):
            self._cluster.serve(connection, self._number)
        with self._guard:
            self._sockets.remove(connection)
            connection.close()


class Sheepdog(ExitStack):
    def __init__(self, lab: Lab, *, double: bool = False) -> None:
        """With `double`, a real cluster is not used even if there is one."""
        super().__init__()
        self.lab = lab
        # A real cluster may hold VDIs from other runs.
        self._prefix = f"lungate-{secrets.token_hex(4)}-"
        addresses = None if double else os.environ.get("LUNGATE_SHEEPDOG")
        self.cluster = RealCluster(addresses, self._prefix) if addresses else _make_double()
        self.enter_context(closing(self.cluster))
        self.nodes = [Node(lab, self.cluster, number) for number in range(NODES)]
        for node in self.nodes:
            self.callback(node.cut)

    def vdi(self, name: str) -> str:
        return self._prefix + name

    def address(self, name: str, first_node: int = 0) -> str:
        nodes = self.nodes[first_node:] + self.nodes[:first_node]
        hosts = "+".join(quote(f"{SERVER}:{node.port}") for node in nodes)
        return f"sheepdog/{quote(self.vdi(name), safe='')}@{hosts}"

    def call(self, request: Request) -> Reply:
        """Acts as some other client."""
        with self.lab.socket() as connection, connection.makefile("rb") as stream:
            connection.connect((SERVER, self.nodes[0].port))
            connection.sendall(request.header + request.data)
            return Reply.read(stream)
