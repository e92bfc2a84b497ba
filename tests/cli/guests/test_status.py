"""`status`, `doctor` and `metrics` on a real LIO that no longer matches the files.

Each export suffers one kind of damage, so that one run of each command judges them all.
"""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from lab.gluster import GlusterCluster
from lab.machine import wait_for
from lab.managed import ManagedGateway, make_installation
from lab.namespace import SERVER

HOST, STRANGER = "iqn.2027-01.com.example:host1", "iqn.2027-01.com.example:host2"
PREFIX = "iqn.2027-01.org.lungate"
FOLDER = "/etc/lungate/exports.d"

# By export: the state of its path through the second gateway, and words of its problem.
SHARED = {
    "volume": ("mismatched", "file/mnt/other.img"),
    "serial": ("mismatched", "serial"),
    "size": ("mismatched", "size"),
    "blocksize": ("mismatched", "block size"),
    "target": ("unexported", "create target"),
    "mapping": ("unexported", "add LUN 0"),
    "portal": ("unexported", "add portal"),
    "disabled": ("unexported", "enable to 1"),
    "acl": ("ready", f"allow {HOST}"),
    "extraacl": ("ready", f"remove host {STRANGER}"),
    "extraportal": ("ready", "remove portal"),
    "extragroup": ("ready", "enable to 0"),
    "extratarget": ("ready", f"{PREFIX}:by-hand"),
}
# By export, which the second gateway serves alone: the backstore that has its image too.
ALONE = {"fileio": "fileio/old-fileio", "block": "block/old-block", "glfs": "user/old-glfs",
         "fuse": "fileio/old-fuse"}


def write_export(name, gateways, volume):
    text = (f"version: 1\niqn: {PREFIX}:{name}\ngateways:\n"
            + "".join(f"- address: {gateway.address}\n  tag: {tag}\n"
                      for tag, gateway in enumerate(gateways, 1))
            + f"luns:\n- number: 0\n  volume: {volume}\n  size: 2M\n  block_size: 512\n"
            f"  serial: {uuid.uuid4()}\nhosts:\n- {HOST}\n")
    return f"cat >{FOLDER}/{name}.yaml <<END\n{text}END\n"


@pytest.fixture(scope="module")
def gateways(lab):
    """Both have every file. The second has applied other files, or was changed by hand."""
    installation = make_installation(lab)
    a, b = (ManagedGateway(lab, installation, ("lungate", "glfs")) for _ in range(2))
    with ExitStack() as stack:
        stack.callback(a.power_off)
        stack.callback(b.power_off)
        with ThreadPoolExecutor() as pool:
            booting = [pool.submit(gateway.start) for gateway in (a, b)]
            volume = stack.enter_context(GlusterCluster(lab)).create_volume("vol")
            for name in "glfs", "fuse":
                volume.create_file(f"{name}.img", 2 << 20)
            for boot in booting:
                boot.result()

        files = "".join([
            f"umask 077; mkdir -p {FOLDER}; cd /mnt\n"
            "truncate -s 2M shared.img other.img fileio.img block.img unrelated.img\n",
            *(write_export(name, [a, b], "file/mnt/shared.img;readonly")
              for name in ("sound", *SHARED)),
            *(write_export(name, [b], f"file/mnt/{name}.img") for name in ("fileio", "block")),
            *(write_export(name, [b], volume.address(f"{name}.img")) for name in ("glfs", "fuse"))])
        for gateway in a, b:
            gateway.guest.run(["sh", "-e"], input=files)
        b.guest.shell("""
            cp -a "$1" /run/right; cd "$1"
            sed -i s/shared.img/other.img/ volume.yaml
            sed -i 's/serial: .*/serial: abc/' serial.yaml
            sed -i 's/size: 2M/size: 1M/' size.yaml
            sed -i 's/block_size: 512/block_size: 4096/' blocksize.yaml
        """, FOLDER)
        for applying in [each.guest.spawn(["lungate", "apply", "--local"]) for each in (a, b)]:
            assert applying.wait(600) == 0
        # As if a command had switched the volume, and been killed before it applied that here.
        b.guest.shell("""
            cp -a /run/right/. "$1"; cd "$1"; cp -a volume.yaml .volume.published
            lungate-volume require file/mnt/shared.img --changes= \\
                --serial="$(sed -n 's/ *serial: //p' volume.yaml)"
        """, FOLDER)
        damage(b, a, volume)
        wait_for("the Gluster LUNs", lambda: all(
            lun["state"] == "ready" for lun in b.ask("metrics")["luns"].values()))
        yield a, b


