"""Owners that are neither healthy nor dead, on the ring rig: hung, cut off, or paused."""

import json
import time
from contextlib import ExitStack, contextmanager

import pytest
from cases import BLOCK, FENCED, X, Y, Z, assert_stored
from marks import exhaustive, on

from lab import scsi
from lab.load import GIB, MIB
from lab.machine import wait_for

OBJECT = 4 * MIB
# With several hosts, Gluster's cache is used only for so many reads at once.
DEEP = 32
HOSTS = "iqn.2027-01.org.lungate:one", "iqn.2027-01.org.lungate:two"


class RemoteObject:
    """Two gateways of an RBD image, and one of its objects that the owner can be cut off from.

    The owner's lock and records, and the object before this one, are on other OSDs.
    """

    def __init__(self, cluster, image, paths):
        info = json.loads(cluster.rbd("info", image, "--format=json"))
        spared = {cluster.primary_osd(f"rbd_{part}.{info['id']}")
                  for part in ("header", "object_map")}
        previous = None
        for number in range(info["objects"]):
            osd = cluster.primary_osd(f"{info['block_name_prefix']}.{number:016x}")
            if osd not in spared and previous not in (None, osd):
                break
            previous = osd
        else:
            pytest.fail("no object has an OSD to itself")
        self.image = image
        self.paths = paths
        self.lba = number * OBJECT // 512
        self._ports = cluster.osd_ports(osd)
        # librbd asks no OSD for an object that has never been written.
        paths[0].write(self.lba + 2048, Z)

    @contextmanager
    def cut_off(self):
        with ExitStack() as stack:
            for port in self._ports:
                stack.enter_context(self.paths[0].gateway.cut_off_from(port))
            yield


@pytest.fixture
def remote(share, store, new_volume):
    image = new_volume(store, GIB)
    return RemoteObject(store.cluster, image, share(volume=image, size=GIB))


