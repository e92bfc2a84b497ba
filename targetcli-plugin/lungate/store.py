"""One machine's folder of export files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Union

from lungate import changes, exportfile
from lungate.errors import LungateError
from lungate.files import write_atomically
from lungate.model import Export
from lungate.values import parse_name

SUFFIX = ".yaml"
# Notes are earlier versions of an export, in hidden files. One is read, written and removed like
# an export, under the export's name with its kind added.
# The file as a command last wrote it, from which an edit can be told.
PUBLISHED = ".published"
# The version before a change that takes something away, until the volumes say so too.
WITHDRAWN = ".withdrawn"
# Filler, removed at once: it shows that the machine has room for a change.
TRIAL = ".trial"
NOTES = (PUBLISHED, WITHDRAWN, TRIAL)

Scan = Iterator[tuple[str, Union[Export, LungateError]]]


def read_text(path: Path) -> str:
    """Bytes that are not UTF-8 are harmless in a comment, and refused in any value."""
    if not path.is_file():
        return f"{exportfile.UNREAD}this is not a regular file"
    if path.stat().st_size > exportfile.MAX_BYTES:
        return exportfile.UNREAD + exportfile.TOO_LARGE
    return path.read_text(encoding="utf-8-sig", errors="replace")


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._parsed: dict[tuple[str, str], Export] = {}

    def path(self, name: str) -> Path:
        if name.endswith(NOTES):
            export, note = os.path.splitext(name)
            return self.folder / f".{parse_name(export)}{note}"
        return self.folder / f"{parse_name(name)}{SUFFIX}"

    def names(self) -> list[str]:
        entries = os.listdir(self.folder) if self.folder.exists() else []
        return sorted(entry.removesuffix(SUFFIX) for entry in entries
                      if entry.endswith(SUFFIX) and not entry.startswith("."))

    def texts(self, names: Iterable[str] | None = None) -> dict[str, str]:
        """Those of these files that exist, or all but the notes."""
        wanted = None if names is None else set(names)
        paths = {name: self.folder / f"{name}{SUFFIX}" for name in self.names()
                 if wanted is None or name in wanted}
        paths |= {name: self.path(name) for name in wanted or ()
                  if name.endswith(NOTES) and self.path(name).exists()}
        return {name: read_text(path) for name, path in paths.items()}

    def parse(self, name: str, text: str, machine: str = "") -> Export:
        """Most copies of a file are the same text, which is parsed once."""
        if (name, text) not in self._parsed:
            file = f"{machine and machine + ':'}{self.path(parse_name(name))}"
            self._parsed[name, text] = exportfile.parse(name, text, file)
        return self._parsed[name, text]

    def parse_note(self, name: str, text: str | None) -> Export | None:
        """`name` is the export's. A note that is damaged counts as none."""
        try:
            return None if text is None else self.parse(name, text)
        except LungateError:
            return None

    def published(self, name: str) -> Export | None:
        path = self.path(name + PUBLISHED)
        return self.parse_note(name, read_text(path) if path.exists() else None)

    def load(self, name: str) -> Export | None:
        path = self.path(parse_name(name))
        return self.parse(name, read_text(path)) if path.exists() else None

    def scan(self) -> Scan:
        """Each file's export or fault, as soon as it has been parsed."""
        for name, text in self.texts().items():
            try:
                export = self.parse(name, text)
                require_published_volumes(export, self.published(name))
                yield name, export
            except LungateError as error:
                yield name, error

    def load_all(self, scan: Scan | None = None) -> tuple[dict[str, Export], dict[str, str]]:
        """The exports, deleted ones too, and the fault of each file that cannot be read.

        They are as `scan` found them, or as they are now.
        """
        exports = {}
        faults = {path.stem: f"{path} is ignored; give it the suffix {SUFFIX}"
                  for path in self.folder.glob("*.yml")}
        for name, found in scan or self.scan():
            if isinstance(found, Export):
                exports[name] = found
            else:
                faults[name] = str(found)
        return exports, faults

    def write(self, name: str, text: str) -> None:
        write_atomically(self.path(name), text)
        if not name.endswith(NOTES):
            write_atomically(self.path(name + PUBLISHED), text)

    def note_published(self, export: Export) -> None:
        """For a file that came by other means, or whose writer was killed before its note.

        `export` is one that this store has loaded.
        """
        published = self.published(export.name)
        if not published or export.supersedes(published):
            # With the file's own text, the note costs later commands no parsing.
            text = next(text for (_, text), parsed in self._parsed.items() if parsed is export)
            # Bytes that were not UTF-8 have grown, perhaps past what can be read back.
            fits = len(text.encode()) <= exportfile.MAX_BYTES
            self.write(export.name + PUBLISHED, text if fits else exportfile.dump(export))


def is_later_command(export: Export, published: Export) -> bool:
    """A command enters its generation in `changed_on`, which an edit that raises it does not."""
    return (export.generation > published.generation
            and export.generation in export.changed_on.values())


def require_published_volumes(export: Export, published: Export | None) -> None:
    """Only `publish` may act on an edited volume, since it retires the old one first."""
    if not published or export.deleted or is_later_command(export, published):
        return
    for old, new in changes.switches(published, export):
        raise LungateError("conflict", f"{export.name}: LUN {new.number} was edited from "
                           f"{old.volume} to {new.volume}; undo that, or run 'lungate publish "
                           f"{export.name}' where it was edited")


def require_live(name: str, export: Export | None) -> Export:
    if not export or export.deleted:
        raise LungateError("not-found", f"there is no export named {name}; see 'lungate list'")
    return export


def newest(copies: dict[str, Export]) -> Export | None:
    """Of the copies on several machines, the one that has every change."""
    distinct = [export for export in copies.values()
                if not any(other.supersedes(export) for other in copies.values())]
    if any(export != distinct[0] for export in distinct):
        machines = ", ".join(machine for machine, export in copies.items() if export in distinct)
        name = distinct[0].name
        raise LungateError("conflict", f"{name} was edited, or changed separately, on {machines}; "
                           f"run 'lungate publish {name}' where the file is right")
    return distinct[0] if distinct else None
