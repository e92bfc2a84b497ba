"""Giving a LUN another volume never leaves hosts with two behind one WWID."""

import itertools
import os
import shutil
from dataclasses import replace

import pytest
from fleet import HOST, A, B, C, Interruption, Machine
from lungate import changes, exportfile, sync
from lungate.errors import LungateError
from test_changes import refused
from test_outdated import edit, interruptions, serving, tool, with_volume


def copy_of(fleet, name="db"):
    shutil.copyfile(fleet.folder / f"{name}.img", fleet.folder / f"{name}-copy.img")
    return fleet.volume(f"{name}-copy")


def write_to(fleet, name):
    with open(fleet.folder / f"{name}.img", "r+b") as image:
        image.write(b"precious")


SWITCHES = {
    "set": lambda fleet, name, volume, **more: fleet.on(A).set(name, volume=volume, **more),
    "publish": lambda fleet, name, volume, **more: (
        edit(fleet, A, with_volume(volume), name) or fleet.on(A).publish(name, **more)),
}


@pytest.fixture(params=SWITCHES)
def switch(fleet, request):
    return lambda volume, name="db", **more: SWITCHES[request.param](fleet, name, volume, **more)


def test_a_switch_stops_the_gateway_that_missed_it(fleet, switch):
    fleet.create()
    fleet.down = {B}
    switch(copy_of(fleet))
    assert (serving(fleet, A), serving(fleet, B)) == (["db-copy"], [])
    assert tool("info", fleet.volume("db"))["export"]["retired"]
    fleet.down = set()
    sync.apply(fleet.site(B))
    assert serving(fleet, B) == ["db-copy"]
    switch(fleet.volume("db"))
    assert serving(fleet, A) == serving(fleet, B) == ["db"]


def test_other_data_is_refused_unless_asked_for(fleet, switch):
    fleet.create()
    empty = copy_of(fleet)
    write_to(fleet, "db")
    fleet.down = {B}
    fleet.on(A).allow("db", [HOST])
    refused("mismatch", "--no-compare", switch, empty)
    assert serving(fleet, A) == serving(fleet, B) == ["db"]
    switch(empty, compare=False)
    assert (serving(fleet, A), serving(fleet, B)) == (["db-copy"], [])


@pytest.mark.parametrize("switch, away", [("set", {B}), *(
    pytest.param(*case, marks=pytest.mark.exhaustive)
    for case in [("set", set()), ("publish", {B}), ("publish", set())])], indirect=["switch"])
def test_an_interrupted_switch_never_leaves_two_volumes(fleet, switch, away):
    def prepare(name):
        fleet.create(name)
        copy_of(fleet, name)
        fleet.down = away

    def act(name):
        return switch(fleet.volume(f"{name}-copy"), name)

    for name in interruptions(fleet, prepare, act):
        for address in A, B:
            sync.apply(fleet.site(address), local=True)
        assert len({*serving(fleet, A, name), *serving(fleet, B, name)}) <= 1
        assert not act(name).errors
        assert serving(fleet, A, name) == [f"{name}-copy"]
        assert serving(fleet, B, name) == ([] if away else [f"{name}-copy"])


def test_publish_undoes_a_switch_that_was_interrupted(fleet):
    fleet.create()
    for step in itertools.count():
        fleet.interrupt_at(step)
        with pytest.raises(Interruption):
            fleet.on(A).set("db", volume=copy_of(fleet))
        if tool("info", fleet.volume("db"))["ownership"]:
            break
    assert serving(fleet, A) == []
    refused("conflict", "publish db", fleet.on(A).set, "db",
            volume=fleet.volume("db") + ";readonly")
    fleet.on(B).publish("db")
    assert serving(fleet, A) == serving(fleet, B) == ["db"]


def test_a_gateway_that_missed_a_switch_cannot_start_another(fleet, switch):
    fleet.create()
    fleet.down = {A, B}
    fleet.on(B).set("db", volume=copy_of(fleet))
    refused("conflict", "--force", fleet.on(A).publish, "db")
    refused("conflict", "--force", switch, copy_of(fleet, "db-copy"), compare=False)
    assert (serving(fleet, A), serving(fleet, B)) == ([], ["db-copy"])


def test_the_same_volume_under_another_name(fleet, switch):
    fleet.create()
    os.link(fleet.folder / "db.img", fleet.folder / "link.img")
    fleet.down = {B}
    assert not switch(fleet.volume("link")).errors
    assert (serving(fleet, A), serving(fleet, B)) == (["link"], [])


def test_a_lun_may_leave_a_file_that_keeps_no_records_but_not_move_to_one(fleet, switch):
    fleet.create(gateways=[A])
    fleet.forgetful = {copy_of(fleet)}
    refused("unsupported", "extended attributes", switch, fleet.volume("db-copy"))
    assert serving(fleet, A) == ["db"]
    fleet.forgetful = {fleet.volume("db")}
    assert not switch(fleet.volume("db-copy")).errors
    assert serving(fleet, A) == ["db-copy"]


