"""What targetcli tells its user, and LUNs whose volume or server is not there."""

import pytest

from disks import MIB, NOT_READY, fio, unit_status, wait_until_ready
from lab.machine import wait_for
from lab.namespace import REFUSING, SERVER, SILENT, UNASSIGNED

FOLDER = "/backstores/user:lungate"
SIZE = 16 * MIB
# The kernel cuts the handler's name, a slash and the address at 255 bytes. Only something shorter
# is known to be whole.
LONGEST_ADDRESS = "file/mnt/".ljust(254 - len("lungate/"), "d")


def test_help_explains_addresses(gateway):
    formats = gateway.targetcli(FOLDER, "help", "create").stdout.split("CFGSTRING FORMAT")[1]
    for phrase in ("file/", "gluster/VOLUME@HOST", ";readonly"):
        assert phrase in formats


@pytest.mark.parametrize("address, named", [
    pytest.param("nfs/server/disk.img", "unknown engine 'nfs'", id="unknown engine"),
    pytest.param("gluster/vol/disk.img", "@HOST is missing", id="no host"),
    pytest.param("gluster/@server/disk.img", "VOLUME is missing", id="no volume"),
    pytest.param("gluster/vol@server", "PATH is missing", id="no path"),
    pytest.param("file/mnt/disk.img;raedonly", "option 'raedonly'", id="unknown option"),
    pytest.param(LONGEST_ADDRESS + "d", "address is too long", id="one byte over"),
    pytest.param(LONGEST_ADDRESS + "d" * 50, "address is too long", id="over-long"),
])
def test_bad_address_is_refused_at_create(guest, gateway, name, address, named):
    result = gateway.targetcli(FOLDER, "create", f"name={name}", "size=1M", f"cfgstring={address}",
                               check=False)
    assert result.returncode != 0
    assert "cfgstring invalid" in result.stderr
    assert named in result.stderr
    assert guest.run(["find", "/sys/kernel/config/target/core", "-name", name]).stdout == ""


def test_longest_address_reaches_the_handler_whole(guest, stores, serve, initiator, name):
    stores["file"].create(LONGEST_ADDRESS.rpartition("/")[2], SIZE)
    disk = initiator.login(serve(name, SIZE, LONGEST_ADDRESS).target)
    guest.run(fio(disk.path, "--size=1M"))


def test_saved_configuration_restores_the_same_disk(guest, gateway, store, serve, initiator, name):
    def identity(disk):
        return guest.shell('cat "$1/wwid"; blockdev --getss --getsize64 "$2"',
                           disk.sysfs, disk.path).stdout

    store.create(name, SIZE)
    lun = serve(name, SIZE, store.address(name), control="hw_block_size=4096")
    disk = initiator.login(lun.target)
    before = identity(disk)
    assert before.startswith("naa.6001405")
    guest.run(fio(disk.path))
    initiator.logout(lun.target)

    gateway.targetcli("saveconfig", f"/run/{name}.json")
    gateway.targetcli("clearconfig", "confirm=true")
    gateway.targetcli("restoreconfig", f"/run/{name}.json")

    disk = initiator.login(lun.target)
    assert identity(disk) == before
    guest.run(fio(disk.path, "--verify_only"))


@pytest.mark.parametrize("size_at_first", [None, SIZE // 2], ids=["missing", "too small"])
def test_lun_is_not_ready_until_its_volume_is_right(guest, gateway, store, serve, initiator, name,
                                                    size_at_first):
    if size_at_first:
        store.create(name, size_at_first)
    logged_before = set(gateway.daemon.log().splitlines())
    disk = initiator.login(serve(name, SIZE, store.address(name)).target)

    missing = "no RBD image named" if store.address(name).startswith("rbd/") else "No such file"
    cause = "too small" if size_at_first else missing
    wait_for(f"'{cause}' in the log", lambda: any(
        cause in line for line in set(gateway.daemon.log().splitlines()) - logged_before))
    assert unit_status(disk) == NOT_READY

    store.create(name, SIZE)
    wait_until_ready(disk)
    guest.run(fio(disk.path))


@pytest.mark.parametrize("down", [REFUSING, UNASSIGNED, SILENT],
                         ids=["refusing", "unassigned", "silent"])
def test_lun_opens_while_its_first_volfile_server_is_down(guest, stores, serve, initiator, name,
                                                          down):
    store = stores["gluster"]
    store.create(name, SIZE)
    disk = initiator.login(serve(name, SIZE, store.volume.address(name, [down, SERVER])).target)
    wait_until_ready(disk)
    guest.run(fio(disk.path))
