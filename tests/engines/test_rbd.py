"""What only Ceph has: namespaces, cephx, settings in metadata, and other clients of the lock."""

import errno
import shlex
import signal
import subprocess
from contextlib import contextmanager
from datetime import date, timedelta

import pytest

from driver import KIB, MIB, Disk, assert_same, failure, noise
from lab import scsi
from lab.machine import wait_for
from lab.ring import RingRig

pytestmark = pytest.mark.only("rbd")


@pytest.fixture
def ceph(store):
    return store.cluster


def apply_remedies(ceph, findings):
    for finding in findings:
        for command in finding["remedy"]:
            program, *arguments = shlex.split(command)
            assert program == "rbd"
            ceph.rbd(*arguments)


def test_a_client_confined_to_a_namespace(lab, ceph, create, unmade, serve, open_handle, tool):
    outside, inside = create(), unmade()
    keyring = lab.scratch / "a tenant's keyring"
    ceph.rbd("namespace", "create", "rbd/tenant")
    ceph.add_client("tenant", "profile rbd pool=rbd namespace=tenant", keyring)
    options = f";id=tenant;conf={ceph.conf};keyring={lab.scratch}/a%20tenant%27s%20keyring"
    inside.address = f"rbd/rbd/tenant/{outside.name}{options}"

    tool("create", inside.address, "--size", inside.size)
    serve(inside).write(0, b"inside")
    assert ceph.rbd("ls", "rbd/tenant").split() == [outside.name]
    assert open_handle(inside).read(0, 6) == b"inside"
    assert serve(outside).read(0, 6) == bytes(6)
    assert "client.tenant" in tool.refusal("denied", "info", f"rbd/rbd/{outside.name}{options}")


@pytest.mark.parametrize("level", ["image", "pool"])
def test_a_cache_set_in_metadata_has_no_effect(lab, ceph, create, serve, open_handle, tool, level):
    volume = create()
    subject = f"rbd/{volume.name}" if level == "image" else "rbd"
    # Left alone, the cache writes through until it sees a flush.
    settings = {"rbd_cache": "true", "rbd_cache_policy": "writeback",
                "rbd_cache_writethrough_until_flush": "false", "rbd_cache_max_dirty_age": "600"}
    for setting in settings.items():
        ceph.rbd("config", level, "set", subject, *setting)
    try:
        disk, reader = serve(volume), open_handle(volume)
        for seed in range(3):
            reader.read(0, 64 * KIB)
            disk.write(seed, noise(5000, seed))
            assert_same(reader.read(seed, 5000), noise(5000, seed))
        prefix = ceph.rbd("info", volume.name).split("block_name_prefix:")[1].split()[0]
        disk.write(0, b"stored")
        assert lab.run(["rados", "--conf", ceph.conf, "--pool=rbd", "get", f"{prefix}.{0:016}",
                        "-"]).stdout.startswith("stored")
        disk.close()

        # Nor may what a handle read as the holder outlast its lock.
        reader.lock()
        assert reader.read(0, 6) == b"stored"
        reader.unlock()
        with serve(volume) as disk:
            disk.write(0, b"newest")
        reader.lock()
        assert reader.read(0, 6) == b"newest"

        findings = tool("check", volume.address)["findings"]
        assert ["cache" in finding["problem"] for finding in findings] == [True]
        apply_remedies(ceph, findings)
        assert tool("check", volume.address)["findings"] == []
    finally:
        for name in settings:
            ceph.rbd("config", level, "remove", subject, name)


def test_an_image_with_a_journal(ceph, unmade, serve, open_handle, tool):
    volume = unmade()
    ceph.rbd("create", f"--size={volume.size}B",
             "--image-feature=layering,exclusive-lock,journaling", volume.name)
    with serve(volume) as disk:
        for seed in range(4):
            disk.write(seed * MIB + 1, noise(MIB, seed))
    assert_same(open_handle(volume).read(1, 4 * MIB),
                b"".join(noise(MIB, seed) for seed in range(4)))
    apply_remedies(ceph, tool("check", volume.address)["findings"])
    assert "journaling" not in ceph.rbd("info", volume.name)


