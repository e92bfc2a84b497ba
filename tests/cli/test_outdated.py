"""A gateway that has missed a change serves nothing that the change took away."""

import itertools
import json
import os
import shutil
import subprocess
from dataclasses import replace

import pytest
from fleet import HOST, OTHER_HOST, A, B, C, Interruption
from lungate import changes, exportfile, sync
from lungate.errors import LungateError
from lungate.model import Host
from test_changes import MIB, agreed, refused

NEW_HOST = "iqn.2027-01.com.example:host3"


def path_of(volume):
    return volume.removeprefix("file").partition(";")[0]


def tool(*words):
    return json.loads(subprocess.run(["lungate-volume", *words, "--json"],
                                     capture_output=True).stdout)


def may_serve(export, lun):
    """The handler's rule, on the volume's real record."""
    info = tool("info", lun.volume)
    record = info.get("export")
    if not record or record["serial"] != lun.serial or ";readonly" in lun.volume:
        return info["ok"]
    own = changes.parse(changes.of(export))
    return not record["retired"] and all(
        own.get(author, 0) >= generation
        for author, generation in changes.parse(record["changes"]).items())


def serving(fleet, address, name="db"):
    """The names of the images that this gateway would let its hosts use."""
    export = fleet.served[address].get(name)
    return [os.path.basename(path_of(lun.volume)).removesuffix(".img")
            for lun in (export.luns if export else ()) if may_serve(export, lun)]


def edit(fleet, address, change, name="db"):
    path = fleet.file(address, name)
    path.write_text(exportfile.dump(change(exportfile.parse(name, path.read_text(), ""))))


def published(change):
    def act(fleet, name="db"):
        edit(fleet, A, change, name)
        return fleet.on(A).publish(name)
    return act


def with_volume(volume):
    return lambda export: replace(export, luns=(replace(export.luns[0], volume=volume),))


def copy_of(fleet, name="db"):
    shutil.copyfile(fleet.folder / f"{name}.img", fleet.folder / f"{name}-copy.img")
    return fleet.volume(f"{name}-copy")


def create_with_two_luns(fleet, name="db"):
    fleet.create(name, hosts=[HOST, OTHER_HOST], chap="one-way")
    fleet.on(A).add_lun(name, fleet.volume(f"{name}-log"), MIB)


def interruptions(fleet, prepare, act):
    """Yields the name of an export on which `act` was interrupted, for each of its steps."""
    for step in itertools.count():
        name = f"db{step}"
        fleet.down = set()
        prepare(name)
        fleet.interrupt_at(step)
        try:
            act(name)
        except Interruption:
            fleet.interrupt_at(None)
            yield name
        else:
            fleet.interrupt_at(None)
            assert step >= 5
            return


TAKING = {
    "deny": lambda fleet, name="db": fleet.on(A).deny(name, [HOST]),
    "new secrets": lambda fleet: fleet.on(A).set("db", new_secrets=True),
    "mutual": lambda fleet: fleet.on(A).set("db", chap="mutual"),
    "options": lambda fleet: fleet.on(A).set("db", lun=0, volume=fleet.volume("db") + ";iops=9"),
    "read-only": lambda fleet: fleet.on(A).set("db", lun=0,
                                               volume=fleet.volume("db") + ";readonly"),
    "lun remove": lambda fleet, name="db": fleet.on(A).remove_lun(name, 1),
    "gateway remove": lambda fleet, name="db": fleet.on(A).remove_gateway(name, B),
    "delete": lambda fleet, name="db": fleet.on(A).delete(name),
    "forced delete": lambda fleet, name="db": fleet.on(A).delete(name, force=True),
    "edited hosts": published(lambda export: replace(export, hosts={})),
    "edited map": published(lambda export: replace(export, hosts={
        name: replace(host, luns={0: 0}) for name, host in export.hosts.items()})),
    "edited luns": published(lambda export: replace(export, luns=export.luns[:1])),
    "edited gateways": published(lambda export: replace(
        export, gateways=export.gateways[:1],
        luns=tuple(replace(lun, preferred=None) for lun in export.luns))),
}
ADDING = {
    "allow": lambda fleet: fleet.on(A).allow("db", [NEW_HOST]),
    "resize": lambda fleet: fleet.on(A).resize("db", 2 * MIB, lun=0),
    "lun add": lambda fleet: fleet.on(A).add_lun("db", fleet.volume("more"), MIB),
    "gateway add": lambda fleet: fleet.on(A).add_gateway("db", C),
    "preferred": lambda fleet: fleet.on(A).set("db", preferred=A),
    "edited hosts": published(lambda export: replace(
        export, hosts={**export.hosts, NEW_HOST: Host(export.hosts[HOST].login)})),
}


@pytest.mark.parametrize("change", TAKING)
def test_a_gateway_that_missed_a_withdrawal_stops_until_it_catches_up(fleet, change):
    create_with_two_luns(fleet)
    fleet.down = {B}
    outcome = TAKING[change](fleet)
    assert not outcome.errors and serving(fleet, B) == []
    assert len(serving(fleet, A)) == (0 if outcome.export.deleted else len(outcome.export.luns))
    fleet.down = set()
    sync.apply(fleet.site(B))
    assert serving(fleet, B) == (serving(fleet, A) if B in outcome.export.addresses else [])


