"""What the fault tests share: the engines that they run on, and faults of the servers."""

import random
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from lab.ceph import OSDS
from lab.machine import wait_for
from lab.ring_gateways import RingGateway, RingPath
from lab.stores import GlusterStore, RbdStore, Store

FENCED = ["gluster", "gluster-arbiter", "rbd"]
UNFENCED = ["gluster-sharded", "sheepdog"]

BLOCK = 4096
X, Y, Z = (letter * BLOCK for letter in (b"X", b"Y", b"Z"))


def serve_through(gateways: Sequence[RingGateway], address: str, size: int) -> list[RingPath]:
    """A path through each gateway to one LUN, which the first owns."""
    paths: list[RingPath] = []
    for gateway in gateways:
        paths.append(gateway.serve(address, size))
        paths[-1].wait(state="ready", role="standby" if paths[1:] else "owner")
    return paths


def assert_stored(store: Store, name: str, data: bytes, offset: int = 0) -> None:
    for image in store.replicas(name):
        with image.open("rb") as file:
            file.seek(offset)
            assert file.read(len(data)) == data, image


def restart_servers_in_turn(store: GlusterStore | RbdStore) -> Iterator[None]:
    """Pauses at each point where I/O should flow. Gluster also has a brick replaced."""
    if isinstance(store, RbdStore):
        for index in OSDS:
            store.cluster.kill_osd(index)
            yield
            store.cluster.start_osd(index)
            yield
        return
    for index in range(len(store.volume.bricks)):
        store.volume.kill_brick(index)
        yield
        store.volume.start_bricks()
        store.volume.wait_for_heal()
        yield
    store.volume.replace_brick(1)
    yield
    store.volume.wait_for_heal()
    yield


@contextmanager
def quorum_lost(store: GlusterStore | RbdStore) -> Iterator[None]:
    for index in 0, 1:
        if isinstance(store, RbdStore):
            store.cluster.kill_osd(index)
        else:
            store.volume.kill_brick(index)
    try:
        yield
    finally:
        if isinstance(store, RbdStore):
            store.cluster.start_osd(0, 1)
        else:
            store.volume.start_bricks()


class Writer:
    """Writes and reads blocks through a path, and knows what the first MiB must hold."""

    def __init__(self, path: RingPath) -> None:
        self.model = bytearray(1 << 20)
        self.count = 0
        self.longest_wait = 0.0
        self._path = path
        self._stopping = threading.Event()

    @contextmanager
    def running(self) -> Iterator["Writer"]:
        with ThreadPoolExecutor() as threads:
            self._work = threads.submit(self._run)
            try:
                self.wait_for_progress()
                yield self
            finally:
                self._stopping.set()
            self._work.result()

    def wait_for_progress(self) -> None:
        goal = self.count + 20
        wait_for("writes", lambda: self.count >= goal or self._work.done())

    def _run(self) -> None:
        dice = random.Random(1)
        while not self._stopping.wait(0.01):
            written, read = (dice.randrange(0, len(self.model), BLOCK) for _ in range(2))
            self.model[written:written + BLOCK] = data = dice.randbytes(BLOCK)
            start = time.monotonic()
            self._path.write(written // 512, data, queue=True)
            self.longest_wait = max(self.longest_wait, time.monotonic() - start)
            assert self._path.read(read // 512, 8, queue=True) == self.model[read:read + BLOCK]
            self.count += 1