def test_check_gives_the_command_that_makes_an_image_fenced(ceph, unmade, serve, tool):
    volume = unmade()
    ceph.rbd("create", "--size=8M", "--image-feature=layering", volume.name)
    with serve(volume) as disk:
        disk.write(5 * MIB, b"x")
        info = tool("info", volume.address)
        assert info["in_use"] and not info["abilities"]["fenced"] and info["allocated"] == 4 * MIB
    tool("check", volume.address)
    report = tool.attempt("check", volume.address, "--several-gateways")
    assert report["error"]["kind"] == "unsafe"
    apply_remedies(ceph, report["findings"])
    tool("check", volume.address, "--several-gateways")


@pytest.mark.parametrize("setting", ["rbd_blocklist_on_break_lock", "rbd_disable_zero_copy_writes"])
def test_metadata_that_spoils_failover_keeps_a_second_gateway_out(ceph, create, tool, setting):
    volume = create()
    ceph.rbd("config", "image", "set", volume.name, setting, "false")
    report = tool.attempt("check", volume.address, "--several-gateways")
    assert report["error"]["kind"] == "unsafe"
    apply_remedies(ceph, report["findings"])
    tool("check", volume.address, "--several-gateways")


@contextmanager
def qemu_with_lock(lab, ceph, volume):
    with lab.popen(["qemu-io", "-f", "raw", ceph.qemu_address(volume.name)], text=True,
                   stdin=subprocess.PIPE, stdout=subprocess.PIPE) as qemu:
        try:
            print("write 0 4k", file=qemu.stdin, flush=True)
            assert "wrote" in qemu.stdout.readline()
            yield qemu
        finally:
            qemu.kill()


def test_the_lock_is_not_taken_from_qemu(lab, ceph, create, tool):
    """An ordinary client would hand it over if asked."""
    volume = create()
    with qemu_with_lock(lab, ceph, volume) as qemu:
        assert tool("info", volume.address)["in_use"]
        tool.refusal("in-use", "delete", volume.address)
        qemu.communicate()


@pytest.fixture
def short_watches(ceph):
    """A client that falls silent stops counting as a watcher in 6 s, and not in 30."""
    ceph.ceph("config", "set", "osd", "osd_client_watch_timeout", 6)
    yield
    ceph.ceph("config", "rm", "osd", "osd_client_watch_timeout")


def await_no_watchers(ceph, volume):
    wait_for("its watch to lapse", lambda: "none" in ceph.rbd("status", volume.name), interval=1)


def test_a_paused_qemu_keeps_its_disk(lab, ceph, create, unmade, tool, short_watches):
    volume, other = create(), create()
    address = volume.address
    tool("snapshot", "create", address, "old")
    blocklist = ceph.ceph("osd", "blocklist", "ls")
    with qemu_with_lock(lab, ceph, volume) as qemu:
        qemu.send_signal(signal.SIGSTOP)
        await_no_watchers(ceph, volume)
        assert tool("info", address)["in_use"] and tool("info", address + ";readonly")["in_use"]
        tool("check", address)
        tool("snapshot", "list", address)
        tool.refusal("mismatch", "compare", address, other.address)
        for words in (["copy", address, unmade().address], ["grow", address, "--size=16M"],
                      ["snapshot", "create", address, "new"], ["delete", address],
                      ["snapshot", "delete", address, "old"]):
            assert "paused" in tool.refusal("in-use", *words)
        with Disk(lab, address, volume.size) as disk:
            assert "in use" in disk.trouble().strerror
        assert ceph.ceph("osd", "blocklist", "ls") == blocklist
        qemu.send_signal(signal.SIGCONT)
        assert "wrote" in qemu.communicate("write 0 4k\n")[0]


