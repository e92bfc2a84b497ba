"""The provisioner against a real API server and controller manager, with only its own rights."""

import itertools
import signal
import sys
from pathlib import Path

import claims
import pytest
from claims import claim, wait_until_bound
from fleet import A, B

from lab import paths
from lab.machine import PATH, wait_for

_numbers = itertools.count()


@pytest.fixture
def start(lab, fleet, kubeconfig):
    started = []

    def start(fatal_step=-1):
        started.append(lab.spawn(
            [sys.executable, "-B", Path(__file__).with_name("mortal_provisioner.py"), fleet.folder,
             kubeconfig, fatal_step], log=fleet.folder / "log",
            env={"PATH": f"{paths.BUILD / 'bin'}:{PATH}",
                 "PYTHONPATH": ":".join(sys.path)}))
        return started[-1]

    yield start
    for process in started:
        process.kill()
    log = (fleet.folder / "log").read_text()
    print(log)
    assert "Traceback" not in log


@pytest.fixture
def new_class(plane, fleet):
    def new_class(policy="Delete", name=None, **parameters):
        name = name or f"class{next(_numbers)}"
        plane.apply(claims.storage_class(
            name, policy, **{"volume": fleet.volume("{name}"), **parameters}))
        return name
    return new_class


def volumes(fleet):
    return {path.stem for path in fleet.folder.glob("*.img")}


def leftovers(plane, fleet):
    return [*plane.get("pv"), *volumes(fleet), *fleet.folder.glob("*/etc/lungate/exports.d/*"),
            *fleet.folder.glob("*/var/lib/lungate/creating/*"),
            *plane.get("secrets", "--namespace=lungate").keys() - {"provisioner-token"}]


def release_all(plane, fleet):
    plane.kubectl("delete", "pvc", "--all")
    wait_for("everything to be reclaimed", lambda: not leftovers(plane, fleet), interval=0.5)


def wait_for_warning(plane, name, text):
    wait_for(f"a warning about {text}", interval=0.5, probe=lambda: any(
        event["type"] == "Warning" and text in event["message"] for event in
        plane.get("events", f"--field-selector=involvedObject.name={name}").values()))


def kill_until(start, is_done):
    """Each life is a step longer than the last, and then they start short again."""
    for deaths in range(500):
        process = start(deaths % 24)
        wait_for("a death or the end", lambda: process.poll() is not None or is_done(),
                 interval=0.3)
        if process.poll() is None:
            process.kill()
            return deaths
        assert process.returncode == -signal.SIGKILL
    pytest.fail("it never finishes")


def test_twenty_claims_at_once_with_deaths_at_every_step(plane, fleet, start, new_class):
    name = new_class()
    plane.apply(*(claim(f"many{number}", name) for number in range(20)))
    assert kill_until(start, lambda: len(claims.bound(plane)) == 20) >= 20

    made = plane.get("pv")
    assert made.keys() == set(claims.bound(plane).values()) == volumes(fleet)
    for gateway in A, B:
        assert {export.name: export.iqn for export in fleet.on(gateway).all()[0]} == {
            name: volume["spec"]["iscsi"]["iqn"] for name, volume in made.items()}

    plane.kubectl("delete", "pvc", "--all")
    assert kill_until(start, lambda: not leftovers(plane, fleet)) >= 20


@pytest.mark.parametrize("step", [2, 6, 9, 11])
def test_a_claim_that_goes_while_the_provisioner_is_dead(plane, fleet, start, new_class, step):
    plane.apply(claim("brief", new_class()))
    assert start(step).wait(60) == -signal.SIGKILL
    assert leftovers(plane, fleet)
    plane.kubectl("delete", "pvc", "brief")
    start()
    release_all(plane, fleet)


def test_what_the_claim_asks_for_reaches_the_volume(plane, fleet, start, new_class):
    start()
    plane.apply(claim("raw", new_class(chap="mutual", blockSize="4096"), "10M", volumeMode="Block"))
    name = wait_until_bound(plane, "raw")
    export, spec = fleet.on(A).get(name), plane.get("pv")[name]["spec"]
    assert (export.luns[0].size, export.luns[0].block_size) == (10 << 20, 4096)
    assert (spec["capacity"], spec["volumeMode"]) == ({"storage": "10Mi"}, "Block")
    assert len(plane.get("secrets", "--namespace=lungate")[name]["data"]) == 4
    assert export.hosts["any"].login.chap.secret not in (fleet.folder / "log").read_text()
    assert start().wait(60) == 5
    release_all(plane, fleet)


@pytest.mark.parametrize("policy", ["Retain", "Delete"])
def test_data_outlives_a_volume_that_is_retained_or_removed_by_force(plane, fleet, start, new_class,
                                                                     policy):
    provisioner = start()
    plane.apply(claim("precious", new_class(policy)))
    name = wait_until_bound(plane, "precious")
    if policy == "Delete":
        wait_for("the pass to end", lambda: "provisioned" in (fleet.folder / "log").read_text())
        provisioner.kill()
        plane.kubectl("patch", "pv", name, "--type=merge",
                      '--patch={"metadata": {"finalizers": null}}')
    plane.kubectl("delete", "pvc", "precious")
    plane.kubectl("delete", "pv", name)
    start()
    wait_for("its Secret to go", lambda: name not in plane.get("secrets", "--namespace=lungate"))
    assert volumes(fleet) == {name} and fleet.on(B).get(name)


