"""Outages, half-made configurations and other people's objects, on the real LIO."""

import steps

HOST, OTHER = "iqn.2027-01.com.example:host1", "iqn.2027-01.com.example:host2"

# Runs `lungate apply --local`, and dies before one of its changes to LIO.
_DYING_APPLY = """
import itertools, os, sys
from lungate import cli, lio
change, steps = lio.Lio._change, itertools.count()
lio.Lio._change = lambda *given: os._exit(9) if next(steps) == 1 else change(*given)
import rtslib_fb
for deaths in range(200):
    if not os.fork():
        os._exit(cli.run(["apply", "--local"]))
    if (status := os.waitstatus_to_exitcode(os.wait()[1])) != 9:
        print(deaths, file=sys.stderr)
        sys.exit(status)
"""


def test_apply_repairs_in_any_number_of_steps_and_spares_other_objects(rig):
    a = rig.a
    export = steps.create(rig, "steps", f"--allow {HOST}")
    a.guest.run(["targetcli"], input="""clearconfig confirm=true
        /backstores/ramdisk create theirs 1M
        /iscsi create iqn.2027-01.com.example:theirs
        set global auto_save_on_exit=false\n""")
    plan = a.ask("apply --dry-run")["changes"][a.address]
    assert f"steps: create target {export['iqn']}" in plan
    assert not a.guest.shell("find /sys/kernel/config/target -name '*steps*'").stdout
    deaths = a.guest.run(["/usr/bin/python3", "-c", _DYING_APPLY], timeout=900).stderr
    assert int(deaths) > 15
    steps.wait_until_well(a, "steps")
    assert steps.inquire(rig, a, export, HOST) == export["luns"][0]["serial"]
    a.lungate("delete steps --purge")
    assert len(a.guest.shell("find /sys/kernel/config/target -name '*theirs'").stdout.split()) == 2
    a.gateway.targetcli("clearconfig", "confirm=true")


def test_a_gateway_returns_to_what_was_decided_without_it(rig):
    a, b = rig.a, rig.b
    kept = steps.create(rig, "kept", f"--allow {HOST} --allow {OTHER}")
    gone = steps.create(rig, "gone", f"--allow {HOST}")
    b.gateway.targetcli("saveconfig")
    b.guest.run(["sync"])
    b.power_off()
    for words in f"deny kept {OTHER}", "delete gone":
        reply = a.ask(words)
        assert (reply["error"]["kind"], list(reply["behind"])) == ("behind", [b.address])
    assert b.power_on().returncode == 0
    steps.wait_until_well(b, "kept")
    assert steps.inquire(rig, b, kept, HOST) == kept["luns"][0]["serial"]
    assert not steps.inquire(rig, b, kept, OTHER) and not steps.inquire(rig, b, gone, HOST)

    # The kept volume takes a new serial once the deletion is complete.
    a.lungate("delete gone")
    again = steps.create(rig, "gone", f"--allow {HOST}")
    steps.wait_until_well(a, "gone")
    assert steps.inquire(rig, a, again, HOST) not in (None, gone["luns"][0]["serial"])
    a.lungate("delete gone --purge")
    a.lungate("delete kept --purge")


def test_a_reboot_and_a_save_with_the_cluster_down(rig):
    a, volume = rig.a, rig.stores["gluster"].volume
    export = steps.create(rig, "patient", f"--allow {HOST}", [a])
    steps.wait_until_well(a, "patient")
    for index in range(len(volume.bricks)):
        volume.kill_brick(index)
    rig.stores.gluster.kill_glusterd()
    a.power_off()
    assert a.power_on().returncode == 0
    assert a.ask("status patient")["exports"][0]["health"] == "down"
    a.gateway.targetcli("saveconfig")
    rig.stores.gluster.start_glusterd()
    volume.start_bricks()
    steps.wait_until_well(a, "patient")
    assert steps.inquire(rig, a, export, HOST) == export["luns"][0]["serial"]
    a.lungate("delete patient --purge")
    assert "patient" not in a.guest.run(["cat", "/etc/rtslib-fb-target/saveconfig.json"]).stdout
