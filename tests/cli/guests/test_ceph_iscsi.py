"""The commands of docs/migration.md, on real ceph-iscsi. The fixtures are its steps."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from lab import paths
from lab.ceph import CephCluster
from lab.ceph_iscsi import CephIscsiGateway, make_root
from lab.machine import wait_for
from lab.managed import make_installation
from lab.multipath import MultipathHost

# As on the page.
IQN, HOST = "iqn.2003-01.com.example:db1", "iqn.2027-01.com.example:host1"
IMPORT = ("import", "db1", "--target", IQN, "--file", "/root/old.json")
USER, SECRET = "host1-user", "123456789012"


def page(heading, block=0):
    """A block of commands in the section whose heading begins so."""
    text = (paths.SOURCE / "docs/migration.md").read_text()
    section = text.split(f"\n## {heading}")[1].split("\n## ")[0]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)[block]


def together(action, *subjects):
    with ThreadPoolExecutor() as threads:
        return list(threads.map(action, subjects))


def on_gateways(site, script):
    return together(lambda gateway: gateway.guest.shell(script).stdout, site.a, site.b)


def backstores(site):
    found = on_gateways(site, "cat /sys/kernel/config/target/core/*/*/attrib/dev_config || :")
    return [sorted(text.split()) for text in found]


@pytest.fixture(scope="module")
def site(lab):
    """A host has a disk of ceph-iscsi mounted, and steps 1 and 2 are done."""
    root = make_root(lab)
    a, b = CephIscsiGateway(lab, root, "gw1"), CephIscsiGateway(lab, root, "gw2")
    host, cluster = MultipathHost(lab), CephCluster(lab)
    host.initiator.name = HOST
    site = SimpleNamespace(a=a, b=b, host=host.guest, cluster=cluster)
    with ExitStack() as stack:
        together(stack.enter_context, cluster, a.guest, b.guest, host)
        for guest in a.guest, b.guest:
            stack.callback(guest.shell, 'journalctl >"$1"', guest.folder / "journal.log")
        together(lambda gateway: gateway.start(cluster, [a, b]), a, b)
        configure(a, b)
        together(lambda step: step(site), use_the_disk, install_and_save)
        yield site


def configure(a, b):
    """Of two disks, the host's group has the second alone."""
    def add(gateway):
        a.put(f"gateway/{IQN}/{gateway.guest.name}", ip_address=gateway.address, skipchecks="true")

    a.put(f"target/{IQN}")
    add(a)
    for image in "spare", "db1":
        a.put(f"disk/rbd/{image}", mode="create", size="64M")
        a.put(f"targetlun/{IQN}", disk=f"rbd/{image}")
    a.put(f"client/{IQN}/{HOST}")
    a.put(f"clientauth/{IQN}/{HOST}", username=USER, password=SECRET, mutual_username="",
          mutual_password="")
    a.put(f"hostgroup/{IQN}/databases", members=HOST, disks="rbd/db1")
    add(b)
    a.put("disk/rbd/db1", mode="reconfigure", controls=json.dumps({"max_data_area_mb": 16}))
    a.put(f"target/{IQN}", mode="reconfigure", controls=json.dumps({"cmdsn_depth": 64}))


def install_and_save(site):
    archive = make_installation(site.cluster.lab)
    on_gateways(site, f"""
        tar -xf {archive} -C / --keep-directory-symlink --no-overwrite-dir usr
        systemctl enable --now lungate-apply.service
    """)
    site.a.guest.shell(page("2."))


def use_the_disk(site):
    site.host.shell("""
        sed -i '/^defaults/a user_friendly_names yes' /etc/multipath.conf
        multipathd reconfigure
        for portal in "$4" "$5"; do
            node() { iscsiadm --mode node --targetname "$1" --portal "$portal" "${@:2}"; }
            node "$1" --op new
            node "$1" --op update --name node.session.auth.authmethod --value CHAP \\
                --name node.session.auth.username --value "$2" \\
                --name node.session.auth.password --value "$3"
            node "$1" --login
        done
    """, IQN, USER, SECRET, f"{site.a.address}:3260,1", f"{site.b.address}:3260,2")
    site.paths = paths_of_the_disk(site)
    site.host.run(["mkfs.ext4", "-q", "/dev/mapper/mpatha"])
    mount_and_add(site, "1-before")


