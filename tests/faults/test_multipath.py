"""Faults under fio on /dev/mapper: two gateway guests, open-iscsi and multipathd."""

import signal
import time

import pytest
from cases import FENCED, X, Y, quorum_lost, restart_servers_in_turn
from marks import exhaustive
from site_under_load import SIZE, Site

from lab.bus import CALL
from lab.machine import TIMEOUT, wait_for
from lab.multipath import BACKSTORE
from lab.stores import GlusterStore

TRACING = "/sys/kernel/tracing"


@pytest.fixture(scope="module", params=[
    pytest.param(kind, marks=[] if kind == "gluster" else [exhaustive]) for kind in FENCED])
def store(request, stores):
    return stores[request.param]


@pytest.fixture(scope="module")
def name(new_volume, store):
    return new_volume(store, SIZE)


@pytest.fixture(scope="module")
def site(lab, store, name):
    with Site(lab, store.address(name)) as site:
        yield site


@exhaustive
def test_the_owners_daemon_is_killed_at_depth_32(site):
    with site.under_load(paced=False) as owner:
        owner.gateway.process.send_signal(signal.SIGSTOP)
        wait_for("a full queue", lambda: site.hosts[0].in_flight() >= 32)
        owner.gateway.kill_daemon()
        owner.gateway.start_daemon()
        site.wait_for_progress()


@pytest.mark.parametrize("network", ["storage", pytest.param("iscsi", marks=exhaustive)])
def test_the_owner_is_cut_off(site, network):
    with site.under_load() as owner:
        owner.guest.unplug(network)
        try:
            site.wait_for_successor(owner)
        finally:
            owner.guest.plug()


@exhaustive
def test_the_owner_loses_power(site):
    with site.under_load() as owner:
        owner.power_off()
        try:
            site.wait_for_successor(owner)
        finally:
            owner.power_on()


@exhaustive
def test_the_owner_is_paused_for_a_minute(site):
    with site.under_load() as owner:
        owner.guest.pause()
        end = time.monotonic() + 60
        try:
            site.wait_for_successor(owner)
            time.sleep(max(0, end - time.monotonic()))
        finally:
            owner.guest.resume()


@exhaustive
def test_the_owners_daemon_hangs(site):
    with site.under_load() as owner:
        daemon = owner.gateway.process
        daemon.send_signal(signal.SIGSTOP)
        # The watchdog ends it, and systemd would start it again.
        assert daemon.wait(TIMEOUT) == -signal.SIGKILL
        owner.gateway.start_daemon()
        site.wait_for_progress()


@exhaustive
def test_a_write_stuck_in_the_owners_socket_never_lands(site):
    (host,) = site.hosts

    def write(data):
        host.guest.run(["dd", f"of={host.device}", "bs=4096", "iflag=fullblock", "oflag=direct"],
                       input=data.decode())

    def read(device):
        return host.guest.run(["dd", f"if={device}", "bs=4096", "count=1", "iflag=direct"]).stdout

    write(bytes(4096))
    owner = site.settled_owner()
    owner.guest.shell("""
        mountpoint -q "$1" || mount -t tracefs tracefs "$1"
        echo 1 >"$1/events/target/target_sequencer_start/enable"
    """, TRACING)
    owner.guest.pause()
    try:
        # The host gives the path up and sends X elsewhere. Its first copy waits for the owner.
        write(X)
        write(Y)
    finally:
        owner.guest.resume()
    assert site.settled_owner() is not owner
    assert "WRITE_10" in owner.guest.run(["cat", f"{TRACING}/trace"]).stdout, "X never arrived"
    assert [read(disk.path) for disk in host.disks.values()] == [Y.decode()] * 2


@exhaustive
def test_servers_restart_in_turn_and_heal(site, store):
    with site.under_load():
        for _ in restart_servers_in_turn(store):
            site.wait_for_progress()


@exhaustive
def test_quorum_is_lost_for_a_minute(site, store, name):
    site.hosts[0].override({"no_path_retry": "queue"})
    with site.under_load():
        with quorum_lost(store):
            time.sleep(60)
        site.wait_for_progress()
        if isinstance(store, GlusterStore):
            store.volume.wait_for_heal()
    site.hosts[0].override({})
    assert len({image.read_bytes() for image in store.replicas(name)}) == 1


def test_rescans_leave_ownership_alone(site):
    (host,) = site.hosts
    owner = site.settled_owner()
    before = site.takeovers()
    host.guest.run(["iscsiadm", "--mode", "session", "--rescan"])
    for disk in host.disks.values():
        host.guest.shell('sg_inq "$1"; sg_rtpg "$1"; blkid --probe "$1" || (($? == 2))', disk.path)
    host.guest.run(["multipath", "-r"])
    assert site.settled_owner() is owner and site.takeovers() == before


def test_only_root_may_move_a_lun(site):
    owner = site.settled_owner()
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", *CALL]
    assert '"owner"' in owner.guest.run([*nobody, "Status"]).stdout
    for call in (["Release", "s", BACKSTORE.name], ["Resume", "s", BACKSTORE.name],
                 ["Takeover", "sb", BACKSTORE.name, "1"]):
        assert "Access denied" in owner.guest.run([*nobody, *call], check=False).stderr
    assert owner.status()["role"] == "owner" and not owner.status()["drained"]


@exhaustive
def test_growth_under_load_reaches_every_path(site, store, name, tool):
    (host,) = site.hosts

    def size(device):
        return int(host.guest.run(["blockdev", "--getsize64", device]).stdout)

    with site.under_load() as owner:
        tool("grow", store.address(name), "--size", 2 * SIZE)
        owner.gateway.targetcli(BACKSTORE.path, "set", "attribute", f"dev_size={2 * SIZE}")
        for gateway in site.gateways:
            gateway.wait(size=2 * SIZE)
        host.guest.run(["iscsiadm", "--mode", "session", "--rescan"])
        wait_for("the paths to grow",
                 lambda: all(size(disk.path) == 2 * SIZE for disk in host.disks.values()))
        host.guest.run(["multipathd", "resize", "map", host.device.rpartition("/")[2]])
        assert size(host.device) == 2 * SIZE
        host.guest.run(["dd", "if=/dev/zero", f"of={host.device}", "bs=4096", "count=1",
                        f"seek={2 * SIZE // 4096 - 1}", "oflag=direct"])
