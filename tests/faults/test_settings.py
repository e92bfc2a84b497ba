"""A gateway's own settings change, cannot be read, or fall behind the volume's, on the ring rig."""

import time
from contextlib import ExitStack, contextmanager

import pytest
from cases import FENCED, UNFENCED, Writer, X, Y
from marks import exhaustive, on

from lab import scsi
from lab.ring import put

KINDS = ["file", *FENCED, *UNFENCED]
# The handler reads its settings every 2 s, and the export record every second.
TWO_READINGS = 4.5


@contextmanager
def unreadable(file):
    """Opening it fails, even for root. It is never missing, which would be a setting."""
    kept, loop = file.with_name("kept"), file.with_name("loop")
    kept.hardlink_to(file)
    loop.symlink_to(file.name)
    loop.replace(file)
    try:
        yield
    finally:
        kept.replace(file)


def note_changes(path, changes):
    """As `lungate apply` does."""
    put(path.lun.configfs / "alias", f"lungate-changes {changes}")


def assert_refuses(path):
    for reply in path.probe(), path.send(scsi.read(8, 8), data_in=4096), path.try_write(8, Y):
        assert reply.key == scsi.NOT_READY


@on(KINDS, ci=["file"])
def test_an_owner_keeps_the_lun_when_its_host_name_changes(share):
    a, b = share()
    with Writer(a).running() as writer:
        a.gateway.set_host_name("renamed")
        b.wait(30, owner="renamed/lun0")
        writer.wait_for_progress()
    status = a.status()
    assert (status["role"], status["generation"], status["last_error"]) == ("owner", 1, "")
    assert b.read(0, 2048) == writer.model


@on(["file", *UNFENCED])
def test_an_owner_that_restarts_under_another_name_resumes_unaided(share):
    a, _ = share()
    a.write(0, X)
    a.gateway.rig.kill()
    a.gateway.set_host_name("renamed")
    a.gateway.rig.start()
    a.wait(60, state="ready", role="owner", owner="renamed/lun0")
    assert a.read(0, 8) == X


def attribute_file(path, attribute):
    other = 3 - path.gateway.tag
    own_group = path.lun.configfs / f"alua/gateway{path.gateway.tag}"
    return {
        "emulate_pr": path.lun.configfs / "attrib/emulate_pr",
        "enable": path.gateway.portal_group(other) / "enable",
        "members": own_group / "members",
        "tg_pt_gp_id": own_group / "tg_pt_gp_id",
    }[attribute]


@pytest.mark.parametrize("kind", ["file"])
@pytest.mark.parametrize("attribute", [
    "emulate_pr",
    *(pytest.param(name, marks=exhaustive) for name in ("enable", "members", "tg_pt_gp_id"))])
def test_an_unreadable_attribute_does_not_become_a_setting(share, attribute):
    def settings(path):
        # This command has the handler read them there and then.
        optimized = path.optimized_groups()
        status = path.status()
        return optimized, [status[key] for key in ("state", "role", "group", "reservations")]

    a, b = paths = share()
    before = list(map(settings, paths))
    with ExitStack() as stack:
        for path in paths:
            stack.enter_context(unreadable(attribute_file(path, attribute)))
        time.sleep(TWO_READINGS)
        assert list(map(settings, paths)) == before
        b.write(0, X)
    assert a.gateway.logged("cannot read its settings") == 1
    assert a.read(0, 8) == X
    a.set_preferred(True)


@pytest.fixture
def require(tool, store, name):
    def require(path, changes, *options):
        tool("require", store.address(name), "--serial", path.status()["serial"],
             "--changes", changes, *options)
    return require


@on(KINDS, ci=["file"])
def test_an_outdated_owner_gives_the_lun_up_until_it_has_caught_up(share, require):
    a, b = share()
    a.write(8, X)
    note_changes(a, "east=1 west=7")
    note_changes(b, "east=2 west=7")
    require(b, "east=2 west=7")
    assert "outdated" in a.wait(15, state="not-ready")["trouble"]
    assert_refuses(a)
    b.wait(15, state="ready", role="owner")
    assert b.read(8, 8) == X
    assert a.gateway.logged("copy of the export is outdated") == 1

    note_changes(a, "east=3 west=7")
    a.wait(15, state="ready", role="standby")
    a.write(8, Y, queue=True)
    assert b.read(8, 8) == Y


@on(["file", "gluster", "rbd"])
def test_a_gateway_that_was_away_does_not_serve_though_it_is_the_last(share, require):
    a, b = share()
    a.write(8, X)
    b.gateway.rig.stop()
    note_changes(a, "east=1")
    require(a, "east=1")
    a.gateway.rig.stop()
    b.gateway.rig.start()
    assert_refuses(b)
    b.take_over(confirmed=True)
    time.sleep(TWO_READINGS)
    assert_refuses(b)
    assert b.status()["takeovers"] == 0 and "outdated" in b.status()["trouble"]
    note_changes(b, "east=1")
    assert b.read(8, 8, queue=True) == X


@on(["file"])
def test_an_unreadable_alias_neither_stops_an_owner_nor_admits_a_standby(share, require):
    a, b = share()
    note_changes(a, "east=2")
    note_changes(b, "east=1")
    with unreadable(a.lun.configfs / "alias"), unreadable(b.lun.configfs / "alias"):
        require(a, "east=2")
        b.wait(15, state="not-ready")
        time.sleep(TWO_READINGS)
        a.write(0, X)
    assert (a.status()["generation"], a.status()["last_error"]) == (1, "")


@on(KINDS)
def test_no_gateway_serves_a_retired_volume(share, require, tool, store, name):
    a, b = paths = share()
    a.write(8, X)
    tool("retire", store.address(name), "--serial", a.status()["serial"])
    assert a.try_write(8, Y).key == scsi.NOT_READY
    b.gateway.rig.stop()
    b.gateway.rig.start()
    for path in paths:
        assert_refuses(path)
        path.take_over(confirmed=True)
    time.sleep(TWO_READINGS)
    for path in paths:
        assert_refuses(path)
        assert "moved to another volume" in path.status()["trouble"]

    note_changes(b, "east=1")
    require(b, "east=1", "--force")
    assert b.read(8, 8, queue=True) == X
    b.write(8, Y, queue=True)
    assert_refuses(a)
