"""What the gateways are doing, gathered into one picture."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import tee
from typing import Any

from lungate.errors import LungateError
from lungate.health import export_problems, gateway_problems, leftovers, path_state
from lungate.model import Export, Lun
from lungate.peers import Peers, Site
from lungate.store import require_live
from lungate.sync import gateways_of, scan_gateways

COUNTERS = ("reads", "writes", "read_bytes", "written_bytes", "cache_hits", "batches",
            "batched_requests", "errors", "queue_time_total_us", "engine_time_total_us")


class Survey:
    """Links to the gateways of some exports, which can be asked again and again."""

    def __init__(self, peers: Peers, exports: list[Export], faults: list[str], *,
                 deleted: Sequence[Export] = (), is_whole: bool = True) -> None:
        """Unless it `is_whole`, what is wrong with other exports is left out."""
        self.peers = peers
        self.exports = exports
        self.faults = faults
        self.deleted = deleted
        self.is_whole = is_whole
        # Each machine's latest.
        self.reports: dict[str, Any] = {}

    def take(self) -> dict[str, Any]:
        """The document that `lungate status --json` prints."""
        held = self.peers.each("read", names=[export.name for export in self.exports])
        reports = self.reports = self.peers.each("report")
        errors = list(self.faults)
        gateways = {address: {"reachable": False, "problem": reason}
                    for address, reason in self.peers.lost.items()}
        for address in self.peers.among(gateways_of([*self.exports, *self.deleted])):
            report = reports[address]
            gateways[address] = {"reachable": True, "problem": report["daemon_error"],
                                 "host": self.peers.identities[address]["host"],
                                 "drained": report["drained"]}
            errors += [f"{address}: {problem}" for problem in (
                *gateway_problems(report, with_files=self.is_whole), *self.leftovers(address))
                if problem not in self.faults]
        return {"gateways": dict(sorted(gateways.items())), "errors": errors,
                "exports": [self._describe(export, held, reports) for export in self.exports]}

    def leftovers(self, address: str) -> list[str]:
        return leftovers(self.reports[address], [*self.deleted, *(
            export for export in self.exports if address in export.former_gateways)])

    def _describe(self, export: Export, held: dict[str, dict[str, str]],
                  reports: dict[str, Any]) -> dict[str, Any]:
        problems = []
        logins: dict[str, list[str]] = {}
        for address in export.addresses:
            if address not in reports:
                problems.append(f"{address} cannot be reached")
                continue
            if difference := self._compare(export, address, held[address].get(export.name)):
                problems.append(f"{address} {difference}")
            problems += [f"{address}: {problem}"
                         for problem in export_problems(reports[address], export)]
            for host in reports[address]["logins"].get(export.iqn, []):
                logins.setdefault(host, []).append(address)
        luns = [_describe_lun(export, lun, reports) for lun in export.luns]
        for lun in luns:
            problems += [f"LUN {lun['number']} on {address} is {path['state']}"
                         + (f": {path['trouble']}" if path["trouble"] else "")
                         for address, path in lun["paths"].items()
                         if path["state"] not in ("ready", "drained", "unreachable")]
        served = all(any(path["state"] == "ready" for path in lun["paths"].values())
                     for lun in luns)
        return {"name": export.name, "iqn": export.iqn, "luns": luns, "logins": logins,
                "health": "down" if not served else "degraded" if problems else "ok",
                "problems": problems}

    def _compare(self, export: Export, address: str, text: str | None) -> str | None:
        try:
            copy = None if text is None else self.peers.node.store.parse(export.name, text, address)
        except LungateError as error:
            return f"cannot read its file: {error}"
        if copy == export:
            return None
        if not copy or export.supersedes(copy):
            return "has an older file"
        return "has a newer file" if copy.supersedes(export) else "has a conflicting file"


def _describe_lun(export: Export, lun: Lun, reports: dict[str, Any]) -> dict[str, Any]:
    paths = {}
    counters = dict.fromkeys(COUNTERS, 0)
    for address in export.addresses:
        entry = reports[address]["luns"].get(export.backstore(lun)) if address in reports else None
        if entry:
            state, trouble = path_state(reports[address], export, lun)
            paths[address] = {"state": state, "role": entry["role"], "trouble": trouble}
            for key in COUNTERS:
                counters[key] += entry[key]
        else:
            paths[address] = {"state": "missing" if address in reports else "unreachable",
                              "role": None, "trouble": ""}
    owner = next((address for address, path in paths.items() if path["role"] == "owner"), None)
    return {"number": lun.number, "volume": lun.volume, "size": lun.size, "wwid": lun.wwid,
            "owner": owner, "preferred": lun.preferred, "paths": paths, "counters": counters}


@contextmanager
def survey(site: Site, names: Sequence[str] = ()) -> Iterator[Survey]:
    """Of these exports, or of all that this machine knows. It takes no lock."""
    node = site.new_node()
    named = [require_live(name, node.store.load(name)) for name in names]
    # One reading serves both, or an export made meanwhile would have gateways that nobody called.
    scan, replay = tee(node.store.scan())
    with Peers(site, node, gateways_of(named) if names else scan_gateways(scan)) as peers:
        if names:
            yield Survey(peers, named, [], is_whole=False)
            return
        known, faults = node.store.load_all(replay)
        yield Survey(peers, [export for export in known.values() if not export.deleted],
                     [*faults.values()],
                     deleted=[export for export in known.values() if export.deleted])


def rates(before: dict[str, Any], after: dict[str, Any], seconds: float) -> list[dict[str, Any]]:
    """A row for each LUN, busiest first. Times are means, for requests that reached the engine."""
    rows = []
    for earlier, export in zip(before["exports"], after["exports"]):
        for old, lun in zip(earlier["luns"], export["luns"]):
            # A daemon that restarts counts from zero again.
            gain = {key: max(0, lun["counters"][key] - old["counters"][key]) for key in COUNTERS}
            sent = gain["batched_requests"] or 1
            rows.append({
                "export": export["name"], "lun": lun["number"], "owner": lun["owner"],
                "ready_paths": sum(path["state"] == "ready" for path in lun["paths"].values()),
                "paths": len(lun["paths"]), "hosts": len(export["logins"]),
                "reads_per_s": gain["reads"] / seconds, "writes_per_s": gain["writes"] / seconds,
                "bytes_per_s": (gain["read_bytes"] + gain["written_bytes"]) / seconds,
                "queue_ms": gain["queue_time_total_us"] / sent / 1000,
                "engine_ms": gain["engine_time_total_us"] / sent / 1000,
                "merge_factor": gain["batched_requests"] / (gain["batches"] or 1),
                "cache_hit_ratio": gain["cache_hits"] / (gain["reads"] or 1),
                "errors": gain["errors"]})
    return sorted(rows, key=lambda row: -float(row["reads_per_s"] + row["writes_per_s"]))