def test_a_volume_that_is_gone_is_replaced_only_if_nobody_can_serve_it(fleet, switch):
    fleet.create()
    backup = copy_of(fleet)
    (fleet.folder / "db.img").rename(fleet.folder / "away.img")
    refused("not-found", "--no-compare", switch, backup)
    fleet.down = {B}
    refused("unreachable", f"{B}.*--force", switch, backup, compare=False)
    fleet.down, fleet.failing = set(), {B}
    for _ in range(2):
        assert B in switch(backup, compare=False).errors[0] and serving(fleet, A) == []
    assert not switch(backup, compare=False, force=True).errors
    assert serving(fleet, A) == ["db-copy"]


@pytest.mark.parametrize("was_writable", [True, False])
def test_a_read_only_lun_switches_only_on_every_gateway(fleet, switch, was_writable):
    fleet.create("db" if was_writable else "base")
    if was_writable:
        fleet.on(A).set("db", volume=fleet.volume("db") + ";readonly")
    else:
        fleet.on(A).create("db", fleet.volume("base") + ";readonly", gateways=[A, B])
    copy = copy_of(fleet, "db" if was_writable else "base")
    refused("unsupported", "read-only", switch, copy + ";readonly")
    fleet.down = {B}
    refused("unreachable", "read-only", switch, copy)
    fleet.down, fleet.failing = set(), {B}
    assert switch(copy).errors and serving(fleet, A) == []
    fleet.failing = set()
    assert not switch(copy).errors
    assert serving(fleet, A) == serving(fleet, B) == ["db-copy" if was_writable else "base-copy"]
    if was_writable:
        assert tool("info", fleet.volume("db"))["export"]["retired"]
    else:
        assert serving(fleet, A, "base") == ["base"]


def create_held_by_b(fleet, hosts):
    (lun,) = fleet.create().export.luns
    os.setxattr(fleet.folder / "db.img", "user.lungate.owner", (
        f"version=1\ngeneration=1\nheld=1\nfenced=0\nsummoning=0\nserial={lun.serial}\nmachine=b\n"
        f"name=b/db.0\ngroup=2\npreferred=0\npinned=0\nhosts={hosts}\nsize=0\nheard=0\n").encode())
    return lun


def test_a_host_on_the_gateway_that_is_away_holds_up_a_switch(fleet, switch):
    create_held_by_b(fleet, hosts=2)
    fleet.down = {B}
    refused("in-use", "b/db.0", switch, copy_of(fleet))
    assert serving(fleet, B) == ["db"]


def test_a_lun_turns_read_only_only_once_a_dead_owner_is_replaced(fleet, switch):
    create_held_by_b(fleet, hosts=0)
    fleet.on(A).set("db", preferred=B)
    fleet.down = {B}
    refused("in-use", "lungate takeover db", switch, fleet.volume("db") + ";readonly")
    fleet.down = set()
    # B says that it is the owner, and then leaves the record as it is.
    outcome = switch(fleet.volume("db") + ";readonly")
    assert not outcome.errors and "b/db.0 has not released LUN 0" in outcome.warnings[-1]


def test_a_lun_that_nobody_holds_turns_read_only_without_a_warning(fleet, switch):
    create_held_by_b(fleet, hosts=0)
    tool("disown", fleet.volume("db"), "--confirm")
    assert not switch(fleet.volume("db") + ";readonly").warnings


def test_a_repeated_switch_asks_for_force_where_the_owner_is_silent(fleet, monkeypatch):
    lun = create_held_by_b(fleet, hosts=0)
    tool("retire", lun.volume, f"--serial={lun.serial}", "--record-only",
         f"--changes=switch-{changes.author_token(A)}=1")
    run = Machine.volume

    # The real one waits 15 s before it says so.
    def find_the_owner_silent(machine, command, operands, options=None):
        if command == "retire" and "--record-only" not in options:
            return {"error": {"kind": "in-use", "message": "add --confirm"}}
        return run(machine, command, operands, options)

    monkeypatch.setattr(Machine, "volume", find_the_owner_silent)
    refused("in-use", "^add --force. It stays", fleet.on(A).set, "db", volume=copy_of(fleet))


@pytest.mark.parametrize("free", [0, 4096])
def test_a_full_disk_does_not_strand_a_switch(fleet, fill_disk, free):
    fleet.create()
    fill_disk(A, free)
    assert A in fleet.on(A).set("db", volume=copy_of(fleet)).behind
    assert (serving(fleet, A), serving(fleet, B)) == ([], ["db-copy"])