def test_a_dead_holder_s_lock_needs_an_operator_unless_it_is_ours(lab, ceph, create, serve, tool,
                                                                  short_watches):
    ours, theirs = create(), create()
    serve(ours).crash()
    with qemu_with_lock(lab, ceph, theirs):
        tool.refusal("in-use", "disown", theirs.address, "--confirm")
    for volume in ours, theirs:
        await_no_watchers(ceph, volume)
    assert not tool("info", ours.address)["in_use"]
    assert "client." in ceph.rbd("lock", "ls", ours.name)
    tool("delete", ours.address)
    tool.refusal("in-use", "delete", theirs.address)
    tool("disown", theirs.address, "--confirm")
    tool("delete", theirs.address)


def test_an_evicted_holder_cannot_write(ceph, create, serve, open_handle):
    volume = create()
    old, new = serve(volume), open_handle(volume)
    old.write(0, b"before")
    new.evict()
    new.lock()
    assert failure(old.write, 0, b"fenced") in (errno.ENOTCONN, errno.ENODEV)
    assert new.read(0, 6) == b"before"
    ends = [line.split()[1] for line in ceph.ceph("osd", "blocklist", "ls").splitlines()]
    assert max(ends) > str(date.today() + timedelta(days=360))


def test_a_clone_made_by_ceph_s_own_tool(store, ceph, create, unmade, serve):
    parent, clone = create(), unmade()
    model = bytearray(noise(parent.size))
    with serve(parent) as disk:
        disk.write(0, model)
    ceph.rbd("snap", "create", f"{parent.name}@base")
    ceph.rbd("snap", "protect", f"{parent.name}@base")
    ceph.rbd("clone", f"{parent.name}@base", clone.name)
    with serve(clone) as disk:
        for offset, length in (1, 1), (MIB - 3, 64 * KIB), (4 * MIB - 512, 4 * MIB + 512):
            disk.discard(offset, length)
            model[offset:offset + length] = bytes(length)
    assert_same(store.replicas(clone.name)[0].read_bytes(), model)


def test_zeroing_allocates_and_only_a_discard_frees(create, serve):
    volume = create(12 * MIB)
    disk = serve(volume)
    disk.write(0, noise(4 * MIB))
    disk.zero(0, 8 * MIB)
    assert disk.data_extents(0, volume.size) == [range(8 * MIB)]
    assert_same(disk.read(0, 8 * MIB), bytes(8 * MIB))
    disk.discard(0, 8 * MIB)
    assert disk.data_extents(0, volume.size) == []


def test_check_reports_a_luks_header(lab, ceph, create, serve, tool):
    volume, passphrase = create(32 * MIB), lab.scratch / "passphrase"
    passphrase.write_text("secret")
    ceph.rbd("encryption", "format", volume.name, "luks1", passphrase)
    (finding,) = tool("check", volume.address)["findings"]
    assert "LUKS" in finding["problem"]
    # What Ceph 18 puts on a clone that has a key of its own.
    serve(volume).write(0, b"RBDL")
    (finding,) = tool.attempt("check", volume.address)["findings"]
    assert finding["severity"] == "unsafe" and "LUKS" in finding["problem"]


def test_a_lun_reports_its_pool_s_medium_and_its_limit_for_zeroing(lab, ceph, create, tool):
    def page(address, code):
        lun = rig.add_lun(f"lungate/{address}", 8 * MIB).wait_ready()
        return lun.command(scsi.inquiry(code), data_in=255).check()

    ceph.ceph("osd", "crush", "rm-device-class", "all")
    ceph.ceph("osd", "crush", "set-device-class", "nvme", "all")
    ceph.ceph("osd", "crush", "rule", "create-replicated", "flash", "default", "osd", "nvme")
    ceph.create_pool("flash")
    ceph.ceph("osd", "pool", "set", "flash", "crush_rule", "flash")
    on_flash = ceph.address("image").replace("rbd/rbd/", "rbd/flash/")
    tool("create", on_flash, "--size=8M")
    with RingRig(lab) as rig:
        assert page(on_flash, 0xB1)[4:6] == b"\0\1"
        assert page(create().address, 0xB1)[4:6] == b"\0\0"
        assert int.from_bytes(page(create().address, 0xB0)[36:44]) == 8 * MIB // 512
