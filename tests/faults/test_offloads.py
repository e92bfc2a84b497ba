"""COMPARE AND WRITE and EXTENDED COPY on a LUN that moves between gateways."""

import struct
import threading
from concurrent.futures import ThreadPoolExecutor

from marks import on

from lab import scsi
from lab.machine import wait_for
from lab.ring import default_serial

# The counter, then each host's share of it, by which a host learns what became of a failed command.
COUNTS = struct.Struct(">3Q488x")


class Counter:
    """A host that keeps adding one to the counter through its own gateway."""

    def __init__(self, path, number):
        self.path = path
        self.number = number
        self.increments = 0
        self.miscompares = 0

    def run(self, stop):
        in_doubt = False
        while True:
            old = self.path.read(0, 1, queue=True)
            counts = list(COUNTS.unpack(old))
            assert counts[self.number] - self.increments in ((0, 1) if in_doubt else (0,))
            self.increments = counts[self.number]
            if stop.wait(0.002):
                return
            counts[0] += 1
            counts[self.number] += 1
            reply = self.path.send(scsi.compare_and_write(0, 1), old + COUNTS.pack(*counts))
            assert reply.good or reply.sense == scsi.MISCOMPARE or reply.key == scsi.NOT_READY
            in_doubt = reply.key == scsi.NOT_READY
            self.increments += reply.good
            self.miscompares += reply.sense == scsi.MISCOMPARE


@on(["gluster", "rbd"], ci=["gluster"])
def test_no_increment_is_lost_across_handovers_and_a_partition(share):
    paths = share()
    hosts = [Counter(path, number) for number, path in enumerate(paths, 1)]
    stop = threading.Event()

    def see_counting(host):
        wanted = host.increments + 10
        wait_for(f"host {host.number} to count",
                 lambda: host.increments >= wanted or any(run.done() for run in runs))

    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(host.run, stop) for host in hosts]
        try:
            for host in *hosts, hosts[0]:
                see_counting(host)
            paths[0].gateway.unplug()
            see_counting(hosts[1])
            paths[0].gateway.plug()
            see_counting(hosts[0])
        finally:
            stop.set()
    for run in runs:
        run.result()

    total, *shares = COUNTS.unpack(paths[0].read(0, 1, queue=True))
    print(f"{total} increments, {sum(host.miscompares for host in hosts)} miscompares")
    assert shares == [host.increments for host in hosts] and total == sum(shares)


@on(["gluster"], ci=["gluster"])
def test_a_copy_that_arrived_at_a_standby_never_writes(gateways, store, name):
    first, second = gateways(2)
    owner = first.serve(store.address(name), 16 << 20)
    owner.wait(role="owner")
    owner.write(0, b"\1" * (1 << 20))
    # A large read uses up the standby's allowance, so the copy's own read waits out the takeover.
    standby = second.serve(store.address(name) + ";bandwidth=128K", 16 << 20)
    standby.wait(state="ready", role="standby")
    standby.read(0, 2048)
    target = scsi.copy_target(default_serial(standby.lun.cfgstring))
    command, parameters = scsi.extended_copy(target, target, (0, 4096, 1))
    copy = standby.lun.submit(command, parameters)
    standby.take_over()
    standby.wait(role="owner")
    assert copy.wait().status == scsi.BUSY
    assert standby.read(4096, 1) == bytes(512)
    standby.send(command, parameters).check()
    assert standby.read(4096, 1) == b"\1" * 512
