"""What Gluster and its other users can do to an image that is served: lock, move or replace it."""

import errno
import fcntl
import os
import sys

import pytest
from cases import Writer, X, Y, Z
from gluster_volumes import NAME, SIZE, assert_fenced
from marks import exhaustive

from lab import scsi
from lab.load import MIB
from lab.machine import wait_for
from lab.volume_tool import PROGRAM

FORCED = {"locks.mandatory-locking": "forced"}
# What the stock handler's fencing needs, and what it then sets on each image.
STOCK_OPTIONS = {**FORCED, "features.enforce-mandatory-lock": "on"}
STOCK_FENCE = "trusted.glusterfs.enforce-mandatory-lock"

SHARD = 4 * MIB
SHARDS = 32

DOCTOR = """
import sys
from pathlib import Path
from fleet import A, Fleet, Machine
from lungate.doctor import diagnose
from lungate.node import Node

fleet = Fleet(Path(sys.argv[1]))
fleet.create(gateways=[A])
Machine.volume = lambda machine, command, operands: Node.volume(machine, command, sys.argv[2:])
for finding in diagnose(fleet.site(A)):
    if finding.severity == "error":
        print(finding.problem)
"""


def lock_failure(file, length=0, start=0):
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, length, start)
    except OSError as error:
        return error.errno
    return None


@exhaustive
def test_a_served_image_keeps_out_a_program_that_locks_one_byte(new_image, gateways, lab):
    image = new_image()
    image.share(gateways(1))
    with lab.path(image.mounted).open("r+b") as file:
        assert lock_failure(file, 1, 100) == errno.EAGAIN


@pytest.mark.parametrize("kind", ["replica3", pytest.param("arbiter", marks=exhaustive),
                                  pytest.param("sharded", marks=exhaustive)])
def test_io_flows_when_locks_become_mandatory(new_image, gateways, lab, tool, kind):
    image = new_image(kind)
    a, b = image.share(gateways(2))
    a.write(0, X)
    image.volume.set_all(FORCED)
    a.write(8, Y, queue=True)
    assert b.read(0, 16, queue=True) == X + Y
    b.write(0, Z, queue=True)
    assert a.read(0, 16, queue=True) == Z + Y
    tool.refusal("in-use", "delete", image.address)
    with lab.path(image.mounted).open("r+b") as file:
        assert lock_failure(file) == errno.EAGAIN
    tool("grow", image.address, "--size", 2 * SIZE)
    assert image.stored(3 * SIZE) == (Z + Y).ljust(2 * SIZE, b"\0")


@exhaustive
def test_a_takeover_under_mandatory_locks_fails_no_read(new_image, gateways):
    a, b, c = new_image(options=FORCED).share(gateways(3))
    for new_owner in b, c, a:
        new_owner.take_over()
        while new_owner.status()["role"] != "owner":
            reads = [path.lun.submit(scsi.read(lba, 8), data_in=4096)
                     for path in (a, b, c) for lba in range(0, 1024, 16)]
            assert all(read.wait().good for read in reads)
    assert [path.gateway.logged("not ready") for path in (a, b, c)] == [0, 0, 0]


@exhaustive
@pytest.mark.parametrize("kind", ["replica3", "sharded"])
def test_volumes_are_made_and_copied_under_mandatory_locks(new_image, lab, tool, kind):
    image = new_image(kind, FORCED)
    lab.path(image.mounted).write_bytes(X * 1024)
    tool("create", image.volume.address("full"), "--size", SIZE, "--preallocate")
    tool("copy", image.address, image.volume.address("copy"))
    assert lab.path(image.mounted.with_name("copy")).read_bytes() == X * 1024


@exhaustive
@pytest.mark.parametrize("kind", ["replica3", "arbiter"])
def test_mandatory_locks_keep_the_fence_and_healing(new_image, gateways, tool, kind):
    image = new_image(kind, STOCK_OPTIONS)
    tool.follow_advice(image.address)
    a, b = image.share(gateways(2))
    with Writer(a).running() as writer:
        image.volume.restart_brick(0)
        image.volume.wait_for_heal()
    assert b.read(0, 2048) == writer.model
    assert_fenced(image, a, b)


