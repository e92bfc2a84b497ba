"""Judging one gateway's report, for `status`, `doctor` and `metrics` alike.

A gateway is held only to what it reports: during an upgrade, some have fewer keys.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from lungate.conflicts import Conflict
from lungate.model import Export, Lun

Report = dict[str, Any]


def path_state(report: Report, export: Export, lun: Lun) -> tuple[str, str]:
    """The state of the way to a LUN through this gateway, and the reason for it."""
    name = export.backstore(lun)
    if not (entry := report["luns"].get(name)):
        return "missing", ""
    # The handler turns hosts away from a drained gateway, which is no fault.
    is_drained = entry["drained"] and entry["role"] == "standby"
    if entry["state"] != "ready" and not is_drained:
        return entry["state"], entry["trouble"]
    facts = (("volume", entry.get("address"), lun.volume),
             ("serial", entry.get("serial"), lun.serial), ("size", entry.get("size"), lun.size),
             ("block size", report.get("block_sizes", {}).get(name), lun.block_size))
    if wrong := [f"its {what} is {actual}, not {wanted}" for what, actual, wanted in facts
                 if actual not in (None, wanted)]:
        return "mismatched", "; ".join(wrong)
    if name in report.get("unexported", ()):
        return "unexported", "no enabled portal leads to it"
    return "drained" if is_drained else "ready", entry["trouble"]


def conflicts_of(report: Report) -> list[Conflict]:
    return [Conflict(each["export"], each["problem"], each["fix"])
            for each in report.get("conflicts", ())]


def export_problems(report: Report, export: Export) -> list[str]:
    problems = [each.problem for each in conflicts_of(report) if each.export == export.name]
    if differences := report.get("differences", {}).get(export.name):
        problems.append(f"LIO differs from the file ({'; '.join(differences)})")
    return problems


def gateway_problems(report: Report, *, with_files: bool = True) -> list[str]:
    """Those of no one export. `with_files` adds unreadable files, and what no file names."""
    problems = [each.problem for each in conflicts_of(report) if not each.export]
    if with_files:
        problems += report.get("differences", {}).get("", [])
    return problems


def leftovers(report: Report, exports: Iterable[Export]) -> list[str]:
    """For exports that the gateway should have dropped. Its own file may not say so yet."""
    return [f"it still serves LUN {lun.number} of {export.name}"
            for export in exports for lun in export.luns
            if report["luns"].get(export.backstore(lun), {}).get("serial") == lun.serial]