def test_it_deletes_only_what_it_made(plane, fleet, start, new_class, capsys):
    fleet.create("theirs", hosts=["any"], chap="one-way")
    volume = fleet.run(capsys, "k8s", "manifest", "theirs")[1]["items"][1]
    volume["metadata"] |= {"finalizers": ["lungate.org/export"], "annotations": {
        "pv.kubernetes.io/provisioned-by": "lungate.org/iscsi"}}
    volume["spec"] |= {"persistentVolumeReclaimPolicy": "Delete",
                       "claimRef": {"name": "gone", "namespace": "default", "uid": "1"}}
    plane.apply(volume, claim("extended", new_class()))
    start()
    wait_for_warning(plane, "theirs", "nothing shows that this provisioner made")
    plane.kubectl("delete", "pv", "theirs")

    name = wait_until_bound(plane, "extended")
    fleet.on(A).add_lun(name, fleet.volume("added"), 1 << 20)
    plane.kubectl("delete", "pvc", "extended")
    wait_for_warning(plane, name, "more LUNs")
    fleet.on(A).remove_lun(name, 1)
    wait_for("the volume to go", lambda: not plane.get("pv"), interval=0.5)
    assert volumes(fleet) == {"theirs", "added"}


def test_failures_are_events_and_a_mended_class_works(plane, fleet, start, new_class):
    good, lost = new_class(), new_class(volume="file/missing/{name}.img")
    source = {"kind": "PersistentVolumeClaim", "name": "other"}
    refusals = {
        "did you mean 'gateways'": claim("a", new_class(gateway=A)),
        "with {name} in it": claim("b", new_class(volume=fleet.volume("fixed"))),
        "not an IP address": claim("c", new_class(gateways="$(reboot)")),
        "cannot be ReadWriteMany": claim("d", good, accessModes=["ReadWriteMany"]),
        "with a dataSource": claim("e", good, dataSource=source),
        "No such file": claim("f", lost)}
    plane.apply(*refusals.values())
    start()
    for text, refused in refusals.items():
        wait_for_warning(plane, refused["metadata"]["name"], text)
    plane.kubectl("delete", "storageclass", lost)
    new_class(name=lost)
    assert {wait_until_bound(plane, "f")} == volumes(fleet)
    release_all(plane, fleet)


@pytest.mark.parametrize("modes", [["ReadOnlyMany"], ["ReadWriteOnce", "ReadOnlyMany"]])
def test_a_claim_for_many_nodes_is_refused(plane, fleet, start, new_class, modes):
    name = f"shared{len(modes)}"
    plane.apply(claim(name, new_class(), accessModes=modes))
    start()
    wait_for_warning(plane, name, "cannot be ReadOnlyMany")
    assert not volumes(fleet) and name not in claims.bound(plane)
    plane.kubectl("delete", "pvc", name)


def pod_on_its_own_node(name, claim_name):
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "annotations": {
        "volumes.kubernetes.io/controller-managed-attach-detach": "true"}}}
    return node, {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {
        "nodeName": name, "containers": [{"name": "main", "image": "none"}],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim_name}}]}}


def test_an_existing_writable_volume_for_many_nodes_is_kept_to_one(plane, fleet, start, new_class):
    provisioner, class_name = start(), new_class()
    plane.apply(claim("writable", class_name), claim("frozen", class_name))
    writable, frozen = (wait_until_bound(plane, name) for name in ("writable", "frozen"))
    wait_for("the pass to end", lambda: (fleet.folder / "log").read_text().count("for default") > 1)
    provisioner.kill()
    fleet.on(A).set(frozen, volume=f"{fleet.volume(frozen)};readonly")
    for name in writable, frozen:
        plane.kubectl("patch", "pv", name, "--type=merge",
                      '--patch={"spec": {"accessModes": ["ReadWriteOnce", "ReadOnlyMany"]}}')
    start()
    wait_for_warning(plane, writable, "ReadWriteOnce")

    plane.apply(*pod_on_its_own_node("one", "writable"), *pod_on_its_own_node("two", "writable"))
    wait_for("the second node to be turned away", interval=0.5, probe=lambda: any(
        "Multi-Attach" in event["message"] for event in plane.get("events").values()))
    assert {name: volume["spec"]["accessModes"] for name, volume in plane.get("pv").items()} == {
        writable: ["ReadWriteOnce"], frozen: ["ReadWriteOnce", "ReadOnlyMany"]}
    assert claims.bound(plane) == {"writable": writable, "frozen": frozen}
    plane.kubectl("delete", "pods,nodes", "--all", "--force")
    fleet.on(A).set(frozen, volume=fleet.volume(frozen))
    release_all(plane, fleet)


def test_outages_of_the_api_server_and_of_a_gateway(plane, fleet, start, new_class):
    name, provisioner = new_class(), start()
    plane.apply(claim("before", name))
    wait_until_bound(plane, "before")
    plane.kill_api()
    wait_for("it to notice", lambda: "does not answer" in (fleet.folder / "log").read_text())
    (fleet.folder / "down").touch()
    plane.start_api()

    plane.apply(claim("after", name))
    volume = wait_until_bound(plane, "after")
    wait_for_warning(plane, "after", B)
    plane.kubectl("delete", "pvc", "after")
    wait_for_warning(plane, volume, f"{B} is behind")
    assert volume in volumes(fleet)
    (fleet.folder / "down").unlink()
    release_all(plane, fleet)
    assert provisioner.poll() is None


def test_its_account_can_do_little_else(plane, kubeconfig):
    for question in ("get secrets --namespace=default", "create pods --namespace=lungate",
                     "delete pvc", "create storageclasses"):
        assert plane.kubectl("auth", "can-i", "--as=system:serviceaccount:lungate:provisioner",
                             *question.split(), check=False).stdout.strip() == "no"
