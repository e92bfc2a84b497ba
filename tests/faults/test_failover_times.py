"""Prints how long a write to a standby takes to complete. Run it with -s; it sets no limits."""

import random
import statistics
import time

import pytest
from cases import FENCED, Writer, Y
from marks import on

from lab.ring_gateways import RingGateway

ROUNDS = 5
FAULTS = {
    "reachable": lambda gateway: None,
    "killed": lambda gateway: gateway.rig.kill(),
    "cut-off": RingGateway.unplug,
    "hung": lambda gateway: gateway.rig.pause(),
}


@on(FENCED)
@pytest.mark.parametrize("fault", FAULTS)
def test_failover_time(share, kind, fault):
    owner, standby = share()
    dice = random.Random(1)
    times = []
    for _ in range(ROUNDS):
        # The fault meets a busy owner, at any point of its rounds.
        with Writer(owner).running():
            time.sleep(dice.random())
        FAULTS[fault](owner.gateway)
        start = time.monotonic()
        standby.write(0, Y, queue=True)
        times.append(time.monotonic() - start)
        # A new daemon, because one that has had the LUN lately holds on to it for longer.
        if fault == "reachable":
            owner.gateway.rig.stop()
        owner.gateway.rig.kill()
        owner.gateway.power_on()
        owner.wait(state="ready", role="standby")
        assert owner.read(0, 8) == Y
        standby.write(0, bytes(1 << 20))
        owner, standby = standby, owner
    print(f"RESULT: {kind}, owner {fault}: median {statistics.median(times):.1f} s,"
          f" longest {max(times):.1f} s")
