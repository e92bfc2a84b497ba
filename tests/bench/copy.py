"""Times lungate-volume copy and qemu-img convert between the same volumes, both ending durable."""

import argparse
import random
import sys
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from statistics import median

from bench.report import table
from lab.load import MIB
from lab.machine import Argv, LabError
from lab.namespace import Lab
from lab.stores import Stores
from lab.volume_tool import PROGRAM, VolumeTool

ENGINES = ("file", "gluster", "rbd")
ROUTES = ("file:file", "file:gluster", "gluster:file", "file:rbd", "rbd:file", "gluster:rbd")
# qemu-img never syncs unless it is given a cache mode. With this one it syncs once, at the end.
CONVERT = ("qemu-img", "convert", "-f", "raw", "-O", "raw", "-t", "writeback")


@dataclass(frozen=True)
class Place:
    address: str
    qemu_address: str
    read_cache: str = "writeback"


def place(stores: Stores, lab: Lab, engine: str, name: str) -> Place:
    address = stores[engine].address(name)
    if engine == "rbd":
        return Place(address, stores.ceph.qemu_address(name))
    if engine == "gluster":
        # By gluster://, qemu-img spends about 10 s on each connection, which would hide the copy.
        # It must then read from the bricks, as we do, and not from the mount's cache.
        return Place(address, str(stores.gluster.volumes[0].mount() / name), "none")
    return Place(address, str(lab.scratch / name))


def commands_for(source: Place, target: Place) -> dict[str, Argv]:
    ours: Argv = [PROGRAM, "copy", source.address, target.address]
    theirs = ["-T", source.read_cache, source.qemu_address, target.qemu_address]
    return {"qemu": [*CONVERT, *theirs], "qemu-parallel": [*CONVERT, "-W", "-m", 16, *theirs],
            "unverified": [*ours, "--no-verify"], "verified": ours}


def measure(lab: Lab, source: Place, targets: Iterator[Place], rounds: int) -> list[str]:
    """Each round starts with another command, so that none always follows the same one."""
    names = list(commands_for(source, source))
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        for name in names[turn % len(names):] + names[:turn % len(names)]:
            target = next(targets)
            command = commands_for(source, target)[name]
            lab.run(["sync", "--file-system", lab.scratch])
            start = time.monotonic()
            # Not lab.run(): a wait with a deadline polls, which rounds the time up.
            if lab.spawn(command, log=lab.scratch / "copy.log").wait() != 0:
                raise LabError((lab.scratch / "copy.log").read_text())
            seconds[name].append(time.monotonic() - start)
            print(f"  {name:14}{seconds[name][-1]:6.2f} s", file=sys.stderr)
            VolumeTool(lab)("delete", target.address)
    return [*(f"{median(seconds[name]):.2f}" for name in names),
            *(f"{median(a / b for a, b in zip(seconds[peer], seconds[name])):.2f}"
              for peer in names[:2] for name in names[2:])]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench copy", description=__doc__)
    parser.add_argument("--route", nargs="+", default=ROUTES, metavar="FROM:TO",
                        choices=[f"{a}:{b}" for a in ENGINES for b in ENGINES],
                        help=f"between {', '.join(ENGINES)} (default: {' '.join(ROUTES)})")
    parser.add_argument("--data", type=int, default=256, metavar="MIB",
                        help="data in the source, beside as much in holes (default: 256)")
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    arguments = parser.parse_args()
    if arguments.data < 1 or arguments.rounds < 1:
        parser.error("--data and --rounds must be positive")
    rows = [["Route", "qemu-img s", "with -W s", "Unverified s", "Verified s", "Ratio",
             "Verified ratio", "Ratio to -W", "Verified ratio to -W"]]
    try:
        with Lab() as lab, Stores(lab, lab, lambda: lab.scratch) as stores:
            with (lab.scratch / "seed").open("wb") as file:
                file.truncate(2 * arguments.data * MIB)
                for index in range(arguments.data):
                    file.seek((index + index // 16 * 16) * MIB)
                    file.write(random.Random(index).randbytes(MIB))
            for route in arguments.route:
                print(route, file=sys.stderr)
                from_engine, to_engine = route.split(":")
                # No name is used twice: the FUSE mount would remember a file that we deleted.
                source = place(stores, lab, from_engine, uuid.uuid4().hex)
                targets = (place(stores, lab, to_engine, uuid.uuid4().hex) for _ in count())
                VolumeTool(lab)("copy", stores["file"].address("seed"), source.address)
                rows.append([route, *measure(lab, source, targets, arguments.rounds)])
                VolumeTool(lab)("delete", source.address)
    except (LabError, OSError) as error:
        sys.exit(f"scripts/bench copy: {error}")
    finally:
        print(table(rows, labels=1), end="")


if __name__ == "__main__":
    main()
