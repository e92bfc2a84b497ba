"""Volumes that cannot be served yet, and LUNs and daemons that go away."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import scsi
from lab.load import KIB, MIB, Load
from lab.machine import LabError, wait_for
from lab.ring import RingRig

SIZE = 4 * MIB
DATA = bytes(range(256)) * 2


def add(rig, store, name, size=SIZE):
    return rig.add_lun(f"lungate/{store.address(name)}", size)


def assert_not_ready(lun):
    assert lun.command(scsi.TEST_UNIT_READY).key == scsi.NOT_READY
    assert lun.command(scsi.read(0, 1), data_in=512).key == scsi.NOT_READY
    assert lun.command(scsi.write(0, 1), bytes(512)).key == scsi.NOT_READY
    assert lun.command(scsi.inquiry(), data_in=36).good


def wait_for_a_retry(rig, store, name):
    """A LUN that failed later has recovered, so the earlier one has been tried again too."""
    witness = f"{name}-witness"
    store.create(witness, 512)
    lun = add(rig, store, witness, 1024)
    rig.wait_log("it has 512 bytes")
    store.create(witness, lun.size)
    lun.wait_ready()


def test_a_missing_volume_is_not_created_and_is_served_once_it_is_there(rig, store, name):
    lun = add(rig, store, name)
    rig.wait_log("No such file")
    assert_not_ready(lun)
    wait_for_a_retry(rig, store, name)
    with pytest.raises((LabError, FileNotFoundError), match="No such file"):
        store.replicas(name)
    store.create(name, SIZE)
    lun.wait_ready().write(0, DATA)
    assert rig.log().count("No such file") == 1


def test_a_small_volume_is_not_grown_and_is_served_once_it_is(rig, store, name):
    store.create(name, SIZE - 512)
    lun = add(rig, store, name)
    cause = f"too small: it has {SIZE - 512} bytes"
    rig.wait_log(cause)
    assert_not_ready(lun)
    wait_for_a_retry(rig, store, name)
    assert store.replicas(name)[0].stat().st_size == SIZE - 512
    store.create(name, SIZE)
    lun.wait_ready().write(SIZE // 512 - 1, DATA)
    assert rig.log().count(cause) == 1


def test_a_large_volume_is_not_truncated(rig, store, name):
    store.create(name, 2 * SIZE)
    lun = add(rig, store, name).wait_ready()
    assert lun.command(scsi.write(SIZE // 512, 1), DATA).sense == scsi.LBA_OUT_OF_RANGE
    rig.stop()
    assert store.replicas(name)[0].stat().st_size == 2 * SIZE


def test_half_a_copy_is_not_served(lab, rig, stores, name):
    stores["file"].create(name, SIZE)
    os.setxattr(lab.scratch / name, "user.lungate.unfinished", b"yes")
    lun = add(rig, stores["file"], name)
    rig.wait_log("unfinished")
    assert_not_ready(lun)
    os.removexattr(lab.scratch / name, "user.lungate.unfinished")
    lun.wait_ready()


def test_a_second_daemon_is_refused_until_the_first_lets_go(lab, rig, store, name):
    store.create(name, SIZE)
    first = add(rig, store, name).wait_ready()
    with RingRig(lab) as other:
        second = add(other, store, name)
        other.wait_log("in use")
        first.write(0, DATA)
        assert_not_ready(second)
        assert first.read(0, 1) == DATA
        rig.stop()
        assert second.wait_ready().read(0, 1) == DATA
        assert other.log().count("in use") == 1


def test_stopping_under_load_is_clean(rig, store, name):
    store.create(name, SIZE)
    lun = add(rig, store, name).wait_ready()
    with ThreadPoolExecutor() as threads:
        load = threads.submit(lun.run, Load("randrw", 4 * KIB, 32, 4, size=MIB), 120, verify=True)
        wait_for("the load", lambda: lun.completions > 1500 or load.done())
        rig.stop()
        # The kernel answers BUSY while the daemon drains, and nobody answers once it has gone.
        with pytest.raises(LabError, match="^lun0: .*(status 0x08|not answered: Broken pipe)"):
            load.result()
    rig.start()
    lun.wait_ready().run(Load("rw", 4 * KIB, 8, size=MIB), verify=True)


def test_deleting_a_lun_with_commands_in_flight_frees_its_volume(rig, store, name):
    store.create(name, SIZE)
    lun = add(rig, store, name).wait_ready()
    commands = [lun.submit(scsi.write(lba, 1), DATA, wake=False) for lba in range(0, 1000, 2)]
    lun.wake()
    commands[0].wait().check()
    rig.remove_lun(lun)
    assert add(rig, store, name).wait_ready().read(0, 1) == DATA


def test_a_killed_daemons_successor_has_the_acknowledged_writes(rig, store, name):
    store.create(name, SIZE)
    lun = add(rig, store, name).wait_ready()
    lun.write(7, DATA)
    rig.kill()
    rig.start()
    assert lun.wait_ready().read(7, 1) == DATA
