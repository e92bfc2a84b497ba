"""What every engine promises to the block layer."""

import errno
import itertools
import random

import pytest

from driver import KIB, MIB, Disk, assert_same, failure, noise
from lab.machine import wait_for

# The edge of a shard, and so of an object, an engine's largest transfer and a page.
EDGE = 64 * MIB
# Just enough to have that edge well inside, and to end in the middle of a page.
SIZE = EDGE + 8 * MIB + 512


def assert_replicas_hold(store, volume, offset, expected):
    for image in store.replicas(volume.name):
        assert image.stat().st_size == volume.size
        assert_same(read_image(image, offset, len(expected)), expected)


def read_image(image, offset, length):
    with image.open("rb") as file:
        file.seek(offset)
        data = file.read(length)
    image.unlink()
    return data


@pytest.mark.having("power-cut")
def test_what_is_acknowledged_survives_a_power_cut(store, create, serve):
    volume = create(SIZE)
    disk = serve(volume)
    start, model = EDGE - MIB, bytearray(2 * MIB)

    def cut_power():
        # Each step gets a cut of its own, since a later sync would cover for an earlier one.
        for image in store.after_power_cut(volume.name):
            assert_same(read_image(image, start, len(model)), model)

    def write(offset, data):
        disk.write(start + offset, data)
        model[offset:offset + len(data)] = data

    write(MIB // 2, noise(MIB))
    cut_power()
    write(MIB + 4 * KIB, noise(4 * KIB, 1))
    cut_power()
    disk.discard(EDGE - 8 * KIB, 64 * KIB)
    model[MIB - 8 * KIB:MIB + 56 * KIB] = bytes(64 * KIB)
    cut_power()

    # The control: the same cut does lose a write that nobody synced.
    with store.stored_file(volume.name).open("r+b") as file:
        file.seek(start)
        file.write(b"unsynced")
    assert read_image(next(store.after_power_cut(volume.name)), start, 8) == bytes(8)


def test_unaligned_and_boundary_crossing_io(store, create, serve):
    volume = create(SIZE)
    disk = serve(volume)
    start = EDGE - 6 * MIB
    model = bytearray(SIZE - start)
    ranges = [(EDGE - 1, 2), (EDGE - 1, 1), (EDGE, 1), (EDGE - 511, 1023), (SIZE - 1, 1),
              (EDGE - 4 * MIB - 7, 4099), (EDGE + MIB - 3, 64 * KIB + 5), (SIZE - 5000, 5000),
              (EDGE - 5 * MIB + 1, 9 * MIB + 3), (EDGE - 4097, 8193)]
    for seed, (offset, length) in enumerate(ranges):
        at = offset - start
        model[at:at + length] = noise(length, seed)
        disk.write(offset, noise(length, seed))
        around = model[at - 4097:at + length + 4097]
        assert_same(disk.read(offset - 4097, len(around)), around)
    disk.write(0, b"x")
    assert disk.read(0, 3) == b"x\0\0"
    assert failure(disk.write, SIZE - 1, b"xx") == errno.ERANGE
    assert_same(disk.read(start, len(model)), model)
    assert_replicas_hold(store, volume, start, model)


def test_zeros_after_discard_at_any_alignment(store, create, serve):
    volume = create(SIZE)
    disk = serve(volume)
    start = EDGE - 6 * MIB
    model = bytearray(noise(SIZE - start))
    disk.write(start, model)
    chance = random.Random(1)
    ranges = [(EDGE - 1, 2), (EDGE + 4 * KIB, 512), (EDGE + 64 * KIB + 1, 64 * KIB - 2),
              (EDGE - 4 * MIB - 513, MIB), (SIZE - 777, 777), (EDGE + MIB, 4 * KIB),
              *((chance.randrange(start + MIB, SIZE - MIB), chance.randrange(1, 1 << bits))
                for bits in range(2, 20)),
              (EDGE - 4 * MIB - 1, 8 * MIB + 2)]
    for (offset, length), clear in itertools.product(ranges, (disk.zero, disk.discard)):
        at = offset - start
        disk.write(offset, noise(length, 1))
        clear(offset, length)
        model[at:at + length] = bytes(length)
        around = model[at - 4097:at + length + 4097]
        assert_same(disk.read(offset - 4097, len(around)), around)
    disk.discard(MIB + 1, 9 * MIB)
    assert_same(disk.read(MIB, 10 * MIB), bytes(10 * MIB))
    assert_replicas_hold(store, volume, start, model)


def test_holes_read_as_zeros_and_the_map_never_hides_data(create, serve, traits):
    disk = serve(create(SIZE))
    written = [5 * MIB + 1, EDGE - 1, EDGE, SIZE - 1]
    assert_same(disk.read(EDGE - MIB, 2 * MIB), bytes(2 * MIB))
    for offset in written:
        disk.write(offset, b"x")
    assert_same(disk.read(0, 5 * MIB + 3), bytes(5 * MIB + 1) + b"x\0")

    for start in 0, 5 * MIB + 1, 9 * MIB + 3:
        extents = disk.data_extents(start, SIZE)
        assert all(any(offset in extent for extent in extents)
                   for offset in written if offset >= start)
    if "holes" in traits:
        assert disk.data_extents(16 * MIB, 48 * MIB) == []
        disk.write(24 * MIB, noise(4 * MIB))
        assert sum(map(len, disk.data_extents(16 * MIB, 48 * MIB))) == 4 * MIB
        disk.discard(24 * MIB, 4 * MIB)
        assert disk.data_extents(16 * MIB, 48 * MIB) == []
    else:
        assert sum(map(len, disk.data_extents(0, SIZE))) == SIZE


def test_growth_under_io(store, create, serve, tool):
    volume = create(4 * MIB + 512)
    disk = serve(volume)
    disk.start_churn(0, volume.size)
    disk.await_churn()
    assert tool("grow", volume.address, "--size", SIZE)["previous_size"] == volume.size
    wait_for("the disk to see it", lambda: disk.volume_size() == SIZE)
    disk.grow(SIZE)
    disk.write(SIZE - 3, b"end")
    assert_same(disk.read(SIZE - MIB, MIB), bytes(MIB - 3) + b"end")
    model = disk.stop_churn() + bytes(MIB)
    assert_same(disk.read(0, len(model)), model)

    assert "never shrunk" in tool.refusal("invalid", "grow", volume.address, "--size", SIZE - 512)
    volume.size = SIZE
    assert_replicas_hold(store, volume, 0, model)


def test_the_lock_admits_one_holder(lab, create, serve, open_handle):
    volume = create()
    first, second = open_handle(volume), open_handle(volume)
    second.unlock()
    first.lock()
    first.lock()
    assert failure(second.lock) == errno.EBUSY
    second.unlock()
    assert failure(second.lock) == errno.EBUSY
    first.unlock()
    second.lock()
    assert failure(first.lock) == errno.EBUSY

    with Disk(lab, volume.address + ";readonly", volume.size) as reader:
        assert reader.trouble().errno == errno.ENODEV
    with Disk(lab, volume.address, volume.size) as disk:
        assert "in use" in disk.trouble().strerror
        assert failure(disk.write, 0, b"x") == errno.ENODEV
        second.close()
        disk.await_ready()
        disk.write(0, b"x")
        assert failure(first.lock) == errno.EBUSY
    first.lock()


def test_anyone_reads_what_the_holder_last_wrote(create, serve, open_handle):
    volume = create(SIZE)
    reader = open_handle(volume)
    offsets = [0, EDGE - 2 * KIB, SIZE - 4 * KIB]
    for offset in offsets:
        assert reader.read(offset, 4 * KIB) == bytes(4 * KIB)
    disk = serve(volume)
    for seed, offset in enumerate(offsets * 3):
        disk.write(offset, noise(4 * KIB, seed))
        assert reader.read(offset, 4 * KIB) == noise(4 * KIB, seed)
    disk.discard(EDGE - 4 * MIB, 8 * MIB)
    assert reader.read(EDGE - 2 * KIB, 4 * KIB) == bytes(4 * KIB)
    assert failure(reader.lock) == errno.EBUSY

    disk.write(EDGE, b"last")
    disk.close()
    reader.lock()
    assert reader.read(EDGE, 4) == b"last"


def test_records_need_no_lock_and_are_never_cached(create, open_handle):
    volume = create()
    holder, other = open_handle(volume), open_handle(volume)
    holder.lock()
    assert other.get_record("owner") == ""
    holder.set_record("request", "untouched")
    texts = ["a", "x" * 1024, "shorter\nü 'two' lines", "", "b"]
    for text, (writer, reader) in zip(texts, itertools.cycle([(holder, other), (other, holder)])):
        writer.set_record("owner", text)
        assert reader.get_record("owner") == writer.get_record("owner") == text
    assert other.get_record("request") == "untouched"
    holder.lock()
    assert_same(holder.read(0, volume.size), bytes(volume.size))


def test_a_full_store_says_so_and_recovers(store, create, unmade, serve, tool, kind):
    volume, target = create(SIZE), unmade()
    disk = serve(volume)
    start = EDGE - 24 * MIB
    disk.write(0, noise(MIB))
    with store.nearly_full():
        message = tool.refusal("no-space", "create", target.address, "--size=32M", "--preallocate")
        for count in range(32):
            if result := failure(disk.write, start + count * MIB, noise(MIB, count)):
                break
        assert result == errno.ENOSPC
        assert_same(disk.read(0, MIB), noise(MIB))
    # To delete a sharded file, Gluster must first create one, which a full brick may refuse.
    if kind == "gluster-sharded" and "an unfinished volume is left" in message:
        assert tool("info", target.address)["unfinished"]
        wait_for("room to delete it", lambda: tool.attempt("delete", target.address)["ok"])
    # The name can be left on an arbiter alone, where it is unreachable until it is healed.
    absent = ("not-found", "unreachable") if kind == "gluster-arbiter" else ("not-found",)
    assert tool.attempt("info", target.address)["error"]["kind"] in absent

    wait_for("room", lambda: not failure(disk.write, start + count * MIB, noise(MIB, count)))
    for index in range(count + 1):
        assert_same(disk.read(start + index * MIB, MIB), noise(MIB, index))
