"""The command line, and what it writes for other programs."""

import json
import re
import subprocess
from xml.etree import ElementTree

import pytest
from fleet import HOST, OTHER_HOST, A, B
from lungate import __version__, cli, hostconfig, metrics, savefile
from lungate.commands import COMMANDS
from lungate.errors import EXIT_STATUSES, LungateError

from lab import paths


def test_json_and_exit_statuses(fleet, capsys):
    status, reply = fleet.run(capsys, "create", "db", "--size", "1 MiB", "--volume",
                              fleet.volume("db"), "--gateway", A, "--gateway", B, "--allow", HOST,
                              "--chap", "mutual")
    assert (status, reply["ok"], reply["export"]["luns"][0]["size"]) == (0, True, 1 << 20)
    secret = fleet.served[A]["db"].hosts[HOST].login.chap.secret
    for words in ["list"], ["show", "db"], ["allow", "db", OTHER_HOST]:
        assert secret not in json.dumps([reply, fleet.run(capsys, *words)])
    assert secret in json.dumps(fleet.run(capsys, "show", "db", "--secrets"))
    fleet.down = {B}
    for words, expected in [(["deny", "db", HOST], 20), (["show", "nothing"], 3), (["lits"], 2),
                            (["resize", "db"], 2), (["resize", "db", "--size=1GB"], 2),
                            (["set", "db", "--chap=maybe"], 2), (["gateway"], 2)]:
        status, reply = fleet.run(capsys, *words)
        assert status == expected == EXIT_STATUSES[reply["error"]["kind"]], words


@pytest.mark.parametrize("group", sorted({name.split()[0] for name in COMMANDS if " " in name}))
def test_help_for_a_group_lists_its_commands(group, capsys):
    for words in [group, "--help"], [group, "-h"], ["help", group]:
        assert cli.run(words) == 0
        listed = re.findall(r"^  (\S+ ?\S*)  ", capsys.readouterr().out, re.MULTILINE)
        assert [name.strip() for name in listed] == [
            name for name in COMMANDS if name.startswith(f"{group} ")]


def test_one_version():
    for program in "lungate", "lungate-volume":
        assert subprocess.check_output([paths.BUILD / "bin" / program, "--version"],
                                       text=True) == f"{program} {__version__}\n"


def test_completion(fleet):
    fleet.create()
    for words, offers in [(["de"], ["delete", "deny"]), (["gateway", ""], ["add", "remove"]),
                          (["gateway", "add", ""], ["db"]), (["delete", "db", "--p"], ["--purge"]),
                          (["set", "db", "--chap", "o"], ["off", "one-way"]), (["x", ""], [])]:
        assert cli.complete(words, fleet.site(A)) == offers
    script = ('. "$0"; COMP_WORDS=(lungate snapshot l); COMP_CWORD=2; _lungate lungate; '
              'echo "${COMPREPLY[@]}"')
    assert subprocess.check_output(
        ["bash", "-c", script, paths.SOURCE / "targetcli-plugin/lungate.bash"]) == b"list\n"


def test_the_manual_has_every_command_option_and_status():
    manual = "".join((paths.SOURCE / "docs" / page).read_text() for page in (
        "exports.md", "migration.md", "troubleshooting.md", "export-files.md", "kubernetes.md"))
    for name, command in COMMANDS.items():
        assert f"lungate {name}" in manual
        for parameter in command.parameters:
            assert parameter.positional or f"--{parameter.name.replace('_', '-')}" in manual
    for kind in "behind", "conflict", "unhealthy":
        assert re.search(rf"{EXIT_STATUSES[kind]} \| `{kind}`", manual)


def test_host_config(fleet):
    fleet.create(hosts=[HOST, OTHER_HOST], chap="mutual")
    export = fleet.on(A).add_lun("db", fleet.volume("log"), 1 << 20, block_size=4096).export
    with pytest.raises(LungateError, match="--host"):
        hostconfig.render(export)
    script = hostconfig.render(export, host=HOST)
    subprocess.run(["shellcheck", "-"], input=script, text=True, check=True)
    assert export.hosts[HOST].login.mutual.secret in script
    assert export.hosts[OTHER_HOST].login.chap.secret not in script
    assert "no_path_retry queue" in hostconfig.render(export, "multipath")
    assert "no_path_retry" not in hostconfig.render(export, "ovirt")
    disks = ElementTree.fromstring(f"<devices>{hostconfig.render(export, 'libvirt')}</devices>")
    assert [(disk.find("source").get("dev")[-33:], disk.find("target").get("dev"))
            for disk in disks] == [(export.luns[0].wwid, "vdb"), (export.luns[1].wwid, "vdc")]


def test_promtool_accepts_awkward_names_and_a_dead_daemon(fleet):
    export = fleet.create().export
    lun = dict.fromkeys([*metrics._COUNTERS, "size", "cache_bytes", "queue_time_total_us",
                         "engine_time_total_us"], 5) | {
        "state": "ready", "role": "owner", "address": "file/a", "serial": "1",
        "queue_time": [1, 0, 2], "engine_time": [0, 0, 3]}
    report = {"drained": False, "logins": {}, "daemon_error": None, "daemon": {"cache_budget": 1},
              "luns": {'a"b\\c\nd': lun}}
    text = metrics.render(report, [export])
    assert 'lungate_lun_ready{export="db",backstore="db.0"} 0\n' in text
    assert r'backstore="a\"b\\c\nd",le="+Inf"} 3' in text
    dead = metrics.render(report | {"daemon_error": "no", "daemon": {}, "luns": {}}, [export])
    assert "lungate_up 0\n" in dead
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    subprocess.run(["promtool", "check", "metrics"], input=dead, text=True, check=True)


def test_unsaving_keeps_what_is_not_ours(tmp_path, monkeypatch):
    path = tmp_path / "saveconfig.json"
    monkeypatch.setattr(savefile, "PATHS", [path])
    theirs = {"fabric_modules": [], "targets": [{"wwn": "t2"}], "storage_objects": [{"wwn": "s2"}]}
    path.write_text(json.dumps({**theirs, "targets": [{"wwn": "t1"}, {"wwn": "t2"}],
                                "storage_objects": [{"wwn": "s1"}, {"wwn": "s2"}]}))
    assert savefile.remove({"t1"}, {"s1"}) and not savefile.remove({"t1"}, {"s1"})
    assert json.loads(path.read_text()) == theirs
