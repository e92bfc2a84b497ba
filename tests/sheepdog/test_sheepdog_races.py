"""Races and faults that only the double can force."""

import errno
from concurrent.futures import ThreadPoolExecutor

import pytest

from driver import MIB, assert_same, failure, noise
from lab import scsi
from lab.machine import wait_for
from lab.sheepdog import Sheepdog
from lab.sheepdog_wire import LOCKS, Result

OBJECT = 4 * MIB


@pytest.fixture
def sheepdog(lab):
    with Sheepdog(lab, double=True) as sheepdog:
        yield sheepdog


@pytest.fixture
def double(sheepdog):
    return sheepdog.cluster


def start_writes(lun, offsets, model):
    for offset in offsets:
        model[offset:offset + 512] = noise(512, offset)
    return [lun.submit(scsi.write(offset // 512, 1), noise(512, offset)) for offset in offsets]


@pytest.mark.parametrize("step", ["create", "update index"])
def test_first_writes_to_different_objects_run_together_and_all_stay(double, vdi, step):
    lun, model = vdi.lun(), bytearray(vdi.size)
    offsets = range(0, vdi.size, OBJECT)
    completions = lun.completions
    with double.holding(step):
        writes = start_writes(lun, offsets, model)
        double.await_step(step, len(offsets))
        assert lun.completions == completions
    for write in writes:
        write.wait().check()
    assert double.overtakings
    assert_same(vdi.stored(), model)


def test_first_writes_to_one_object_create_it_once(double, vdi):
    lun, model = vdi.lun(), bytearray(vdi.size)
    with double.holding("create"):
        writes = start_writes(lun, [*range(0, OBJECT, MIB // 4), OBJECT], model)
        # The last write is to another object, and has got past all the others.
        double.await_step("create", 2)
    for write in writes:
        write.wait().check()
    assert double.steps_taken["create"] == 2
    assert_same(vdi.stored(), model)


def test_a_discard_waits_until_its_object_is_gone(double, vdi):
    disk = vdi.disk()
    disk.write(0, b"old")
    with ThreadPoolExecutor() as threads:
        with double.holding("reclaim"):
            work = threads.submit(lambda: (disk.discard(0, OBJECT), disk.write(0, b"new")))
            wait_for("it to look again", lambda: work.done() or double.steps_taken["read"] > 1)
        work.result()
    double.await_only()
    assert vdi.stored()[:3] == b"new"


@pytest.mark.parametrize("moment", ["read parent", "rewrite parent", "create child"])
@pytest.mark.parametrize("past", ["hole", "sole heir", "has a sibling"])
@pytest.mark.parametrize("action", ["write", "discard"])
def test_an_index_update_in_the_middle_of_a_snapshot(double, vdi, unmade, tool, moment, past,
                                                     action):
    disk, sibling, model = vdi.disk(), unmade(), bytearray(OBJECT)
    if past != "hole" or action == "discard":
        model[:] = noise(OBJECT)
        disk.write(0, model)
    if past != "hole":
        double.snapshot(vdi.name, "base")
        if past == "has a sibling":
            tool("clone", f"{vdi.address};snapshot=base", sibling.address)
        tool("snapshot", "delete", vdi.address, "base")

    with ThreadPoolExecutor() as threads, ThreadPoolExecutor() as others:
        with double.holding(moment):
            with double.holding("update index"):
                if action == "write":
                    model[5:8] = b"new"
                    work = threads.submit(disk.write, 5, b"new")
                else:
                    model[:] = bytes(OBJECT)
                    work = threads.submit(disk.discard, 0, OBJECT)
                double.await_step("update index")
                snapshot = others.submit(double.snapshot, vdi.name, "racing")
                double.await_step(moment)
            double.await_only(moment, "turn")
        work.result()
        snapshot.result()

    assert_same(disk.read(0, OBJECT), model)
    assert_same(vdi.disk(";snapshot=racing").read(0, OBJECT), model)
    tool("snapshot", "delete", vdi.address, "racing")
    double.await_only()
    assert_same(vdi.stored()[:OBJECT], model)
    if past == "has a sibling":
        assert_same(sibling.stored()[:OBJECT], noise(OBJECT))


def test_a_snapshot_that_may_need_mending_is_not_deleted_or_cloned(double, vdi, unmade, tool):
    disk, commands = vdi.disk(), [("snapshot", "delete", vdi.address, "racing"),
                                  ("clone", f"{vdi.address};snapshot=racing", unmade().address)]
    with ThreadPoolExecutor() as threads:
        with double.holding("update index"):
            write = threads.submit(disk.write, 0, b"new")
            double.await_step("update index")
            double.snapshot(vdi.name, "racing")
            for report in threads.map(lambda command: tool.attempt(*command), commands):
                assert "not yet noticed" in report["error"]["message"]
        write.result()
    tool(*commands[0])
    assert vdi.stored()[:3] == b"new"


def test_a_snapshot_that_dog_is_emptying_is_not_read_as_zeros(double, vdi):
    with vdi.disk() as disk:
        disk.write(0, b"kept")
    double.snapshot(vdi.name, "doomed")
    reader = vdi.disk(";snapshot=doomed;cache=off")
    assert reader.read(0, 4) == b"kept"

    inode = double.find(vdi.name, "doomed")
    del double.objects[inode.vid << 32]
    inode.entries[0] = 0
    assert failure(reader.read, 0, 4)


def test_what_is_left_of_a_snapshot_can_only_be_deleted(double, vdi, unmade, tool):
    with vdi.disk() as disk:
        disk.write(0, b"kept")
    double.snapshot(vdi.name, "doomed")
    number = double.find(vdi.name, "doomed").snapshot_id
    with ThreadPoolExecutor() as threads:
        with double.holding("index updated"):
            deletion = threads.submit(tool, "snapshot", "delete", vdi.address, "doomed")
            double.await_step("index updated")
            for name in number, f"half-deleted-{number}":
                for verb in "copy", "clone":
                    assert "half deleted" in tool.refusal(
                        "not-found", verb, f"{vdi.address};snapshot={name}", unmade().address)
            assert "half deleted" in tool.refusal(
                "not-found", "snapshot", "restore", vdi.address, f"half-deleted-{number}")
        deletion.result()
    assert vdi.stored()[:4] == b"kept"
    assert "reserved" in tool.attempt(
        "snapshot", "create", vdi.address, "half-deleted-9")["error"]["message"]


def test_copying_waits_for_writes_to_the_old_generation(double, vdi):
    lun, model = vdi.lun(), bytearray(vdi.size)
    start_writes(lun, [0], model)[0].wait().check()
    with double.holding("write"):
        writes = start_writes(lun, [MIB], model)
        double.await_step("write")
        double.snapshot(vdi.name, "one")
        started = double.steps_taken["start"]
        writes += start_writes(lun, [2 * MIB], model)
        wait_for("the refusal", lambda: double.steps_taken["start"] > started)
    for write in writes:
        write.wait().check()
    assert_same(vdi.stored(), model)


def test_a_node_leaves_and_returns_with_the_old_lock(double, vdi):
    disk = vdi.disk()
    attributes = {oid: content for oid, content in double.objects.items() if oid >> 61 == 1}
    double.lacks_a_node = True
    with pytest.raises(OSError) as refusal:
        disk.write(0, b"x")
    assert refusal.value.errno == errno.ENOTCONN
    wait_for("a failed reopening", lambda: "too few nodes" in str(disk.trouble()))
    assert disk.trouble().errno == errno.ENOTCONN
    assert attributes and attributes.keys().isdisjoint(double.objects)
    double.objects.update(attributes)
    double.lacks_a_node = False
    disk.await_ready()
    disk.write(0, b"x")


def test_nothing_is_left_behind(double, vdi, tool):
    handle = vdi.handle()
    for _ in range(5):
        handle.lock()
        handle.unlock()
    with vdi.disk() as disk:
        disk.write(0, noise(2 * OBJECT))
        tool("snapshot", "create", vdi.address, "one")
        disk.write(1, b"x")
    tool("snapshot", "restore", vdi.address, "one")
    tool("snapshot", "delete", vdi.address, "one")
    tool("delete", vdi.address)
    double.await_only()
    assert [oid for oid in double.objects if not oid >> 63] == []


@pytest.mark.parametrize("sickness, words", [
    (Result.NOT_FORMATTED, "not formatted"),
    (Result.WAITING_FOR_NODES, "waiting for its other nodes"),
    (b"HTTP/1.1 400 Bad Request\r\n" * 4, "not in Sheepdog's protocol"),
    (b"", "does not answer"),
], ids=["unformatted", "waiting", "foreign", "hung"])
def test_a_sick_node_is_passed_over_and_named(double, vdi, tool, sickness, words):
    double.sick_nodes = {0: sickness}
    assert tool("info", vdi.address)["size"] == vdi.size
    double.sick_nodes = dict.fromkeys(range(3), sickness)
    assert words in tool.refusal("unreachable", "info", vdi.address)


def test_check_knows_a_cluster_that_is_not_strict(double, vdi, tool):
    assert tool("check", vdi.address)["ok"]
    double.cluster_flags = LOCKS
    assert "--strict" in str(report := tool.attempt("check", vdi.address))
    assert report["error"]["kind"] == "unsafe"
