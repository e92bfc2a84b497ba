"""A volume in a process of its own: served as a LUN would, or merely open. See driver.c."""

import random
import subprocess
from collections.abc import Callable
from typing import Self

from lab import paths
from lab.machine import TIMEOUT, wait_for
from lab.namespace import Lab

KIB, MIB, GIB, TIB = 1 << 10, 1 << 20, 1 << 30, 1 << 40
_LARGEST_REQUEST = 8 * MIB


def noise(length: int, seed: int = 0) -> bytes:
    return random.Random(seed).randbytes(length)


def assert_same(actual: bytes, expected: bytes | bytearray) -> None:
    """pytest's own comparison would take minutes to describe megabytes."""
    if actual != expected:
        first = next((i for i, (a, b) in enumerate(zip(actual, expected)) if a != b), None)
        raise AssertionError(f"{len(actual)} bytes differ from the {len(expected)} expected,"
                             f" first at {first}")


def failure(call: Callable[..., object], *arguments: object) -> int | None:
    """The errno that a call fails with, or None."""
    try:
        call(*arguments)
    except OSError as error:
        return error.errno
    return None


class _Driver:
    """A failed command raises OSError."""

    def __init__(self, lab: Lab, address: str) -> None:
        self._process = lab.popen([paths.BUILD / "bin" / "engine-driver", address],
                                  stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._process.returncode is None:
            self._process.communicate(timeout=TIMEOUT)
            assert self._process.returncode == 0

    def crash(self) -> None:
        self._process.kill()
        self._process.communicate()

    def read(self, offset: int, length: int) -> bytes:
        end = offset + length
        return b"".join(self._ask("read", start, min(_LARGEST_REQUEST, end - start))
                        for start in range(offset, end, _LARGEST_REQUEST))

    def _ask(self, command: str, offset: int = 0, length: int = 0, data: bytes = b"") -> bytes:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(f"{command} {offset} {length} {len(data)}\n".encode() + data)
        self._process.stdin.flush()
        result, size = map(int, self._process.stdout.readline().split())
        reply: bytes = self._process.stdout.read(size)
        if result:
            raise OSError(-result, reply.decode())
        return reply


class Disk(_Driver):
    """Holds the volume's lock, or keeps trying to."""

    def __init__(self, lab: Lab, address: str, size: int) -> None:
        super().__init__(lab, address)
        self._ask("attach", length=size)

    def trouble(self, timeout: float = TIMEOUT) -> OSError | None:
        """Waits for the first attempt to connect, and says why the disk is not ready."""
        def settled() -> list[OSError | None]:
            try:
                self._ask("probe")
                return [None]
            except OSError as error:
                return [] if error.strerror == "still connecting" else [error]

        return wait_for("the first connection", settled, timeout)[0]

    def await_ready(self) -> None:
        wait_for("the disk to be ready", lambda: self.trouble() is None)

    def write(self, offset: int, data: bytes) -> None:
        self._ask("write", offset, len(data), data)

    def zero(self, offset: int, length: int) -> None:
        self._ask("zero", offset, length)

    def discard(self, offset: int, length: int) -> None:
        self._ask("discard", offset, length)

    def data_extents(self, offset: int, end: int) -> list[range]:
        extents = []
        while offset < end:
            length, hole = map(int, self._ask("map", offset, end - offset).split())
            if not hole:
                extents.append(range(offset, offset + length))
            offset += length
        assert offset == end
        return extents

    def volume_size(self) -> int:
        return int(self._ask("size"))

    def grow(self, size: int) -> None:
        self._ask("grow", length=size)

    def start_churn(self, offset: int, length: int) -> None:
        """Starts random I/O in the background, which checks itself. The range must be zeros."""
        self._ask("churn", offset, length)

    def await_churn(self, requests: int = 200) -> None:
        self._ask("progress", length=requests)

    def stop_churn(self) -> bytes:
        """Returns what its range should now hold."""
        return self._ask("settle")


class Handle(_Driver):
    """The engine alone, with no lock until one is asked for."""

    def __init__(self, lab: Lab, address: str) -> None:
        super().__init__(lab, address)
        self._ask("open")

    def lock(self) -> None:
        self._ask("lock")

    def unlock(self) -> None:
        self._ask("unlock")

    def evict(self) -> None:
        self._ask("evict")

    def get_record(self, name: str) -> str:
        return self._ask("get", data=name.encode()).decode()

    def set_record(self, name: str, text: str) -> None:
        self._ask("set", data=f"{name}\0{text}".encode())
