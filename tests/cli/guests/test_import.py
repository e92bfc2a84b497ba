"""A LUN of a stock handler becomes an export, and goes back."""

import uuid

import steps

from lab.machine import wait_for

HANDLERS = ("lungate", "glfs", "rbd")
HOST, LOGIN = "iqn.2027-01.com.example:host1", "host1%123456789012"


def serve_stock(rig, gateways, handler, cfgstring, block_size=512):
    """Every gateway's portal group on each, and one of them enabled."""
    iqn, serial = f"iqn.2016-12.org.example:{uuid.uuid4()}", str(uuid.uuid4())
    name = f"old{serial[:4]}"
    for own in gateways:
        commands = [f"/backstores/user:{handler} create {name} 64M {cfgstring} wwn={serial} "
                    f"control=hw_block_size={block_size}",
                    "set global auto_enable_tpgt=false", f"/iscsi create {iqn}"]
        for tag, gateway in enumerate(gateways, 1):
            group = f"/iscsi/{iqn}/tpg{tag}"
            commands += [f"/iscsi/{iqn} create {tag}"] if tag > 1 else []
            commands += [f"{group}/luns create /backstores/user:{handler}/{name}",
                         f"{group}/portals create {gateway.address}"]
            if gateway is own:
                for host in HOST, rig.host.initiator.name:
                    commands += [f"{group}/acls create {host}",
                                 f"{group}/acls/{host} set auth userid=host1 password=123456789012"]
                commands += [f"{group} set attribute authentication=1", f"{group} enable"]
        own.gateway.script(*commands, "saveconfig")
    return iqn


def qemu_io(rig, gateway, iqn, command):
    user, secret = LOGIN.split("%")
    result = rig.lab.run([
        "qemu-io", "--object", f"secret,id=chap,data={secret}", "-c", command, "--image-opts",
        f"driver=iscsi,transport=tcp,portal={gateway.address},target={iqn},lun=0,"
        f"initiator-name={HOST},user={user},password-secret=chap"], check=False)
    return not result.returncode and "failed" not in result.stdout


def wwid(rig, gateway, iqn):
    """As udev on the host works it out."""
    return rig.host.guest.shell("""
        node() { iscsiadm --mode node --targetname "$target" --portal "$portal" "$@" >&2; }
        target=$1 portal=$2
        node --op new
        node --op update --name node.session.auth.authmethod --value CHAP \\
            --name node.session.auth.username --value host1 \\
            --name node.session.auth.password --value 123456789012
        node --login
        until /lib/udev/scsi_id -gu /dev/disk/by-path/*"$target"-lun-0; do sleep 1; done
    """, iqn, gateway.address).stdout.strip()


def test_gluster_on_two_gateways(rig):
    a, b, store = rig.a, rig.b, rig.stores["gluster"]
    store.create("old.img", 64 << 20)
    iqn = serve_stock(rig, [a, b], "glfs", store.volume.stock_address("old.img").split("/", 1)[1])
    assert qemu_io(rig, a, iqn, "write -P 0x5a 1M 1M")
    before = wwid(rig, b, iqn)
    assert list(a.ask("import")["targets"]) == [iqn]
    refusal = a.ask(f"import old --target {iqn}")["error"]
    assert refusal["kind"] == "in-use" and b.address in refusal["message"]
    steps.detach(rig)

    assert a.ask(f"import old --target {iqn}")["export"]["luns"][0]["wwid"] == before
    steps.wait_until_well(a, "old")
    assert "glfs/" not in b.guest.shell("cat /sys/class/uio/*/name "
                                        "/etc/rtslib-fb-target/saveconfig.json").stdout
    assert wwid(rig, b, iqn) == before
    steps.detach(rig)
    assert qemu_io(rig, a, iqn, "read -P 0x5a 1M 1M") and qemu_io(rig, b, iqn, "read -P 0x5a 1M 1M")
    assert qemu_io(rig, a, iqn, "write -P 0x33 4M 64k")

    a.lungate("import old --rollback")
    for gateway in a, b:
        assert "glfs/" in gateway.guest.shell("cat /sys/class/uio/*/name").stdout
        assert qemu_io(rig, gateway, iqn, "read -P 0x33 4M 64k")
        gateway.gateway.targetcli("clearconfig", "confirm=true")


