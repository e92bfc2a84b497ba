"""The device server as sg3_utils, multipath, file systems and QEMU see it through LIO."""

import json
import random
import re

import pytest
from disks import DATA_PROTECT, MIB, unit_status

INVALID_OPCODE = 9
ILLEGAL_REQUEST = 5
COPY_ABORTED = 10


@pytest.fixture(params=["file", *(pytest.param(kind, marks=pytest.mark.exhaustive)
                                  for kind in ("gluster", "rbd"))])
def store(request, stores):
    return stores[request.param]


def allocated(lab, image):
    extents = json.loads(lab.run(["qemu-img", "map", "--output=json", "-f", "raw", image]).stdout)
    return [(extent["start"], extent["length"]) for extent in extents if extent["data"]]


def test_every_opcode_is_answered_and_every_page_parses(guest, gateway, stores, serve, initiator,
                                                        name):
    stores["file"].create(name, MIB)
    lun = serve(name, MIB, stores["file"].address(name))
    disk = initiator.login(lun.target)
    device = disk.generic_path
    assert unit_status(disk) == 0

    pages = guest.run(["sg_vpd", "--all", "--long", device])
    assert "Logical block provisioning" in pages.stdout and not pages.stderr
    for command in (["sg_inq", "--descriptors"], ["sg_inq", "--id"], ["sg_modes", "--all"],
                    ["sg_opcodes", "--rctd"], ["sg_readcap", "--long"], ["sg_get_lba_status"],
                    ["sg_copy_results", "--params"]):
        assert not guest.run([*command, device]).stderr
    guest.run(["modprobe", "dm-multipath"])
    guest.start_udev()
    guest.shell("udevadm trigger --subsystem-match=block; udevadm settle")
    multipath = guest.run(["multipath", "-d", "-v3", disk.path], check=False)
    report = multipath.stdout + multipath.stderr
    lines = re.findall(rf"{disk.path.removeprefix('/dev/')}: .*", report)
    assert any("uid = 36001405" in line for line in lines), report
    assert not [line for line in lines
                if re.search("fail|error|invalid", line) and "(setting: " not in line]

    def reservations_are_listed():
        return "Persistent reserve out" in guest.run(["sg_opcodes", device]).stdout

    assert reservations_are_listed()
    guest.run(["sg_persist", "--read-keys", device])
    gateway.targetcli(lun.backstore.path, "set", "attribute", "emulate_pr=0")
    assert not reservations_are_listed()
    refusal = guest.run(["sg_persist", "--read-keys", device], check=False)
    assert refusal.returncode == INVALID_OPCODE

    # The lengths are the kernel's, by group. A timeout would show as a transport error.
    lengths = 6, 10, 10, 12, 16, 12, 10, 10
    cdbs = "".join(f"{opcode:02x}{' 00' * (lengths[opcode >> 5] - 1)}\n" for opcode in range(256))
    answers = guest.run(["xargs", "-L1", "sg_raw", "--cmdset=1", "--timeout=2", device],
                        input=cdbs, check=False, timeout=600).stderr
    assert len(re.findall("SCSI Status: (Good|Check Condition)", answers)) == 256, answers
    initiator.logout_all()
    gateway.targetcli(lun.backstore.folder, "delete", name)


def test_trimming_frees_space_and_leaves_zeros(lab, guest, store, serve, initiator, name):
    store.create(name, 64 * MIB)
    lun = serve(name, 64 * MIB, store.address(name), control="hw_max_sectors=2048")
    disk, folder = initiator.login(lun.target).path, f"/run/{name}"

    def space():
        return sum(length for _, length in allocated(lab, lun.target.url))

    guest.shell("""
        mkfs.ext4 -q -b 4096 -O ^has_journal "$1"; mount --mkdir "$1" "$2"
        head -c 32M <(yes) >"$2/data"; sync -f "$2"
    """, disk, folder)
    full = space()
    guest.shell('rm "$1/data"; sync -f "$1"; fstrim "$1"; umount "$1"', folder)
    assert space() <= full - 24 * MIB
    for replica in store.replicas(name):
        assert b"y\n" * 256 not in replica.read_bytes()
    guest.run(["blkdiscard", "--force", disk])
    assert space() == 0
    guest.run(["cmp", f"--bytes={64 * MIB}", disk, "/dev/zero"])


