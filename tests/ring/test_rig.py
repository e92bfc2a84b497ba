"""The rig itself, against the stock handler_qcow, which serves raw files."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import scsi
from lab.load import KIB, MIB, Load
from lab.machine import LabError, wait_for
from lab.ring import RingRig

SIZE = 4 * MIB


@pytest.fixture
def rig(lab):
    with RingRig(lab, ["qcow"]) as rig:
        yield rig


@pytest.fixture
def image(lab, name):
    image = lab.scratch / name
    image.write_bytes(bytes(SIZE))
    return image


@pytest.fixture
def lun(rig, image):
    return rig.add_lun(f"qcow/{image}", SIZE, ring_mib=1)


def blocks_of(image, size):
    data = image.read_bytes()
    return [data[at:at + size] for at in range(0, len(data), size)]


def test_scattered_data_reaches_the_file_and_comes_back(lun, image):
    data = random.Random(1).randbytes(65 * 512)
    lun.command(scsi.write(3, 65), data, scatter=True).check()
    assert image.read_bytes()[3 * 512:][:len(data)] == data
    assert lun.command(scsi.read(3, 65), data_in=len(data), scatter=True).check() == data


def test_the_ring_wraps_with_padding(lun):
    lun.run(Load("randrw", 512, iodepth=32, numjobs=2, size=SIZE), verify=True)
    # Each entry takes at least 128 bytes of the 1 MiB.
    assert lun.completions > 3 * MIB // 128
    lun.run(Load("rw", 12 * KIB, iodepth=32, numjobs=4, size=SIZE), verify=True)


@pytest.mark.parametrize("rw", ["write", "randwrite"])
def test_one_pass_writes_every_block_once_with_noise(lun, image, rw):
    blocks = 1000
    lun.run(Load(rw, 4 * KIB, iodepth=8, size=blocks * 4 * KIB))
    assert lun.completions == blocks
    written = blocks_of(image, 4 * KIB)
    assert all(len(set(block)) > 200 for block in written[:blocks])
    assert not any(b"".join(written[blocks:]))


def test_mixed_writes_have_a_cursor_of_their_own(lun, image):
    lun.run(Load("rw", 4 * KIB, size=SIZE))
    written = [any(block) for block in blocks_of(image, 4 * KIB)]
    assert written == sorted(written, reverse=True)
    assert 0.4 < sum(written) / len(written) < 0.6


def test_a_load_fails_on_a_bad_status(lun):
    with pytest.raises(LabError, match="status 0x02, sense 5/21/00"):
        lun.run(Load("read", 64 * KIB, iodepth=4, size=2 * SIZE))


def test_verification_notices_a_changed_byte(lun, image):
    with ThreadPoolExecutor() as threads, open(image, "r+b", buffering=0) as file:
        load = threads.submit(lun.run, Load("read", 4 * KIB, size=SIZE), 60, verify=True)
        wait_for("the first pass", lambda: lun.completions > SIZE // (4 * KIB))
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, 9000)[0] ^ 1]), 9000)
        with pytest.raises(LabError, match="read at byte 8192: not the data of write 1"):
            load.result()


def test_a_batch_is_answered_after_one_wake(rig, lun):
    rig.pause()
    commands = [lun.submit(scsi.TEST_UNIT_READY, wake=False) for _ in range(10)]
    lun.wake()
    rig.resume()
    assert all(command.wait().good for command in commands)


def test_a_restart_answers_what_a_killed_daemon_left(rig, lun):
    rig.pause()
    command = lun.submit(scsi.TEST_UNIT_READY)
    rig.kill()
    with pytest.raises(LabError, match="closed the device"):
        command.wait()
    rig.start()
    assert command.wait().status == scsi.BUSY
    lun.wait_ready()


def test_a_refused_lun_raises(rig):
    with pytest.raises(OSError, match="could not find handler"):
        rig.add_lun("absent/volume", SIZE)
