"""How the stock tcmu-runner is started: its handlers, its allocator, its log and its reports."""

import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from lab import paths
from lab.machine import LabError

RUNNER = Path("/usr/bin/tcmu-runner")
TCMALLOC = "libtcmalloc_minimal.so.4"

_SANITIZER_REPORT = re.compile(r"^.*(?:(?:ERROR|WARNING|FATAL): \w+Sanitizer|: runtime error: )",
                               re.MULTILINE)
# Leaks are looked for on the ring rig, which turns that back on. The daemon and the engines'
# client libraries are not instrumented, and what they do would look like races.
_SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": "detect_leaks=0",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "G_SLICE": "always-malloc",
    "TSAN_OPTIONS": f"suppressions={paths.SOURCE / 'tests/tsan/suppressions'}",
}
# A sanitizer looks up the functions that it wraps only at start. Without these it would call a
# null pointer for libgfapi's first XDR message, and for librbd's first exception.
_INTERCEPTED = ["libtirpc.so.3", "libstdc++.so.6"]


def handler_path(subtype: str) -> Path:
    """Find a handler: ours in the build, glfs where scripts/setup builds it, or a packaged one."""
    name = f"handler_{subtype}.so"
    if subtype == "lungate":
        path, remedy = paths.BUILD / "lib/tcmu-runner" / name, "build it, or set LUNGATE_BUILD"
    elif subtype == "glfs":
        path, remedy = paths.PEERS / name, "run scripts/setup"
    else:
        folder = next(Path("/usr/lib").glob("*/tcmu-runner"), Path("/usr/lib/tcmu-runner"))
        path, remedy = folder / name, "run scripts/setup"
    if not path.is_file():
        raise LabError(f"{path} is missing: {remedy}")
    return path


def libraries(binary: Path) -> list[str]:
    """Name the shared libraries that load with a binary, in the loader's order."""
    listing = subprocess.run(["ldd", binary], check=True, capture_output=True, text=True).stdout
    return [line.split()[0] for line in listing.splitlines()]


def sanitizer_runtimes(handler: Path) -> list[str]:
    """Name the runtimes that must be in a process from its start for this handler to load."""
    return [name for name in libraries(handler) if name.startswith(("libasan.", "libtsan."))]


class Daemon:
    """The files and command line of one tcmu-runner, for the ring rig or a guest to run.

    `handlers` are subtypes, such as "lungate" and "rbd". `folder` gets the handler links and the
    logs, and must have the same path where the daemon runs. A sanitized handler brings its
    runtime, which is an allocator too and so takes tcmalloc's place.
    """

    def __init__(self, folder: Path, handlers: Sequence[str] = ("lungate",), *,
                 tcmalloc: bool = True) -> None:
        self.folder = folder
        self._handler_folder = folder / "handlers"
        self.log_file = folder / "tcmu-runner.log"
        self._output = folder / "output.log"
        self._handler_folder.mkdir(parents=True)
        files = [handler_path(subtype) for subtype in handlers]
        for path in files:
            (self._handler_folder / path.name).symlink_to(path)
        self.log_file.touch()
        self._output.touch()
        self._sanitizers = [name for path in files for name in sanitizer_runtimes(path)]
        if self._sanitizers:
            self._after_shims = list(_INTERCEPTED)
            if self._sanitizers[0].startswith("libtsan."):
                self._after_shims.append(str(paths.BUILD / "lib/lungate/liblungate-tsan.so"))
        else:
            self._after_shims = [TCMALLOC] if tcmalloc else []

    def argv(self, shims: Sequence[Path] = (), env: Mapping[str, str] | None = None) -> list[str]:
        """The whole command, with its environment and output file. It execs, so keeps its pid."""
        # A sanitizer insists on being first, and tcmalloc would hide mmap from a shim behind it.
        preload = [*self._sanitizers, *map(str, shims), *self._after_shims]
        variables = {"LD_PRELOAD": " ".join(preload), **_SANITIZER_OPTIONS, **(env or {})}
        return ["sh", "-c", 'exec "$@" >>"$0" 2>&1', str(self._output),
                "env", *(f"{name}={value}" for name, value in variables.items()),
                str(RUNNER), "--handler-path", str(self._handler_folder),
                "--tcmu-log-dir", str(self.folder)]

    def log(self) -> str:
        """What the daemon and its handlers have logged, then its standard output and error."""
        return "".join(path.read_text(errors="replace") for path in (self.log_file, self._output))

    def clear_log(self) -> None:
        for path in self.log_file, self._output:
            path.write_text("")

    def sanitizer_report(self) -> str:
        """Everything from the first sanitizer report on, or an empty string."""
        output = self._output.read_text(errors="replace")
        found = _SANITIZER_REPORT.search(output)
        return output[found.start():] if found else ""

    def check_exit(self, status: int) -> None:
        """Raise unless the daemon's exit status and output show a clean stop."""
        if report := self.sanitizer_report():
            raise LabError(f"a sanitizer reported in tcmu-runner:\n{report}")
        if status != 0:
            raise LabError(f"tcmu-runner ended with status {status}:\n{self.log()}")
