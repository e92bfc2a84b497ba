"""Export files as people type them."""

import json
import os
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from fleet import A, B
from lungate import exportfile, sync, values
from lungate.errors import LungateError
from lungate.model import Credentials, Host, Login
from lungate.store import Store
from rtslib_fb.utils import RTSLibError, normalize_wwn

from lab import paths

SAMPLE = (Path(__file__).parent / "db1.yaml").read_text()
SECRET = "k3x9w2m7q5z8r4t6"
HOST = "iqn.2027-01.com.example:host1"


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "db1.yaml").write_bytes(text.encode(encoding))
        return Store(tmp_path).load("db1")
    return load


def test_the_sample(load):
    export = load(SAMPLE)
    assert [gateway.portals for gateway in export.gateways] == [
        ("192.0.2.11:3260",), ("198.51.100.12:3260",)]
    assert export.luns[0].size == 10 << 30
    assert export.luns[0].wwid == "360014050b7f6c1e52d34c8a9e417d2a6"
    assert export.hosts[HOST].login == Login(Credentials("host1", SECRET))
    assert SECRET not in repr(export) + exportfile.dump(export, secrets=False)


@pytest.mark.parametrize("old, new", [
    ("\n", "\r\n"), ("version", "\ufeffversion"), ("\n", "  # why\n\n"),
    ("version", "---\nversion"),
    ("10G", "10 GiB"), ("10G", "10Gi"), ("10G", "10g"), ("10G", "'10737418240'"),
    (HOST, HOST.upper()), ("iqn.2027-01.org.lungate", "IQN.2027-01.ORG.Lungate"),
    ("tag: 2", "tag: 02"), (":3260", ""), ("one-way", "One-Way")])
def test_the_same_meaning(load, old, new):
    assert load(SAMPLE.replace(old, new)) == load(SAMPLE)


def test_block_sizes(load):
    def with_block_size(size):
        return load(SAMPLE.replace("  size:", f"  block_size: {size}\n  size:"))

    for size in 512, 1024, 2048, 4096:
        assert with_block_size(size).luns[0].block_size == size
    for size in 256, 1536, 8192:
        with pytest.raises(LungateError, match="512, 1024, 2048 or 4096"):
            with_block_size(size)


def test_a_comment_in_another_encoding(load):
    assert load(SAMPLE + "# für Köln\n", "latin-1") == load(SAMPLE)


@pytest.mark.parametrize("secret", ["001234567012", "123456789012", "1e1000000000", "0x1234567890",
                                    "12:34:56:12", "2027-01-01", "null", "off", "a#b'c\"d$(e)\\"])
def test_a_secret_is_its_text(load, secret):
    export = load(SAMPLE.replace(SECRET, secret))
    assert export.hosts[HOST].login.chap.secret == secret
    assert load(exportfile.dump(export)) == export


@pytest.mark.parametrize("old, new, line, cause", [
    ("size:", "sise:", 13, "did you mean 'size'"), ("hosts:", "Hosts:", 17, "did you mean 'hosts'"),
    ("10G", "10GB", 13, "ambiguous"), ("10G", "10", 13, "block size"), ("10G", "10240", 13, "unit"),
    ("10G", "1,5G", 13, "not a size"), ("version: 1", "version: 2\nnews: 1", 1, "version: 1"),
    ("version: 1\n", "", 1, "version: 1"), ("tag: 2", "tag: 1", 6, "tag 1 appears twice"),
    ("  tag: 2\n", "", 6, "tag is missing"),
    ("  size: 10G", "  size: 10G\n  size: 1G", 14, "twice"),
    ("  size", "\tsize", 13, "not YAML"), (SECRET, "!" + SECRET, 20, "quotes"),
    (SECRET, "#" + SECRET, 20, "quotes"), (SECRET, "NULL" + SECRET, 20, "NULL"),
    (SECRET, f"@{SECRET}", 20, "not YAML"), (SECRET, f"{SECRET} x", 20, "spaces"),
    ("one-way", "off", 18, "would not ask"), ("one-way", "mutual", 18, "mutual_secret"),
    ("one-way", "yes", 16, "one of"), (":host1", ":host 1", 18, "iSCSI name"),
    ("preferred: 192.0.2.11", "preferred: 192.0.2.99", 15, "not one of"),
    ("198.51.100.12", "0.0.0.0", 6, "own address"), ("size: ", "size:\xa0", 13, "no-break"),
    ("address: 192.0.2.11", "address: gw1", 4, "IP")])
def test_refusals_name_file_line_and_cause(load, tmp_path, old, new, line, cause):
    with pytest.raises(LungateError, match=cause) as refusal:
        load(SAMPLE.replace(old, new))
    assert str(refusal.value).startswith(f"{tmp_path}/db1.yaml:{line}: ")
    assert SECRET not in str(refusal.value)


