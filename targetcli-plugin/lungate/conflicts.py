"""What else on this machine can write to an export's volume, or take its target away.

Convergence leaves alone whatever is not Lungate's, so its dry run shows none of this.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lungate import configfs, images, programs
from lungate.lio import SUBTYPE
from lungate.model import Export

# Starting or stopping one rebuilds or empties LIO.
_MANAGERS = ("gluster-blockd", "gluster-block-target", "rbd-target-api", "rbd-target-gw")


@dataclass(frozen=True)
class Conflict:
    # None if it threatens the whole gateway.
    export: str | None
    problem: str
    fix: str


def find(root: Path, exports: Collection[Export]) -> list[Conflict]:
    """`exports` are those that this machine is a gateway of."""
    return [*_other_backstores(exports), *_other_targets(exports), *old_managers(root)]


def _other_backstores(exports: Collection[Export]) -> Iterator[Conflict]:
    others = {name: folder for name, folder in configfs.backstores().items()
              if not (configfs.read(f"{folder}/attrib/dev_config") or "").startswith(SUBTYPE)}
    if not others:
        return
    by_image, by_serial = defaultdict(set), defaultdict(set)
    for name, folder in others.items():
        by_serial[configfs.serial(folder)].add(name)
        for image in images.of_backstore(folder):
            by_image[image].add(name)
    for export in exports:
        for lun in export.luns:
            shared = dict.fromkeys(by_serial[lun.serial], "serial")
            names = {name for image in images.of_volume(lun.volume) for name in by_image[image]}
            if names and not programs.is_read_only(lun.volume):
                shared |= dict.fromkeys(names, "image")
            for name, what in sorted(shared.items()):
                yield Conflict(export.name,
                               f"the backstore {name} has the {what} of LUN {lun.number} too",
                               "log its hosts out, delete it in targetcli, and run saveconfig")


def _other_targets(exports: Collection[Export]) -> Iterator[Conflict]:
    """Hosts that come in through one are not held to the export's list."""
    owners = {export.backstore(lun): export for export in exports for lun in export.luns}
    ours = {f"{configfs.ISCSI}/{export.iqn}" for export in exports}
    for target in sorted(configfs.targets() - ours):
        mapped = {name for group in configfs.portal_groups_in(target).values()
                  for name in configfs.mapped_backstores(group)}
        for name in sorted(mapped & owners.keys()):
            yield Conflict(owners[name].name,
                           f"the target {os.path.basename(target)} has the backstore {name} too",
                           "log its hosts out, delete that LUN in targetcli, and run saveconfig")


def old_managers(root: Path) -> Iterator[Conflict]:
    running = _process_names(root)
    # gluster-block-target has no process. The folder shows that systemd is there to be asked.
    if (root / "run/systemd/system").is_dir():
        running |= programs.active_units(_MANAGERS)
    for name in _MANAGERS:
        states = {"running": name in running, "enabled": starts_at_boot(root, f"{name}.service")}
        if found := [state for state, holds in states.items() if holds]:
            yield Conflict(None, f"{name} is {' and '.join(found)}",
                           "retire it as docs/migration.md says; simply stopping it can delete "
                           "targets that hosts are using")


def starts_at_boot(root: Path, unit: str) -> bool:
    folder = root / "etc/systemd/system"
    is_masked = os.path.realpath(folder / unit) == os.devnull
    return not is_masked and any(unit in configfs.entries(str(wants))
                                 for wants in folder.glob("*.wants"))


def _process_names(root: Path) -> set[str]:
    names = set()
    for pid in filter(str.isdigit, configfs.entries(f"{root}/proc")):
        with suppress(ProcessLookupError):
            names.add(configfs.read(f"{root}/proc/{pid}/comm") or "")
    return names