def write_within(seconds, path, lba, data):
    cdb = scsi.write(lba, len(data) // 512)
    wait_for(f"a write through {path.gateway.name}", lambda: path.lun.command(cdb, data).good,
             seconds)


def write_as_a_strict_host(paths, lba, data, seconds):
    """It uses only the optimized path, and on NOT READY just asks another which that is."""
    current = paths[0]

    def attempt():
        nonlocal current
        reply = current.try_write(lba, data)
        if not reply.good:
            assert reply.key == scsi.NOT_READY
            optimized = next(path for path in paths if path is not current).optimized_groups()
            current = next((path for path in paths if path.gateway.tag in optimized), current)
        return reply.good

    wait_for("a strict host's write", attempt, seconds, interval=0.5)


@on(["rbd"])
def test_an_owner_whose_write_hangs_gives_up_unasked(remote):
    a, b = remote.paths
    with remote.cut_off():
        stuck = a.lun.submit(scsi.write(remote.lba, 8), X)
        time.sleep(15)
        assert a.status()["role"] == "owner"
        assert "stopped answering" in a.wait(15, role="disconnected")["trouble"]
        assert stuck.wait().sense == scsi.PORT_UNAVAILABLE
        write_within(30, b, remote.lba, Y)
    a.wait(state="ready", role="standby")
    assert a.read(remote.lba, 8) == b.read(remote.lba, 8) == Y


@on(["rbd"], ci=["rbd"])
def test_a_hung_write_does_not_block_a_handover_and_never_lands(remote, store):
    a, b = remote.paths
    with remote.cut_off():
        stuck = a.lun.submit(scsi.write(remote.lba, 8), X)
        write_within(45, b, remote.lba, Y)
        assert stuck.wait().sense == scsi.PORT_UNAVAILABLE
    # By then its engine has given the write back.
    a.wait(state="ready", role="standby")
    assert a.read(remote.lba, 8) == Y
    assert_stored(store, remote.image, Y, remote.lba * 512)


@on(["rbd"])
def test_a_hung_read_ahead_does_not_block_a_handover(remote):
    a, b = remote.paths
    with remote.cut_off():
        # The third read starts the read-ahead, which so lies wholly in the remote object.
        for lba in range(remote.lba - 24, remote.lba, 8):
            assert a.read(lba, 8) == bytes(BLOCK)
        start = time.monotonic()
        # Sooner than the 20 s after which it gives up in any case.
        write_within(19, b, remote.lba, Y)
        assert time.monotonic() - start > 3, "nothing hung"
    a.wait(state="ready", role="standby")
    assert a.read(remote.lba, 8) == Y


@on(["rbd"])
def test_a_strict_host_leaves_an_owner_whose_writes_hang(remote):
    a, b = remote.paths
    with remote.cut_off():
        write_as_a_strict_host([a, b], remote.lba, Y, 60)
        # The status is published ten times a second, so a write can be ahead of it.
        b.wait(2, role="owner")
    assert b.read(remote.lba, 8) == Y


@on(FENCED, ci=["rbd"])
def test_a_strict_host_leaves_an_owner_that_is_cut_off(share):
    a, b = share()
    a.write(0, X)
    a.gateway.unplug()
    write_as_a_strict_host([a, b], 0, Y, 60)
    assert b.optimized_groups() == [2]
    assert b.read(0, 8) == Y


@on(["file", "gluster", "rbd"])
def test_a_standby_names_itself_only_when_the_owner_is_silent(share):
    a, b = share()
    for _ in range(20):
        assert b.optimized_groups() == [1]
        time.sleep(0.25)
    a.gateway.rig.kill()
    start = time.monotonic()
    wait_for("the standby to name itself", lambda: b.optimized_groups() == [2], 15)
    # A check may have begun just before the owner's end.
    assert time.monotonic() - start > 2
    wait_for("LIO to be told", b.lio_calls_it_optimized, 10)
    assert b.status()["takeovers"] == 0


def log_in(paths, hosts, tool):
    for path in paths:
        path.gateway.log_in(*hosts)
    address = paths[0].status()["address"]
    wait_for("the owner to see hosts", lambda: tool("info", address)["ownership"]["has_hosts"])


def read_together(path, blocks):
    commands = [path.lun.submit(scsi.read(lba, 8), data_in=BLOCK, wake=False) for lba in blocks]
    path.lun.wake()
    return commands


@on(FENCED, ci=["rbd"])
@pytest.mark.parametrize("hosts, depth", [
    pytest.param(1, 1, marks=exhaustive), (2, 1), pytest.param(2, DEEP, marks=exhaustive)])
def test_an_owner_paused_with_its_clock_answers_nothing_from_memory(share, tool, hosts, depth):
    a, b = paths = share(virtual=True)
    log_in(paths, HOSTS[:hosts], tool)
    # A lone host checks the path, with a probe or the first block, before it comes back.
    blocks = [0] if hosts == 1 else [0, 2048]
    for lba in blocks:
        a.write(lba, X)
    for _ in range(2):
        hits = a.status()["cache_hits"]
        assert all(command.wait().check() == X for command in read_together(a, blocks * DEEP))
    wait_for("cache hits", lambda: a.status()["cache_hits"] >= hits + len(blocks), 10)

    with a.gateway.suspended():
        for lba in blocks:
            b.write(lba, Y)
        commands = [*read_together(a, blocks * depth), a.lun.submit(scsi.TEST_UNIT_READY)]
    # Its link is slower to return, so that no renewal tells it the news first.
    time.sleep(1)
    a.gateway.plug()
    assert [command.wait().sense for command in commands] == [scsi.PORT_UNAVAILABLE] * len(commands)
    a.wait(state="ready", role="standby")
    assert [a.read(lba, 8) for lba in blocks] == [Y] * len(blocks)


@on(["rbd"])
def test_a_second_host_waits_until_a_paused_owners_only_host_has_left_it(share, tool):
    a, b = paths = share(virtual=True)
    b.gateway.log_in(*HOSTS)
    log_in(paths[:1], HOSTS[:1], tool)
    with a.gateway.suspended():
        start = time.monotonic()
        b.write(0, Y, queue=True)
        assert time.monotonic() - start > 25
    a.gateway.plug()
    a.wait(state="ready", role="standby")
    assert a.read(0, 8) == Y