def test_utf16_is_refused(load):
    with pytest.raises(LungateError, match="UTF-8"):
        load(SAMPLE, "utf-16")


def test_every_field_survives_writing(load):
    export = load(SAMPLE)
    login = Login(Credentials("a", "1"), Credentials("b", "2"))
    export = replace(export, hosts={HOST: Host(login, {5: 0}), "any": Host(login)}, discovery=login,
                     deleted=True, generation=7, changed_on={"2001:db8::1": 7}, last_tag=9,
                     former_gateways=("192.0.2.13",))
    assert load(exportfile.dump(export)) == export
    export = replace(export, hosts={HOST: Host(login, {})})
    assert load(exportfile.dump(export)) == export


def test_the_manuals_example(load):
    page = (paths.SOURCE / "docs/export-files.md").read_text()
    assert load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]) == load(SAMPLE)


@pytest.mark.parametrize("text", ["1M", "1.5 MiB", "2mi", "1048576 bytes", "1048576B", "1MB", "1.0",
                                  "0.3K", "-1M", "1  M", "M", "8E", "١M", "1e6"])
def test_sizes_mean_what_they_do_to_lungate_volume(tmp_path, text):
    report = json.loads(subprocess.run(
        [paths.BUILD / "bin/lungate-volume", "create", "--json", f"--size={text}",
         f"file{tmp_path}/a"], capture_output=True).stdout)
    if report["ok"]:
        assert values.parse_size(text) == report["size"]
        assert values.parse_size(values.format_size(report["size"])) == report["size"]
    else:
        with pytest.raises(LungateError):
            values.parse_size(text)


@pytest.mark.parametrize("make, cause", [
    (lambda: SAMPLE + "# comment\n" * 200_000, "larger than 1M"),
    (lambda: "version: 1\niqn: " + "[" * 1000 + "]" * 1000, "nested"),
    (lambda: "version: 1\niqn: " + "[" * 100_000 + "]" * 100_000, "nested"),
    (lambda: "version: 1\nhosts: &a [*a]\n", "100000 values"),
    (lambda: "version: 1\nhosts:\n- &a0 [x, x]\n" + "".join(
        f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)) + "*a60 : 1\n", "100000 values"),
    (lambda: "version: 1\niqn: " + "x" * 100_000, "1024 characters")])
def test_a_file_past_a_limit_hides_no_other(fleet, capsys, make, cause):
    fleet.create()
    for address in A, B:
        fleet.file(address, "bad").write_text(make())
    status, reply = fleet.run(capsys, "list")
    assert (status, [export["name"] for export in reply["exports"]]) == (2, ["db"])
    assert cause in reply["error"]["message"] and len(reply["error"]["message"]) < 400
    assert len(json.dumps(fleet.site(A).connect(B).call("read"))) < 1 << 20
    fleet.down = {B}
    fleet.on(A).allow("db", [HOST])
    fleet.down = set()
    assert cause in sync.apply(fleet.site(A)).errors[0]
    assert HOST in fleet.served[B]["db"].hosts


@pytest.mark.parametrize("make", [Path.mkdir, lambda path: path.symlink_to("nothing"), os.mkfifo])
def test_what_is_no_file_hides_no_export(fleet, make):
    fleet.create()
    make(fleet.file(A, "bad"))
    (export,), (fault,) = fleet.on(A).all()
    assert export.name == "db" and "bad.yaml: this is not a regular file" in fault


def test_no_command_writes_a_file_past_the_limit(fleet):
    before = fleet.create().export
    with pytest.raises(LungateError, match="larger than 1M"):
        fleet.on(A).allow("db", [f"{HOST}-{number:0180}" for number in range(5000)])
    assert fleet.on(B).get("db") == before


def test_anchors_within_the_limits_work(load):
    export = load(SAMPLE.replace("user: host1", "user: &name host1") + "discovery:\n"
                  "  user: *name\n  secret: other\n")
    assert export.discovery.chap.user == "host1"


@pytest.mark.parametrize("name, cause, way_out", [
    ("iqn.2010-11.private:server1", "targetcli", "iqn.2010-11.private.local:server1"),
    ("iqn.2010-11.com.example:server_1", "targetcli", "iqn.2010-11.com.example:server-1"),
    ("naa.62004567BA64678D0123456789ABCDEF", "targetcli", "iqn.2027-01.com.example:host1")])
def test_a_name_that_targetcli_cannot_list(name, cause, way_out):
    with pytest.raises(RTSLibError):
        normalize_wwn(("iqn", "naa", "eui"), name)
    with pytest.raises(LungateError, match=f"{cause}.*initiatorname.iscsi.*{way_out}"):
        values.parse_host(name)
    assert values.parse_host(way_out) == normalize_wwn(("iqn",), way_out)[0]
