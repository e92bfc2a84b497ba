"""What `import --file` makes of a file. tests/cli/guests has the real daemons and LIO."""

import base64
import copy
import json
import logging
import subprocess
from types import SimpleNamespace

import pytest
from ceph_iscsi_config import settings as their_settings
from ceph_iscsi_config.client import CHAP
from ceph_iscsi_config.common import Config
from fleet import HOST, OTHER_HOST, A, B, Machine

from lungate import ceph_iscsi_settings, document, exportfile, migrate
from lungate.errors import LungateError
from lungate.model import Credentials, Gateway, Host, Login

IQN, IDLE_HOST = "iqn.2003-01.com.example:db1", "iqn.2027-01.com.example:idle"
SECOND_PORTAL = "198.51.100.12"
SERIALS = "1b6c0f0e-52c5-4a33-9c1e-0d5d2f1a7b01", "7e2d94aa-0c3b-4d1f-8a55-93b1c6e4f202"
SIZE = 64 << 20


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ceph")
    subprocess.run("openssl genrsa -out iscsi-gateway.key 2048 && openssl rsa -pubout "
                   "-in iscsi-gateway.key -out iscsi-gateway-pub.key", shell=True, check=True,
                   cwd=folder, capture_output=True)
    return folder


@pytest.fixture
def site(fleet, keys, tmp_path, monkeypatch):
    """Gateways whose LIO is empty, and whose volumes are all well."""
    cfg = tmp_path / "iscsi-gateway.cfg"
    cfg.write_text(f"[config]\nceph_config_dir = {keys}\ncluster_client_name = client.gw1\n")
    monkeypatch.setattr(ceph_iscsi_settings, "PATH", cfg)
    monkeypatch.setattr(their_settings, "config", their_settings.Settings(cfg), raising=False)
    site = SimpleNamespace(file=tmp_path / "old.json", cfg=cfg, clients={A: "gw1", B: "gw1"},
                           obstacles=[], volume_commands=[], check={})

    def volume(self, command, operands, options=None):
        site.volume_commands.append(command)
        return site.check if command == "check" else {
            "size": SIZE + 100, "location": operands[0].partition(";")[0], "readonly": False,
            "ownership": None, "in_use": False, "abilities": {"fenced": True}}

    def dry_run(content):
        site.file.write_text(json.dumps(content))
        return migrate.adopt(fleet.site(A), "db1", IQN, file=site.file, dry_run=True)

    monkeypatch.setattr(Machine, "volume", volume)
    monkeypatch.setattr(Machine, "stock_obstacles", lambda *_, **__: site.obstacles)
    monkeypatch.setattr(Machine, "stock_configuration", lambda self: {
        "storage_objects": [], "ceph_iscsi_client": site.clients[self.address]})
    site.dry_run = dry_run
    return site


def encrypted(password):
    return CHAP("", password, False).encrypted_password(True)


def version_3(password="first/secret"):
    """As ceph-iscsi 2 kept it."""
    def gateway(address):
        return {"iqn": IQN, "active_luns": 1, "portal_ip_address": address}

    def client(chap, luns, group=""):
        return {"auth": {"chap": chap}, "group_name": group,
                "luns": {f"rbd.{image}": {"lun_id": number} for image, number in luns.items()}}

    return {
        "version": 3, "controls": {"cmdsn_depth": 64},
        "disks": {"rbd.logs": {"pool": "rbd", "image": "logs", "wwn": SERIALS[1]},
                  "rbd.data": {"pool": "rbd", "image": "data", "wwn": SERIALS[0],
                               "controls": {"max_data_area_mb": 32}}},
        "gateways": {"iqn": IQN, "ip_list": [B, A], "created": "2018/05/04 10:00:00",
                     "gw-a.example.com": gateway(A), "gw-b.example.com": gateway(B)},
        "clients": {HOST: client(f"first-user/{password}", {"data": 0, "logs": 1}),
                    OTHER_HOST: client("second-user/second-secret", {"logs": 0}, "loggers"),
                    IDLE_HOST: client("third-user/third-secret", {})},
        "groups": {"loggers": {"members": [OTHER_HOST], "disks": {"rbd.logs": {"lun_id": 0}}}}}


