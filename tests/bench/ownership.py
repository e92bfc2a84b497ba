"""What it costs to own a LUN: the CPU time of an owner's and a standby's rounds, servers included.

The rounds are the same under any load, and no command waits for them. One LUN's are lost in the
noise of a load, so this counts those of many idle LUNs.
"""

import argparse
import os
import time
from pathlib import Path
from statistics import median

from bench import engines
from lab.load import MIB
from lab.namespace import Lab
from lab.ring_gateways import RingGateway

_LUNS = 20


def _idle_seconds() -> float:
    idle, waiting = Path("/proc/stat").read_text().split()[4:6]
    return (int(idle) + int(waiting)) / os.sysconf("SC_CLK_TCK")


def _busy_share() -> float:
    """Of the whole machine."""
    def sample() -> float:
        idle, start = _idle_seconds(), time.monotonic()
        time.sleep(2)
        return 1 - (_idle_seconds() - idle) / (time.monotonic() - start) / (os.cpu_count() or 1)

    return median(sample() for _ in range(3))


def main() -> None:
    argparse.ArgumentParser(prog="scripts/bench ownership", description=__doc__).parse_args()
    for name in engines.NAMES:
        with Lab() as lab, engines.start(name, lab, block_group=False) as engine, \
                RingGateway(lab, 1, of=2) as owner, RingGateway(lab, 2, of=2) as standby:
            volumes = [f"volume{number}" for number in range(_LUNS)]
            for volume in volumes:
                engine.create(volume, MIB)
            for gateway, role in (owner, "owner"), (standby, "standby"):
                for path in [gateway.serve(engine.address(volume), MIB) for volume in volumes]:
                    path.wait(state="ready", role=role)
            serving = _busy_share()
            for gateway in owner, standby:
                gateway.rig.pause()
            share = (serving - _busy_share()) / _LUNS
            for gateway in owner, standby:
                gateway.rig.kill()
            print(f"{name}: {share:.2%} of the machine for each LUN")


if __name__ == "__main__":
    main()