@pytest.mark.parametrize("change", ADDING)
def test_a_gateway_that_missed_an_addition_goes_on(fleet, change):
    create_with_two_luns(fleet)
    fleet.on(B).deny("db", [OTHER_HOST])
    fleet.down = {B}
    assert list(ADDING[change](fleet).behind) == [B]
    assert serving(fleet, B) == ["db", "db-log"]


@pytest.mark.parametrize("change", ["deny", *(
    pytest.param(change, marks=pytest.mark.exhaustive) for change in (
        "lun remove", "gateway remove", "delete", "forced delete", "edited hosts", "edited luns"))])
def test_the_repeat_of_an_interrupted_withdrawal_stops_it_too(fleet, change):
    def prepare(name):
        create_with_two_luns(fleet, name)
        fleet.down = {B}

    for name in interruptions(fleet, prepare, lambda name: TAKING[change](fleet, name)):
        assert not TAKING[change](fleet, name).errors
        assert serving(fleet, B, name) == []
        assert serving(fleet, A, name) or "delete" in change


def test_an_interrupted_lun_remove_can_be_repeated(fleet):
    def prepare(name):
        create_with_two_luns(fleet, name)
        fleet.on(A).deny(name, [HOST])

    for name in interruptions(fleet, prepare, lambda name: fleet.on(A).remove_lun(name, 1)):
        assert not fleet.on(B).remove_lun(name, 1).behind
        assert len(agreed(fleet, name).luns) == 1
        assert not tool("info", fleet.volume(f"{name}-log")).get("export")
    refused("not-found", "no LUN 7", fleet.on(A).remove_lun, name, 7)


def test_a_gateway_that_fails_to_apply_a_withdrawal_stops(fleet):
    fleet.create(hosts=[HOST])
    fleet.failing, fleet.without_storage = {B}, {A}
    assert not fleet.on(A).deny("db", [HOST]).errors
    assert (serving(fleet, A), serving(fleet, B)) == (["db"], [])


@pytest.mark.parametrize("words", [["deny", "db", HOST], ["gateway", "remove", "db", B]])
def test_a_gateway_that_cannot_be_stopped_fails_the_command(fleet, capsys, words):
    fleet.create(hosts=[HOST])
    fleet.down, fleet.without_storage = {B}, {A}
    status, reply = fleet.run(capsys, *words)
    assert status == 1 and f"{B} may go on serving" in reply["error"]["message"]
    fleet.without_storage = set()
    assert fleet.run(capsys, *words)[0] in (0, 20) and serving(fleet, B) == []


def test_a_read_only_lun_cannot_be_stopped(fleet, capsys):
    fleet.create("base")
    fleet.on(A).create("db", fleet.volume("base") + ";readonly", gateways=[A, B])
    fleet.down = {B}
    status, reply = fleet.run(capsys, "gateway", "remove", "db", B)
    assert status == 20 and "read-only" in reply["behind"][B]
    assert serving(fleet, B, "base") == ["base"]


def test_publish_force_is_the_way_out_when_the_newer_gateway_is_gone(fleet):
    fleet.create(hosts=[HOST, OTHER_HOST])
    fleet.down = {A, B}
    fleet.on(B).deny("db", [HOST])
    refused("conflict", "--force", fleet.on(A).publish, "db")
    assert (serving(fleet, A), serving(fleet, B)) == ([], ["db"])
    assert not fleet.on(A).publish("db", force=True).errors
    assert (serving(fleet, A), serving(fleet, B)) == (["db"], [])


def test_a_withdrawal_on_an_outdated_gateway_does_not_revive_it(fleet):
    fleet.create(hosts=[HOST, OTHER_HOST])
    fleet.down = {A, B}
    fleet.on(B).deny("db", [HOST])
    assert "publish db --force" in fleet.on(A).deny("db", [OTHER_HOST]).errors[0]
    assert serving(fleet, A) == []


def test_an_edit_that_needs_the_hosts_gone_stops_nothing(fleet):
    fleet.create(gateways=[A], hosts=[HOST, OTHER_HOST])
    fleet.logins = {A: [HOST]}
    edit(fleet, A, with_volume(fleet.volume("db") + ";iops=9"))
    refused("in-use", HOST, fleet.on(A).publish, "db")
    refused("in-use", HOST, fleet.on(A).deny, "db", [OTHER_HOST])
    assert serving(fleet, A) == ["db"]


def test_purge_finds_snapshots_before_it_takes_anything_down(fleet):
    before = fleet.create().export
    (fleet.folder / "db.img.snapshots").mkdir()
    (fleet.folder / "db.img.snapshots/monday").write_bytes(bytes(MIB))
    refused("has-snapshots", "monday", fleet.on(A).delete, "db", purge=True)
    fleet.without_storage = {A, B}
    refused("unreachable", "store", fleet.on(A).delete, "db", purge=True)
    assert agreed(fleet) == before


# Switching to another volume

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
    with open(fleet.folder / "db.img", "r+b") as image:
        image.write(b"precious")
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


def test_a_host_on_the_gateway_that_is_away_holds_up_a_switch(fleet, switch):
    (lun,) = fleet.create().export.luns
    os.setxattr(fleet.folder / "db.img", "user.lungate.owner", (
        f"version=1\ngeneration=1\nheld=1\nfenced=0\nsummoning=0\nserial={lun.serial}\nmachine=b\n"
        "name=b/db.0\ngroup=2\npreferred=0\npinned=0\nhosts=2\nsize=0\nheard=0\n").encode())
    fleet.down = {B}
    refused("in-use", "b/db.0", switch, copy_of(fleet))
    assert serving(fleet, B) == ["db"]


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
