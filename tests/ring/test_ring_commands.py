"""What libiscsi's suite leaves out: data that must be exact, limits, and copies between LUNs."""

import random
import struct

import pytest

from lab import scsi
from lab.load import GIB, MIB
from lab.machine import wait_for
from lab.ring import default_serial, put

SIZE = 16 * MIB
RESERVATIONS = {0x16, 0x17, 0x56, 0x57, 0x5E, 0x5F}
REPORT_LUNS = 0xA0


@pytest.fixture
def store(stores):
    return stores["file"]


@pytest.fixture
def pair(rig, store, name):
    """Two LUNs of a portal group that is open to all."""
    def pair(block_sizes=(512, 512), options=("", "")):
        luns = []
        for number, block_size in enumerate(block_sizes):
            store.create(f"{name}-{number}", SIZE)
            address = store.address(f"{name}-{number}") + options[number]
            luns.append(rig.add_lun(f"lungate/{address}", SIZE, block_size=block_size))
            put(luns[-1].configfs / "alua/default_tg_pt_gp/members",
                f"loopback/naa.1/tpgt_1/lun_{number}")
        return [lun.wait_ready() for lun in luns]
    return pair


def noise(size, seed=1):
    return random.Random(seed).randbytes(size)


def copy(source, destination, *segments):
    return scsi.extended_copy(*(scsi.copy_target(default_serial(lun.cfgstring), lun.block_size)
                                for lun in (source, destination)), *segments)


def mismatch(reply):
    assert reply.sense == scsi.MISCOMPARE and reply.raw_sense[0] == 0xF0
    return int.from_bytes(reply.raw_sense[3:7], "big")


def extents(lun, lba=0):
    data = lun.command(scsi.get_lba_status(lba, 1024), data_in=1024).check()
    assert int.from_bytes(data[:4], "big") == len(data) - 4
    return list(struct.iter_unpack(">QIB3x", data[8:]))


def reported_opcodes(lun):
    data = lun.command(struct.pack(">BB4xI2x", 0xA3, 0x0C, 4096), data_in=4096).check()
    return set(data[4::8])


@pytest.mark.parametrize("offset", [0, 4095, 4096, 8191])
def test_compare_and_write_reports_the_first_difference(serve, offset):
    lun, old, new = serve(SIZE), noise(8192), noise(8192, 2)
    lun.write(8, old)
    wrong = old[:offset] + bytes(byte ^ 1 for byte in old[offset:])
    cdb = scsi.compare_and_write(8, 16)
    assert mismatch(lun.command(cdb, wrong + new, scatter=True)) == offset
    assert lun.read(8, 16) == old
    lun.command(cdb, old + new, scatter=True).check()
    assert lun.read(8, 16) == new


def test_updates_are_atomic_among_plain_writes(serve):
    lun = serve(SIZE)
    commands = []
    for value in range(0, 240, 3):
        block = [bytes([value + step]) * 512 for step in range(3)]
        commands += [lun.submit(scsi.write(0, 1), block[0], wake=False),
                     lun.submit(scsi.compare_and_write(0, 1), block[0] + block[1], wake=False),
                     lun.submit(scsi.compare_and_write(0, 1), block[1] + block[2], wake=False)]
    commands += [lun.submit(scsi.orwrite(1, 1), (1 << bit).to_bytes(512, "big"), wake=False)
                 for bit in range(64)]
    lun.wake()
    assert all(command.wait().good for command in commands)
    assert lun.read(0, 2) == block[2] + (2**64 - 1).to_bytes(512, "big")


def test_verify_asks_the_engine_and_not_the_cache(lab, serve, name):
    lun, data = serve(SIZE), noise(4096)
    lun.write(0, data)
    assert lun.read(0, 8) == data
    with open(lab.scratch / name, "r+b") as image:
        image.seek(700)
        image.write(bytes([data[700] ^ 1]))
    assert lun.read(0, 8) == data
    assert mismatch(lun.command(scsi.verify(0, 8, 1), data)) == 700


def test_verify_against_one_block(serve):
    lun, block = serve(SIZE), noise(512)
    lun.command(scsi.write_same(0, 6000), block).check()
    assert lun.command(scsi.verify(0, 6000, 3), block).good
    assert mismatch(lun.command(scsi.verify(0, 6001, 3), block)) == 6000 * 512


