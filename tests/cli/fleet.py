"""Several machines as folders, to force outages, races and interruptions.

Files, locks, volumes and lungate-volume are real. LIO is a list of the exports that a machine
would serve; tests/cli/guests has the real one.
"""

import fcntl
import itertools
import json
import struct
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

from lungate import FIRST_RELEASE
from lungate.cli import run
from lungate.exports import Exports
from lungate.model import Export
from lungate.node import Node
from lungate.peers import Link, LinkLost, LocalLink, Site
from lungate.status import COUNTERS
from lungate.transaction import Outcome

A, B, C = "192.0.2.11", "192.0.2.12", "192.0.2.13"
HOST, OTHER_HOST = "iqn.2027-01.com.example:host1", "iqn.2027-01.com.example:host2"
# A struct flock, for the whole file.
_SHARED_LOCK = struct.pack("hhqqi4x", fcntl.F_RDLCK, 0, 0, 0, 0)


class Interruption(BaseException):
    pass


class Machine(Node):
    def __init__(self, fleet: "Fleet", address: str) -> None:
        super().__init__(fleet.folder / address)
        self.fleet, self.address, self.addresses = fleet, address, {address}

    def identify(self) -> dict[str, str]:
        version = FIRST_RELEASE if self.address in self.fleet.not_upgraded else "0"
        return {"machine": self.address, "host": self.address, "version": version}

    def write(self, name: str, text: str) -> None:
        self.fleet.step()
        super().write(name, text)

    def remove(self, name: str) -> None:
        self.fleet.step()
        super().remove(name)

    def apply(self, names: list[str] | None = None, dry_run: bool = False,
              assumed: dict[str, str] | None = None) -> dict[str, list[str]]:
        self.fleet.step()
        exports, faults = self.store.load_all()
        exports |= {name: self.store.parse(name, text) for name, text in (assumed or {}).items()}
        served = self.fleet.served[self.address]
        for name in exports.keys() & served.keys():
            volumes = {lun.number: lun.volume for lun in served[name].luns}
            if self.address in self.fleet.failing:
                faults[name] = f"{name}: cannot change LIO"
            elif self.logins(exports[name].iqn) and any(
                    volumes.get(lun.number, lun.volume) != lun.volume
                    for lun in exports[name].luns):
                faults[name] = f"{name}: a LUN keeps its volume until its hosts log out"
        if not dry_run:
            self.fleet.serve(self.address, {
                name: export for name, export in exports.items()
                if not export.deleted and self.address in export.addresses} | {
                name: export for name, export in served.items() if name in faults})
        return {"changes": [], "errors": list(faults.values())}

    def logins(self, iqn: str) -> list[str]:
        return self.fleet.logins.get(self.address, [])

    def report(self) -> dict[str, Any]:
        """Each gateway has every LUN that it serves ready, and owns those that prefer it."""
        served = self.fleet.served[self.address].values()
        drained = (self.state / "drained").exists()
        luns = {export.backstore(lun): dict.fromkeys(COUNTERS, 0) | {
            "state": "not-ready" if drained else "ready", "trouble": "", "drained": drained,
            "address": lun.volume, "serial": lun.serial,
            "role": "owner" if lun.preferred == self.address and not drained else "standby"}
            for export in served for lun in export.luns}
        return {"drained": drained, "daemon_error": None, "daemon": {"version": "0"}, "luns": luns,
                "logins": {export.iqn: self.logins(export.iqn) for export in served}}

    def examine(self) -> dict[str, Any]:
        return {"missing_modules": [], "tcmalloc": self.address == A, "starts_at_boot": True,
                "exposed_files": [], "kernel_timeouts": {}}

    def volume(self, command: str, operands: list[str],
               options: list[str] | None = None) -> dict[str, Any]:
        """The machines share a disk, so a file will do for several gateways."""
        self.fleet.step()
        if command == "check" or (command == "require" and operands[0] in self.fleet.forgetful):
            return {}
        if self.address in self.fleet.not_upgraded and command in ("require", "retire", "compare"):
            return {"error": {"kind": "invalid", "message": "unknown command"}}
        if command != "address" and (self.address in self.fleet.without_storage
                                     or operands[0] in self.fleet.unreachable):
            return {"error": {"kind": "unreachable", "message": "the store does not answer"}}
        report = super().volume(command, operands, options)
        if self.address in self.fleet.not_upgraded:
            report.pop("export", None)
        return report


class DeadLink:
    def call(self, method: str, **arguments: Any) -> Any:
        raise LinkLost("No route to host")

    def close(self) -> None:
        pass


class Fleet:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.down: set[str] = set()
        # These answer, but cannot change LIO or reach the volumes.
        self.failing: set[str] = set()
        self.without_storage: set[str] = set()
        self.not_upgraded: set[str] = set()
        # Volumes that no machine reaches.
        self.unreachable: set[str] = set()
        # Volumes that drop their records, as a file without extended attributes does.
        self.forgetful: set[str] = set()
        self.served: dict[str, dict[str, Export]] = {A: {}, B: {}, C: {}}
        self.logins: dict[str, list[str]] = {}
        self._readers: list[BinaryIO] = []
        self._serving = threading.Lock()
        self.interrupt_at(None)

    def serve(self, address: str, exports: dict[str, Export]) -> None:
        """A command applies its change to all machines at once, each from its own thread."""
        with self._serving:
            self.served[address] = exports
            self._lock_as_readers()

    def _lock_as_readers(self) -> None:
        """A read-only LUN keeps its shared lock, whatever the volume's records say."""
        while self._readers:
            self._readers.pop().close()
        for export in (export for served in self.served.values() for export in served.values()):
            for lun in export.luns:
                path = Path(lun.volume.removeprefix("file").removesuffix(";readonly"))
                if lun.volume.endswith(";readonly") and path.exists():
                    self._readers.append(path.open("rb"))
                    fcntl.fcntl(self._readers[-1], fcntl.F_OFD_SETLK, _SHARED_LOCK)

    def interrupt_at(self, step: int | None) -> None:
        self._fatal_step, self._steps = step, itertools.count()

    def step(self) -> None:
        if next(self._steps) == self._fatal_step:
            self.interrupt()

    def interrupt(self) -> None:
        raise Interruption

    def site(self, address: str) -> Site:
        def connect(peer: str) -> Link:
            if peer in self.down:
                return DeadLink()
            return LocalLink(Machine(self, peer))

        return Site(lambda: Machine(self, address), connect)

    def on(self, address: str) -> Exports:
        return Exports(self.site(address))

    def volume(self, name: str) -> str:
        return f"file{self.folder}/{name}.img"

    def file(self, address: str, name: str = "db") -> Path:
        return Machine(self, address).store.path(name)

    def create(self, name: str = "db", gateways: Sequence[str] = (A, B), on: str = A,
               **options: Any) -> Outcome:
        return self.on(on).create(name, self.volume(name), 1 << 20, gateways=gateways, **options)

    def run(self, capsys: Any, *words: str) -> tuple[int, Any]:
        """The exit status and the JSON of a command line."""
        status = run([*words, "--json"], self.site(A))
        return status, json.loads(capsys.readouterr().out)
