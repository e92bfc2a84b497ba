"""What many LUNs, a huge LUN, and a long load with reconnections cost the daemon."""

import argparse
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.report import table
from lab import scsi
from lab.load import GIB, KIB, MIB
from lab.namespace import Lab
from lab.ring import Lun, RingRig
from lab.stores import Stores

_OUTAGE_INTERVAL = 60


@dataclass(frozen=True)
class Usage:
    """Memory is the daemon's own: the rings belong to the kernel."""

    memory: int
    threads: int
    descriptors: int

    @classmethod
    def of(cls, rig: RingRig) -> "Usage":
        process = Path(f"/proc/{rig.pid}")
        status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
        return cls(int(status["RssAnon"].split()[0]) * KIB, int(status["Threads"]),
                   len(list((process / "fd").iterdir())))

    def cells(self) -> list[str]:
        return [f"{self.memory / MIB:.1f}", str(self.threads), str(self.descriptors)]


def add_luns(rig: RingRig, stores: Stores, engine: str, count: int, size: int) -> list[Lun]:
    """Each has been written and read at its far end."""
    luns = []
    for _ in range(count):
        name = f"{rig.folder.name}-{len(rig.luns)}"
        stores[engine].create(name, size)
        luns.append(rig.add_lun(f"lungate/{stores[engine].address(name)}", size))
    for lun in luns:
        lun.wait_ready().write(size // 512 - 1, b"\1" * 512)
        lun.read(size // 512 - 1, 1)
    return luns


def footprints(lab: Lab, stores: Stores) -> Iterator[list[str]]:
    for engine, size, counts in (("file", GIB, (1, 10, 100)), ("gluster", GIB, (1, 10, 100)),
                                 ("rbd", GIB, (1, 10, 100)), ("rbd", 64 << 40, (1,))):
        with RingRig(lab) as rig:
            for count in counts:
                add_luns(rig, stores, engine, count - len(rig.luns), size)
                yield [engine, f"{count} × {size // GIB:,} GiB", *Usage.of(rig).cells()]


def churn(lun: Lun, choices: random.Random) -> int:
    """Sends a burst, and returns how many succeeded. The rest are what a host would retry."""
    blocks = 128
    first = choices.randrange(lun.size // 512 - 32 * blocks)
    burst = [lun.submit(scsi.write(lba, blocks), b"\1" * blocks * 512) if choices.random() < 0.1
             else lun.submit(scsi.read(lba, blocks), data_in=blocks * 512)
             for lba in range(first, first + 32 * blocks, blocks)]
    return sum(command.wait().good for command in burst)


def soak(lab: Lab, stores: Stores, minutes: int) -> Iterator[list[str]]:
    """Each minute Gluster loses its quorum, an OSD restarts, and one LUN is deleted and made."""
    choices = random.Random(1)
    with RingRig(lab) as rig:
        luns = [lun for engine in ("file", "gluster", "rbd")
                for lun in add_luns(rig, stores, engine, 3, GIB)]
        volume = stores.gluster.volumes[0]
        for minute in range(1, minutes + 1):
            end = time.monotonic() + _OUTAGE_INTERVAL
            volume.kill_brick(0)
            volume.kill_brick(1)
            volume.start_bricks()
            stores.ceph.restart_osd(minute % 3)
            old = luns.pop(0)
            rig.remove_lun(old)
            luns.append(rig.add_lun(old.cfgstring, old.size))
            done = 0
            for lun in luns:
                lun.wait_ready()
            while time.monotonic() < end or not done:
                done += churn(choices.choice(luns), choices)
                time.sleep(0.05)
            yield [str(minute), f"{done:,}", *Usage.of(rig).cells()]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench scale", description=__doc__)
    parser.add_argument("--minutes", type=int, default=10, help="of the soak (default: 10)")
    minutes = parser.parse_args().minutes
    columns = ["Memory MiB", "Threads", "Descriptors"]
    with Lab() as lab, Stores(lab, lab, lambda: lab.scratch) as stores:
        print(table([["Engine", "Idle LUNs", *columns], *footprints(lab, stores)], 2), flush=True)
        print(table([["Minute", "Commands", *columns], *soak(lab, stores, minutes)], 1))


if __name__ == "__main__":
    main()
