"""targetcli's saved configuration, which the distribution restores at boot.

Exports must not come back from there: the copy may be from before a host was denied.
"""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from lungate.errors import invalid
from lungate.files import write_atomically

# Debian's place, and everybody else's.
PATHS = (Path("/etc/rtslib-fb-target/saveconfig.json"), Path("/etc/target/saveconfig.json"))


def load(path: Path) -> dict[str, Any]:
    try:
        saved = json.loads(path.read_bytes() or b"{}")
    except ValueError as error:
        raise invalid(f"{path} is not a saved LIO configuration: {error}") from None
    if not isinstance(saved, dict):
        raise invalid(f"{path} is not a saved LIO configuration")
    return {"targets": [], "storage_objects": [], **saved}


def _select(saved: dict[str, Any], iqns: Collection[str], serials: Collection[str], *,
            named: bool) -> dict[str, Any]:
    """The targets and backstores that are among these, or the others."""
    return {section: [entry for entry in saved[section] if (entry.get("wwn") in wwns) == named]
            for section, wwns in (("targets", iqns), ("storage_objects", serials))}


def _save(path: Path, saved: dict[str, Any]) -> None:
    write_atomically(path, json.dumps(saved, indent=2, sort_keys=True) + "\n")


def find(iqns: Collection[str], serials: Collection[str]) -> dict[str, Any]:
    """What remove() would take out of each file, for put_back()."""
    return {str(path): _select(load(path), iqns, serials, named=True)
            for path in filter(Path.exists, PATHS)}


def remove(iqns: Collection[str], serials: Collection[str]) -> bool:
    """Returns whether any of these targets and backstores was there."""
    found = False
    for path in filter(Path.exists, PATHS):
        saved = load(path)
        kept = saved | _select(saved, iqns, serials, named=False)
        if kept != saved:
            _save(path, kept)
            found = True
    return found


def put_back(found: dict[str, Any]) -> None:
    """gluster-block starts its targets from this file alone."""
    for name, sections in found.items():
        path = Path(name)
        saved = load(path) if path.exists() else {"targets": [], "storage_objects": []}
        for section, entries in sections.items():
            wwns = {entry["wwn"] for entry in entries}
            saved[section] = [entry for entry in saved[section]
                              if entry.get("wwn") not in wwns] + entries
        _save(path, saved)
