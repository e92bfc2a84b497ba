"""From one command to a multipath disk, which then grows and outlives a gateway's maintenance."""

import subprocess

import steps

from lab.machine import wait_for


def test_create_attach_resize_and_drain(rig):
    a, b, host = rig.a, rig.b, rig.host.guest
    export = steps.create(rig, "db1", f"--allow {rig.host.initiator.name} --chap mutual")
    (lun,) = export["luns"]
    (device,) = steps.attach(rig, "db1")
    assert device.endswith(lun["wwid"])
    table = host.run(["dmsetup", "table", "--target", "multipath"]).stdout
    assert len(table.splitlines()) == 1 and "queue_if_no_path" in table
    owner, standby = (a, b) if lun["preferred"] == a.address else (b, a)
    steps.wait_for_priorities(rig, owner, standby)

    host.shell('mkfs.ext4 -q "$1"; mount "$1" /mnt', device)
    with steps.writing(rig, "/mnt") as flows:
        b.lungate("resize db1 --size 128M")
        steps.attach(rig, "db1")
        host.run(["resize2fs", device])
        assert int(host.run(["df", "--output=size", "-BM", "/mnt"]).stdout.split()[1][:-1]) > 100
        flows()

        owner.lungate("drain")
        wait_for("the handover", lambda: standby.ask(
            "status")["exports"][0]["luns"][0]["owner"] == standby.address)
        owner.power_off()
        flows()
        assert owner.power_on().returncode == 0
        owner.lungate("drain --end")
        steps.wait_for_priorities(rig, owner, standby)

    metrics = owner.lungate("metrics").stdout
    assert 'lungate_lun_owner{export="db1",backstore="db1.0"} 1\n' in metrics
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
    assert a.ask("delete db1")["error"]["kind"] == "in-use"
    host.run(["umount", "/mnt"])
    steps.detach(rig)
    a.lungate("delete db1 --purge")
    assert not b.guest.shell("find /sys/kernel/config/target -name '*db1*'").stdout
