"""Everything that a command can ask of one machine, be it this one or another over ssh.

Arguments and results are plain JSON values.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from lungate import __version__, configfs, conflicts, programs, savefile, stock
from lungate.converge import Convergence, Ledger
from lungate.errors import LungateError
from lungate.files import write_atomically
from lungate.store import NOTES, PUBLISHED, Store

BOOT_UNIT = "lungate-apply.service"
LOCK_PATIENCE = 600
# The size that lungate-volume gives a volume before it has marked it as unfinished.
_STUB_SIZE = 512


class Node:
    """One command's dealings with this machine. `root` is where its files are."""

    def __init__(self, root: Path = Path("/")) -> None:
        self.root = root
        self.store = Store(root / "etc/lungate/exports.d")
        self.state = root / "var/lib/lungate"
        self.ledger = self.state / "ledger.json"
        self._lock: IO[str] | None = None

    @cached_property
    def addresses(self) -> set[str]:
        return programs.local_addresses()

    def identify(self) -> dict[str, str]:
        """`machine` is what the handler tells gateways apart by."""
        host = socket.gethostname()
        return {"machine": configfs.read(str(self.root / "etc/machine-id")) or host,
                "host": host, "version": __version__}

    # The lock, which ends with the process at the latest

    def run_folder(self) -> Path:
        folder = self.root / "run/lungate"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder

    def lock(self) -> None:
        path = self.run_folder() / "lock"
        file = path.open("w")
        deadline = time.monotonic() + LOCK_PATIENCE
        while time.monotonic() < deadline:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.05)
            else:
                self._lock = file
                return
        file.close()
        raise LungateError("in-use", f"another lungate command has held {path} for too long")

    def unlock(self) -> None:
        if self._lock:
            self._lock.close()
            self._lock = None

    @contextmanager
    def _locked(self) -> Iterator[None]:
        if self._lock:
            yield
            return
        self.lock()
        try:
            yield
        finally:
            self.unlock()

    # Export files and LIO

    def read(self, names: list[str] | None = None) -> dict[str, str]:
        return self.store.texts(names)

    def write(self, name: str, text: str) -> None:
        with self._locked():
            # A writer may have been killed between a file and its note.
            names = [name] if name.endswith(NOTES) else [name, name + PUBLISHED]
            if self.store.texts(names) != dict.fromkeys(names, text):
                self.store.write(name, text)

    def remove(self, name: str) -> None:
        with self._locked():
            self.store.path(name).unlink(missing_ok=True)

    def offer(self, texts: dict[str, str]) -> None:
        """Takes the files that are newer than its own, which may have changed since it was read."""
        with self._locked():
            for name, text in texts.items():
                own = self.store.load(name)
                if not own or self.store.parse(name, text).supersedes(own):
                    self.store.write(name, text)

    def apply(self, names: list[str] | None = None, dry_run: bool = False,
              assumed: dict[str, str] | None = None) -> dict[str, list[str]]:
        """A dry run takes no lock, and may be given files to take in place of its own."""
        with nullcontext() if dry_run else self._locked():
            exports, faults = self.store.load_all()
            exports |= {name: self.store.parse(name, text)
                        for name, text in (assumed or {}).items()}
            changes, errors = Convergence(self.ledger, self.addresses, dry_run).run(
                exports, faults, names)
        return {"changes": changes, "errors": errors}

    def unsave(self) -> bool:
        with self._locked():
            return Ledger(self.ledger).unsave()

    def logins(self, iqn: str) -> list[str]:
        return configfs.logins(iqn)

    def reserved(self, backstores: list[str]) -> list[str]:
        return [name for name, folder in configfs.user_backstores().items()
                if name in backstores and configfs.has_reservations(folder)]

    # The daemon

    def report(self) -> dict[str, Any]:
        report: dict[str, Any] = {
            "drained": (self.state / "drained").exists(), "daemon_error": None,
            "daemon": {}, "luns": {},
            "logins": {iqn: hosts for iqn in configfs.entries(configfs.ISCSI)
                       if (hosts := self.logins(iqn))}}
        try:
            report["daemon"], report["luns"] = programs.daemon_status()
        except LungateError as error:
            report["daemon_error"] = str(error)
        try:
            report |= self._audit()
        except (LungateError, OSError, ValueError) as error:
            # A takeover needs the rest all the more on a damaged machine.
            report["conflicts"] = [asdict(conflicts.Conflict(
                None, f"LIO cannot be compared with the files: {error}", "correct that"))]
        return report

    def _audit(self) -> dict[str, Any]:
        """How LIO departs from this machine's files."""
        exports = {name: export for name, export in self.store.load_all()[0].items()
                   if not export.deleted and self.addresses.intersection(export.addresses)}
        applied = self.apply(dry_run=True)
        # By export. The rest, such as a target that no file names, is under "".
        differences: dict[str, list[str]] = {}
        for text in applied["errors"] + applied["changes"]:
            name, _, rest = text.partition(": ")
            if name in exports:
                differences.setdefault(name, []).append(rest)
            else:
                differences.setdefault("", []).append(text)
        unexported: set[str] = set()
        for export in (exports[name] for name in differences if name):
            unexported |= (set(map(export.backstore, export.luns))
                           - configfs.exported_backstores(export.iqn))
        return {"differences": differences, "unexported": sorted(unexported),
                "block_sizes": {name: int(size)
                                for name, folder in configfs.user_backstores().items()
                                if (size := configfs.read(f"{folder}/attrib/hw_block_size"))},
                "conflicts": list(map(asdict, conflicts.find(self.root, exports.values())))}

    def set_drained(self, drained: bool) -> None:
        if drained:
            write_atomically(self.state / "drained", "", 0o644)
        else:
            (self.state / "drained").unlink(missing_ok=True)

    def take_over(self, backstore: str, confirmed: bool) -> None:
        programs.take_over(backstore, confirmed)

    def examine(self) -> dict[str, Any]:
        """Facts about the installation, for `doctor`."""
        def has_module(name: str) -> bool:
            return (os.path.exists(f"/sys/module/{name}")
                    or not programs.run("modprobe", "--dry-run", name).returncode)

        try:
            environment = Path(f"/proc/{programs.daemon_pid()}/environ").read_bytes().split(b"\0")
        except LungateError:
            tcmalloc = None
        else:
            tcmalloc = any(entry.startswith(b"LD_PRELOAD=") and b"tcmalloc" in entry
                           for entry in environment)
        return {
            "missing_modules": [name for name in ("target_core_user", "iscsi_target_mod")
                                if not has_module(name)],
            "tcmalloc": tcmalloc,
            "starts_at_boot": conflicts.starts_at_boot(self.root, BOOT_UNIT),
            "exposed_files": [str(self.store.path(name)) for name in self.store.load_all()[0]
                              if self.store.path(name).stat().st_mode & 0o077],
            "kernel_timeouts": {name: int(configfs.read(f"{folder}/attrib/cmd_time_out") or 0)
                                for name, folder in configfs.user_backstores().items()},
        }

    # Volumes

    def volume(self, command: str, operands: list[str],
               options: list[str] | None = None) -> dict[str, Any]:
        return programs.volume_tool(command, *operands, options=tuple(options or ()))

    def _intent(self, address: str) -> Path:
        """It exists from before a volume is made here until an export names it."""
        return self.state / "creating" / hashlib.sha256(address.encode()).hexdigest()

    def provide_volume(self, address: str, size: int | None) -> dict[str, Any]:
        """What `lungate-volume info` says of a volume, which is made if it is missing."""
        intent = self._intent(address)
        info = self.volume("info", [address])
        missing = info.get("error", {}).get("kind") == "not-found"
        if intent.exists() and (info.get("unfinished") or info.get("size") == _STUB_SIZE):
            programs.require_success(self.volume("delete", [address]))
            missing = True
        if missing and not size:
            raise LungateError("not-found", f"{address} does not exist; give a size to make it")
        if missing:
            write_atomically(intent, address)
            programs.require_success(self.volume("create", [address], [f"--size={size}"]))
            info = self.volume("info", [address])
        return programs.require_success(info)

    def note_exported(self, addresses: list[str]) -> None:
        for address in addresses:
            self._intent(address).unlink(missing_ok=True)

    def discard_unexported(self, address: str) -> None:
        """Deletes a volume only if it was made here, for an export that never came to be."""
        if self._intent(address).exists():
            report = self.volume("delete", [address])
            if report.get("error", {}).get("kind") != "not-found":
                programs.require_success(report)
            self._intent(address).unlink()

    # Targets of the stock handlers

    def stock_configuration(self) -> dict[str, Any]:
        return stock.configuration(self.state)

    def stock_obstacles(self, iqn: str, backstores: list[dict[str, Any]]) -> list[str]:
        return stock.obstacles(iqn, backstores)

    def withdraw_stock(self, iqn: str, backstores: list[dict[str, Any]]) -> None:
        stock.withdraw(self.state, iqn, backstores)

    def withdrawn_stock(self, iqn: str) -> dict[str, Any] | None:
        path = stock.backup_path(self.state, iqn)
        return savefile.load(path) if path.exists() else None

    def restore_stock(self, iqn: str) -> None:
        stock.restore(self.state, iqn)


def dispatch(node: Node, method: str, arguments: dict[str, Any]) -> Any:
    try:
        return getattr(node, method)(**arguments)
    except OSError as error:
        kind = "denied" if isinstance(error, PermissionError) else "failed"
        raise LungateError(kind, str(error)) from None
