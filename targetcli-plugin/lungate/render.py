"""Results as text for people."""

from collections.abc import Iterable, Sequence
from typing import Any

from lungate.doctor import Finding
from lungate.model import Export
from lungate.values import format_size


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [list(heads), *(["-" if cell is None else str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def listing(exports: Iterable[Export]) -> str:
    return table(("EXPORT", "LUN", "SIZE", "GATEWAYS", "HOSTS", "CHAP", "VOLUME"),
                 ((export.name, lun.number, format_size(lun.size), len(export.gateways),
                   "any" if "any" in export.hosts else len(export.hosts), export.chap, lun.volume)
                  for export in exports for lun in export.luns))


def summary(export: Export) -> str:
    if export.deleted:
        return f"{export.name} is deleted"
    return "\n".join([
        f"{export.name}: {export.iqn} on {', '.join(export.addresses)}",
        *(f"  LUN {lun.number}: {format_size(lun.size)}, WWID {lun.wwid}" for lun in export.luns),
        f"  Hosts: {', '.join(export.hosts) or 'none; add one with lungate allow'}"])


def status(picture: dict[str, Any]) -> str:
    def paths(lun: dict[str, Any]) -> str:
        states = [path["state"] for path in lun["paths"].values()]
        return f"{states.count('ready')}/{len(states)}"

    lines = [table(("EXPORT", "LUN", "SIZE", "HEALTH", "OWNER", "PATHS", "LOGINS"),
                   ((export["name"], lun["number"], format_size(lun["size"]), export["health"],
                     lun["owner"], paths(lun),
                     ", ".join(f"{host} ({len(addresses)})"
                               for host, addresses in export["logins"].items()) or None)
                    for export in picture["exports"] for lun in export["luns"]))]
    for address, gateway in picture["gateways"].items():
        lines += [f"{address}: {gateway['problem']}"] if gateway["problem"] else []
        lines += [f"{address}: drained"] if gateway.get("drained") else []
    lines += [f"{export['name']}: {problem}" for export in picture["exports"]
              for problem in export["problems"] if not problem.endswith("cannot be reached")]
    return "\n".join(lines + picture["errors"])


def top(rows: list[dict[str, Any]]) -> str:
    return table(("EXPORT", "LUN", "OWNER", "PATHS", "HOSTS", "READS/S", "WRITES/S", "MiB/S",
                  "QUEUE ms", "ENGINE ms", "MERGE", "CACHED", "ERRORS"),
                 ((row["export"], row["lun"], row["owner"], f"{row['ready_paths']}/{row['paths']}",
                   row["hosts"], f"{row['reads_per_s']:.0f}", f"{row['writes_per_s']:.0f}",
                   f"{row['bytes_per_s'] / 2**20:.1f}", f"{row['queue_ms']:.2f}",
                   f"{row['engine_ms']:.2f}", f"{row['merge_factor']:.1f}",
                   f"{row['cache_hit_ratio']:.0%}", row["errors"]) for row in rows))


def findings(found: Iterable[Finding]) -> str:
    return "\n".join(
        f"{finding.severity}: {finding.where}: {finding.problem}\n    fix: "
        + finding.fix.replace("\n", "\n         ") for finding in found) or "Nothing is wrong."