def test_only_publish_acts_on_an_edited_volume(fleet):
    fleet.down = {C}
    fleet.create(gateways=(A, B, C))
    edit(fleet, A, with_volume(copy_of(fleet)))
    fleet.down = {B}
    assert "publish db" in sync.apply(fleet.site(A)).errors[0]
    sync.apply(fleet.site(C), ask=[A])
    with pytest.raises(LungateError, match="publish db"):
        fleet.on(A).allow("db", [HOST])
    assert [serving(fleet, address) for address in (A, B, C)] == [["db"], ["db"], []]


@pytest.mark.parametrize("applied_since", [False, True])
def test_an_export_of_the_previous_release_switches_as_safely(fleet, applied_since):
    fleet.create()
    for address in A, B:
        for path in fleet.file(address).parent.glob(".*"):
            path.unlink()
    if applied_since:
        sync.apply(fleet.site(A))
        fleet.served[A] = {}
    fleet.down = {B}
    SWITCHES["publish"](fleet, "db", copy_of(fleet))
    assert (serving(fleet, A), serving(fleet, B)) == (["db-copy"], [])


@pytest.fixture
def missed_by_b(fleet):
    """The LUN has moved while B was away, and hosts have written to it since."""
    fleet.create()
    fleet.down = {B}
    fleet.on(A).set("db", volume=copy_of(fleet))
    write_to(fleet, "db-copy")


def test_a_conflict_after_a_switch_is_settled_only_for_the_newer_data(fleet, missed_by_b):
    fleet.down = {A}
    fleet.on(B).allow("db", [HOST])
    fleet.down = set()
    refused("mismatch", "differ", fleet.on(B).publish, "db")
    assert (serving(fleet, A), serving(fleet, B)) == (["db-copy"], [])
    assert not fleet.on(A).publish("db").errors
    assert serving(fleet, A) == serving(fleet, B) == ["db-copy"]


def test_a_reinstalled_gateway_is_no_witness_that_a_switch_failed(fleet, missed_by_b):
    shutil.rmtree(fleet.folder / A)
    fleet.served[A], fleet.down = {}, set()
    sync.apply(fleet.site(B))
    refused("conflict", "newer data", fleet.on(B).publish, "db")
    assert serving(fleet, A) == serving(fleet, B) == []


def test_a_gateway_of_the_first_release_is_not_asked_for_the_record(fleet, missed_by_b):
    shutil.rmtree(fleet.folder / A)
    fleet.served[A], fleet.down, fleet.not_upgraded = {}, set(), {A}
    sync.apply(fleet.site(B))
    fleet.without_storage = {B}
    refused("unreachable", "store", fleet.on(B).publish, "db")


def test_a_refusal_does_not_revive_a_volume_that_it_found_retired(fleet, missed_by_b):
    fleet.down = {A}
    edit(fleet, B, with_volume(copy_of(fleet, "db-copy")))
    refused("mismatch", "stays out of service.*--force", fleet.on(B).publish, "db", force=True)
    assert serving(fleet, B) == [] and tool("info", fleet.volume("db"))["export"]["retired"]
    edit(fleet, B, with_volume(fleet.volume("db")))
    refused("conflict", "newer data", fleet.on(B).publish, "db")
    assert not fleet.on(B).publish("db", force=True).errors
    assert serving(fleet, B) == ["db"]


def test_an_edit_that_raises_the_generation_is_still_an_edit(fleet):
    fleet.create()
    empty = copy_of(fleet)
    write_to(fleet, "db")
    edit(fleet, A, lambda export: replace(with_volume(empty)(export), generation=9))
    assert "publish db" in sync.apply(fleet.site(A)).errors[0]
    refused("mismatch", "--no-compare", fleet.on(A).publish, "db")
    assert serving(fleet, A) == serving(fleet, B) == ["db"]


def test_a_host_that_logs_in_during_the_comparison_keeps_its_lun(fleet, monkeypatch):
    fleet.create(hosts=[HOST])
    run = Machine.volume

    def log_in_while_comparing(machine, command, operands, options=None):
        if command == "compare":
            fleet.logins = {B: [HOST]}
        return run(machine, command, operands, options)

    monkeypatch.setattr(Machine, "volume", log_in_while_comparing)
    refused("in-use", HOST, fleet.on(A).set, "db", volume=copy_of(fleet))
    assert serving(fleet, A) == serving(fleet, B) == ["db"]


def test_publish_finishes_a_switch_that_the_first_release_began(fleet):
    before = fleet.create().export
    after = replace(with_volume(copy_of(fleet))(before), generation=2, changed_on={A: 1, B: 2})
    for address in A, B:
        Machine(fleet, address).write("db", exportfile.dump(after))
    fleet.served[B]["db"] = after
    assert not fleet.on(A).publish("db").errors
    assert tool("info", fleet.volume("db"))["export"]["retired"]
    assert tool("info", fleet.volume("db-copy"))["export"]["serial"] == after.luns[0].serial
    assert serving(fleet, A) == serving(fleet, B) == ["db-copy"]
