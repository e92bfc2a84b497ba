"""Gateways and servers fail, on the ring rig. Nothing that was acknowledged may be lost."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

from cases import (FENCED, UNFENCED, Writer, X, Y, Z, assert_stored, quorum_lost,
                   restart_servers_in_turn)
from marks import on

from lab import scsi
from lab.load import MIB, Load
from lab.machine import wait_for
from lab.stores import GlusterStore
from lab.stores import ROOM


@on(FENCED + UNFENCED, ci=["gluster"])
def test_a_live_owner_hands_over_and_no_cache_goes_stale(share):
    a, b, c = paths = share(3)
    for number, writer in enumerate([a, b, c]):
        data = bytes([number + 1]) * 4096
        writer.write(0, data, queue=writer is c)
        for path in paths:
            assert path.read(0, 8) == data
            path.wait(role="owner" if path is writer else "standby", owner_group=writer.gateway.tag)
            assert path.optimized_groups() == [writer.gateway.tag]
            wait_for("LIO to be told", lambda: path.lio_calls_it_optimized() == (path is writer))
    assert [path.status()["takeovers"] for path in paths] == [1, 1, 1]


@on(FENCED)
def test_a_killed_owner_is_replaced_and_returns_as_a_standby(share):
    a, b = share()
    a.write(0, X + X)
    a.gateway.rig.kill()
    b.write(8, Y)
    a.gateway.rig.start()
    a.wait(state="ready", role="standby")
    assert a.read(0, 16) == b.read(0, 16) == X + Y


@on(FENCED, ci=["gluster"])
def test_of_two_standbys_one_gets_the_lun_and_the_other_sends_hosts_to_it(share):
    owner, *standbys = share(3)
    for path in standbys:
        path.gateway.log_in("iqn.2027-01.org.lungate:one", "iqn.2027-01.org.lungate:two")
    # The handler looks for logins every 2 s.
    time.sleep(3)
    owner.gateway.rig.kill()
    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(lambda path: path.try_write(0, X), standbys))
    assert sorted(reply.sense for reply in replies) == [(0, 0, 0), scsi.PORT_ON_STANDBY]
    # The second host was only reading, and writes when the first redirection is over.
    time.sleep(6)
    (other,) = (path for path, reply in zip(standbys, replies) if not reply.good)
    assert other.try_write(0, Y).sense == scsi.PORT_ON_STANDBY
    assert [path.status()["generation"] for path in standbys] == [2, 2]


@on(FENCED + UNFENCED, ci=["rbd"])
def test_a_restarted_owner_resumes_unaided(share):
    a, b = share()
    a.write(0, X)
    a.gateway.power_off()
    a.gateway.power_on()
    a.wait(state="ready", role="owner")
    a.write(8, Y)
    assert b.read(0, 16) == X + Y


@on(FENCED, ci=["gluster-arbiter"])
def test_a_write_stuck_in_the_engines_client_never_lands(share, store, name):
    a, b = share()
    a.write(0, Z)
    assert a.read(0, 8) == Z
    a.gateway.unplug()
    stuck = a.lun.submit(scsi.write(0, 8), X)
    b.write(0, Y)
    assert a.send(scsi.read(0, 8), data_in=4096).key == scsi.NOT_READY
    assert a.probe().key == scsi.NOT_READY
    a.gateway.plug()
    assert not stuck.wait().good
    a.wait(state="ready", role="standby")
    assert a.read(0, 8) == b.read(0, 8) == Y
    a.write(8, Z, queue=True)
    assert a.read(0, 8) == b.read(0, 8) == Y
    assert_stored(store, name, Y)


@on(FENCED, ci=["rbd"])
def test_a_write_stuck_in_the_ring_never_lands(share, store, name):
    a, b = share()
    a.write(0, Z)
    assert a.read(0, 8) == Z
    a.gateway.rig.pause()
    stuck = a.lun.submit(scsi.write(0, 8), X)
    stale = a.lun.submit(scsi.read(0, 8), data_in=4096)
    b.write(0, Y)
    a.gateway.rig.resume()
    # On RBD it usually wakes before the watchdog ends it. Gluster's lock goes only with it.
    wait_for("it to wake or end", lambda: a.gateway.rig.exit_status or a.status())
    if isinstance(store, GlusterStore) or a.gateway.rig.exit_status:
        assert a.gateway.rig.exit_status == -signal.SIGKILL
        a.gateway.rig.kill()
        a.gateway.rig.start()
    assert not stuck.wait().good
    assert not stale.wait().good or stale.wait().data == Y
    a.wait(state="ready", role="standby")
    assert a.read(0, 8) == b.read(0, 8) == Y
    assert_stored(store, name, Y)


@on(FENCED, ci=["gluster"])
def test_a_write_in_a_standbys_ring_never_lands_and_moves_nothing(share):
    a, b = share()
    b.gateway.rig.pause()
    stuck = [b.lun.submit(scsi.write(lba, 8), X) for lba in (0, 0, 8)]
    a.write(0, Y + Y)
    b.gateway.rig.resume()
    assert [command.wait().status for command in stuck] == [scsi.BUSY] * 3
    time.sleep(2)
    assert a.read(0, 16) == b.read(0, 16) == Y + Y
    assert b.status()["takeovers"] == 0


@on(UNFENCED, ci=["gluster-sharded"])
def test_without_a_fence_only_an_operator_replaces_a_dead_owner(share):
    a, b = share()
    a.write(0, X)
    a.gateway.rig.kill()
    assert b.try_write(0, Y).sense == scsi.NEEDS_OPERATOR
    assert "confirm a takeover" in b.wait(state="needs-operator", fenced=False)["trouble"]
    b.take_over()
    time.sleep(4)
    assert b.status()["role"] == "standby"
    b.take_over(confirmed=True)
    b.wait(state="ready", role="owner")
    assert b.read(0, 8) == X
    b.write(0, Y)
    a.gateway.rig.start()
    a.wait(state="ready", role="standby")
    assert a.read(0, 8) == Y


@on(FENCED)
def test_servers_restart_in_turn_and_heal_under_writes(share, store, name):
    a, b = share()
    with Writer(a).running() as writer:
        for _ in restart_servers_in_turn(store):
            writer.wait_for_progress()
    print(f"longest wait {writer.longest_wait:.1f} s; {a.status()['takeovers']} takeovers")
    assert b.read(0, 2048, queue=True) == writer.model
    assert b.status()["takeovers"] == 0
    assert_stored(store, name, writer.model)


@on(["gluster", "gluster-arbiter"])
def test_a_brick_that_only_the_owner_has_lost_heals(share, store, name):
    """No brick restarts here, so nothing but its timer wakes Gluster's healer."""
    a, b = share()
    with Writer(a).running() as writer:
        with a.gateway.cut_off_from(store.volume.brick_port(0)):
            wait_for("the brick to fall behind", store.volume.heal_backlog)
            writer.wait_for_progress()
        store.volume.wait_for_heal()
    assert b.status()["takeovers"] == 0
    assert_stored(store, name, writer.model)


