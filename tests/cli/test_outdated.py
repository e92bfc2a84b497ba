"""A gateway that has missed a change serves nothing that the change took away."""

import itertools
import json
import os
import subprocess
from dataclasses import replace

import pytest
from fleet import HOST, OTHER_HOST, A, B, C, Interruption
from lungate import changes, exportfile, sync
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


@pytest.mark.parametrize("typed_on", [A, B])
def test_a_gateway_without_room_for_a_withdrawal_stops_and_holds_up_nobody(fleet, fill_disk,
                                                                           typed_on):
    fleet.create(hosts=[HOST])
    fill_disk(B)
    outcome = fleet.on(typed_on).deny("db", [HOST])
    assert not outcome.errors and "No space" in outcome.behind[B]
    assert not fleet.served[A]["db"].hosts
    assert (serving(fleet, A), serving(fleet, B)) == (["db"], [])


def test_a_removed_lun_whose_store_is_gone_fails_no_later_change(fleet):
    create_with_two_luns(fleet)
    fleet.unreachable = {fleet.volume("db-log")}
    for _ in range(2):
        refused("unreachable", "no longer serves LUN 1", fleet.on(A).remove_lun, "db", 1)
    assert "disown" in fleet.on(A).allow("db", [NEW_HOST]).warnings[0]
    assert not fleet.on(A).resize("db", 2 * MIB).warnings


def test_an_outdated_gateway_does_not_return_to_service_as_read_only(fleet):
    fleet.create(hosts=[HOST])
    fleet.down = {A, B}
    fleet.on(A).deny("db", [HOST])
    refused("conflict", "--force", fleet.on(B).set, "db", volume=fleet.volume("db") + ";readonly")
    assert serving(fleet, B) == []


def test_denying_a_host_that_knows_the_shared_login_says_so(fleet):
    fleet.create(hosts=[HOST, OTHER_HOST], chap="one-way")
    fleet.on(A).set("db", shared_login=True)
    assert "--new-secrets" in fleet.on(A).deny("db", [HOST]).warnings[0]


def test_purge_uses_a_gateway_that_reaches_the_store(fleet):
    fleet.create()
    fleet.without_storage = {A}
    fleet.on(A).delete("db", purge=True)
    assert not (fleet.folder / "db.img").exists()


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
