"""Daemons and kernels that lack something."""

import os
from pathlib import Path

import pytest

from lab import scsi
from lab.load import KIB, MIB, Load
from lab.ring import RingRig


def test_an_old_daemon_is_refused_with_a_message(lab):
    with RingRig(lab, shims=["old_daemon"]) as rig:
        assert "Lungate needs 1.5.4 or later" in rig.log()
        with pytest.raises(OSError):
            rig.add_lun("lungate/file/nowhere", MIB)


@pytest.mark.parametrize("shims, rings", [([], 1), (["no_uring"], 0)])
def test_the_file_engine_works_with_and_without_io_uring(lab, stores, name, shims, rings):
    stores["file"].create(name, 4 * MIB)
    with RingRig(lab, shims=shims) as rig:
        lun = rig.add_lun(f"lungate/{stores['file'].address(name)};cache=off", 4 * MIB).wait_ready()
        lun.run(Load("randrw", 4 * KIB, 32, 4, size=MIB), verify=True)
        lun.command(scsi.write_same(8, 8), bytes(512)).check()
        assert lun.read(8, 8) == bytes(4096)
        targets = [os.path.realpath(fd) for fd in Path(f"/proc/{rig.pid}/fd").iterdir()]
        assert sum("io_uring" in target for target in targets) == rings
