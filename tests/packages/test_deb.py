"""The .debs on gateways that boot systemd, with no checkout. Each test builds on the last."""

import itertools
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import steps

from lab import paths
from lab.debian import system_root
from lab.guest import Guest
from lab.machine import wait_for
from lab.managed import make_ssh_files
from lab.multipath import MultipathHost
from lab.stores import Stores
from lab.volume_tool import VolumeTool

README_HOST = "iqn.2027-01.com.example:host1"


@pytest.fixture(scope="module")
def rig(lab):
    root = system_root()
    shutil.copytree(paths.PACKAGES, lab.scratch / "build/packages")
    make_ssh_files(lab, lab.scratch / "ssh")
    with Stores(lab, lab, lambda: lab.scratch) as stores, MultipathHost(lab) as host, \
            Guest(lab, cpus=1, root=root) as a, Guest(lab, cpus=1, root=root) as b:
        for guest in a, b:
            assert guest.run(["test", "-e", paths.SOURCE], check=False).returncode
            guest.shell("""
                cp "$1"/ssh/* /etc/ssh; systemctl restart ssh
                ip route add default dev iscsi
            """, lab.scratch)
        yield SimpleNamespace(a=a, b=b, host=host, stores=stores)
        for guest in a, b:
            (guest.folder / "journal.log").write_text(guest.run(["journalctl"]).stdout)


def quick_start():
    """The README's commands for installing, creating, and printing the host's script."""
    text = (paths.SOURCE / "README.md").read_text().replace("\\\n", "")
    return [line.removeprefix("sudo ").partition("|")[0]
            for line in re.findall(r"^sudo (?:apt|lungate) .*", text, re.MULTILINE)][:3]


def as_root(guest, line):
    return guest.run(["sh", "-c", f'cd "$0"; {line}', guest.scratch], input="y\n", timeout=900,
                     env={"DEBIAN_FRONTEND": "noninteractive"}).stdout


def on_both(rig, line):
    with ThreadPoolExecutor() as threads:
        return list(threads.map(lambda guest: as_root(guest, line), (rig.a, rig.b)))


def mount(rig, script, folder):
    (device,) = rig.host.guest.run(["sh"], input=script, timeout=600).stdout.split()
    rig.host.guest.shell('mkfs.ext4 -q "$1"; mount --mkdir "$1" "$2"', device, folder)


def daemon(guest):
    return int(guest.run(["systemctl", "show", "--value", "-pMainPID", "tcmu-runner"]).stdout)


def test_the_quick_start_exports_a_lun_from_a_daemon_on_tcmalloc(rig):
    install, create, host_config = quick_start()
    on_both(rig, install)
    as_root(rig.a, create.replace(README_HOST, rig.host.initiator.name))
    mount(rig, as_root(rig.a, host_config), "/mnt")
    assert "LD_PRELOAD=libtcmalloc" in as_root(rig.a, f"cat /proc/{daemon(rig.a)}/environ")
    assert "libtcmalloc" in as_root(rig.a, f"cat /proc/{daemon(rig.a)}/maps")
    as_root(rig.a, "lungate doctor")


def test_it_survives_a_killed_daemon_and_a_reboot(rig):
    with steps.writing(rig, "/mnt") as flows:
        as_root(rig.a, f"kill -KILL {daemon(rig.a)}")
        flows()
        rig.a.reboot()


def test_services_stop_in_any_order(rig):
    def unkillable():
        return re.findall("^D.*", as_root(rig.a, "ps -eo stat,pid,comm,wchan"), re.MULTILINE)

    units = "tcmu-runner", "rtslib-fb-targetctl", "dbus.socket dbus lungate-apply.timer"
    with steps.writing(rig, "/mnt") as flows:
        for order in itertools.permutations(units):
            for unit in order:
                as_root(rig.a, f"timeout 80 systemctl stop {unit}")
            wait_for("no process to be stuck in the kernel", lambda: not unkillable(), 30)
            assert not as_root(rig.a, "find /sys/kernel/config/target -name 'db1*'")
            as_root(rig.a, "systemctl reset-failed; "
                    "systemctl start dbus tcmu-runner rtslib-fb-targetctl")
            flows()


def test_an_upgrade_and_a_stopped_daemon_under_multipath_io(lab, rig):
    store = rig.stores["gluster"]
    store.create("shared", 64 << 20)
    VolumeTool(lab).follow_advice(store.address("shared"))
    addresses = [guest.addresses["iscsi"] for guest in (rig.a, rig.b)]
    as_root(rig.a, f"lungate create shared --volume {store.address('shared')} --allow "
            f"{rig.host.initiator.name} --gateway {addresses[0]} --gateway {addresses[1]}")
    mount(rig, as_root(rig.a, "lungate host-config shared"), "/run/shared")

    def owner():
        return json.loads(as_root(rig.b, "lungate status shared --json || :"))[
            "exports"][0]["luns"][0]["owner"]

    with steps.writing(rig, "/run/shared") as flows:
        daemons = daemon(rig.a), daemon(rig.b)
        for said in on_both(rig, "dpkg --install build/packages/*.deb"):
            assert "lungate drain" in said
        assert (daemon(rig.a), daemon(rig.b)) == daemons
        flows()
        wait_for("the preferred gateway to own it", lambda: owner() == addresses[1])
        as_root(rig.b, "systemctl stop tcmu-runner")
        flows()
        as_root(rig.b, "systemctl start tcmu-runner")
        wait_for("the LUN to come back", lambda: owner() == addresses[1])
        flows()
        as_root(rig.b, "lungate apply --local")
        as_root(rig.b, "lungate drain && systemctl restart tcmu-runner && lungate drain --end")


def test_purging_the_packages_keeps_exports_volumes_and_io(rig):
    with steps.writing(rig, "/mnt"):
        as_root(rig.a, "apt-get -y purge 'lungate-*'")
    as_root(rig.a, "test ! -e /usr/bin/lungate && ls /etc/lungate/exports.d/db1.yaml "
            "/var/lib/lungate/db1.img")
