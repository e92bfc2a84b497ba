"""Measures Lungate and the stock handler in turn, and prints the medians of the paired runs."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from bench import chart, engines, loads, offloads, report, rigs
from lab.daemon import handler_path, sanitizer_runtimes
from lab.load import MIB, Load, Sample
from lab.machine import LabError
from lab.namespace import Lab


def parse_arguments() -> tuple[argparse.Namespace, dict[str, Load]]:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__, epilog=(
        "Other benchmarks: scripts/bench feel, copy, ownership, scale. Each has its own --help."))
    add = parser.add_argument
    add("--rig", nargs="+", choices=rigs.NAMES, default=rigs.NAMES, help="default: both")
    add("--engine", nargs="+", choices=engines.NAMES, default=["gluster"], help="default: gluster")
    add("--load", nargs="+", default=list(loads.NAMED),
        help=f"{', '.join(loads.NAMED)} (default: all of these), or fio's {loads.SYNTAX}")
    add("--offload", nargs="+", choices=offloads.OFFLOADS,
        help="in place of loads, time zeroing 10 GiB or copying 1 GiB on the ring rig")
    add("--shrink", type=int, default=1, choices=[1, 2, 4, 8, 16],
        help="make the offloads this many times smaller")
    add("--pairs", type=int, default=3, help="pairs of samples for each load (default: 3)")
    add("--seconds", type=float, default=2, help="length of a sample (default: 2)")
    add("--ramp", type=float, default=0.5, help="seconds of load before a sample (default: 0.5)")
    add("--noise", action="store_true", help="measure the peer against itself")
    add("--without", choices=("cache", "readahead", "merge", "tcmalloc"),
        help="on the ring rig, measure Lungate against itself without this")
    add("--hosts", type=int, default=0, choices=[1, 2],
        help="on the ring rig, put Lungate's LUN behind two gateways, with this many hosts")
    add("--option", action="append", default=[], metavar="NAME=VALUE",
        help="add an option to Lungate's address; may be repeated")
    add("--gluster-block-group", action="store_true",
        help="give both sides' volume Gluster's gluster-block options, less sharding")
    add("--markdown", metavar="FILE", help="write the table there too")
    add("--chart", metavar="FILE", help="draw the ratios there, as SVG")
    add("--json", metavar="FILE", help="write every sample there")
    arguments = parser.parse_args()
    if arguments.pairs < 1 or arguments.seconds < 0.001 or arguments.ramp < 0:
        parser.error("--pairs and --seconds must be positive, and --ramp not negative")
    if arguments.without or arguments.hosts:
        arguments.rig = [rigs.Ring.name]
    for file in arguments.markdown, arguments.json, arguments.chart:
        if file and not Path(file).parent.is_dir():
            parser.error(f"there is no folder for {file}")
    try:
        return arguments, {name: loads.parse(name) for name in arguments.load}
    except ValueError as error:
        parser.error(str(error))


def take_pairs(rig: rigs.Rig, sides: list[engines.Contender], load: Load, warm: bool,
               arguments: argparse.Namespace) -> list[list[Sample]]:
    """Each pair reverses the order of the last, so that neither side always follows the other."""
    samples: list[list[Sample]] = [[], []]
    for pair in range(arguments.pairs):
        for side in (1, 0) if pair % 2 else (0, 1):
            sample = rig.sample(sides[side], load, arguments.seconds, arguments.ramp, warm)
            samples[side].append(sample)
            print(f"  {sides[side].handler:8}{sample.iops:10,.0f} IOPS", file=sys.stderr)
    return samples


def compare(engine_name: str, chosen: dict[str, Load],
            arguments: argparse.Namespace) -> Iterator[report.Comparison]:
    largest = max(load.size for load in chosen.values())
    size = largest + -largest % loads.MAX_TRANSFER
    with Lab() as lab, engines.start(
            engine_name, lab, block_group=arguments.gluster_block_group) as engine:

        def subject(name: str, size: int) -> engines.Contender:
            return (engine.peer(name, size) if arguments.noise
                    else engine.ours(name, size, arguments.option))

        def peer(name: str, size: int) -> engines.Contender:
            if arguments.without == "tcmalloc":
                return replace(subject(name, size), tcmalloc=False)
            if arguments.without:
                return engine.ours(name, size, [*arguments.option, f"{arguments.without}=off"])
            return engine.peer(name, size)

        shared = engine.shares_volumes and not arguments.without
        sides = [subject("subject", size), peer("subject" if shared else "peer", size)]
        anchors = [peer("peer-anchor", MIB), *([] if arguments.noise else [subject("anchor", MIB)])]

        def measure(rig: rigs.Rig) -> Iterator[report.Comparison]:
            for name, load in chosen.items():
                print(f"{engine_name}, {rig.name}, {name}", file=sys.stderr)
                yield report.Comparison(engine_name, rig.name, name, load, *take_pairs(
                    rig, sides, load, name in loads.WARMED, arguments))

        with ExitStack() as stack:
            ring = rigs.Ring(stack, lab, anchors, arguments.hosts)
            for side in sides[:1] if shared else sides:
                ring.prewrite(side)
            if ring.name in arguments.rig:
                yield from measure(ring)
        if rigs.Loopback.name in arguments.rig:
            with ExitStack() as stack:
                yield from measure(rigs.Loopback(stack, lab, anchors))


def main() -> None:
    arguments, chosen = parse_arguments()
    comparisons: list[report.Comparison] = []
    try:
        if not arguments.noise and sanitizer_runtimes(handler_path("lungate")):
            raise LabError("this build is sanitized: set LUNGATE_BUILD to a plain one")
        if arguments.offload:
            rows = [row for name in arguments.engine for row in offloads.compare(
                name, arguments.offload, arguments.pairs, arguments.shrink)]
            print(offloads.HEADING, *rows, sep="\n")
            return
        for engine_name in arguments.engine:
            for comparison in compare(engine_name, chosen, arguments):
                comparisons.append(comparison)
    except (LabError, OSError) as error:
        sys.exit(f"scripts/bench: {error}")
    finally:
        # A run that fails late, or is interrupted, still shows what it had measured.
        if comparisons:
            table = report.markdown(comparisons, "Twin" if arguments.noise else "Lungate")
            print(table, end="")
            if arguments.markdown:
                Path(arguments.markdown).write_text(table)
            if arguments.chart:
                Path(arguments.chart).write_text(chart.svg(comparisons))
            if arguments.json:
                Path(arguments.json).write_text(report.as_json(comparisons, vars(arguments)))


if __name__ == "__main__":
    main()
