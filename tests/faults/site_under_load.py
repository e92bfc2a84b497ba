"""Gateway guests and multipath hosts around one LUN, and the load that a fault must not disturb."""

import json
import signal
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Self

from lab.initiator import Target
from lab.load import MIB
from lab.machine import Process, T, wait_for
from lab.multipath import GatewayGuest, MultipathHost, PathState
from lab.namespace import Lab

SIZE = 64 * MIB
# Each host loads a region of its own. The first MiB is left to the tests.
REGION = 2 * MIB
# multipathd looks at a healthy path every 20 s, and a wrong priority would move the LUN then.
QUIET_TIME = 22
# For one fault: the owner's own return counts, and can cross with a host's failover.
MOST_MOVES = 3
OPTIMIZED, NON_OPTIMIZED = 50, 10


def _wait_gently(what: str, probe: Callable[[], T | None]) -> T:
    """Each command that a probe starts keeps an emulated CPU busy for a while."""
    return wait_for(what, probe, interval=2)


class Fio:
    """Writes at depth 32, reads each block back, and checks that it is the latest."""

    def __init__(self, host: MultipathHost, offset: int, paced: bool) -> None:
        self._host = host
        self._report = host.guest.folder / f"fio-{uuid.uuid4().hex}.json"
        # Bursts fill the queue, and leave an emulated CPU time for the gateways.
        pace = ["--thinktime=1s", "--thinktime_blocks=32"] if paced else []
        self._process: Process = host.guest.spawn([
            "fio", "--thread", "--name=verify", f"--filename={host.device}", "--ioengine=libaio",
            "--direct=1", "--iodepth=32", "--rw=randwrite", "--bs=4k", f"--offset={offset}",
            f"--size={REGION}", "--loops=100000", "--verify=crc32c", "--verify_backlog=64",
            "--verify_fatal=1", "--verify_state_save=0", *pace,
            "--output-format=json", f"--output={self._report}"])

    def wait_for_progress(self) -> None:
        goal = self._host.writes_completed() + 96

        def has_progressed() -> bool:
            assert self._process.poll() is None, self._report.read_text()[:2000]
            return self._host.writes_completed() >= goal

        _wait_gently("fio's writes", has_progressed)

    def stop(self) -> None:
        self._process.send_signal(signal.SIGINT)

    def check(self) -> float:
        """The longest that any I/O took, in seconds."""
        self._process.wait(180)
        text = self._report.read_text()
        (job,) = json.loads(text[text.index("{"):])["jobs"]
        assert job["error"] == 0, text[:2000]
        assert job["read"]["total_ios"] and job["write"]["total_ios"]
        return float(max(job[kind]["lat_ns"]["max"] for kind in ("read", "write")) / 1e9)


class Site(ExitStack):
    def __init__(self, lab: Lab, address: str, gateways: int = 2, hosts: int = 1, *,
                 preferred: int | None = None) -> None:
        super().__init__()
        self.gateways = [GatewayGuest(lab, tag, of=gateways) for tag in range(1, gateways + 1)]
        self.hosts = [MultipathHost(lab) for _ in range(hosts)]
        self._address = address
        self._preferred = preferred
        self._loads: list[Fio] = []

    def __enter__(self) -> Self:
        serial = str(uuid.uuid4())

        def start_gateway(gateway: GatewayGuest) -> Target:
            self.enter_context(gateway)
            target = gateway.serve(self._address, SIZE, serial,
                                   preferred=gateway.tag == self._preferred)
            gateway.wait(state="ready")
            return target

        with ThreadPoolExecutor() as threads:
            starting = threads.map(start_gateway, self.gateways)
            for host in self.hosts:
                self.enter_context(host)
            targets = list(starting)
        for host in self.hosts:
            host.attach(targets)
        return self

    def takeovers(self) -> list[int]:
        return [gateway.status()["takeovers"] for gateway in self.gateways]

    def settled_owner(self) -> GatewayGuest:
        """Waits until every gateway is ready, and every host ranks the owner's path first."""
        def agreed() -> GatewayGuest | None:
            statuses = [gateway.status() for gateway in self.gateways]
            owners = [gateway for gateway, status in zip(self.gateways, statuses)
                      if status.get("role") == "owner"]
            if len(owners) != 1 or any(status.get("state") != "ready" for status in statuses):
                return None
            return owners[0] if all(
                host.path_to(gateway.target) == PathState(
                    True, OPTIMIZED if gateway in owners else NON_OPTIMIZED)
                for host in self.hosts for gateway in self.gateways) else None

        return _wait_gently("gateways and hosts to agree", agreed)

    def wait_for_progress(self) -> None:
        for load in self._loads:
            load.wait_for_progress()

    def wait_for_successor(self, failed: GatewayGuest) -> None:
        others = [gateway for gateway in self.gateways if gateway is not failed]
        _wait_gently("another owner",
                     lambda: any(gateway.status()["role"] == "owner" for gateway in others))
        self.wait_for_progress()

    @contextmanager
    def under_load(self, *, paced: bool = True) -> Iterator[GatewayGuest]:
        """Gives the owner. Afterwards ownership must settle and stay, and fio have no error."""
        self._loads = [Fio(host, MIB + index * REGION, paced)
                       for index, host in enumerate(self.hosts)]
        try:
            self.wait_for_progress()
            owner = self.settled_owner()
            before = owner.status()["generation"]
            yield owner
            owner = self.settled_owner()
            settled = owner.status()["generation"]
            time.sleep(QUIET_TIME)
            self.wait_for_progress()
            assert owner.status()["generation"] == settled, "ownership has bounced"
        finally:
            for load in self._loads:
                load.stop()
        stall = max(load.check() for load in self._loads)
        print(f"RESULT: longest stall {stall:.1f} s, {settled - before} change(s) of owner")
        assert settled - before <= MOST_MOVES
        for gateway in self.gateways:
            gateway.gateway.check_daemon()
