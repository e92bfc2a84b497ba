"""Each Gluster layout and option is either tested here, or refused by name."""

import json
import os
import re
import time
from pathlib import Path

import pytest
from cases import X, Y
from gluster_volumes import SIZE, assert_fenced
from marks import exhaustive

from lab import paths, scsi
from lab.daemon import sanitizer_runtimes
from lab.volume_tool import PROGRAM

# Other values than the defaults, for the options that block/engines/gluster/supported.c allows.
TUNED = {
    "client.event-threads": "4", "client.keepalive-time": "10", "client.tcp-user-timeout": "20",
    "client.strict-locks": "on", "client.bind-insecure": "on", "network.frame-timeout": "600",
    "network.remote-dio": "enable", "network.tcp-window-size": "1048576",
    "cluster.quorum-type": "fixed", "cluster.quorum-count": "2", "cluster.quorum-reads": "on",
    "cluster.data-self-heal": "on", "cluster.metadata-self-heal": "on",
    "cluster.entry-self-heal": "on", "cluster.data-self-heal-algorithm": "full",
    "cluster.self-heal-window-size": "4", "cluster.background-self-heal-count": "4",
    "cluster.heal-wait-queue-length": "64", "cluster.shd-max-threads": "8",
    "cluster.shd-wait-qlength": "10000", "cluster.choose-local": "off",
    "cluster.read-hash-mode": "3", "cluster.consistent-metadata": "on", "cluster.full-lock": "no",
    "cluster.locking-scheme": "granular", "cluster.post-op-delay-secs": "2",
    "cluster.use-anonymous-inode": "no", "cluster.halo-enabled": "no",
    "cluster.halo-max-latency": "10", "cluster.favorite-child-policy": "none",
    "cluster.ensure-durability": "on", "cluster.lookup-optimize": "off",
    "cluster.readdir-optimize": "on", "cluster.min-free-disk": "5%",
    "cluster.rebal-throttle": "lazy", "cluster.weighted-rebalance": "off",
    "performance.client-io-threads": "on", "performance.io-cache": "on",
    "performance.nl-cache": "on", "performance.read-ahead": "on",
    "performance.readdir-ahead": "on", "features.uss": "on",
    # Those of the bricks.
    "storage.owner-uid": "36", "storage.owner-gid": "36", "storage.reserve": "2",
    "storage.health-check-interval": "60", "storage.build-pgfid": "on", "storage.gfid2path": "off",
    "storage.max-hardlinks": "50", "storage.create-mask": "0770", "features.ctime": "on",
    "storage.force-create-mode": "0600", "storage.batch-fsync-delay-usec": "0",
    "locks.mandatory-locking": "optimal", "features.locks-notify-contention-delay": "10",
    "features.cache-invalidation": "on", "features.trash": "on", "changelog.changelog": "on",
}

UNSUPPORTED_OPTIONS = {
    "cluster.halo-enabled": "yes", "cluster.favorite-child-policy": "mtime",
    "cluster.ensure-durability": "off", "cluster.force-migration": "on",
    "cluster.lookup-unhashed": "off", "cluster.data-change-log": "off",
    "cluster.subvols-per-directory": "1", "rebalance.ensure-durability": "off",
    # Those of the bricks.
    "storage.linux-aio": "on", "features.locks-revocation-secs": "30",
    "features.locks-revocation-max-blocked": "8", "features.worm-file-level": "on",
    "features.leases": "on", "storage.batch-fsync-mode": "none",
}


@exhaustive
@pytest.mark.parametrize("kind, sets",
                         [("replica3", 2), ("arbiter", 2), ("plain", 1), ("plain", 2)])
def test_a_supported_layout_is_fenced(new_image, gateways, tool, kind, sets):
    """The other fault tests cover one replica set. Here it grows while it is served."""
    image = new_image(kind)
    tool.follow_advice(image.address)
    a, b = image.share(gateways(2))
    for _ in range(1, sets):
        image.volume.add_brick_set()
        for path in a, b:
            path.wait(state="ready")
    tool("check", image.address, "--several-gateways")
    assert_fenced(image, a, b)


@exhaustive
def test_a_tuned_volume_is_fenced(new_image, gateways, tool):
    image = new_image(options=TUNED)
    for feature in "quota", "bitrot":
        image.volume.cluster.gluster("volume", feature, image.volume.name, "enable")
    tool.follow_advice(image.address)
    assert tool("check", image.address, "--several-gateways")["findings"] == []
    assert_fenced(image, *image.share(gateways(2)))


@exhaustive
@pytest.mark.parametrize("group", ["gluster-block", "virt", "db-workload"])
def test_glusters_option_groups_are_supported(new_image, gateways, tool, group):
    image = new_image(options={"group": group})
    tool("check", image.address, "--several-gateways")
    a, b = image.share(gateways(2))
    a.write(0, X)
    b.write(8, Y)
    assert a.read(0, 16) == X + Y


@pytest.mark.parametrize("kind, options", [
    ("replica3", UNSUPPORTED_OPTIONS),
    *(pytest.param("plain", {option: "on"}, marks=exhaustive, id=option)
      for option in ["cluster.lock-migration", "storage.linux-io_uring",
                     "features.locks-monkey-unlocking"])])