@on(FENCED)
def test_both_gateways_report_a_lost_quorum_once_and_recover(share, store, name):
    a, b = share()
    with Writer(a).running() as writer:
        with quorum_lost(store):
            a.wait(state="not-ready")
            wait_for("NOT READY", lambda: b.probe().sense == scsi.PORT_UNAVAILABLE)
            time.sleep(10)
        writer.wait_for_progress()
        if isinstance(store, GlusterStore):
            store.volume.wait_for_heal()
    assert b.read(0, 2048, queue=True) == writer.model
    assert_stored(store, name, writer.model)
    # Hundreds of commands failed. One outage can show itself in a few ways.
    assert all(1 <= path.gateway.logged("not ready") <= 4 for path in (a, b))


@on(FENCED)
def test_a_lun_is_created_while_its_store_is_out_of_reach(gateways, store, name):
    a, _ = gateways(2)
    a.unplug()
    path = a.serve(store.address(name), 16 * MIB)
    assert path.probe().sense == scsi.PORT_UNAVAILABLE
    assert path.capacity() == 16 * MIB
    a.plug()
    path.write(0, X, queue=True)


@on(["gluster", "rbd"])
def test_a_lun_stalled_for_a_minute_leaves_another_alone(share, stores, new_volume):
    healthy, _ = share()
    sick_store = stores["gluster-arbiter"]
    sick = healthy.gateway.serve(sick_store.address(new_volume(sick_store, MIB)), MIB)
    sick.write(0, X, queue=True)
    load = Load("randwrite", 4096, iodepth=8, size=16 * MIB)
    speeds = [healthy.lun.run(load, 3).iops]
    with sick_store.volume.frozen():
        end = time.monotonic() + 60
        stuck = [sick.lun.submit(scsi.write(8 * block, 8), Y) for block in range(1, 33)]
        while time.monotonic() < end:
            speeds.append(healthy.lun.run(load, 3).iops)
            assert healthy.probe().good
            time.sleep(9)
        assert {command.wait(0).key for command in stuck} == {scsi.NOT_READY}
        assert sick.probe().key == scsi.NOT_READY
    sick.write(8, Z, queue=True)
    assert sick.read(0, 16) == X + Z
    print("IOPS before, during and after:", *map(round, [*speeds, healthy.lun.run(load, 3).iops]))
    assert healthy.status()["errors"] == 0 and healthy.status()["takeovers"] == 1


@on(FENCED, ci=["gluster"])
def test_a_full_store_says_so_and_recovers(share, store, new_volume):
    size = 2 * ROOM
    last = size // 512 - 2048
    a, b = share(volume=new_volume(store, size), size=size)
    a.write(0, X)
    with store.nearly_full():
        def first_refusal():
            replies = (a.try_write(lba, Y * 256) for lba in range(2048, last, 2048))
            return next((reply for reply in replies if not reply.good), None)

        assert wait_for("a refusal", first_refusal).sense == scsi.NO_SPACE
        assert a.probe().good and b.probe().good
        assert a.read(0, 8) == b.read(0, 8) == X
        # Whoever is asked to free space must be able to get the LUN.
        b.take_over()
        b.wait(role="owner")
    wait_for("space", lambda: b.try_write(last, Z * 256).good)
    assert a.read(last, 2048) == Z * 256
    assert a.gateway.logged("No space") == 1
