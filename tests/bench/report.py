"""Medians of paired samples, as a Markdown table and as JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import median

from lab.load import Load, Sample


def _medians(samples: Sequence[Sample]) -> Sample:
    return Sample(median(sample.iops for sample in samples),
                  median(sample.p99_us for sample in samples),
                  median(sample.cpu_us for sample in samples))


@dataclass(frozen=True)
class Comparison:
    """The samples at one index of `subject` and `peer` were taken one after the other."""

    engine: str
    rig: str
    name: str
    load: Load
    subject: list[Sample]
    peer: list[Sample]

    @property
    def ratios(self) -> list[float]:
        return [ours.iops / theirs.iops for ours, theirs in zip(self.subject, self.peer)]


def markdown(comparisons: Sequence[Comparison], subject: str) -> str:
    rows = [["Engine", "Rig", "Load", f"{subject} IOPS", "Peer IOPS", "Ratio", "Range",
             "p99 ms", "Peer p99 ms", "CPU µs/cmd", "Peer CPU µs/cmd"]]
    for each in comparisons:
        ours, theirs = _medians(each.subject), _medians(each.peer)
        rows.append([each.engine, each.rig, each.name, f"{ours.iops:,.0f}", f"{theirs.iops:,.0f}",
                     f"{median(each.ratios):.2f}", f"{min(each.ratios):.2f}–{max(each.ratios):.2f}",
                     f"{ours.p99_us / 1000:.2f}", f"{theirs.p99_us / 1000:.2f}",
                     f"{ours.cpu_us:.1f}", f"{theirs.cpu_us:.1f}"])
    return table(rows, labels=3)


def table(rows: list[list[str]], labels: int) -> str:
    """The columns are padded, so that the table reads as well on a terminal."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows.insert(1, ["-" * (width - 1) + ("-" if index < labels else ":")
                    for index, width in enumerate(widths)])
    return "".join(
        "| " + " | ".join(cell.ljust(width) if index < labels else cell.rjust(width)
                          for index, (cell, width) in enumerate(zip(row, widths))) + " |\n"
        for row in rows)


def as_json(comparisons: Sequence[Comparison], settings: Mapping[str, object]) -> str:
    results = [{**asdict(each), "ratio": median(each.ratios),
                "subject_median": asdict(_medians(each.subject)),
                "peer_median": asdict(_medians(each.peer))} for each in comparisons]
    return json.dumps({"settings": settings, "results": results}, indent=2) + "\n"
