"""lungate-volume does the same on every engine, or refuses by name."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from driver import KIB, MIB, TIB, assert_same, noise
from lab.machine import wait_for
from lab.volume_tool import PROGRAM


def test_life_of_a_volume(store, create, serve, unmade, open_handle, tool, traits):
    volume, other = create(), unmade()
    info = tool("info", volume.address)
    assert (info["size"], info["in_use"], info["snapshots"]) == (volume.size, False, [])
    assert info["allocated"] == (0 if "holes" in traits else volume.size)
    assert tool("check", volume.address)["ok"]

    disk = serve(volume)
    disk.write(0, b"precious")
    info = tool("info", volume.address)
    assert info["in_use"] and info["allocated"] > 0
    tool.refusal("exists", "create", volume.address, "--size=1M")
    tool.refusal("exists", "create", volume.address, "--size=1M", "--preallocate")
    tool.refusal("in-use", "delete", volume.address)
    for source in volume.address, volume.address + ";readonly":
        tool.refusal("in-use", "copy", source, other.address)
    disk.write(8, b" data")
    assert disk.read(0, 13) == b"precious data"
    disk.close()

    tool("delete", volume.address)
    assert volume.name in tool.refusal("not-found", "info", volume.address)
    tool.refusal("not-found", "info", other.address)
    tool("create", volume.address, "--size=1M")
    assert open_handle(volume).read(0, 13) == bytes(13)


def test_looking_never_keeps_a_gateway_from_the_lock(create, open_handle, tool):
    volume = create()
    handle = open_handle(volume)

    def look():
        for _ in range(5):
            tool("info", volume.address)
        tool("check", volume.address)
        tool("compare", volume.address, volume.address)

    with ThreadPoolExecutor() as threads:
        looking = threads.submit(look)
        while not looking.done():
            handle.lock()
            handle.unlock()
        looking.result()
    handle.lock()
    assert tool("info", volume.address + ";readonly")["in_use"]


def test_preallocation_takes_the_space(store, unmade, tool, traits):
    volume = unmade(9 * MIB + 512)
    tool("create", volume.address, "--size", volume.size, "--preallocate")
    info = tool("info", volume.address)
    assert info["size"] == info["allocated"] == volume.size and not info["unfinished"]
    if "power-cut" in traits:
        assert store.stored_file(volume.name).stat().st_blocks * 512 >= volume.size
    for image in store.replicas(volume.name):
        assert_same(image.read_bytes(), bytes(volume.size))


@pytest.mark.having("huge")
def test_a_huge_thin_volume_is_inspected_without_reading_it(create, tool, traits):
    volume = create(64 * TIB)
    info = tool("info", volume.address)
    assert (info["size"], info["allocated"]) == (64 * TIB, 0 if "holes" in traits else 64 * TIB)


@pytest.mark.having("huge")
def test_copy_of_a_huge_thin_volume(store_of, unmade, serve, open_handle, tool):
    source, target = unmade(5 * TIB, store_of("file-xfs")), unmade(5 * TIB)
    tool("create", source.address, "--size", source.size)
    with serve(source) as disk:
        disk.write(source.size - 3, b"end")
    assert tool("copy", source.address, target.address)["copied"] <= 64 * KIB
    assert open_handle(target).read(target.size - 4, 4) == b"\0end"


def test_copy_to_the_next_store_and_back(store, store_of, kind, kinds, create, unmade, serve,
                                         open_handle, tool, traits):
    # Every store is met from another; a lone one, from a file.
    ring = kinds if len(kinds) > 1 else [kind, "file"]
    neighbour = store_of(ring[(ring.index(kind) + 1) % len(ring)])
    source = create(72 * MIB + 512)
    model = bytearray(source.size)
    with serve(source) as disk:
        for offset, data in [(1, b"x"), (8 * MIB, bytes(8 * MIB)), (62 * MIB + 5, noise(3 * MIB)),
                             (source.size - 700, noise(700))]:
            disk.write(offset, data)
            model[offset:offset + len(data)] = data
    with open_handle(source) as handle:
        handle.set_record("note", "the source's")

    there, back = unmade(source.size, neighbour), unmade(source.size)
    for origin, target, home in (source, there, neighbour), (there, back, store):
        report = tool("copy", origin.address, target.address)
        # Where the map is coarse, the last 700 bytes cost a whole piece and the volume's odd end.
        assert report["verified"] and 3 * MIB < report["copied"] <= 3 * MIB + 192 * KIB + 512
        for image in home.replicas(target.name):
            assert_same(image.read_bytes(), model)
            image.unlink()
    tool.refusal("exists", "copy", there.address, source.address)

    handle = open_handle(back)
    handle.lock()
    assert handle.get_record("note") == handle.get_record("unfinished") == ""
    handle.close()
    if "holes" in traits:
        assert serve(back).data_extents(4 * MIB, 60 * MIB) == []


def kill_at(lab, system_call, *words):
    """Kills lungate-volume before this call has had any effect."""
    killed = lab.run(["strace", "-o", "/dev/null", "-e",
                      f"inject={system_call}:error=EINTR:signal=KILL", PROGRAM, *words],
                     check=False)
    assert killed.returncode and not killed.stderr


@pytest.mark.only("file")
@pytest.mark.parametrize("system_call", ["ftruncate", "fsetxattr"])
def test_a_copy_is_unfinished_before_it_has_its_mark(lab, create, unmade, tool, system_call):
    source, target = create(), unmade()
    kill_at(lab, system_call, "copy", source.address, target.address)
    assert tool("info", target.address)["unfinished"]
    tool.refusal("unsafe", "check", target.address)
    wait_for("the lock to go", lambda: tool.attempt("delete", target.address)["ok"])


@pytest.mark.only("file-xfs")
def test_a_killed_clone_or_snapshot_leaves_nothing(lab, create, unmade, tool):
    source, target = create(), unmade()
    kill_at(lab, "ioctl", "clone", source.address, target.address)
    tool.refusal("not-found", "info", target.address)
    kill_at(lab, "ioctl", "snapshot", "create", source.address, "one")
    assert tool("snapshot", "list", source.address)["snapshots"] == []


@pytest.mark.lacking("snapshots")
def test_snapshots_and_clones_are_refused_by_name(create, unmade, tool):
    volume, clone = create(), unmade()
    engine = volume.address.partition("/")[0]
    message = tool.refusal("unsupported", "snapshot", "create", volume.address, "one")
    assert f"the {engine} engine" in message and "snapshots" in message
    message = tool.refusal("unsupported", "clone", volume.address, clone.address)
    assert f"the {engine} engine" in message and "clone" in message
    tool.refusal("not-found", "info", clone.address)
    tool("delete", volume.address)


@pytest.mark.having("snapshots")
def test_snapshot_under_io_is_one_moment(create, serve, unmade, tool):
    volume = create(72 * MIB)
    disk = serve(volume)
    disk.start_churn(64 * MIB, 8 * MIB)
    # Numbers go round these slots in order, so any one moment shows a run of consecutive ones.
    slots = range(0, 64 * MIB, 8 * MIB)
    acknowledged, stop = 0, threading.Event()

    def count(until):
        nonlocal acknowledged
        while not until():
            number = acknowledged + 1
            disk.write(slots[number % len(slots)], number.to_bytes(8, "big"))
            acknowledged = number

    count(lambda: acknowledged >= len(slots))
    with ThreadPoolExecutor() as threads:
        counter = threads.submit(count, stop.is_set)
        try:
            before = acknowledged
            tool("snapshot", "create", volume.address, "busy")
            after = acknowledged
        finally:
            stop.set()
        counter.result()

    snapshot = serve(volume.at("busy"))
    frozen = snapshot.read(64 * MIB, 8 * MIB)
    count(lambda: acknowledged > after + len(slots))
    numbers = sorted(int.from_bytes(snapshot.read(slot, 8), "big") for slot in slots)
    assert numbers == list(range(numbers[0], numbers[0] + len(slots)))
    assert before <= numbers[-1] <= after + 1

    copy = unmade(volume.size)
    tool("copy", volume.at("busy").address, copy.address)
    disk.await_churn()
    assert_same(disk.stop_churn(), disk.read(64 * MIB, 8 * MIB))
    assert any(frozen)
    for reader in snapshot, serve(copy):
        assert_same(reader.read(64 * MIB, 8 * MIB), frozen)


@pytest.mark.having("snapshots")
def test_snapshots_are_listed_restored_and_deleted(create, serve, open_handle, tool, traits):
    volume = create()
    address, old_size, start = volume.address, volume.size, time.time()
    with serve(volume) as disk:
        disk.write(MIB, b"first")
        tool("snapshot", "create", address, "first")
        disk.write(MIB, b"other")
        disk.write(5 * MIB, b"later")
        tool("snapshot", "create", address, "second")
        tool.refusal("exists", "snapshot", "create", address, "first")
        tool.refusal("in-use", "snapshot", "restore", address, "first")
        assert disk.read(MIB, 5) == b"other"
    volume.size = tool("grow", address, "--size=16M")["size"]
    with serve(volume) as disk:
        disk.write(12 * MIB, b"grown")
    with open_handle(volume) as handle:
        handle.set_record("note", "kept")

    assert "first, second" in tool.refusal("has-snapshots", "delete", address)
    tool.refusal("not-found", "snapshot", "restore", address, "third")
    tool("snapshot", "restore", address, "first")
    with open_handle(volume) as handle:
        assert handle.get_record("note") == "kept"
    with serve(volume) as disk:
        assert_same(disk.read(0, 16 * MIB), bytes(MIB) + b"first" + bytes(15 * MIB - 5))
        disk.write(MIB, b"again")
    with open_handle(volume.at("first")) as snapshot:
        assert snapshot.read(MIB, 5) == b"first"

    listed = tool("snapshot", "list", address)["snapshots"]
    assert [(each["name"], each["size"]) for each in listed] == [("first", old_size),
                                                                 ("second", old_size)]
    assert all(start - 2 <= each["created"] <= time.time() for each in listed)
    volume.size = old_size
    with serve(volume.at("first")):
        if "marks-readers" in traits:
            tool.refusal("in-use", "snapshot", "delete", address, "first")
        tool("snapshot", "delete", address, "second")
    tool("snapshot", "delete", address, "first")
    tool("delete", address)


@pytest.mark.having("snapshots")
def test_a_clone_shares_only_data(create, unmade, serve, open_handle, tool):
    source, clone, second = create(), unmade(), unmade()
    model = bytearray(noise(source.size))
    with open_handle(source) as handle:
        handle.set_record("note", "the source's")
    disk = serve(source)
    disk.write(0, model)
    assert ";snapshot=" in tool.refusal("in-use", "clone", source.address, clone.address)
    tool("snapshot", "create", source.address, "base")
    tool("clone", source.at("base").address, clone.address)
    tool.refusal("exists", "clone", source.at("base").address, clone.address)
    disk.write(0, b"source")

    with open_handle(clone) as handle:
        assert handle.get_record("note") == ""
    with serve(clone) as cloned:
        assert sum(map(len, cloned.data_extents(0, clone.size))) == clone.size
        cloned.write(MIB + 1, b"clone")
        model[MIB + 1:MIB + 6] = b"clone"
        # What the parent has there must not show through.
        for offset, length in (2 * MIB + 1, 70000), (4 * MIB, 4 * MIB):
            cloned.discard(offset, length)
            model[offset:offset + length] = bytes(length)
        assert_same(cloned.read(0, clone.size), model)
    assert_same(disk.read(6, source.size - 6), noise(source.size)[6:])

    tool("clone", clone.address, second.address)
    assert tool("snapshot", "list", clone.address)["snapshots"] == []
    assert_same(serve(second).read(0, second.size), model)
    third = unmade()
    tool("copy", clone.address, third.address)
    assert_same(serve(third).read(0, third.size), model)
