"""Other backstores and old managers, in folders laid out as the kernel's and systemd's are.

tests/cli/guests/test_status.py has the real LIO.
"""

import os
from dataclasses import replace

import pytest
from lungate import configfs, conflicts, images


@pytest.fixture
def lay_out(tmp_path, monkeypatch):
    monkeypatch.setattr(configfs, "TARGET", str(tmp_path / "target"))
    monkeypatch.setattr(images, "_BLOCK_DEVICES", tmp_path / "block")

    def lay_out(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
    return lay_out


@pytest.fixture
def problems(fleet):
    export = fleet.create().export

    def problems(volume):
        lun = replace(export.luns[0], volume=volume, serial="abc")
        return [each.problem for each in conflicts.find(fleet.folder,
                                                        [replace(export, luns=(lun,))])]
    return problems


@pytest.mark.parametrize("config, volume, is_conflict", [
    ("rbd/pool/db;osd_op_timeout=30", "rbd/pool/db;id=lungate", True),
    ("rbd/pool/db", "rbd/pool/db2", False),
    ("rbd/pool/db", "rbd/pool/tenant/db", False),
    ("rbd/pool/db", "rbd/pool/db;snapshot=monday", False),
    ("glfs/vol@s1/store/a+b", "gluster/vol@s2+s3/store//a%2Bb;cache=0", True),
    ("glfs/vol@s1/a", "gluster/other@s1/a", False),
    ("file//missing/a.img", "file/missing/a.img", True),
    ("lungate/rbd/pool/db", "rbd/pool/db", False)])
def test_a_stock_handlers_image(lay_out, problems, config, volume, is_conflict):
    lay_out({"target/core/user_3/old/attrib/dev_config": config})
    assert problems(volume) == ["the backstore user/old has the image of LUN 0 too"] * is_conflict


def test_another_image_with_the_same_serial(lay_out, problems):
    lay_out({"target/core/user_3/old/attrib/dev_config": "rbd/pool/old",
             "target/core/user_3/old/wwn/vpd_unit_serial": "T10 VPD Unit Serial Number: abc"})
    assert problems("rbd/pool/new") == ["the backstore user/old has the serial of LUN 0 too"]


def test_a_logical_volume_on_a_partition_of_a_mapped_image(lay_out, problems, tmp_path):
    lay_out({"target/core/iblock_0/old/info": "iBlock device: dm-0\n  Major: 253 Minor: 0  CLAIMED",
             "rbd0/rbd0p1/partition": 1,
             "rbd0/device/pool": "pool", "rbd0/device/pool_ns": "", "rbd0/device/name": "db"})
    (tmp_path / "block/253:0/slaves").mkdir(parents=True)
    (tmp_path / "block/253:0/slaves/rbd0p1").symlink_to(tmp_path / "rbd0/rbd0p1")
    assert problems("rbd/pool/db") == ["the backstore block/old has the image of LUN 0 too"]
    assert not problems("rbd/pool/other")


def test_old_managers(lay_out, tmp_path):
    wants = "etc/systemd/system/multi-user.target.wants"
    lay_out({"proc/7/comm": "gluster-blockd", "proc/8/comm": "rbd-target-api",
             f"{wants}/rbd-target-api.service": "", f"{wants}/rbd-target-gw.service": "",
             f"{wants}/gluster-block-target.service": ""})
    (tmp_path / "etc/systemd/system/rbd-target-gw.service").symlink_to(os.devnull)
    assert [each.problem for each in conflicts.old_managers(tmp_path)] == [
        "gluster-blockd is running", "gluster-block-target is enabled",
        "rbd-target-api is running and enabled"]