def upgraded(conf, version=11):
    """By ceph-iscsi's own code, which runs here without a cluster to store the result in."""
    class Upgrade(Config):
        def __init__(self):
            self.config, self.txn_list = copy.deepcopy(conf), []
            self.logger = logging.getLogger("ceph-iscsi")
            self.stages = {conf["version"]: conf}
            self._upgrade_config()

        def update_item(self, cfg_type, element_name, element_value):
            super().update_item(cfg_type, element_name, element_value)
            if cfg_type == "version":
                self.stages[element_value] = copy.deepcopy(self.config)

        def commit(self, post_action):
            pass

    return Upgrade().stages[version]


def gluster_block(block_size=512):
    """As gluster-block saves a target on gateway A."""
    def group(tag, address):
        return {"tag": tag, "enable": address == A,
                "attributes": {"generate_node_acls": 1, "demo_mode_write_protect": 0},
                "luns": [{"index": 0, "storage_object": "/backstores/user/db1"}],
                "portals": [{"ip_address": address, "port": 3260}]}

    return {"targets": [{"fabric": "iscsi", "wwn": IQN, "tpgs": [group(1, A), group(2, B)]}],
            "storage_objects": [{
                "plugin": "user", "name": "db1", "size": SIZE - 512, "wwn": SERIALS[0],
                "config": f"glfs/vol@{A}/block-store/db1;tcmur_cmd_time_out=43",
                "control": f"max_data_area_mb=64,hw_block_size={block_size}"}]}


@pytest.mark.parametrize("version", range(3, 12))
def test_every_version_of_gateway_conf(site, keys, version):
    outcome = site.dry_run(upgraded(version_3(encrypted("first/secret")), version))
    export = outcome.export
    assert export.gateways == (Gateway(B, 1, (f"{B}:3260",)), Gateway(A, 2, (f"{A}:3260",)))
    assert [(lun.number, lun.volume, lun.size, lun.serial) for lun in export.luns] == [
        (number, f"rbd/rbd/{image};conf={keys}/ceph.conf;id=gw1", SIZE, SERIALS[number])
        for number, image in enumerate(("data", "logs"))]
    assert export.chap == "one-way" and export.hosts == {
        HOST: Host(Login(Credentials("first-user", "first/secret"))),
        OTHER_HOST: Host(Login(Credentials("second-user", "second-secret")), {0: 1}),
        IDLE_HOST: Host(Login(Credentials("third-user", "third-secret")), {})}
    assert exportfile.parse("db1", exportfile.dump(export), "file").hosts == export.hosts
    assert [text.split()[-1] for text in outcome.warnings] == ["cmdsn_depth", "max_data_area_mb"]


def test_a_target_open_to_all_with_its_own_login_and_several_portals(site):
    def login(user):
        return {"username": user, "password": encrypted("one-secret"),
                "mutual_username": "gateways", "mutual_password": encrypted("other-secret"),
                "password_encryption_enabled": True, "mutual_password_encryption_enabled": True}

    conf = upgraded(version_3())
    conf["discovery_auth"] = login("seekers")
    target = conf["targets"][IQN]
    target.update(clients={}, acl_enabled=False, auth=login("everyone"),
                  ip_list=[B, SECOND_PORTAL, A], disks={"rbd/logs": {"lun_id": 7}})
    target["portals"]["gw-b.example.com"]["portal_ip_addresses"] = [SECOND_PORTAL, B]
    export = site.dry_run(conf).export
    mutual = Credentials("gateways", "other-secret")
    assert export.hosts == {"any": Host(Login(Credentials("everyone", "one-secret"), mutual))}
    assert export.discovery == Login(Credentials("seekers", "one-secret"), mutual)
    assert export.chap == "mutual" and [lun.number for lun in export.luns] == [7]
    assert export.gateways == (Gateway(B, 1, (f"{B}:3260", f"{SECOND_PORTAL}:3260")),
                               Gateway(A, 2, (f"{A}:3260",)))