def test_unsupported_options_are_named_and_their_commands_mend_them(new_image, tool, kind, options):
    image = new_image(kind)
    tool.follow_advice(image.address)
    # Gluster changes some of them only in a stopped volume.
    image.volume.stop()
    image.volume.set_all(options)
    image.volume.start_bricks()
    tool.refusal("unsafe", "check", image.address)
    assert sorted(image.problems("unsafe")) == [
        f"the volume's setting of {option} is not supported" for option in sorted(options)]
    tool.follow_advice(image.address)
    assert tool("check", image.address)["findings"] == []


@exhaustive
def test_unsupported_translators_are_named_by_their_options(new_image, tool):
    options = ["cluster.nufa", "features.cloudsync", "features.sdfs", "features.tag-namespaces",
               "network.compression"]
    image = new_image("plain")
    volume = image.volume
    volume.stop()
    volume.set_all(dict.fromkeys(options, "on"))
    volume.start_bricks()
    assert sorted(image.problems("unsafe")) == [
        f"the volume's setting of {option} is not supported; reset it while the volume is stopped"
        for option in options]
    volume.stop()
    for option in options:
        volume.cluster.gluster("volume", "reset", volume.name, option)
    volume.start_bricks()
    tool("check", image.address)


@pytest.mark.parametrize("kind, words", [
    ("replica2", "replica 2"), pytest.param("replica4", "replica 4", marks=exhaustive)])
def test_an_unsupported_layout_is_named_and_keeps_to_one_gateway(
        new_image, gateways, tool, kind, words):
    image = new_image(kind, {"cluster.quorum-type": "auto"})
    tool.refusal("unsafe", "check", image.address)
    (problem,) = image.problems("unsafe")
    assert problem.startswith(f"{words} volumes are not supported")
    first, second = gateways(2)
    (a,) = image.share([first])
    a.write(0, X)
    b = second.serve(image.address, SIZE)
    assert "lungate-volume check" in b.wait(20, state="needs-operator")["trouble"]
    assert b.try_write(0, Y).sense == scsi.NEEDS_OPERATOR
    assert a.read(0, 8) == X and not a.status()["fenced"]


@exhaustive
def test_a_thin_arbiter_is_named(new_image):
    (problem,) = new_image("thin-arbiter").problems("unsafe")
    assert problem.startswith("thin-arbiter volumes are not supported")


def test_an_owner_gives_up_its_fence_when_the_options_change(new_image, gateways):
    image = new_image()
    a, b = image.share(gateways(2))
    a.write(0, X)
    image.volume.set("cluster.quorum-type", "none")
    assert "cluster.quorum-type auto" in b.wait(20, state="needs-operator")["trouble"]
    a.wait(20, state="ready", fenced=False)
    assert a.gateway.logged("has changed to a set-up that is not supported") == 1
    assert a.read(0, 8, queue=True) == X


def test_a_dispersed_volume_is_never_written_and_can_be_copied_off(new_image, gateways, lab, tool):
    image = new_image("dispersed")
    with lab.path(image.mounted).open("r+b") as file:
        file.write(X)
    for command in (["check", image.address],
                    ["create", image.volume.address("new"), "--size", SIZE]):
        assert "is dispersed" in tool.refusal("unsupported", *command)
    assert os.listdir(lab.path(image.volume.mount())) == [image.mounted.name]

    (gateway,) = gateways(1)
    path = gateway.serve(image.address, SIZE)
    assert "is dispersed" in path.wait(20, state="needs-operator")["trouble"]
    assert path.try_write(0, Y).sense == scsi.NEEDS_OPERATOR
    time.sleep(1)
    assert gateway.logged("is dispersed") == 1

    readonly = f"{image.address};readonly"
    (finding,) = tool("check", readonly)["findings"]
    assert finding["problem"].startswith("dispersed volumes") and not finding["remedy"]
    assert gateway.serve(readonly, SIZE).read(0, 8, queue=True) == X
    copy = lab.scratch / "copied-off"
    tool("copy", readonly, f"file{copy}")
    assert copy.read_bytes() == X.ljust(SIZE, b"\0")


def test_a_volfile_that_libgfapi_stores_late_is_waited_for(new_image, lab):
    """Without it, a sharded file would pass for one that is fenced and syncs each write."""
    image = new_image("sharded")
    preload = [*sanitizer_runtimes(PROGRAM), str(paths.BUILD / "lib/rig/libring_late_volfile.so")]
    result = lab.run([PROGRAM, "info", "--json", image.address],
                     env={"LD_PRELOAD": " ".join(preload)})
    assert not json.loads(result.stdout)["abilities"]["fenced"]


def test_an_old_libgfapi_is_refused(new_image, lab):
    """The installed library, changed to load its translators from a folder named for 9.6."""
    image = new_image("plain")
    libraries = lab.run(["ldd", paths.BUILD / "lib/lungate/engine_gluster.so"]).stdout
    library = Path(re.findall(r"/\S+/libglusterfs\.so\S*", libraries)[0])
    code = library.read_bytes()
    folder = re.findall(rb"(/[\w/-]+/glusterfs/[\d.]+)/xlator", code)[0]
    lab.path("/run/9.6").symlink_to(folder.decode())
    old = lab.scratch / "old-libraries"
    old.mkdir()
    (old / library.name).write_bytes(code.replace(folder, b"/run/9.6".rjust(len(folder), b"/")))
    result = lab.run([PROGRAM, "check", image.address], env={"LD_LIBRARY_PATH": str(old)},
                     check=False)
    assert result.returncode == 9
    assert "libgfapi 10 or later" in result.stderr and "9.6" in result.stderr
