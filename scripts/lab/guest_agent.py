"""Runs in a guest, and runs the host's commands there.

The channel is a virtio serial port, which works with the network unplugged. Each line on it is a
JSON object. A request has an `id`, and either a `signal` for that command, or `argv`, `input`
and `log` for a new one. A command is answered twice: with its `pid`, and with its `returncode`,
`stdout` and `stderr`. A first line from the agent says that the guest is up.
"""

import glob
import json
import os
import subprocess
import threading
from typing import IO, Any


class Agent:
    def __init__(self, port: int) -> None:
        self._requests = open(port, "rb", closefd=False)
        self._replies = open(port, "wb", closefd=False)
        self._reply_lock = threading.Lock()
        self._running: dict[int, subprocess.Popen[bytes]] = {}

    def serve(self) -> None:
        self._reply()
        for line in self._requests:
            request = json.loads(line)
            if "argv" in request:
                threading.Thread(target=self._execute, kwargs=request, daemon=True).start()
            elif child := self._running.get(request["id"]):
                child.send_signal(request["signal"])

    def _execute(self, id: int, argv: list[str], input: str, log: str | None) -> None:
        # Files, not pipes: a command that leaves a daemon behind would hold a pipe open.
        with _memory_file(input) as stdin, _memory_file() as stdout, _memory_file() as stderr:
            try:
                with open(log or os.devnull, "ab") as log_file:
                    child = subprocess.Popen(
                        argv, stdin=stdin, stdout=log_file if log else stdout,
                        stderr=log_file if log else stderr, start_new_session=True)
            except OSError as error:
                self._reply(id=id, pid=0, returncode=127, stdout="", stderr=str(error))
                return
            self._running[id] = child
            self._reply(id=id, pid=child.pid)
            child.wait()
            del self._running[id]
            stdout.seek(0)
            stderr.seek(0)
            self._reply(id=id, returncode=child.returncode,
                        stdout=stdout.read(), stderr=stderr.read())

    def _reply(self, **fields: Any) -> None:
        with self._reply_lock:
            self._replies.write(json.dumps(fields).encode() + b"\n")
            self._replies.flush()


def _memory_file(text: str = "") -> IO[str]:
    file = open(os.memfd_create("stream"), "w+", encoding="utf-8", errors="replace")
    file.write(text)
    file.seek(0)
    return file


if __name__ == "__main__":
    os.environ.update(PATH="/usr/sbin:/usr/bin:/sbin:/bin", HOME="/run", LC_ALL="C.UTF-8")
    (device,) = glob.glob("/dev/vport*")
    Agent(os.open(device, os.O_RDWR)).serve()
