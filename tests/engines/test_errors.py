"""Each way to be wrong or out of reach gets a message that names it, from the tool and a disk."""

import errno
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from driver import MIB, Disk
from lab.machine import wait_for
from lab.namespace import REFUSING, SERVER, SILENT, UNASSIGNED
from lab.volume_tool import PROGRAM, VolumeTool

PROMISED_SECONDS = 15


@pytest.fixture
def prompt_tool(lab):
    return VolumeTool(lab, timeout=PROMISED_SECONDS)


@pytest.fixture
def assert_named(lab, prompt_tool):
    """Takes rows of an address, the kind of error, and words of its message."""
    def ask_tool(address, kind, words):
        assert words in prompt_tool.refusal(kind, "check", address)

    def ask_to_create(address, kind, words):
        if kind != "not-found":
            assert words in prompt_tool.refusal(kind, "create", address, "--size=1M")

    def ask_disk(address, kind, words):
        with Disk(lab, address, MIB) as disk:
            trouble = disk.trouble(PROMISED_SECONDS)
        assert words in trouble.strerror
        assert trouble.errno == (errno.ENOTCONN if kind == "unreachable" else errno.ENODEV)

    def assert_named(*rows):
        # Most of them only wait, so they wait together.
        with ThreadPoolExecutor(3 * len(rows)) as threads:
            for answer in [threads.submit(ask, *row) for row in rows
                           for ask in (ask_tool, ask_to_create, ask_disk)]:
                answer.result()

    return assert_named


@pytest.mark.only("file")
def test_file_errors(store, assert_named):
    assert_named((store.address("absent"), "not-found", "absent: No such file"),
                 (store.address("no/folder"), "not-found", "no/folder: No such file"))


@pytest.mark.only("gluster")
def test_gluster_errors(lab, store, assert_named):
    volume = store.volume
    with lab.socket() as mute:
        mute.bind((SERVER, 0))
        mute.listen()
        assert_named(
            (store.address("absent"), "not-found", "/absent"),
            (f"gluster/other@{SERVER}/x", "not-found", "no Gluster volume named other"),
            (volume.address("x", [REFUSING]), "unreachable", "Connection refused"),
            (volume.address("x", [SILENT, UNASSIGNED]), "unreachable", f"{SILENT} port 24007"),
            (volume.address("x", [f"{SERVER}%3A{mute.getsockname()[1]}"]), "unreachable",
             "do not answer"))


@pytest.mark.only("rbd")
def test_rbd_errors(lab, store, create, assert_named):
    ceph, good = store.cluster, create().address
    wrong_key = lab.scratch / "wrong.keyring"
    lab.run(["ceph-authtool", "--create-keyring", wrong_key, "--gen-key", "--name=client.lungate"])

    def with_monitor(host):
        conf = lab.scratch / f"{host}.conf"
        conf.write_text(ceph.conf.read_text().replace(f"v2:{SERVER}", f"v2:{host}"))
        return good.replace(str(ceph.conf), str(conf))

    assert_named(
        (store.address("absent"), "not-found", "no RBD image named absent"),
        (good.replace("rbd/rbd/", "rbd/other/"), "not-found", "no Ceph pool named other"),
        (good.replace("rbd/rbd/", "rbd/rbd/other/"), "not-found", "namespace other"),
        (good + ";snapshot=other", "not-found", "no snapshot named other"),
        (good.replace("ceph.conf", "other.conf"), "not-found", "other.conf: No such file"),
        (good + ";keyring=/other.keyring", "not-found", "keyring /other.keyring: No such file"),
        (good.replace("id=lungate", "id=other"), "denied", "client.other.keyring"),
        (f"{good};keyring={wrong_key}", "denied", "refuses the credentials of client.lungate"),
        (with_monitor(REFUSING), "unreachable", "no Ceph monitor is reachable"),
        (with_monitor(SILENT), "unreachable", SILENT))


@pytest.mark.only("rbd")
def test_a_store_that_freezes_in_mid_command(lab, store, create, unmade, prompt_tool):
    ceph, volume, target = store.cluster, create(), unmade()
    with lab.popen([PROGRAM, "create", target.address, "--size=3G", "--preallocate", "--timeout=4"],
                   stderr=subprocess.PIPE, text=True) as filling:
        wait_for("the first writes", lambda: target.name in ceph.rbd("ls").split()
                 and "3 GiB" in ceph.rbd("info", target.name))
        with ceph.osds_frozen():
            assert "OSDs" in prompt_tool.refusal("unreachable", "info", volume.address)
            message = filling.communicate(timeout=PROMISED_SECONDS)[1]
    assert "has not answered for 4 s; an unfinished volume is left" in message
    prompt_tool.refusal("unfinished", "snapshot", "create", target.address, "one")


@pytest.mark.only("gluster")
def test_check_gives_the_commands_that_make_a_volume_safe(lab, store, create, tool):
    volume = create()
    store.volume.set("cluster.quorum-type", "none")
    report = tool.attempt("check", volume.address)
    assert report["error"]["kind"] == "unsafe"
    for finding in report["findings"]:
        lab.shell("\n".join(finding["remedy"]))
    assert tool("check", volume.address, "--several-gateways")["findings"] == []
