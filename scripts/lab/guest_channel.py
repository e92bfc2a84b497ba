"""The host's end of the channel to guest_agent.py, which describes the protocol."""

import itertools
import json
import socket
import subprocess
import threading
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from lab.machine import TIMEOUT, LabError, Result


class GuestProcess:
    """A command in a guest. Waiting for it raises LabError if the guest ends first."""

    def __init__(self, channel: "Channel", id: int, argv: list[str]) -> None:
        self._channel = channel
        self._id = id
        self.argv = argv
        self.started: Future[int] = Future()
        self.ended: Future[Result] = Future()

    @property
    def pid(self) -> int:
        return self.started.result(TIMEOUT)

    def poll(self) -> int | None:
        return self.wait() if self.ended.done() else None

    def wait(self, timeout: float | None = None) -> int:
        return self.result(timeout).returncode

    def result(self, timeout: float | None = None) -> Result:
        try:
            return self.ended.result(timeout)
        except TimeoutError:
            raise subprocess.TimeoutExpired(self.argv, timeout or 0) from None

    def send_signal(self, sig: int) -> None:
        # Sent once the agent has a process to signal, so that a paused guest blocks nobody.
        self.started.add_done_callback(lambda _: self._channel.send(id=self._id, signal=sig))


class Channel:
    """Carries any number of commands at once, from any thread."""

    def __init__(self, connection: socket.socket) -> None:
        self.ready = threading.Event()
        self._connection = connection
        self._ids = itertools.count()
        self._send_lock = threading.Lock()
        # Guards the two fields after it. Never held while sending, which can block.
        self._lock = threading.Lock()
        self._running: dict[int, GuestProcess] = {}
        self._closed = False
        threading.Thread(target=self._receive, daemon=True).start()

    def start(self, argv: list[str], input: str = "", log: Path | None = None) -> GuestProcess:
        with self._lock:
            if self._closed:
                raise LabError(f"the guest is off, and cannot run {argv}")
            id = next(self._ids)
            process = self._running[id] = GuestProcess(self, id, argv)
        self.send(id=id, argv=argv, input=input, log=log and str(log))
        return process

    def send(self, **fields: Any) -> None:
        # The receiving thread is the one that reports a broken connection.
        with self._send_lock, suppress(OSError):
            self._connection.sendall(json.dumps(fields).encode() + b"\n")

    def _receive(self) -> None:
        with suppress(ConnectionError), self._connection, self._connection.makefile("rb") as lines:
            for line in lines:
                if line.endswith(b"\n"):
                    self._dispatch(json.loads(line))
        with self._lock:
            self._closed = True
        for process in self._running.values():
            error = LabError(f"the guest went off while running {process.argv}")
            if not process.started.done():
                process.started.set_exception(error)
            process.ended.set_exception(error)

    def _dispatch(self, reply: dict[str, Any]) -> None:
        if not reply:
            self.ready.set()
            return
        with self._lock:
            process = self._running[reply["id"]]
            if "returncode" in reply:
                del self._running[reply["id"]]
        if "pid" in reply:
            process.started.set_result(reply["pid"])
        if "returncode" in reply:
            process.ended.set_result(subprocess.CompletedProcess(
                process.argv, reply["returncode"], reply["stdout"], reply["stderr"]))