def test_a_password_that_was_encrypted_with_sha1(site, keys):
    cipher = subprocess.run(
        ["openssl", "pkeyutl", "-encrypt", "-pubin", "-inkey", keys / "iscsi-gateway-pub.key",
         "-pkeyopt", "rsa_padding_mode:oaep", "-pkeyopt", "rsa_oaep_md:sha1"],
        input=b"older-secret", capture_output=True, check=True).stdout
    export = site.dry_run(version_3(base64.b64encode(cipher).decode())).export
    assert export.hosts[HOST].login.chap.secret == "older-secret"


def test_an_encrypted_password_needs_its_key_but_the_list_does_not(site, fleet, capsys):
    with pytest.raises(LungateError, match=f"{HOST} > auth.*was not encrypted with"):
        site.dry_run(version_3(base64.b64encode(bytes(256)).decode()))
    site.cfg.write_text(f"[config]\nceph_config_dir = {site.cfg.parent}\n")
    with pytest.raises(LungateError, match="iscsi-gateway.key cannot be read"):
        site.dry_run(upgraded(version_3(encrypted("first-secret"))))
    status, reply = fleet.run(capsys, "import", "--file", str(site.file))
    assert status == 0 and [volume.partition(";")[0] for volume in reply["targets"][IQN]] == [
        "rbd/rbd/data", "rbd/rbd/logs"]


@pytest.mark.parametrize("other, option", [("gw2", "ids=gw1+gw2"), ("admin", "ids=gw1+admin"),
                                           ("a+b", "ids=a%2Bb+gw1"), (None, "id=gw1")])
def test_each_gateway_keeps_its_cephx_client(site, other, option):
    site.clients[B] = other
    assert site.dry_run(version_3()).export.luns[0].volume.split(";")[2:] == [option]


