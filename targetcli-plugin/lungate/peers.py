"""Reaching the Nodes of several gateways at once. One that cannot be reached is set aside."""

from __future__ import annotations

import json
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from lungate.errors import LungateError
from lungate.node import Node, dispatch
from lungate.programs import require_success

# Stands for this machine where it is not one of the gateways.
HERE = "this machine"
_HEARTBEAT_INTERVAL = 5


class Link(Protocol):
    def call(self, method: str, **arguments: Any) -> Any:
        """Calls a method of Node."""

    def close(self) -> None:
        """Gives up the machine's lock too."""


class LocalLink:
    def __init__(self, node: Node) -> None:
        self._node = node

    def call(self, method: str, **arguments: Any) -> Any:
        return dispatch(self._node, method, arguments)

    def close(self) -> None:
        self._node.unlock()


class LinkLost(LungateError):
    def __init__(self, message: str) -> None:
        super().__init__("unreachable", message)


class AgentLink:
    """A link to `lungate agent`, which `argv` starts."""

    def __init__(self, argv: Sequence[str]) -> None:
        self._complaints = tempfile.TemporaryFile("w+", errors="replace")
        self._process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                         stderr=self._complaints, bufsize=-1)
        self._writing = threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._beat, daemon=True).start()

    def call(self, method: str, **arguments: Any) -> Any:
        assert self._process.stdout
        self._send(json.dumps({"method": method, "arguments": arguments}))
        # A login script may have had its say first.
        for line in self._process.stdout:
            if line.startswith((b'{"result"', b'{"error"')) and line.endswith(b"\n"):
                return require_success(json.loads(line))["result"]
        self._process.wait()
        self._complaints.seek(0)
        lines = self._complaints.read().strip().splitlines()
        raise LinkLost(lines[-1] if lines else "the connection has ended")

    def close(self) -> None:
        self._closed.set()
        self._process.terminate()
        with self._writing, suppress(BrokenPipeError), self._process, self._complaints:
            pass

    def _send(self, line: str) -> None:
        assert self._process.stdin
        # The reader finds out why.
        with self._writing, suppress(BrokenPipeError):
            if not self._closed.is_set():
                self._process.stdin.write(f"{line}\n".encode())
                self._process.stdin.flush()

    def _beat(self) -> None:
        while not self._closed.wait(_HEARTBEAT_INTERVAL):
            self._send("")


def connect_by_ssh(address: str) -> Link:
    options = ("BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=5",
               "ServerAliveCountMax=6")
    return AgentLink(["ssh", "-T", *(f"-o{option}" for option in options), "--", address,
                      "lungate", "agent"])


@dataclass(frozen=True)
class Site:
    """Where commands run: this machine, the way to the others, and whom to tell of progress."""

    new_node: Callable[[], Node] = Node
    connect: Callable[[str], Link] = connect_by_ssh
    progress: Callable[[str], None] = field(default=lambda text: None)


class Peers:
    """Links to this machine and to these gateways, by address, for the length of a `with`.

    Each is called as its address comes, so that ssh can start while the rest are being found.
    """

    def __init__(self, site: Site, node: Node, addresses: Iterable[str]) -> None:
        self._site = site
        self._addresses = addresses
        self._local: list[str] = []
        self.node = node
        self.here = HERE
        self.links: dict[str, Link] = {}
        self.lost: dict[str, str] = {}
        self.identities: dict[str, dict[str, str]] = {}

    def __enter__(self) -> "Peers":
        try:
            local = set()
            for address in self._addresses:
                if address in self.node.addresses:
                    local.add(address)
                elif address not in self.links:
                    self.links[address] = self._site.connect(address)
            self._local = sorted(local)
            self.here = min(local, default=HERE)
            self.links = {**{address: LocalLink(self.node) for address in self._local or [HERE]},
                          **dict(sorted(self.links.items()))}
            self.identities = self.each("identify")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        for link in self.links.values():
            link.close()

    def among(self, addresses: Iterable[str]) -> list[str]:
        """Those that can be reached, this machine first."""
        return sorted((address for address in addresses if address in self.links),
                      key=lambda address: address != self.here)

    def call(self, address: str, method: str, /, **arguments: Any) -> Any:
        try:
            return self.links[address].call(method, **arguments)
        except LinkLost as error:
            self.lost[address] = f"cannot be reached: {error}"
            self.links.pop(address).close()
            raise LinkLost(f"{address} {self.lost[address]}") from None
        except LungateError as error:
            if address == self.here:
                raise
            raise LungateError(error.kind, f"{address}: {error}") from None

    def each(self, method: str, only: Iterable[str] | None = None, /,
             **arguments: Any) -> dict[str, Any]:
        """The answers of all that can be reached. Any other failure is raised."""
        answers, failures = self.try_each(method, only, **arguments)
        if failures:
            raise next(iter(failures.values()))
        return answers

    def try_each(self, method: str, only: Iterable[str] | None = None, /,
                 **arguments: Any) -> tuple[dict[str, Any], dict[str, LungateError]]:
        """The answers and the failures of all that can be reached."""
        answers, failures = {}, {}

        def ask(address: str) -> None:
            try:
                answers[address] = self.call(address, method, **arguments)
            except LinkLost:
                pass
            except LungateError as error:
                failures[address] = error

        addresses = self.among(self.links if only is None else only)
        pool = ThreadPoolExecutor(len(addresses) or 1)
        try:
            asked = [pool.submit(ask, address) for address in addresses
                     if address not in self._local and address != HERE]
            # On this thread, so that an interruption stops it before the lock is given up.
            for address in addresses:
                if address in self._local or address == HERE:
                    ask(address)
            for future in asked:
                future.result()
        finally:
            pool.shutdown(wait=False)
        return ({address: answers[address] for address in addresses if address in answers},
                {address: failures[address] for address in addresses if address in failures})

    def lock(self) -> None:
        """Every command takes the locks in the same order, so none waits for another for ever."""
        machines: dict[str, str] = {}
        for address, identity in self.identities.items():
            if (other := machines.setdefault(identity["machine"], address)) != address:
                raise LungateError("invalid", f"{other} and {address} are one machine, or clones "
                                   "with the same /etc/machine-id")
        for machine in sorted(machines):
            with suppress(LinkLost):
                self.call(machines[machine], "lock")