def damage(gateway, other, volume):
    def own(name):
        return f"/iscsi/{PREFIX}:{name}/tpg2"

    loop = gateway.guest.shell("""
        modprobe --all loop fuse
        mkdir /mnt/fuse; glusterfs --volfile-server "$1" --volfile-id vol /mnt/fuse
        ln /mnt/fileio.img /mnt/link.img
        mkdir -p "$2"; ln -s /lib/systemd/system/rbd-target-api.service "$2"
        losetup --find --show /mnt/block.img
    """, SERVER, "/etc/systemd/system/multi-user.target.wants").stdout.strip()
    gateway.gateway.script(
        f"/iscsi delete {PREFIX}:target",
        f"{own('mapping')}/luns delete 0",
        f"{own('portal')}/portals delete {gateway.address} 3260",
        f"{own('disabled')} disable",
        f"{own('acl')}/acls delete {HOST}",
        f"{own('extraacl')}/acls create {STRANGER}",
        f"{own('extraportal')}/portals create {gateway.address} 3261",
        f"/iscsi/{PREFIX}:extragroup/tpg1/portals delete {other.address} 3260",
        f"/iscsi/{PREFIX}:extragroup/tpg1 enable",
        f"/iscsi create {PREFIX}:by-hand",
        f"/iscsi/{PREFIX}:by-hand/tpg1/luns create /backstores/user:lungate/extratarget.0",
        "/backstores/fileio create old-fileio /mnt/link.img",
        "/backstores/fileio create old-fuse /mnt/fuse/fuse.img",
        "/backstores/fileio create unrelated /mnt/unrelated.img",
        f"/backstores/block create old-block {loop}",
        "/backstores/user:glfs create old-glfs 2M "
        + volume.stock_address("glfs.img").partition("/")[2])


@pytest.fixture(scope="module")
def status(gateways):
    return gateways[0].ask("status")


def export_of(status, name):
    return next(export for export in status["exports"] if export["name"] == name)


def test_a_sound_export_is_ok(status):
    assert export_of(status, "sound")["health"] == "ok"


@pytest.mark.parametrize("name", SHARED)
def test_one_gateway_differs(gateways, status, name):
    a, b = gateways
    export, (state, words) = export_of(status, name), SHARED[name]
    assert export["health"] == "degraded"
    assert {address: path["state"] for address, path in export["luns"][0]["paths"].items()} == {
        a.address: "ready", b.address: state}
    assert any(words in problem and b.address in problem for problem in export["problems"])


@pytest.mark.parametrize("name", ALONE)
def test_another_backstore_has_the_image(status, name):
    export = export_of(status, name)
    assert export["health"] == "degraded"
    (problem,) = export["problems"]
    assert ALONE[name] in problem


def test_an_old_manager_is_enabled(gateways, status):
    assert status["errors"] == [f"{gateways[1].address}: rbd-target-api is enabled"]


def test_doctor_has_a_fix_for_each(gateways):
    errors = [finding for finding in gateways[0].ask("doctor")["findings"]
              if finding["severity"] == "error" and finding["fix"]]
    for words in *(words for _, words in SHARED.values()), *ALONE.values(), "rbd-target-api":
        assert any(words in finding["problem"] for finding in errors), words


def test_metrics_agree(gateways):
    lines = gateways[1].lungate("metrics").stdout.splitlines()
    for name, (state, _) in SHARED.items():
        assert (f'lungate_lun_ready{{export="{name}",backstore="{name}.0"}} '
                f'{int(state == "ready")}') in lines
    for name in "sound", *SHARED, *ALONE:
        assert f'lungate_export_healthy{{export="{name}"}} {int(name == "sound")}' in lines
    assert "lungate_gateway_healthy 0" in lines


def test_apply_mends_what_is_lungates(gateways):
    a, b = gateways
    b.lungate("apply --local")
    wait_for("only the other backstores and targets to be left", lambda: {
        export["name"] for export in a.ask("status")["exports"] if export["health"] != "ok"
    } == {"extratarget", *ALONE})
