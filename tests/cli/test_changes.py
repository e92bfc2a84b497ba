"""Changes across gateways, with outages, races and interruptions."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from fleet import HOST, OTHER_HOST, A, B, C, Interruption
from lungate import exportfile, status, sync
from lungate.errors import LungateError
from lungate.peers import AgentLink, LinkLost

from lab import paths

MIB = 1 << 20


def agreed(fleet, name="db", gateways=(A, B)):
    assert len({fleet.file(address, name).read_text() for address in gateways}) == 1
    export, *others = (fleet.served[address].get(name) for address in gateways)
    assert all(other == export for other in others)
    return export


def refused(kind, cause, action, *arguments, **options):
    with pytest.raises(LungateError, match=cause) as refusal:
        action(*arguments, **options)
    assert refusal.value.kind == kind


def test_create_gives_every_gateway_one_private_file(fleet):
    fleet.create()
    assert agreed(fleet).hosts == {}
    assert fleet.file(B).stat().st_mode & 0o777 == 0o600
    assert (fleet.folder / "db.img").stat().st_size == MIB


def test_preferred_owners_are_spread(fleet):
    owners = [fleet.create(f"db{n}", (A, B, C)).export.luns[0].preferred for n in range(6)]
    assert sorted(owners) == [A, A, B, B, C, C]


@pytest.mark.parametrize("operation", ["create", "resize", "delete"])
def test_an_interruption_at_any_step(fleet, operation):
    for step in itertools.count():
        name = f"db{step}"
        act = {"create": lambda on: fleet.create(name, on=on, hosts=[HOST], chap="mutual"),
               "resize": lambda on: fleet.on(on).resize(name, 2 * MIB),
               "delete": lambda on: fleet.on(on).delete(name, purge=True)}[operation]
        if operation != "create":
            fleet.create(name)
        fleet.interrupt_at(step)
        try:
            act(A)
            break
        except Interruption:
            fleet.interrupt_at(None)
        assert not act([A, B][step % 2]).behind
        export, image = agreed(fleet, name), fleet.folder / f"{name}.img"
        if operation == "delete":
            assert not export and not image.exists()
        else:
            assert export.luns[0].size == image.stat().st_size == MIB << (operation == "resize")
    assert step >= 6


def test_a_volume_that_create_left_half_made_is_made_again(fleet):
    fleet.interrupt_at(2)
    with pytest.raises(Interruption):
        fleet.create()
    (fleet.folder / "db.img").write_bytes(bytes(512))
    fleet.create()
    assert (fleet.folder / "db.img").stat().st_size == MIB


def test_commands_at_once_lose_nothing(fleet):
    hosts = [f"{HOST}-{n}" for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        created = list(pool.map(lambda on: fleet.create(on=on).export, [A, B, A, B]))
        list(pool.map(lambda on, host: fleet.on(on).allow("db", [host]), [A, B] * 4, hosts))
    assert len({(export.iqn, export.luns[0].serial) for export in created}) == 1
    assert sorted(agreed(fleet).hosts) == hosts


@pytest.mark.parametrize("caught_up_from", [A, B])
def test_a_gateway_that_was_down_catches_up(fleet, caught_up_from):
    fleet.create(hosts=[HOST, OTHER_HOST])
    fleet.create("gone")
    fleet.down = {B}
    assert list(fleet.on(A).deny("db", [HOST]).behind) == [B]
    assert list(fleet.on(A).delete("gone").behind) == [B]
    assert list(fleet.create("new").behind) == [B]
    fleet.down = set()
    stale = fleet.file(B).read_text()
    assert sync.apply(fleet.site(caught_up_from), dry_run=True).changes[B]
    assert fleet.file(B).read_text() == stale
    sync.apply(fleet.site(caught_up_from))
    assert list(agreed(fleet).hosts) == [OTHER_HOST]
    assert agreed(fleet, "new") and not agreed(fleet, "gone")


def test_a_change_on_a_stale_gateway_starts_from_the_newest_file(fleet):
    fleet.create(hosts=[HOST])
    fleet.down = {B}
    fleet.on(A).deny("db", [HOST])
    fleet.on(A).add_gateway("db", C)
    fleet.down = set()
    fleet.on(B).allow("db", [OTHER_HOST])
    assert list(agreed(fleet, gateways=(A, B, C)).hosts) == [OTHER_HOST]


def test_changes_made_apart_are_a_conflict_and_not_a_race(fleet):
    fleet.create(hosts=[HOST])
    fleet.down = {A, B}
    fleet.on(A).deny("db", [HOST])
    for number in range(3):
        fleet.on(B).allow("db", [f"{OTHER_HOST}-{number}"])
    fleet.down = set()
    assert "publish" in sync.apply(fleet.site(B)).errors[0]
    assert not fleet.served[A]["db"].hosts
    refused("conflict", "publish", fleet.on(A).allow, "db", [OTHER_HOST])
    fleet.on(A).publish("db")
    assert not agreed(fleet).hosts


def test_a_deletion_outlasts_a_change_made_apart(fleet):
    fleet.create()
    fleet.down = {A, B}
    fleet.on(A).delete("db")
    fleet.on(B).allow("db", [HOST])
    fleet.on(B).allow("db", [OTHER_HOST])
    fleet.down = set()
    assert not sync.apply(fleet.site(B)).errors
    assert not agreed(fleet)


def test_an_edited_file_is_published(fleet):
    fleet.create()
    fleet.on(A).resize("db", 2 * MIB)
    text = fleet.file(B).read_text()
    fleet.file(B).write_text(text.replace("size: 2M", "size: 1M"))
    refused("invalid", "never shrunk", fleet.on(B).publish, "db")
    fleet.file(B).write_text(text.replace("hosts: []", f"hosts: [{HOST!r}]"))
    fleet.on(B).publish("db")
    assert list(agreed(fleet).hosts) == [HOST]


def test_a_file_from_an_editor_is_parsed_once_with_its_note(fleet, monkeypatch):
    fleet.create(gateways=(A,))
    (fleet.file(A).parent / ".db.published").unlink()
    fleet.file(A).write_text("# Typed by hand.\n" + fleet.file(A).read_text())
    sync.apply(fleet.site(A))

    parse, parsed = exportfile.parse, []
    monkeypatch.setattr(exportfile, "parse", lambda *words: parsed.append(words) or parse(*words))
    store = fleet.site(A).new_node().store
    assert store.published("db") == store.load_all()[0]["db"]
    assert len(parsed) == 1


def test_a_note_is_readable_though_its_file_was_not_utf8(fleet):
    fleet.create(gateways=(A,))
    (fleet.file(A).parent / ".db.published").unlink()
    fleet.file(A).write_bytes(b"# " + b"\xe9" * (MIB // 2) + b"\n" + fleet.file(A).read_bytes())
    sync.apply(fleet.site(A))
    assert fleet.site(A).new_node().store.published("db") == fleet.on(A).get("db")


def test_an_export_made_while_status_connects_is_left_for_the_next(fleet):
    fleet.create()
    site = fleet.site(A)

    def connect(address):
        fleet.create("late", gateways=(A, C))
        return site.connect(address)

    with status.survey(replace(site, connect=connect)) as asked:
        assert [export.name for export in asked.exports] == ["db"]


def test_a_dead_gateway_is_removed_and_its_tag_is_never_reused(fleet):
    fleet.create(gateways=(A, B, C))
    fleet.on(A).set("db", preferred=B)
    fleet.down = {B}
    assert not fleet.on(A).remove_gateway("db", B).behind
    export = agreed(fleet, gateways=(A, C))
    assert [gateway.tag for gateway in export.gateways] == [1, 3]
    assert export.luns[0].preferred in (A, C)
    fleet.down = set()
    sync.apply(fleet.site(B))
    assert not fleet.served[B]
    fleet.on(A).remove_gateway("db", C)
    assert [gateway.tag for gateway in fleet.on(A).add_gateway("db", B).export.gateways] == [1, 4]


def test_delete_keeps_the_data_and_a_new_export_has_new_names(fleet):
    old = fleet.create().export
    fleet.logins = {B: [HOST]}
    refused("in-use", HOST, fleet.on(A).delete, "db")
    refused("in-use", "no other path", fleet.on(A).remove_gateway, "db", B)
    fleet.logins = {}
    fleet.on(A).delete("db")
    new = fleet.on(A).create("db", fleet.volume("db"), gateways=[A, B]).export
    assert new.iqn != old.iqn and new.luns[0].wwid != old.luns[0].wwid


def test_purging_a_deleted_export_spares_the_volumes_next_user(fleet):
    fleet.create()
    fleet.down = {B}
    fleet.on(A).delete("db")
    fleet.down = set()
    fleet.on(A).create("next", fleet.volume("db"), gateways=[A])
    refused("in-use", "next", fleet.on(A).delete, "db", purge=True)
    assert (fleet.folder / "db.img").exists()
    assert not fleet.on(A).delete("db").behind


def test_unsafe_requests_change_nothing(fleet):
    before, exports = fleet.create().export, fleet.on(A)
    refused("in-use", "db already", exports.create, "twin", fleet.volume("db") + ";cache=1M",
            gateways=[A])
    refused("exists", "size", exports.create, "db", fleet.volume("db"), 2 * MIB, gateways=[A, B])
    refused("invalid", "CHAP", exports.allow, "db", ["any"])
    refused("not-found", "give a size", exports.create, "x", fleet.volume("x"), gateways=[A])
    refused("invalid", "%2C", exports.create, "x", fleet.volume("x,y"), MIB, gateways=[A])
    refused("invalid", "twice", exports.create, "x", fleet.volume("x"), MIB, gateways=[A, A])
    for name in "a b", "../a", "a;b", "a'b", "$(a)", "-a", "":
        refused("invalid", "cannot name", exports.create, name, fleet.volume("x"), MIB,
                gateways=[A])
    assert agreed(fleet) == before and [path.name for path in fleet.folder.glob("*.img")] == [
        "db.img"]
    exports.resize("db", 2 * MIB)
    refused("invalid", "never shrunk", exports.resize, "db", MIB)


def test_luns_come_and_go(fleet):
    fleet.create()
    for _ in range(2):
        fleet.on(A).add_lun("db", fleet.volume("log"), MIB)
    assert [lun.number for lun in agreed(fleet).luns] == [0, 1]
    refused("invalid", "--lun", fleet.on(A).resize, "db", 2 * MIB)
    fleet.on(B).remove_lun("db", 0)
    assert [lun.number for lun in agreed(fleet).luns] == [1]
    assert (fleet.folder / "db.img").exists()


def test_secrets_stay_until_they_are_replaced(fleet):
    first = fleet.create(hosts=[HOST], chap="one-way").export.hosts[HOST].login
    mutual = fleet.on(A).set("db", chap="mutual").export.hosts[HOST].login
    assert mutual.chap == first.chap and mutual.mutual.secret != first.chap.secret
    assert fleet.on(A).allow("db", [HOST.upper()]).export.hosts[HOST].login == mutual
    assert fleet.on(A).set("db", new_secrets=True).export.hosts[HOST].login.chap != first.chap
    fleet.create("other")
    assert len({fleet.on(A).set(name, discovery_chap="mutual").export.discovery
                for name in ("db", "other")}) == 1


def test_hosts_share_one_login_with_discovery(fleet, capsys):
    def logins(name):
        return {host.login for host in agreed(fleet, name).hosts.values()}

    exports = fleet.on(A)
    for name in "db", "other":
        fleet.create(name, hosts=[HOST], chap="one-way")
    assert "--shared-login" in fleet.run(capsys, "host-config", "db", "--format=ovirt")[1][
        "warnings"][0]
    for name in "other", "db":
        exports.set(name, shared_login=True)
    exports.allow("db", [OTHER_HOST])
    (login,) = logins("db") | logins("other")
    assert agreed(fleet).discovery == login
    refused("invalid", "other --discovery-chap off", exports.set, "db", new_secrets=True)
    exports.set("other", discovery_chap="off")
    exports.set("db", new_secrets=True)
    exports.set("other", shared_login=True)
    (renewed,) = logins("db") | logins("other")
    assert renewed.chap.secret != login.chap.secret
    refused("invalid", "shared login", exports.set, "db", discovery_chap="one-way")
    assert not exports.set("db", chap="off").export.discovery.chap
    refused("invalid", "--chap", exports.set, "db", shared_login=True)


def test_the_agent_carries_any_text_and_its_lock_ends_with_it(tmp_path):
    program = ("import sys, pathlib; sys.path.insert(0, sys.argv[1]); print('Welcome'); "
               "from lungate import agent, node; agent.serve(node.Node(pathlib.Path(sys.argv[2])))")
    argv = [sys.executable, "-B", "-c", program, paths.SOURCE / "targetcli-plugin", tmp_path]
    text = "it's $(a) `b` \"c\" ü\n"
    for _ in range(2):
        link = AgentLink(argv)
        link.call("lock")
        link.call("write", name="db", text=text)
        assert link.call("read") == {"db": text}
        refused("invalid", "cannot name", link.call, "write", name="../db", text="")
        link.close()
    link = AgentLink(["sh", "-c", "echo Permission denied >&2"])
    with pytest.raises(LinkLost, match="Permission denied"):
        link.call("identify")
    link.close()
