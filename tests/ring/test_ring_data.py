"""Commands that move data, on every engine."""

import random
import struct

import pytest

from lab import scsi
from lab.load import KIB, MIB, Load

SIZE = 4 * MIB
BLOCKS = SIZE // 512


def noise(length, seed=1):
    return random.Random(seed).randbytes(length)


def fill(lun):
    """Writes the first MiB, and returns a copy to keep up to date."""
    data = noise(MIB)
    lun.write(0, data)
    return bytearray(data)


@pytest.mark.parametrize("load", [
    Load("rw", 512, iodepth=64, numjobs=4, size=MIB),
    Load("rw", 12 * KIB, iodepth=64, numjobs=4, size=SIZE),
    Load("randrw", 4 * KIB, iodepth=32, numjobs=10, size=MIB // 2),
    Load("randrw", MIB, iodepth=4, numjobs=4, size=SIZE),
], ids=lambda load: f"{load.rw}-{load.bs}")
def test_every_read_returns_the_last_write(serve, store, name, load):
    lun = serve(SIZE, ring_mib=1)
    lun.run(load, verify=True)
    served = b"".join(lun.read(lba, 2048) for lba in range(0, BLOCKS, 2048))
    for replica in store.replicas(name):
        assert replica.read_bytes() == served


@pytest.mark.parametrize("size", [6, 10, 12, 16])
def test_each_command_length(serve, size):
    lun = serve(SIZE)
    # 256 blocks are written as 0 in the 6-byte commands.
    for lba, blocks in (0, 1), (0x123, 256), (BLOCKS - 9, 9):
        data = noise(blocks * 512, seed=lba)
        lun.command(scsi.write(lba, blocks, size), data, scatter=True).check()
        assert lun.read(lba, blocks) == data
        assert lun.command(scsi.read(lba, blocks, size), data_in=len(data),
                           scatter=True).check() == data


def test_holes_read_as_zeros(serve):
    assert serve(SIZE).read(BLOCKS - 100, 100) == bytes(100 * 512)


def test_a_batch_keeps_its_order_where_it_overlaps(serve):
    lun = serve(SIZE)
    disk, choices, expected = fill(lun), random.Random(2), []
    for seed in range(300):
        lba, blocks = choices.randrange(200), choices.randint(1, 24)
        span = slice(lba * 512, (lba + blocks) * 512)
        options = dict(wake=False, scatter=choices.random() < 0.5)
        if choices.random() < 0.5:
            disk[span] = data = noise(blocks * 512, seed)
            expected.append((lun.submit(scsi.write(lba, blocks), data, **options), b""))
        else:
            expected.append((lun.submit(scsi.read(lba, blocks), data_in=blocks * 512, **options),
                             disk[span]))
    lun.wake()
    for command, data in expected:
        assert command.wait().check() == data
    assert lun.read(0, 2048) == disk


def test_ranges_past_the_end_are_refused_whole(serve):
    lun = serve(SIZE)
    for lba in BLOCKS - 1, BLOCKS, 2**55, 2**64 - 1:
        for reply in (lun.command(scsi.read(lba, 2), data_in=1024),
                      lun.command(scsi.write(lba, 2), noise(1024)),
                      lun.command(scsi.write_same(lba, 2), noise(512)),
                      lun.command(*scsi.unmap((lba, 2)))):
            assert reply.sense == scsi.LBA_OUT_OF_RANGE
    assert lun.read(BLOCKS - 1, 1) == lun.read(0, 1) == bytes(512)


@pytest.mark.parametrize("buffer", [1, 512, 3000])
def test_a_short_buffer_gets_what_fits_and_writes_nothing(serve, buffer):
    lun, data = serve(MIB), random.Random(1).randbytes(4096)
    lun.write(8, data)
    assert lun.command(scsi.write(8, 8), bytes(buffer)).sense == scsi.INVALID_FIELD_IN_CDB
    assert lun.command(scsi.read(8, 8), data_in=buffer).check() == data[:buffer]
    assert lun.read(8, 8) == data


def test_unmap_zeroes_exactly_its_ranges(serve):
    lun = serve(SIZE)
    disk, ranges = fill(lun), [(1, 1), (13, 700), (1024, 512)]
    lun.command(*scsi.unmap(*ranges)).check()
    for lba, blocks in ranges:
        disk[lba * 512:(lba + blocks) * 512] = bytes(blocks * 512)
    assert lun.read(0, 2048) == disk


@pytest.mark.parametrize("size", [10, 16])
def test_write_same_repeats_its_block(serve, size):
    lun = serve(SIZE)
    disk, lba = fill(lun), 3
    for block in noise(512, seed=2), bytes(512):
        # The UNMAP bit permits a discard only where that reads back as the block.
        for unmap in False, True:
            lun.command(scsi.write_same(lba, 301, size, unmap=unmap), block).check()
            disk[lba * 512:(lba + 301) * 512] = block * 301
            lba += 310
    assert lun.read(0, 2048) == disk


def test_synchronize_cache(serve):
    lun = serve(SIZE)
    fill(lun)
    assert lun.command(scsi.synchronize_cache(10)).good
    assert lun.command(scsi.synchronize_cache(16)).good


def test_4k_blocks(serve, store, name):
    lun = serve(SIZE, block_size=4096)
    last = SIZE // 4096 - 1
    assert lun.command(scsi.READ_CAPACITY_10, data_in=8).check() == struct.pack(">II", last, 4096)
    assert lun.command(scsi.READ_CAPACITY_16, data_in=32).check()[:12] == struct.pack(
        ">QI", last, 4096)
    lun.run(Load("randrw", 8 * KIB, iodepth=16, size=MIB), verify=True)
    lun.write(last, noise(4096))
    assert store.replicas(name)[0].read_bytes()[-4096:] == noise(4096)
    assert lun.command(scsi.read(last + 1, 1), data_in=4096).sense == scsi.LBA_OUT_OF_RANGE


def test_a_readonly_lun_changes_nothing(serve, shared_rig):
    writable = serve(SIZE)
    disk = fill(writable)
    assert not writable.command(scsi.mode_sense(), data_in=255).check()[2] & 0x80
    shared_rig.remove_lun(writable)
    lun = shared_rig.add_lun(f"{writable.cfgstring};readonly", SIZE).wait_ready()
    assert lun.command(scsi.mode_sense(), data_in=255).check()[2] & 0x80
    for command in ((scsi.write(0, 1), bytes(512)), (scsi.write_same(0, 8), bytes(512)),
                    scsi.unmap((0, 8))):
        assert lun.command(*command).sense == scsi.WRITE_PROTECTED
    assert lun.read(0, 2048) == disk
