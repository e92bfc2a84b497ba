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


def remove(iqns: Collection[str], serials: Collection[str]) -> bool:
    """Returns whether any of these targets and backstores was there."""
    found = False
    for path in filter(Path.exists, PATHS):
        saved = load(path)
        kept = saved | {
            "targets": [entry for entry in saved["targets"] if entry.get("wwn") not in iqns],
            "storage_objects": [entry for entry in saved["storage_objects"]
                                if entry.get("wwn") not in serials]}
        if kept != saved:
            write_atomically(path, json.dumps(kept, indent=2, sort_keys=True) + "\n")
            found = True
    return found
