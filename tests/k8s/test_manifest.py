"""A real API server accepts what `lungate k8s manifest` prints, and binds it."""

import base64
import shlex

import claims
import pytest
from fleet import HOST, OTHER_HOST, A, B
from lungate import cli


@pytest.fixture
def apply(fleet, plane, capsys):
    def apply(*words):
        assert cli.run(["k8s", "manifest", *words], fleet.site(A)) == 0
        plane.kubectl("apply", "--validate=strict", "--filename=-", input=capsys.readouterr().out)
    return apply


@pytest.mark.parametrize("mode", ["Filesystem", "Block"])
def test_a_volume_with_every_portal_its_secret_and_its_claim(fleet, plane, apply, mode):
    name = mode.lower()
    fleet.create(name, [f"{A}={A}+[2001:db8::1]:3261", B], hosts=["any"], chap="mutual")
    export = fleet.on(A).set(name, discovery_chap="one-way").export
    apply(name, "--mode", mode, "--claim", name)

    assert claims.wait_until_bound(plane, name) == name
    spec = plane.get("pv")[name]["spec"]
    assert (spec["volumeMode"], spec["persistentVolumeReclaimPolicy"]) == (mode, "Retain")
    assert spec["iscsi"] == {
        "targetPortal": f"{A}:3260", "portals": ["[2001:db8::1]:3261", f"{B}:3260"],
        "iqn": export.iqn, "lun": 0, "iscsiInterface": "default", "chapAuthSession": True,
        "chapAuthDiscovery": True, "secretRef": {"name": name, "namespace": "default"},
        **({"fsType": "ext4"} if mode == "Filesystem" else {})}
    login = export.hosts["any"].login
    assert {key: base64.b64decode(text).decode()
            for key, text in plane.get("secrets")[name]["data"].items()} == {
        "node.session.auth.username": login.chap.user,
        "node.session.auth.password": login.chap.secret,
        "node.session.auth.username_in": login.mutual.user,
        "node.session.auth.password_in": login.mutual.secret,
        "discovery.sendtargets.auth.username": export.discovery.chap.user,
        "discovery.sendtargets.auth.password": export.discovery.chap.secret}


@pytest.mark.parametrize("name", ["1e3", "y", "0o17", "no"])
def test_names_stay_text(fleet, plane, apply, name):
    fleet.create(name, hosts=[HOST])
    apply(name, "--claim", name)
    assert claims.wait_until_bound(plane, name) == name
    assert name not in plane.get("secrets")


@pytest.mark.parametrize("mode", ["Filesystem", "Block"])
def test_many_nodes_get_only_a_lun_that_refuses_writes(fleet, plane, apply, capsys, mode):
    name = f"many-{mode.lower()}"
    fleet.create(name, hosts=[HOST])
    words = [name, "--read-only", "--mode", mode, "--claim", name]
    status, reply = fleet.run(capsys, "k8s", "manifest", *words)
    assert status == 12

    fix = shlex.split(reply["error"]["message"].rpartition(": lungate ")[2])
    assert fleet.run(capsys, *fix)[0] == 0
    assert fleet.served[B][name].luns[0].volume == f"{fleet.volume(name)};readonly"
    apply(*words)
    assert claims.wait_until_bound(plane, name) == name
    spec = plane.get("pv")[name]["spec"]
    assert (spec["accessModes"], spec["iscsi"]["readOnly"]) == (["ReadOnlyMany"], True)
    assert spec.get("mountOptions") == (["ro"] if mode == "Filesystem" else None)


def test_hosts_with_secrets_of_their_own_share_one_name(fleet, plane, apply, capsys):
    fleet.create("My_Db", hosts=[HOST, OTHER_HOST], chap="one-way")
    fleet.on(A).add_lun("My_Db", fleet.volume("second"), 1 << 20)
    words = ["My_Db"]
    for option, value in ("--lun", "1"), ("--pv", "mine"), ("--host", HOST):
        status, reply = fleet.run(capsys, "k8s", "manifest", *words)
        assert status == 2 and option in reply["error"]["message"]
        words += [option, value]
    apply(*words)
    source = plane.get("pv")["mine"]["spec"]["iscsi"]
    assert (source["initiatorName"], source["lun"]) == (HOST, 1)
