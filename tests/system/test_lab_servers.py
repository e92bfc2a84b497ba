"""The lab keeps its own promises, and its servers can be made to fail."""

import os
import select
import subprocess
import sys

import pytest

from disks import MIB
from lab import paths
from lab.ceph import CephCluster
from lab.gluster import GlusterCluster
from lab.machine import TIMEOUT, LabError
from lab.namespace import REFUSING, SERVER, SILENT


@pytest.fixture(scope="module")
def gluster(lab):
    with GlusterCluster(lab) as cluster:
        yield cluster


def test_second_lab_dies_with_its_killed_owner(gluster, tmp_path):
    script = """if True:
        from lab.gluster import GlusterCluster, Lab
        with Lab() as lab, GlusterCluster(lab) as cluster:
            print(lab.run(["readlink", "/proc/self/ns/pid"]).stdout, end="", flush=True)
            input()
    """
    environment = {"PYTHONPATH": paths.SOURCE / "scripts", "LUNGATE_SCRATCH": tmp_path}
    with subprocess.Popen([sys.executable, "-Bc", script], env=os.environ | environment, text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        namespace = owner.stdout.readline().strip("pid:[]\n")
        table = subprocess.check_output(["ps", "-eo", "pidns=,pid=,comm="], text=True)
        members = {name[0]: os.pidfd_open(int(pid))
                   for ns, pid, *name in map(str.split, table.splitlines())
                   if ns == namespace and name[0] in ("cat", "glusterd")}
        owner.kill()

    assert set(members) == {"cat", "glusterd"}
    for name, pidfd in members.items():
        assert select.select([pidfd], [], [], TIMEOUT)[0], f"{name} is still running"
    assert gluster.create_volume("survivor", "plain").brick_pid(0)


@pytest.mark.parametrize("address, error", [(REFUSING, ConnectionRefusedError),
                                            (SILENT, TimeoutError)])
def test_addresses_that_are_down(lab, gluster, address, error):
    with lab.socket() as working, lab.socket() as broken:
        working.connect((SERVER, 24007))
        broken.settimeout(0.2)
        with pytest.raises(error):
            broken.connect((address, 24007))


def test_killed_brick_falls_behind_and_heals(lab, gluster):
    volume = gluster.create_volume("healing", "arbiter")
    volume.create_file("disk", MIB)
    volume.kill_brick(0)
    lab.run(["dd", "if=/dev/urandom", f"of={volume.mount() / 'disk'}", "bs=1M", "count=1",
             "conv=notrunc,fsync"])
    compare = ["cmp", *(brick / "disk" for brick in volume.data_bricks)]
    assert lab.run(compare, check=False).returncode == 1

    volume.start_bricks()
    volume.wait_for_heal()
    lab.run(compare)
    assert not os.path.exists("/var/lib/glusterd/vols/healing")


def test_small_bricks_fill_up(lab, gluster):
    volume = gluster.create_volume("small", "plain", brick_size=32 * MIB)
    with pytest.raises(LabError, match="No space left"):
        lab.run(["dd", "if=/dev/zero", f"of={volume.mount() / 'disk'}", "bs=1M", "count=64",
                 "oflag=sync"])


def test_ceph_serves_its_client_after_an_osd_restart(lab):
    with CephCluster(lab) as ceph:
        ceph.create_image("disk", 8 * MIB)
        image = ceph.qemu_address("disk")
        lab.run(["qemu-io", "-f", "raw", "-c", "write -P 7 0 8M", image])
        ceph.restart_osd(0)
        lab.run(["qemu-io", "-f", "raw", "-c", "read -P 7 0 8M", image])
        with pytest.raises(LabError, match="access denied"):
            ceph.ceph("--id", ceph.client_id, "auth", "ls")
