"""With durability=flush, a sync fails during a handover. The hosts must hear of it."""

import os
import time
from contextlib import contextmanager

import pytest
from cases import BLOCK, X, Y, serve_through
from marks import on

from lab import scsi
from lab.gluster import GlusterVolume
from lab.load import MIB
from lab.machine import wait_for
from lab.stores import FileStore

SIZE = 64 * MIB
# By then ext4 has used up the part of the disk that has space set aside.
UNBACKED = 48 * MIB
REPORT_TIME = 30


class ThinDisk:
    """ext4 on a sparse image in a small pool. With the pool full, only writeback fails."""

    def __init__(self, lab, pool, folder):
        self._lab = lab
        self._image = lab.path(pool / "disk")
        self._filler = pool / "filler"
        # The file system's own blocks and its journal get their space now, or it would abort.
        lab.shell("""
            mount --mkdir -t tmpfs -o size=128M pool "$1"
            truncate --size=256M "$1/disk"
            mkfs.ext4 -q -b4096 -I512 -J size=4 \
                -E nodiscard,lazy_itable_init=0,lazy_journal_init=0 "$1/disk"
            fallocate --length=24M "$1/disk"
            fallocate --offset=120M --length=16M "$1/disk"
            mount --mkdir -o loop "$1/disk" "$2"
            """, pool, folder)

    def count(self, block):
        """How often the disk itself holds this, whatever the file system's cache has."""
        return self._image.read_bytes().count(block)

    @contextmanager
    def exhausted(self):
        self._lab.run(["dd", "if=/dev/zero", f"of={self._filler}", "bs=64k"], check=False)
        try:
            yield
        finally:
            self._lab.run(["rm", self._filler])


@pytest.fixture
def thin_volume(lab, stores, kind, tmp_path):
    """A volume's disk, its address, and the file that holds it."""
    pool = lab.scratch / f"{tmp_path.name}.pool"
    if kind == "file":
        folder = lab.scratch / tmp_path.name
        disk = ThinDisk(lab, pool, folder)
        store = FileStore(lab, folder)
        store.create("image", SIZE)
        return disk, store.address("image"), folder / "image"
    volume = GlusterVolume(stores.gluster, tmp_path.name, "plain")
    (brick,) = volume.bricks
    disk = ThinDisk(lab, pool, brick.parent)
    stores.gluster.gluster("volume", "create", volume.name, f"{stores.gluster.host}:{brick}",
                           "force")
    stores.gluster.volumes.append(volume)
    # The check's own write would fail, and end the brick.
    volume.set("storage.health-check-interval", "0")
    volume.start_bricks()
    volume.create_file("image", SIZE)
    return disk, volume.address("image"), brick / "image"


def flush(path):
    return path.send(scsi.synchronize_cache(), queue=True)


def owner_record(lab, file):
    text = os.getxattr(lab.path(file), "user.lungate.owner").decode()
    return dict(line.split("=", 1) for line in text.splitlines())


@pytest.fixture
def loss(lab, gateways, thin_volume):
    """The second gateway has taken over from one that lost writes. Gives both, and the record."""
    disk, address, file = thin_volume
    a, b = serve_through(gateways(2), f"{address};durability=flush", SIZE)
    for offset in range(0, UNBACKED, MIB):
        a.write(offset // 512, X * 256)
    flush(a).check()
    assert owner_record(lab, file)["version"] == "1"
    with disk.exhausted():
        for offset in range(UNBACKED, UNBACKED + 4 * MIB, MIB):
            a.write(offset // 512, Y * 256)
        b.take_over()
        b.wait(state="ready", role="owner")
    assert disk.count(X) >= UNBACKED // BLOCK
    assert disk.count(Y) < 4 * MIB // BLOCK, "nothing was lost"
    return a, b, lambda: owner_record(lab, file)


@on(["file", "gluster"], ci=["file"])
def test_the_next_owner_fails_flushes_for_longer_than_a_host_repeats_them(loss):
    _, b, record = loss
    # The time counts from the first flush, however late that comes.
    time.sleep(3)
    start = time.monotonic()
    assert flush(b).key == scsi.MEDIUM_ERROR
    assert (record()["version"], record()["lost"]) == ("2", "1")
    b.write(0, X)
    wait_for("a flush to succeed", lambda: flush(b).good, REPORT_TIME + 10)
    assert time.monotonic() - start >= REPORT_TIME
    wait_for("a record that older gateways can read", lambda: record()["version"] == "1", 10)
    assert "lost" not in record()


@on(["file", "gluster"])
def test_a_loss_outlasts_its_owner(loss):
    a, b, record = loss
    b.gateway.rig.kill()
    a.write(0, X, queue=True)
    assert flush(a).key == scsi.MEDIUM_ERROR
    assert record()["lost"] == "1"
