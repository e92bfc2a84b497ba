"""One gateway's figures, in Prometheus' text format."""

from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Any

from lungate.health import export_problems, gateway_problems, path_state
from lungate.model import Export

# The daemon's name, then ours and its help.
_COUNTERS = {
    "reads": ("reads", "Read commands."),
    "read_bytes": ("read_bytes", "Bytes read."),
    "writes": ("writes", "Write commands."),
    "written_bytes": ("written_bytes", "Bytes written."),
    "zeroings": ("zeroings", "Requests to zero or discard."),
    "zeroed_bytes": ("zeroed_bytes", "Bytes zeroed or discarded."),
    "flushes": ("flushes", "Flush commands."),
    "errors": ("errors", "Requests that failed."),
    "batches": ("engine_operations", "Operations sent to the engine."),
    "batched_requests": ("engine_requests", "Requests that those operations carried."),
    "cache_hits": ("cache_hits", "Reads answered from the cache."),
    "readahead_bytes": ("readahead_bytes", "Bytes read ahead."),
    "wasted_readahead_bytes": ("wasted_readahead_bytes", "Bytes read ahead and never used."),
    "takeovers": ("takeovers", "Times that this gateway became the owner."),
}
_HISTOGRAMS = {"queue_time": "A request's wait before it reached the engine.",
               "engine_time": "A request's time in the engine."}

Labels = Mapping[str, object]


def _sample(name: str, labels: Labels, value: float) -> str:
    def escape(text: object) -> str:
        return str(text).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")

    pairs = ",".join(f'{key}="{escape(text)}"' for key, text in labels.items())
    return f"lungate_{name}{pairs and '{' + pairs + '}'} {value + 0}"


def _family(name: str, kind: str, help: str,
            samples: Iterable[tuple[Labels, float]] = ()) -> list[str]:
    return [f"# HELP lungate_{name} {help}", f"# TYPE lungate_{name} {kind}",
            *(_sample(name, labels, value) for labels, value in samples)]


def _histogram(name: str, labels: Labels, counts: list[int], total_us: int) -> list[str]:
    """Bucket n has the times below 2^n microseconds, and the last one all the rest."""
    bounds = [repr(2 ** n / 1e6) for n in range(len(counts) - 1)] + ["+Inf"]
    return [*(_sample(f"{name}_bucket", {**labels, "le": bound}, count)
              for bound, count in zip(bounds, accumulate(counts))),
            _sample(f"{name}_sum", labels, total_us / 1e6),
            _sample(f"{name}_count", labels, sum(counts))]


def render(report: dict[str, Any], exports: Iterable[Export]) -> str:
    """`report` is a Node's, and `exports` are those that it is a gateway of."""
    exports = list(exports)
    owners = {export.backstore(lun): export.name for export in exports for lun in export.luns}
    labels = {name: {"export": owners.get(name, ""), "backstore": name}
              for name in sorted({*owners, *report["luns"]})}
    luns = [(labels[name], lun) for name, lun in report["luns"].items()]
    states = {name: lun["state"] for name, lun in report["luns"].items()} | {
        export.backstore(lun): path_state(report, export, lun)[0]
        for export in exports for lun in export.luns}

    def is_healthy(export: Export) -> bool:
        return not export_problems(report, export) and all(
            states[export.backstore(lun)] in ("ready", "drained") for lun in export.luns)

    lines = [
        *_family("up", "gauge", "Whether the handler answers.", [({}, not report["daemon_error"])]),
        *_family("drained", "gauge", "Whether this gateway is drained.", [({}, report["drained"])]),
        *_family("gateway_healthy", "gauge", "Whether nothing is wrong beyond single exports.",
                 [({}, not gateway_problems(report))]),
        *_family("export_healthy", "gauge", "Whether this gateway serves it as its file says.",
                 (({"export": export.name}, is_healthy(export)) for export in exports)),
        *_family("cache_budget_bytes", "gauge", "The limit of the gateway's read cache.",
                 [({}, report["daemon"]["cache_budget"])] if report["daemon"] else []),
        *_family("export_hosts", "gauge", "Hosts that are logged in.",
                 (({"export": export.name}, len(report["logins"].get(export.iqn, [])))
                  for export in exports)),
        # Also for a LUN that should be there and is not.
        *_family("lun_ready", "gauge", "Whether the LUN can serve commands.",
                 ((labels[name], states[name] == "ready") for name in labels)),
        *_family("lun_needs_operator", "gauge", "Whether the LUN waits for an operator.",
                 ((own, lun["state"] == "needs-operator") for own, lun in luns)),
        *_family("lun_owner", "gauge", "Whether this gateway owns the LUN.",
                 ((own, lun["role"] == "owner") for own, lun in luns)),
        *_family("lun_info", "gauge", "The LUN's volume and serial.",
                 (({**own, "volume": lun["address"], "serial": lun["serial"]}, 1)
                  for own, lun in luns)),
        *_family("lun_size_bytes", "gauge", "The LUN's size.",
                 ((own, lun["size"]) for own, lun in luns)),
        *_family("lun_cache_bytes", "gauge", "The LUN's share of the read cache.",
                 ((own, lun["cache_bytes"]) for own, lun in luns))]
    for key, (name, help) in _COUNTERS.items():
        lines += _family(f"lun_{name}_total", "counter", help,
                         ((own, lun[key]) for own, lun in luns))
    for key, help in _HISTOGRAMS.items():
        lines += _family(f"lun_{key}_seconds", "histogram", help)
        for own, lun in luns:
            lines += _histogram(f"lun_{key}_seconds", own, lun[key], lun[f"{key}_total_us"])
    return "\n".join(lines) + "\n"
