"""A gateway that runs on while no command can reach it, on the real LIO and handler."""

import shlex
from contextlib import contextmanager

import steps

from lab.machine import wait_for

HOST, OTHER = "iqn.2027-01.com.example:host1", "iqn.2027-01.com.example:host2"


@contextmanager
def without_ssh(gateway):
    gateway.guest.run(["mv", "/etc/ssh/key.pub", "/etc/ssh/away"])
    try:
        yield
    finally:
        gateway.guest.run(["mv", "/etc/ssh/away", "/etc/ssh/key.pub"])


def is_ready(rig, gateway, export, initiator=HOST):
    url = f"iscsi://{gateway.address}/{export['iqn']}/0"
    return not rig.lab.run(["iscsi-readcapacity16", "-i", initiator, url], check=False).returncode


def served_volume(gateway, name):
    return gateway.guest.shell(
        f"cat /sys/kernel/config/target/core/*/{name}.0/attrib/dev_config").stdout.strip()


def test_a_denied_host_gets_nothing_from_it(rig):
    a, b = rig.a, rig.b
    export = steps.create(rig, "denied", f"--allow {HOST} --allow {OTHER}")
    wait_for("both paths", lambda: is_ready(rig, a, export) and is_ready(rig, b, export, OTHER))
    with without_ssh(b):
        assert a.ask(f"deny denied {OTHER}")["error"]["kind"] == "behind"
        wait_for("it to stop", lambda: not is_ready(rig, b, export, OTHER))
        wait_for("the other to serve", lambda: is_ready(rig, a, export))
    a.lungate("apply")
    wait_for("it to serve again", lambda: is_ready(rig, b, export))
    assert not is_ready(rig, b, export, OTHER)
    a.lungate("delete denied --purge")


def test_it_never_serves_the_volume_that_a_lun_has_left(rig):
    a, b, host = rig.a, rig.b, rig.host.guest
    export = steps.create(rig, "moved", f"--allow {HOST} --allow {rig.host.initiator.name}")
    old, new = export["luns"][0]["volume"], rig.stores["gluster"].address("moved-copy.img")
    a.guest.run(["lungate-volume", "create", new, "--size", "64M"])

    def edit(before, after):
        path = "/etc/lungate/exports.d/moved.yaml"
        text = a.guest.run(["cat", path]).stdout.replace(before, after)
        a.guest.run(["tee", path], input=text)

    # Also where no note shows the edit, as after an upgrade.
    edit(old, new)
    for _ in range(2):
        assert "publish moved" in a.ask("apply --local")["error"]["message"]
        assert served_volume(a, "moved") == f"lungate/{old}"
        a.guest.run(["rm", "-f", "/etc/lungate/exports.d/.moved.published"])
    edit(new, old)

    with without_ssh(b):
        assert a.ask(f"set moved --volume {shlex.quote(new)}")["error"]["kind"] == "behind"
        assert not is_ready(rig, b, export)
        wait_for("the new volume", lambda: is_ready(rig, a, export))
    node = ["iscsiadm", "--mode", "node", "--targetname", export["iqn"], "--portal", b.address]
    host.run([*node, "--op", "new"])
    host.run([*node, "--login"])
    assert "out of service" in b.ask("apply")["error"]["message"]
    assert not b.guest.shell(
        f"ls /sys/kernel/config/target/iscsi/{export['iqn']}/tpgt_2/lun").stdout
    steps.detach(rig)
    b.lungate("apply")
    assert served_volume(b, "moved") == f"lungate/{new}"
    wait_for("it to serve again", lambda: is_ready(rig, b, export))
    a.lungate("delete moved --purge")
