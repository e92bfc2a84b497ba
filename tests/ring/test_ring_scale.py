"""Memory follows the work, not the number or the size of the LUNs."""

from pathlib import Path

from lab import scsi
from lab.load import KIB, MIB, Load


def memory(rig):
    status = Path(f"/proc/{rig.pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) * KIB


def test_a_hundred_thin_luns_of_64_tib_are_cheap(lab, rig):
    before = memory(rig)
    size = 64 << 40
    for number in range(100):
        # On the lab's tmpfs, since ext4 ends at 16 TiB.
        with open(lab.path(f"/run/huge{number}"), "wb") as volume:
            volume.truncate(size)
        rig.add_lun(f"lungate/file/run/huge{number}", size)
    for lun in rig.luns:
        lun.wait_ready().write(size // 512 - 1, b"\1" * 512)
        assert lun.read(size // 512 - 1, 1) == b"\1" * 512
        assert lun.command(scsi.read(size // 512, 1), data_in=512).sense == (5, 0x21, 0)
    assert memory(rig) - before < 100 * MIB


def test_the_caches_together_keep_to_the_default_budget(rig, stores):
    for number in range(3):
        stores["file"].create(f"cached{number}", 200 * MIB)
        lun = rig.add_lun(f"lungate/{stores['file'].address(f'cached{number}')}", 200 * MIB)
        lun.wait_ready().run(Load("read", 64 * KIB, 4, size=200 * MIB))
    assert 200 * MIB < memory(rig) < 300 * MIB