def test_gluster_block_after_its_unit_has_emptied_lio(rig):
    """gluster-block-target clears LIO as it stops, and starts from the saved file alone."""
    a, b, store = rig.a, rig.b, rig.stores["gluster"]
    store.create("block.img", 64 << 20)
    iqn = serve_stock(rig, [a, b], "glfs", store.volume.stock_address("block.img").split("/", 1)[1],
                      block_size=2048)
    assert qemu_io(rig, a, iqn, "write -P 0x5a 1M 1M")
    for gateway in a, b:
        gateway.guest.shell("cp /etc/rtslib-fb-target/saveconfig.json /root/old.json; "
                            "targetctl clear")

    export = a.ask(f"import block --target {iqn} --file /root/old.json")["export"]
    assert export["luns"][0]["block_size"] == 2048
    wait_for("the data", lambda: qemu_io(rig, b, iqn, "read -P 0x5a 1M 1M"))
    assert qemu_io(rig, a, iqn, "write -P 0x33 2k 2k")

    a.lungate("import block --rollback")
    for gateway in a, b:
        gateway.guest.run(["targetctl", "restore"])
        assert qemu_io(rig, gateway, iqn, "read -P 0x33 2k 2k")
        gateway.gateway.targetcli("clearconfig", "confirm=true")


def test_a_sharded_file_needs_consent(rig):
    a, store = rig.a, rig.stores["gluster-sharded"]
    store.create("old.img", 64 << 20)
    iqn = serve_stock(rig, [a, rig.b], "glfs",
                      store.volume.stock_address("old.img").split("/", 1)[1])
    refusal = a.ask(f"import sharded --target {iqn}")["error"]
    assert refusal["kind"] == "unsafe" and "lungate-volume copy" in refusal["message"]
    a.lungate(f"import sharded --target {iqn} --yes")
    steps.wait_until_well(a, "sharded")
    assert qemu_io(rig, a, iqn, "write -P 0x5a 1M 1M")
    old, new = store.address("old.img"), rig.stores["gluster"].address("whole.img")
    reply = a.ask(f"set sharded --volume '{old};readonly'")
    assert reply["ok"], reply
    assert not any("has not released" in text for text in reply["warnings"])
    a.guest.run(["lungate-volume", "copy", f"{old};readonly", new])
    a.lungate(f"set sharded --volume {new}")
    wait_for("the copy's data", lambda: qemu_io(rig, rig.b, iqn, "read -P 0x5a 1M 1M"))
    a.lungate("delete sharded --purge")


def test_rbd_from_a_saved_file_and_its_snapshots(rig):
    a, store = rig.a, rig.stores["rbd"]
    store.create("old", 64 << 20)
    iqn = serve_stock(rig, [a], "rbd", store.cluster.stock_address("old").split("/", 1)[1])
    assert qemu_io(rig, a, iqn, "write -P 0x5a 1M 1M")
    a.lungate(f"import image --target {iqn} --file /etc/rtslib-fb-target/saveconfig.json")
    wait_for("the data", lambda: qemu_io(rig, a, iqn, "read -P 0x5a 1M 1M"))
    a.lungate("snapshot create image monday")
    assert [entry["name"] for entry in a.ask("snapshot list image")["snapshots"]] == ["monday"]
    a.lungate("snapshot delete image monday")
    a.lungate("resize image --size 128M")
    assert "have changed" in a.ask("import image --rollback")["error"]["message"]
    a.lungate("delete image --purge")
