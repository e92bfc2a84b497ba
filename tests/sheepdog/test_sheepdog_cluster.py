"""What holds on the double and on a real cluster alike."""

import errno
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from driver import KIB, MIB, assert_same, noise
from lab import scsi
from lab.machine import wait_for
from lab.namespace import REFUSING, SILENT
from lab.sheepdog import Sheepdog
from lab.sheepdog_wire import Op, Result, vdi_request

PAGE = 4 * KIB


@pytest.fixture(scope="module")
def sheepdog(lab):
    with Sheepdog(lab) as sheepdog:
        yield sheepdog


def random_mixed_io(lun, model, finished, depth=10 * 32):
    """4 KiB reads and writes, each read checked against `model`, until finished(commands sent)."""
    chance, expected, sent = random.Random(len(model)), {}, 0
    while expected or not finished(sent):
        if len(expected) == depth or finished(sent):
            command = lun.next_done()
            assert command.wait().check() == expected.pop(command)
            continue
        offset = chance.randrange(0, len(model), PAGE)
        if chance.random() < 0.5:
            model[offset:offset + PAGE] = data = chance.randbytes(PAGE)
            expected[lun.submit(scsi.write(offset // 512, PAGE // 512), data)] = b""
        else:
            command = lun.submit(scsi.read(offset // 512, PAGE // 512), data_in=PAGE)
            expected[command] = model[offset:offset + PAGE]
        sent += 1


def test_ten_deep_jobs_on_a_fresh_volume(sheepdog, unmade):
    vdi = unmade()
    vdi.size = 256 * MIB
    sheepdog.cluster.create(vdi.name, vdi.size)
    model = bytearray(vdi.size)
    random_mixed_io(vdi.lun(), model, lambda sent: sent >= 20000)
    assert_same(vdi.stored(), model)


def test_snapshots_by_others_lose_no_write(sheepdog, vdi, tool):
    def take_snapshots():
        for number in range(6):
            if number % 2:
                sheepdog.cluster.snapshot(vdi.name, f"s{number}")
            else:
                tool("snapshot", "create", vdi.through(1), f"s{number}")
            # With its snapshot gone, an object is freed as soon as it has been copied.
            if number % 3:
                tool("snapshot", "delete", vdi.through(2), f"s{number}")

    model, lun = bytearray(vdi.size), vdi.lun()
    with ThreadPoolExecutor() as threads:
        snapshots = threads.submit(take_snapshots)
        random_mixed_io(lun, model, lambda sent: snapshots.done(), depth=32)
        snapshots.result()
    for name in "s0", "s3":
        assert len(vdi.disk(f";snapshot={name}").read(0, vdi.size)) == vdi.size
        tool("snapshot", "delete", vdi.address, name)
    assert_same(vdi.stored(), model)


def test_a_write_right_after_a_discard_stays(vdi):
    disk = vdi.disk()
    for seed in range(20):
        disk.discard(0, 4 * MIB)
        disk.write(seed, noise(PAGE, seed))
        assert disk.read(0, PAGE + seed) == bytes(seed) + noise(PAGE, seed)


def test_a_reader_follows_snapshots_and_growth(sheepdog, vdi):
    reader, disk = vdi.handle(1), vdi.disk()
    disk.write(0, b"old")
    assert reader.read(0, 3) == b"old"
    sheepdog.cluster.snapshot(vdi.name, "one")
    disk.write(0, b"new")
    assert reader.read(0, 3) == b"new"
    sheepdog.cluster.create(vdi.name, 2 * vdi.size)
    assert reader.read(vdi.size, 3) == bytes(3)


def try_lock(handle):
    try:
        handle.lock()
    except OSError as error:
        assert error.errno == errno.EBUSY
        return False
    return True


def test_one_of_many_clients_gets_the_lock(vdi):
    clients = [vdi.handle(node % 3) for node in range(9)]
    with ThreadPoolExecutor(len(clients)) as threads:
        for _ in range(20):
            results = [*threads.map(try_lock, clients)]
            winner, = (client for client, won in zip(clients, results) if won)
            winner.unlock()


def test_the_lock_outlives_a_crash_until_it_is_evicted(sheepdog, vdi):
    crashed, successor, third = vdi.handle(), vdi.handle(1), vdi.handle(2)
    crashed.lock()
    crashed.crash()
    sheepdog.cluster.snapshot(vdi.name, "one")
    with pytest.raises(OSError, match=r"in use.*process \d+ on "):
        successor.lock()
    successor.evict()
    successor.lock()

    third.evict()
    third.lock()
    successor.unlock()
    assert not try_lock(successor)
    third.lock()
    successor.evict()
    assert not try_lock(third)


def test_qemu_and_the_engine_keep_each_other_out(sheepdog, vdi):
    def lock_as_qemu():
        return sheepdog.call(vdi_request(Op.LOCK_VDI, vdi.name))

    handle, qemu = vdi.handle(), lock_as_qemu()
    with pytest.raises(OSError, match="QEMU"):
        handle.lock()
    handle.evict()
    assert not try_lock(handle)
    sheepdog.call(vdi_request(Op.RELEASE_VDI, vdi.name, base_vid=qemu.vid))

    handle.lock()
    assert lock_as_qemu().result == Result.LOCKED
    sheepdog.cluster.snapshot(vdi.name, "one")
    handle.lock()
    assert lock_as_qemu().result == Result.LOCKED
    handle.close()
    assert lock_as_qemu().result == Result.SUCCESS


def test_info_sees_qemu_s_lock_among_many_vdis(sheepdog, vdi, tool):
    for number in range(130):
        sheepdog.cluster.create(f"{vdi.name}-{number}", MIB)
    assert not tool("info", vdi.address)["in_use"]
    qemu = sheepdog.call(vdi_request(Op.LOCK_VDI, vdi.name))
    assert tool("info", vdi.address)["in_use"]
    sheepdog.call(vdi_request(Op.RELEASE_VDI, vdi.name, base_vid=qemu.vid))
    assert not tool("info", vdi.address)["in_use"]


def test_records_and_lock_stay_with_the_volume_and_not_its_name(sheepdog, vdi, tool):
    old = vdi.handle()
    old.set_record("owner", "the first")
    tool("snapshot", "create", vdi.address, "one")
    tool("snapshot", "delete", vdi.address, "one")
    assert vdi.handle().get_record("owner") == "the first"
    old.lock()
    old.crash()

    sheepdog.call(vdi_request(Op.DELETE_VDI, vdi.name))
    sheepdog.cluster.create(vdi.name, vdi.size)
    new = vdi.handle()
    assert new.get_record("owner") == ""
    new.lock()


def test_snapshots_at_the_same_moment_take_turns(vdi, tool):
    def take(number):
        report = tool.attempt("snapshot", "create", vdi.through(number % 3), f"s{number}")
        assert report["ok"] or "another snapshot" in report["error"]["message"]
        return {f"s{number}"} if report["ok"] else set()

    with ThreadPoolExecutor(6) as threads:
        taken = set().union(*threads.map(take, range(6)))
    listed = tool("snapshot", "list", vdi.address)["snapshots"]
    assert taken and sorted(taken) == sorted(each["name"] for each in listed)


def test_a_disk_gets_its_own_lock_back_after_an_outage(sheepdog, vdi):
    disk = vdi.disk()
    disk.write(0, b"before")
    for node in sheepdog.nodes:
        node.cut()
    try:
        # By now it has closed the volume, and failed to give up the lock.
        wait_for("a failed reopening", lambda: "no server is reachable" in str(disk.trouble()))
    finally:
        for node in sheepdog.nodes:
            node.restore()
    disk.await_ready()
    assert disk.read(0, 6) == b"before"
    assert not try_lock(vdi.handle())


def test_failures_name_their_cause(vdi, unmade, tool):
    missing = unmade()
    assert f"VDI {missing.name}: there is no such VDI" in tool.refusal(
        "not-found", "info", missing.address)
    assert "no such snapshot" in tool.refusal("not-found", "info", f"{vdi.address};snapshot=none")
    assert "number" in tool.refusal("invalid", "snapshot", "create", vdi.address, "7")
    assert "at most" in tool.attempt("grow", vdi.address, "--size=5T")["error"]["message"]
    message = tool.refusal("unreachable", "info", f"sheepdog/a@{REFUSING}+{SILENT}")
    assert f"{REFUSING} port 7000: Connection refused; {SILENT} port 7000: no answer" in message