def test_qemu_maps_and_offloads_a_copy(lab, gateway, store, serve, name):
    urls = []
    for each in name, f"{name}-copy":
        store.create(each, 32 * MIB)
        urls.append(serve(each, 32 * MIB, store.address(each)).target.url)
    source = lab.scratch / f"{name}.source"
    source.write_bytes(bytes(8 * MIB) + random.Random(3).randbytes(8 * MIB) + bytes(16 * MIB))
    lab.run(["qemu-img", "convert", "-n", "--target-is-zero", "-f", "raw", "-O", "raw", source,
             urls[0]])
    assert allocated(lab, urls[0]) == [(8 * MIB, 8 * MIB)]

    # QEMU falls back to reads and writes without a word, so look at what it did.
    trace = lab.run(["qemu-img", "--trace", "iscsi_xcopy", "convert", "-C", "-n", "-f", "raw",
                     "-O", "raw", *urls]).stderr
    copies = re.findall(r"bytes (\d+) ret (-?\d+)", trace)
    assert sum(int(size) for size, result in copies if result == "0") == 8 * MIB, trace
    for replica in store.replicas(f"{name}-copy"):
        lab.run(["cmp", source, replica])


def test_lio_mappings_bind_commands_that_it_does_not_check(lab, guest, gateway, stores, initiator,
                                                           serve, name):
    store, data = stores["file"], random.Random(4).randbytes(MIB)
    luns = []
    for each in name, f"{name}-other":
        store.create(each, MIB)
        luns.append(serve(each, MIB, store.address(each)))
    group = f"/iscsi/{luns[0].target.iqn}/tpg1"
    gateway.script(f"{group}/acls create {initiator.name}")
    disk, other = (initiator.login(lun.target) for lun in luns)
    source = lab.scratch / f"{name}.source"
    source.write_bytes(data)
    guest.run(["dd", f"if={source}", f"of={disk.path}", "bs=64k", "oflag=direct"])
    mapping = f"/sys/kernel/config/target/iscsi/{luns[0].target.iqn}/tpgt_1/acls/{initiator.name}"

    def status(*command):
        return guest.run(command, check=False).returncode

    zero = ["sg_write_same", "--16", "--ndob", "--lba=0", "--num=8", disk.generic_path]
    copy = ["sg_xcopy", f"if={other.generic_path}", f"of={disk.generic_path}", "count=8",
            "--on_src"]
    assert status(*copy) == COPY_ABORTED
    guest.shell('echo 1 >"$1/lun_0/write_protect"', mapping)
    assert status(*zero) == ILLEGAL_REQUEST
    gateway.script(f"{group} set attribute generate_node_acls=0")
    assert status(*zero) == DATA_PROTECT
    assert status("sg_raw", "--request=512", disk.generic_path,
                  *"2a 00 00 00 00 00 00 00 01 00".split()) == DATA_PROTECT
    assert store.replicas(name)[0].read_bytes() == data

    guest.shell('echo 0 >"$1/lun_0/write_protect"', mapping)
    guest.run(["sg_persist", "--out", "--register", "--param-sark=1", disk.generic_path])
    assert status(*zero) == 0
    assert store.replicas(name)[0].read_bytes() == bytes(4096) + data[4096:]
    guest.run(["sg_persist", "--out", "--reserve", "--param-rk=1", "--prout-type=1",
               disk.generic_path])
    assert status(*zero) == ILLEGAL_REQUEST
