"""What the lab and its guests have in common: commands run in them."""

import shlex
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

T = TypeVar("T")
Argv = Sequence[str | int | Path]
Result = subprocess.CompletedProcess[str]

# Deadlines only turn a hang into a failure, so they allow for an emulated CPU on a busy machine.
TIMEOUT = 180.0
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


class LabError(Exception):
    """A part of the lab did not do what it was asked."""


class Process(Protocol):
    """The part of subprocess.Popen that a guest's processes have too."""

    @property
    def pid(self) -> int: ...

    def poll(self) -> int | None: ...

    def wait(self, timeout: float | None = None) -> int: ...

    def send_signal(self, sig: int) -> None: ...


class Machine(ABC):
    """A place to run commands. `scratch` has the same path there as for the caller."""

    scratch: Path

    def run(self, argv: Argv, *, check: bool = True, input: str = "",
            env: Mapping[str, str] | None = None, timeout: float = TIMEOUT) -> Result:
        """Runs a command to its end and captures its output. Any thread may call it."""
        result = self._run(command_line(argv, env), input, timeout)
        if check and result.returncode != 0:
            raise LabError(f"{shlex.join(map(str, argv))} exited with {result.returncode}\n"
                           f"{result.stdout}{result.stderr}")
        return result

    def shell(self, script: str, *arguments: str | int | Path) -> Result:
        """Runs a strict bash script. Values belong in `arguments`, which it reads as $1, $2..."""
        return self.run(["bash", "-euo", "pipefail", "-c", script, "bash", *arguments])

    @abstractmethod
    def spawn(self, argv: Argv, *, env: Mapping[str, str] | None = None,
              log: Path | None = None) -> Process:
        """Starts a command that appends its output to `log`, and ends with the lab at latest."""

    @abstractmethod
    def _run(self, argv: list[str], input: str, timeout: float) -> Result: ...

    def default_log(self, argv: Argv) -> Path:
        return self.scratch / f"{Path(str(argv[0])).name}.log"


def command_line(argv: Argv, env: Mapping[str, str] | None) -> list[str]:
    """Sets `env` for the command alone, so that LD_PRELOAD does not reach what launches it."""
    prefix = ["env", *(f"{name}={value}" for name, value in env.items())] if env else []
    return [*prefix, *map(str, argv)]


def wait_for(what: str, probe: Callable[[], T | None], timeout: float = TIMEOUT, *,
             interval: float = 0.1) -> T:
    """Polls until `probe` returns a true value, and returns that value."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise LabError(f"waited {timeout:g} s for {what}")
        time.sleep(interval)
    return value