def test_the_stock_handlers_fence_is_removed_once_nobody_holds_it(new_image, gateways, lab, tool):
    image = new_image(options=STOCK_OPTIONS)
    with lab.path(image.mounted).open("r+b") as file:
        file.write(X)
    lab.run(["setfattr", "-n", STOCK_FENCE, "-v", "set", image.mounted])
    copy = "copy", f"{image.address};readonly", f"file{lab.scratch / 'unmade'}"
    with lab.path(image.mounted).open("r+b") as holder:
        assert lock_failure(holder) is None
        tool.refusal("in-use", "delete", image.address)
    assert "setfattr -x" in tool.refusal("unsupported", *copy)

    image.volume.set("features.enforce-mandatory-lock", "off")
    lab.shell(tool.refusal("unsupported", "delete", image.address).partition("run: ")[2])
    a, b = image.share(gateways(2))
    a.write(8, Y)
    assert b.read(0, 16) == X + Y
    tool.refusal("in-use", "delete", image.address)


def test_no_gateway_goes_on_with_a_replaced_image(new_image, gateways, lab):
    image = new_image()
    a, b = image.share(gateways(2))
    a.write(0, X)
    assert b.read(0, 8) == X
    lab.shell('cp --preserve=xattr "$1" "$1.new"; mv "$1.new" "$1"', image.mounted)
    wait_for("the owner to notice", lambda: a.gateway.logged("not ready"))
    a.write(0, Y, queue=True)
    assert b.read(0, 8, queue=True) == image.stored(len(Y)) == Y


@pytest.mark.parametrize("removing", [False, pytest.param(True, marks=exhaustive)])
def test_shards_that_have_moved_are_found(new_image, gateways, removing):
    image = new_image("sharded", {"features.shard-block-size": "4MB"}, SHARDS * SHARD)
    volume = image.volume
    if removing:
        volume.add_brick_set()
        volume.rebalance()
    (path,) = image.share(gateways(1))
    starts = [number * SHARD // 512 for number in range(SHARDS)]
    for start in starts:
        path.write(start, X)
    volume.add_brick_set()
    # The client has begun anew. This teaches it where shards belong, before that changes.
    assert path.read(starts[1], 8, queue=True) == X
    volume.rebalance()
    if removing:
        kept = volume.brick_set_of(NAME)
        volume.remove_bricks([brick for brick in volume.bricks if brick not in kept][:3], "start")
    assert [start for start in starts if path.read(start, 8, queue=True) != X] == []


def doctors_errors(lab, image):
    """What `doctor` says on the fleet of tests/cli, with this image for its one volume."""
    folder = lab.scratch / f"doctor-{image.volume.name}"
    folder.mkdir()
    return lab.run([sys.executable, "-B", "-c", DOCTOR, folder, image.address], env={
        "PYTHONPATH": ":".join(sys.path), "PATH": f"{PROGRAM.parent}:{os.environ['PATH']}",
    }).stdout.splitlines()


@exhaustive
def test_a_served_sharded_image_is_reported_wherever_its_first_shard_is(new_image, gateways, tool):
    image = new_image("sharded")
    volume = image.volume
    volume.add_brick_set()
    volume.rebalance()
    kept = volume.brick_set_of(NAME)
    volume.remove_bricks([brick for brick in volume.bricks if brick not in kept], "start")
    tool("check", image.address)
    image.share(gateways(1))
    (problem,) = image.problems("unsafe")
    assert "may hold shards of" in problem and NAME in problem


@pytest.mark.parametrize("kind", ["plain", pytest.param("replica3", marks=exhaustive),
                                  pytest.param("sharded", marks=exhaustive)])
def test_removing_an_images_bricks_as_the_manual_says(new_image, gateways, lab, tool, kind):
    image = new_image(kind, {"features.shard-block-size": "4MB"})
    volume = image.volume
    a, b = paths = image.share(gateways(2))
    last = SIZE // 512 - 8
    a.write(0, X)
    a.write(last, Y)
    leaving = volume.brick_set_of(NAME)
    volume.add_brick_set()
    assert any("remove-brick" in problem for problem in image.problems("advice"))
    a.write(0, X, queue=True)

    volume.remove_bricks(leaving, "start")
    assert volume.brick_set_of(NAME) == leaving
    tool.refusal("unsafe", "check", image.address)
    (problem,) = image.problems("unsafe")
    assert "remove-brick" in problem
    assert problem in doctors_errors(lab, image)

    volume.remove_bricks(leaving, "stop")
    for path in b, a:
        path.gateway.rig.stop()
    volume.remove_bricks(leaving, "start")
    tool("check", image.address)
    volume.remove_bricks(leaving, "commit")
    for path in paths:
        path.gateway.rig.start()
    for path in paths:
        assert path.read(0, 8, queue=True) + path.read(last, 8, queue=True) == X + Y
    b.write(0, Z, queue=True)
    assert a.read(0, 8, queue=True) == Z
