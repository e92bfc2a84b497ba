"""What a host writes is what it reads back, and what every replica holds."""

import random
import time

import pytest

from disks import DATA_PROTECT, MIB, NOT_READY, fio, wait_until_ready
from lab.machine import TIMEOUT


def assert_replicas_match_lun(lab, store, name, lun, count):
    replicas = store.replicas(name)
    assert len(replicas) == count
    # `qemu-img compare` would read one command at a time, which is slow through a guest.
    image = lab.scratch / f"{name}.lun"
    lab.run(["qemu-img", "convert", "-m16", "-W", "-f", "raw", "-O", "raw", lun.target.url, image])
    for replica in replicas:
        lab.run(["cmp", image, replica])


@pytest.mark.parametrize("kind, replicas",
                         [("file", 1), ("gluster", 3), ("gluster-sharded", 3), ("rbd", 1)])
def test_file_system_survives_a_new_login(lab, guest, stores, serve, initiator, name, kind,
                                          replicas):
    # XFS spreads its four allocation groups over this, so a sharded file uses several shards.
    size = 320 * MIB
    store = stores[kind]
    store.create(name, size)
    lun = serve(name, size, store.address(name))
    folder = f"/run/{name}"
    checksums = 'cd "$1"; find . -type f | sort | xargs cksum'

    disk = initiator.login(lun.target).path
    guest.run(["mkfs.xfs", "-q", disk])
    guest.run(["mount", "--mkdir", disk, folder])
    guest.run(fio(f"{folder}/data"))
    guest.run(["cp", "-r", "/usr/share/common-licenses", folder])
    before = guest.shell(checksums, folder).stdout
    guest.run(["umount", folder])
    initiator.logout(lun.target)

    disk = initiator.login(lun.target).path
    guest.run(["mount", disk, folder])
    guest.run(fio(f"{folder}/data", "--verify_only"))
    assert f"{16 * MIB} ./data" in before
    assert guest.shell(checksums, folder).stdout == before
    guest.run(["umount", folder])
    assert_replicas_match_lun(lab, store, name, lun, replicas)


@pytest.mark.parametrize("block_size", [512, 4096])
def test_block_size(guest, store, serve, initiator, name, block_size):
    store.create(name, 16 * MIB)
    lun = serve(name, 16 * MIB, store.address(name), control=f"hw_block_size={block_size}")
    disk = initiator.login(lun.target).path

    geometry = guest.run(["blockdev", "--getss", "--getsize64", disk]).stdout.split()
    assert geometry == [str(block_size), str(16 * MIB)]
    guest.run(fio(disk, f"--bsrange={block_size}-64k"))
    for replica in store.replicas(name):
        guest.run(["cmp", replica, disk])


@pytest.mark.parametrize("block_size", [512, 4096])
def test_qemu_writes_zeroes_and_discards_from_another_machine(lab, store, serve, name, block_size):
    data = bytearray(random.Random(1).randbytes(8 * MIB))
    source = lab.scratch / f"{name}.source"
    source.write_bytes(data)
    store.create(name, len(data))
    lun = serve(name, len(data), store.address(name), control=f"hw_block_size={block_size}")
    url = lun.target.url

    assert "Vendor:LIO-ORG" in lab.run(["iscsi-inq", url]).stdout
    lab.run(["qemu-img", "convert", "-n", "-f", "raw", "-O", "raw", source, url])
    lab.run(["qemu-io", "-f", "raw", "-d", "unmap", "-c", "write -z 512 1M", "-c", "discard 4M 2M",
             "-c", "flush", url])

    data[512:512 + MIB] = bytes(MIB)
    data[4 * MIB:6 * MIB] = bytes(2 * MIB)
    source.write_bytes(data)
    for copy in (url, *store.replicas(name)):
        lab.run(["qemu-img", "compare", "-f", "raw", "-F", "raw", source, copy])


def test_read_only_lun_reads_and_refuses_writes(lab, guest, gateway, store, serve, initiator, name):
    source = lab.scratch / f"{name}.source"
    source.write_bytes(random.Random(2).randbytes(MIB))
    store.create(name, MIB)
    lun = serve(name, MIB, store.address(name))
    lab.run(["qemu-img", "convert", "-n", "-f", "raw", "-O", "raw", source, lun.target.url])
    gateway.targetcli("clearconfig", "confirm=true")

    disk = initiator.login(serve(name, MIB, store.address(name) + ";readonly").target)
    assert guest.run(["blockdev", "--getro", disk.path]).stdout.strip() == "1"
    # Past the kernel's own check, straight to the device.
    write_10 = ["sg_raw", "--send=512", "--infile=/dev/zero", disk.generic_path,
                *"2a 00 00 00 00 00 00 00 01 00".split()]
    unmap = ["sg_unmap", "--force", "--lba=0", "--num=2048", disk.generic_path]
    for command in (write_10, unmap):
        assert guest.run(command, check=False).returncode == DATA_PROTECT
    guest.run(["cmp", source, disk.path])
    for replica in store.replicas(name):
        lab.run(["cmp", source, replica])


def test_a_read_that_outlives_its_command_spoils_no_later_write(lab, guest, gateway, stores, name):
    """The write gets the read's place in the kernel's ring, and waits there for the read."""
    store, data = stores["gluster"], random.Random(3).randbytes(4096)
    source = lab.scratch / f"{name}.source"
    source.write_bytes(data)
    store.create(name, MIB)
    backstore = gateway.create_backstore(name, MIB, store.address(name) + ";cache=0")
    gateway.targetcli(backstore.path, "set", "attribute", "cmd_time_out=4")
    disk = gateway.attach_loopback(backstore)
    wait_until_ready(disk)
    guest.run(["udevadm", "settle"])
    with store.volume.frozen():
        read = guest.run(["sg_raw", "--request=4096", disk.generic_path,
                          *"28 00 00 00 04 00 00 00 08 00".split()], check=False)
        assert read.returncode == NOT_READY
        write = guest.spawn(["sg_raw", "--send=4096", f"--infile={source}", disk.generic_path,
                             *"2a 00 00 00 04 00 00 00 08 00".split()])
        time.sleep(1)
    assert write.wait(TIMEOUT) == 0
    guest.run(["cmp", "--bytes=4096", f"--ignore-initial=0:{MIB // 2}", source, disk.path])