@pytest.mark.parametrize("block_size", [512, 1024, 2048, 4096])
def test_gluster_block_keeps_its_blocks_and_depends_on_no_one_gateway(site, block_size):
    (lun,) = site.dry_run(gluster_block(block_size)).export.luns
    assert (lun.block_size, lun.size // block_size) == (block_size, (SIZE - 512) // block_size)
    assert lun.volume == f"gluster/vol@{A}+{B}/block-store/db1"


def test_gluster_block_keeps_its_tags_and_its_login_for_all(site):
    saved = gluster_block()
    saved["storage_objects"][0]["config"] = "glfs/vol@s1/block-store/a+b"
    own = saved["targets"][0]["tpgs"][0]
    own.update(chap_userid="u", chap_password="p")
    own["luns"][0]["index"] = 3
    export = site.dry_run(saved).export
    assert [(lun.number, lun.volume, lun.serial) for lun in export.luns] == [
        (3, "gluster/vol@s1/block-store/a%2Bb", SERIALS[0])]
    assert [(gateway.address, gateway.tag) for gateway in export.gateways] == [(A, 1), (B, 2)]
    assert (export.chap, export.hosts["any"].login.chap.secret) == ("one-way", "p")


def test_a_saved_rbd_target_keeps_the_numbers_that_a_host_sees(site):
    saved, mapped = gluster_block(), {"index": 3, "tpg_lun": 0, "write_protect": False}
    saved["storage_objects"][0]["config"] = "rbd/pool/img;osd_op_timeout=30;id=gw1"
    saved["targets"][0]["tpgs"][0].update(attributes={}, node_acls=[
        {"node_wwn": HOST, "mapped_luns": [mapped], "chap_userid": "u", "chap_password": "p"}])
    export = site.dry_run(saved).export
    assert export.luns[0].volume == "rbd/pool/img;id=gw1"
    assert (export.chap, export.hosts[HOST].luns) == ("one-way", {3: 0})
    mapped["write_protect"] = True
    with pytest.raises(LungateError, match="read-only"):
        site.dry_run(saved)


def test_a_lun_without_its_backstore_is_named(site):
    with pytest.raises(LungateError, match="/backstores/user/db1, which is missing"):
        site.dry_run(gluster_block() | {"storage_objects": []})


def test_every_gateway_must_be_up_and_up_to_date(site, fleet, monkeypatch):
    fleet.down.add(B)
    with pytest.raises(LungateError, match=f"{B} cannot be reached"):
        site.dry_run(version_3())
    fleet.down.clear()
    monkeypatch.setattr(Machine, "stock_configuration", lambda self: {
        "storage_objects": [], **({"ceph_iscsi_client": None} if self.address == A else {})})
    with pytest.raises(LungateError, match=f"{B} has an older Lungate"):
        site.dry_run(version_3())


def test_a_rollback_names_the_exports_that_the_old_manager_would_harm(fleet, monkeypatch):
    monkeypatch.setattr(Machine, "withdrawn_stock", lambda *_, **__: {"storage_objects": []})
    for name in "first", "second":
        fleet.create(name)
    assert "serve second" in migrate.roll_back(fleet.site(A), "first").warnings[-1]
    assert "unmask and start" in migrate.roll_back(fleet.site(A), "second").warnings[-1]


def test_a_dry_run_only_looks(site, fleet):
    site.dry_run(version_3())
    assert set(site.volume_commands) == {"address", "info", "check"}
    assert {path.name for address in (A, B) for path in (fleet.folder / address).rglob("*")
            if path.is_file()} == {"lock"}


def test_another_refusal_does_not_hide_the_hosts_that_are_logged_in(site):
    site.obstacles.append(f"{HOST} is logged in")
    site.check["error"] = {"kind": "unsafe", "message": "no quorum"}
    with pytest.raises(LungateError, match=f"(?s)no quorum.*{HOST} is logged in"):
        site.dry_run(gluster_block())


@pytest.mark.parametrize("change, cause", [
    (lambda conf, target: conf.update(version=12), "versions 3 to 11"),
    (lambda conf, target: conf["disks"]["rbd/data"].pop("wwn"), "rbd/data: 'wwn' is missing"),
    (lambda conf, target: conf["disks"]["rbd/data"].update(backstore="rbd"), "only user:rbd"),
    (lambda conf, target: target["ip_list"].remove(B), f"disagree about {B}"),
    (lambda conf, target: target["disks"].pop("rbd/logs"), "no such disk"),
    (lambda conf, target: target["disks"]["rbd/logs"].update(lun_id=0), "same LUN number"),
    (lambda conf, target: target["clients"][HOST]["auth"].update(password=""), "no CHAP login"),
    (lambda conf, target: conf.update(version=11.5), "version: '11.5' is not a whole number"),
])
def test_a_gateway_conf_that_cannot_be_kept_is_refused(site, change, cause):
    conf = upgraded(version_3())
    change(conf, conf["targets"][IQN])
    with pytest.raises(LungateError, match=cause):
        site.dry_run(conf)


@pytest.mark.parametrize("content, cause", [
    (None, "No such file"), (b"", "not JSON"), (b"\xff\x00\x80", "not JSON"), (b"{}", "neither"),
    (b"[config]\napi_port = 5000\n", "not JSON"), (b"[]", "should be an object"),
    pytest.param(b"[" * 100000, "nested too deeply", id="deep"),
    (b'{"storage_objects": [], "targets": [3]}', "targets > 0: this should be an object")])
def test_other_files_are_refused_by_name(site, fleet, capsys, content, cause):
    if content is not None:
        site.file.write_bytes(content)
    status, reply = fleet.run(capsys, "import", "--file", str(site.file))
    assert status == 2 and str(site.file) in reply["error"]["message"]
    assert cause in reply["error"]["message"]


def test_a_huge_file_is_refused(site, fleet):
    with site.file.open("wb") as file:
        file.truncate(document.MAX_SIZE + 1)
    with pytest.raises(LungateError, match="larger than 64M"):
        migrate.candidates(fleet.site(A), site.file)


def damaged(value):
    """Every copy that has one value of a wrong kind."""
    yield from (None, "text", -1, [[]], {"x": 1.5})
    if isinstance(value, dict):
        for key in value:
            yield from (value | {key: bad} for bad in damaged(value[key]))
    elif isinstance(value, list):
        for index, entry in enumerate(value):
            yield from ([*value[:index], bad, *value[index + 1:]] for bad in damaged(entry))


@pytest.mark.parametrize("make", [version_3, lambda: upgraded(version_3()), gluster_block])
def test_no_damage_gets_past_the_errors(site, make):
    refusals = []
    for content in damaged(make()):
        try:
            site.dry_run(content)
        except LungateError as error:
            refusals.append(str(error))
    assert len(refusals) > 100 and not any("-secret" in text for text in refusals)
