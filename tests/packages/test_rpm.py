"""The RPMs' files serve a LUN. The guest is Debian, so they are unpacked and not installed."""

import json

from lab import paths
from lab.gateway import LIO_MODULES
from lab.guest import Guest
from lab.machine import wait_for


def test_unpacked_files_serve_a_lun(lab):
    root = lab.scratch / "root-of-rpms"
    lab.shell("""
        mkdir "$1"; cd "$1"
        for rpm in "$2"/lungate-[a-z]*.rpm; do rpm2cpio "$rpm" | cpio --quiet -id; done
    """, root, paths.PACKAGES)
    with Guest(lab) as guest:
        guest.run(["modprobe", "--all", *LIO_MODULES])
        guest.shell("""
            cp -r "$1"/usr /
            mount -t configfs configfs /sys/kernel/config
            mkdir /run/dbus; dbus-daemon --system --fork
        """, root)
        guest.spawn(["tcmu-runner", "--handler-path", "/usr/lib64/tcmu-runner"])
        wait_for("the handler", lambda: "org.kernel.TCMUService1" in guest.run(
            ["busctl", "list", "--acquired"]).stdout)
        address = guest.addresses["iscsi"]
        export = json.loads(guest.run([
            "/usr/bin/lungate", "create", "db", "--size=8M", "--volume=file/var/tmp/db.img",
            f"--gateway={address}", "--allow=iqn.2008-11.org.linux-kvm", "--json"
        ]).stdout)["export"]
        said = lab.run(["qemu-io", "-f", "raw", "-c", "write -P 90 0 4k", "-c", "read -P 90 0 4k",
                        f"iscsi://{address}/{export['iqn']}/0"]).stdout
        assert "failed" not in said
        assert guest.run(["head", "-c", "4096", "/var/tmp/db.img"]).stdout == "Z" * 4096