def test_the_map_follows_writes_and_every_way_to_unmap(serve):
    lun = serve(SIZE)
    lun.write(0, noise(MIB))
    lun.command(*scsi.unmap(*((lba, 8) for lba in range(0, 1024, 8)))).check()
    lun.command(scsi.write_same(1024, 256, unmap=True), bytes(512)).check()
    lun.command(scsi.write_same(1280, 256, unmap=True, no_data=True)).check()
    assert extents(lun) == [(0, 1536, 1), (1536, 512, 0), (2048, SIZE // 512 - 2048, 1)]
    assert extents(lun, 1537)[0] == (1537, 511, 0)
    assert lun.read(0, 2048) == bytes(1536 * 512) + noise(MIB)[1536 * 512:]


def test_a_fill_past_the_limit_is_refused_and_one_within_it_lets_others_by(serve):
    lun = serve(1024 * GIB)
    assert lun.command(scsi.write_same(0, 2**31), noise(512)).sense == scsi.INVALID_FIELD_IN_CDB
    assert lun.command(*scsi.unmap((0, 2**31))).sense == scsi.INVALID_FIELD_IN_LIST
    fill = lun.submit(scsi.write_same(8, 128 * 2048), noise(512), wake=False)
    assert lun.read(0, 1) == bytes(512) and not fill.done
    fill.wait().check()


@pytest.mark.parametrize("sent_to", [0, 1])
def test_a_copy_between_luns_keeps_data_and_holes(pair, sent_to):
    source, destination = luns = pair(block_sizes=(512, 4096))
    source.write(4096, noise(MIB))
    destination.write(0, noise(MIB, 2))
    luns[sent_to].command(*copy(source, destination, (0, 0, 8192), (8192, 1024, 8192))).check()
    assert destination.read(512, 256) == noise(MIB)
    assert extents(destination) == [(0, 512, 1), (512, 256, 0), (768, 4096 - 768, 1)]


def test_a_copy_with_one_bad_segment_changes_nothing(pair):
    source, destination = pair()
    source.write(0, noise(512))
    for bad in (SIZE // 512, 0, 1), (0, 2**64 - 1, 2), (2**55, 0, 1):
        assert source.command(*copy(source, destination, (0, 0, 1), bad)).key == scsi.COPY_ABORTED
    assert destination.read(0, 1) == bytes(512)


@pytest.mark.parametrize("deleted", [0, 1])
def test_either_lun_can_be_deleted_during_a_copy(lab, rig, pair, name, deleted):
    source, destination = luns = pair(options=("", ";iops=1"))
    for lba in range(0, 8192, 2048):
        source.write(lba, noise(MIB))
    command = source.submit(*copy(source, destination, *[(0, 0, 8192)] * 8))
    wait_for("the copy to begin", lambda: (lab.scratch / f"{name}-1").stat().st_blocks > 1000)
    rig.remove_lun(luns[deleted])
    if deleted:
        assert command.wait().key == scsi.COPY_ABORTED
    assert luns[1 - deleted].command(scsi.TEST_UNIT_READY).good


def test_a_copy_to_a_stalled_lun_is_answered_by_its_deadline(pair):
    source, destination = pair(options=("", ";iops=1"))
    put(source.configfs / "attrib/cmd_time_out", 2)
    source.command(scsi.inquiry(), data_in=255).check()
    assert source.command(*copy(source, destination, *[(0, 0, 8)] * 8)).key == scsi.COPY_ABORTED
    assert source.read(0, 1) == bytes(512)


def test_the_reported_opcodes_are_those_that_work(serve):
    lun = serve(SIZE)
    working = {opcode for opcode in range(256)
               if lun.command(bytes([opcode]) + bytes(15)).sense != scsi.INVALID_OPCODE}
    assert reported_opcodes(lun) == working | RESERVATIONS | {REPORT_LUNS}
    put(lun.configfs / "attrib/emulate_pr", 0)
    assert reported_opcodes(lun) == working | {REPORT_LUNS}


def test_mode_select_and_stopping_change_nothing(serve):
    lun = serve(SIZE)
    modes = lun.command(scsi.mode_sense(), data_in=255).check()
    select = bytes([0x15, 0x10, 0, 0, len(modes), 0])
    assert lun.command(select, modes).good
    for changed in 7, 10, *range(14, len(modes)):
        other = modes[:changed] + bytes([modes[changed] ^ 4]) + modes[changed + 1:]
        assert lun.command(select, other).key == scsi.ILLEGAL_REQUEST
    assert lun.command(bytes([0x1B, 0, 0, 0, 0, 0])).good
    assert lun.command(scsi.mode_sense(), data_in=255).check() == modes
    assert lun.read(0, 1) == bytes(512)


def test_the_control_page_says_that_aborted_commands_get_a_status(serve):
    page = serve(SIZE).command(scsi.mode_sense(0x0A), data_in=255).check()[12:]
    assert page[0] == 0x0A and page[5] == 0x40


@pytest.mark.parametrize("block", [1024, 2048])
def test_blocks_of_1024_and_2048_bytes(pair, block):
    lun, other = pair(block_sizes=(block, 512))
    last, per_mib = SIZE // block - 1, MIB // block
    capacity = lun.command(struct.pack(">BB8xI2x", 0x9E, 0x10, 32), data_in=32).check()
    assert struct.unpack_from(">QI", capacity) == (last, block)
    limits = lun.command(scsi.inquiry(0xB0), data_in=255).check()
    assert struct.unpack_from(">H", limits, 6) == (4096 // block,)
    assert struct.unpack_from(">Q", limits, 36) == (GIB // block,)

    lun.write(last, noise(block))
    assert lun.read(last, 1) == noise(block)
    assert lun.command(scsi.read(last + 1, 1), data_in=block).key == scsi.ILLEGAL_REQUEST
    lun.command(scsi.write_same(0, 2 * per_mib), noise(block)).check()
    lun.command(scsi.verify(1, per_mib, 3), noise(block)).check()
    lun.command(scsi.compare_and_write(1, 1), noise(block) + noise(block, 2)).check()
    lun.command(*scsi.unmap((2, 1), (per_mib, per_mib))).check()
    expected = noise(block) + noise(block, 2) + bytes(block) + noise(block)
    assert lun.read(0, 4) == expected
    assert extents(lun)[0] == (0, per_mib, 0)
    lun.command(*copy(lun, other, (0, 1, 4))).check()
    assert other.read(1, 4 * block // 512) == expected
