"""Taking a stock handler's target off this machine, and putting it back."""

import json
from pathlib import Path
from typing import Any

from lungate import configfs, conflicts, programs, savefile
from lungate.ceph_iscsi_settings import Settings
from lungate.errors import LungateError
from lungate.files import write_atomically
from lungate.lio import Lio


def backup_path(state: Path, iqn: str) -> Path:
    return state / "imported" / f"{iqn}.json"


def _backstores_of(saved: dict[str, Any], target: dict[str, Any]) -> list[dict[str, Any]]:
    paths = {lun["storage_object"] for group in target["tpgs"] for lun in group.get("luns", [])}
    return [entry for entry in saved["storage_objects"]
            if f"/backstores/{entry['plugin']}/{entry['name']}" in paths]


def _running() -> dict[str, Any]:
    # rtslib would load LIO's modules and set its dbroot, which a dry run must not.
    if not (configfs.user_backstores() or any(map(configfs.portal_groups_in, configfs.targets()))):
        return {"targets": [], "storage_objects": []}
    return dict(Lio().rtslib.RTSRoot().dump())


def _same_volumes(saved: dict[str, Any], backstores: list[dict[str, Any]]) -> list[dict[str, Any]]:
    def volume(entry: dict[str, Any]) -> str:
        return str(entry.get("config")).partition(";")[0]

    return [entry for entry in saved["storage_objects"] if entry["plugin"] == "user"
            and not volume(entry).startswith("lungate/")
            and any(volume(entry) == volume(other) or entry["wwn"] == other["wwn"]
                    for other in backstores)]


def configuration(state: Path) -> dict[str, Any]:
    """The running configuration, with what an import has withdrawn in place of what is left of it.

    An import that was cut short finds its target again that way. "ceph_iscsi_client" is the cephx
    client that ceph-iscsi uses here, if it is set up.
    """
    saved = _running()
    for backup in map(savefile.load, state.glob("imported/*.json")):
        for section, key in ("targets", "wwn"), ("storage_objects", "name"):
            saved[section] = list({entry[key]: entry
                                   for entry in saved[section] + backup[section]}.values())
    settings = Settings()
    return saved | {"ceph_iscsi_client": settings.client_id if settings.exists else None}


def obstacles(iqn: str, backstores: list[dict[str, Any]]) -> list[str]:
    """Why a stock handler here may go on writing to these volumes."""
    found = [f"{host} is logged in; log it out" for host in configfs.logins(iqn)]
    found += [f"{manager.problem}; stop and mask it, but only when the hosts of all its targets "
              "have logged out, since stopping it can delete the targets"
              for manager in conflicts.old_managers(Path("/"))]
    try:
        programs.daemon_status()
    except LungateError:
        found.append("Lungate's handler is not loaded; restart tcmu-runner when the hosts of all "
                     "targets have logged out")
    running = _running()
    same = _same_volumes(running, backstores)
    found += [f"the target {target['wwn']} serves the same volume; delete it"
              for target in running["targets"] if target["wwn"] != iqn
              and any(entry in same for entry in _backstores_of(running, target))]
    return found


def withdraw(state: Path, iqn: str, backstores: list[dict[str, Any]]) -> None:
    running = _running()
    same = _same_volumes(running, backstores)
    serials = {entry["wwn"] for entry in same + backstores}
    path = backup_path(state, iqn)
    # The first backup is the whole one.
    backup = savefile.load(path) if path.exists() else {
        "targets": [target for target in running["targets"] if target["wwn"] == iqn],
        "storage_objects": same, "saved": savefile.find({iqn}, serials)}
    write_atomically(path, json.dumps(backup | {"imported": backstores}, indent=2))
    savefile.remove({iqn}, serials)
    lio = Lio()
    lio.remove_target(iqn)
    for entry in same:
        lio.remove_backstore(entry["name"])


def restore(state: Path, iqn: str) -> None:
    path = backup_path(state, iqn)
    if not path.exists():
        return
    backup, lio = savefile.load(path), Lio()
    # An attempt that was cut short may have left a part.
    lio.remove_target(iqn)
    for entry in backup["storage_objects"]:
        lio.remove_backstore(entry["name"])
    root = lio.rtslib.RTSRoot()
    # It also lists each attribute that a handler does not let it set again, which is no failure.
    errors = root.restore(savefile.load(path), clear_existing=False, abort_on_error=False)
    running = _running()
    if any(entry["wwn"] not in [present.get("wwn") for present in running[section]]
           for section in ("targets", "storage_objects") for entry in backup[section]):
        raise LungateError("failed", f"cannot restore {path}: {'; '.join(errors)}")
    savefile.put_back(backup.get("saved", {}))
    path.unlink()