def paths_of_the_disk(site):
    """The WWID and the LUN number of each, once there are two."""
    def both():
        rows = site.host.run(["multipathd", "show", "paths", "raw", "format", "%m %T %w %i"],
                             check=False).stdout.splitlines()
        ready = [row.split()[2:] for row in rows if row.split()[:2] == ["mpatha", "ready"]]
        return len(ready) == 2 and [(wwid, place.split(":")[-1]) for wwid, place in ready]

    found = wait_for("two paths", both, interval=1)
    site.host.shell("udevadm settle")
    return found


def mount_and_add(site, name):
    """Returns what was there. The new file stays in the host's cache."""
    return site.host.shell("""
        mount --mkdir /dev/mapper/mpatha /srv/db1
        cat /dev/null $(find /srv/db1 -type f | sort)
        echo "$1" >"/srv/db1/$1"
    """, name).stdout.split()


def state(site):
    """All that a dry run might change: files, LIO, the images' metadata and locks, and fences."""
    return on_gateways(site, """
        find /etc /var/lib -type f -printf '%p %T@\\n' | sort
        find /sys/kernel/config/target | sort
    """), [site.cluster.rbd(*command, image) for image in ("db1", "spare")
           for command in (("lock", "ls"), ("image-meta", "list"))
           ], site.cluster.ceph("osd", "blocklist", "ls")


@pytest.fixture(scope="module")
def logged_out(site):
    site.host.shell(page("3."))


@pytest.fixture(scope="module")
def imported(site, logged_out):
    """Returns the import's warnings."""
    on_gateways(site, page("4."))
    warnings = site.a.guest.shell(page("5.")).stderr
    site.host.run(["sh"], input=site.a.guest.shell(page("6.").partition("|")[0]).stdout)
    assert paths_of_the_disk(site) == site.paths
    assert mount_and_add(site, "2-lungate") == ["1-before"]
    return warnings


def test_a_dry_run_under_a_mounted_host_changes_nothing(site):
    assert SECRET not in site.a.guest.run(["cat", "/root/old.json"]).stdout
    before = state(site)
    assert "exclusive lock" in before[1][0]
    result = site.a.guest.run(["sh", "-ec", page("2.", 2)], check=False)
    assert IQN in result.stdout and "rbd/rbd/db1" in result.stdout, result.stderr
    for said in ("a stock handler may still serve the volumes", f"{HOST} is logged in",
                 "rbd-target-api is running", "restart tcmu-runner"):
        assert said in result.stderr
    assert state(site) == before


def test_stopping_the_manager_is_not_enough(site, logged_out):
    on_gateways(site, page("4.").replace("systemctl mask", ": "))
    assert backstores(site) == [[], []], "this is why the hosts log out first"
    refusal = site.a.ask(*IMPORT)["error"]
    assert refusal["kind"] == "in-use" and "rbd-target-api is enabled" in refusal["message"]


def test_each_gateway_serves_as_its_own_client(site, imported):
    assert "max_data_area_mb" in imported and "cmdsn_depth" in imported
    assert backstores(site) == 2 * [[f"lungate/rbd/rbd/{image};ids=gw1+gw2"
                                     for image in ("db1", "spare")]]


def test_neither_a_reboot_nor_a_start_brings_the_manager_back(site, imported):
    before = backstores(site)
    site.b.guest.reboot()
    wait_for("the boot to end", lambda: site.b.guest.run(
        ["systemctl", "is-system-running"], check=False).stdout in ("running\n", "degraded\n"),
        interval=2)
    for said in on_gateways(site, "! systemctl start rbd-target-api 2>&1 && ! pgrep rbd-target"):
        assert "masked" in said
    assert backstores(site) == before
    assert paths_of_the_disk(site) == site.paths


def test_the_rollback_gives_ceph_iscsi_the_new_data(site, imported):
    site.host.shell(page("3."))
    site.a.guest.shell(page("Rolling back"))
    on_gateways(site, page("Rolling back", 1))
    together(CephIscsiGateway.wait_for_api, site.a, site.b)
    site.host.shell("rm /etc/multipath/conf.d/lungate-db1.conf; "
                    'iscsiadm --mode node --targetname "$1" --login', IQN)
    assert paths_of_the_disk(site) == site.paths
    assert mount_and_add(site, "3-after") == ["1-before", "2-lungate"]
    site.host.shell("umount /srv/db1")
    assert all(config.startswith("rbd/") for found in backstores(site) for config in found)
