"""Many exports on two gateways. It prints its times, and judges none."""

import time
import uuid

from lab.machine import wait_for


def test_status_and_apply_with_10_and_100_exports(rig):
    a, b, folder = rig.a, rig.b, "/etc/lungate/exports.d"
    made = 0
    for count in 10, 100:
        # Read-only files of each gateway's own, so that only the command's cost is measured.
        script = f"mkdir -p {folder}; truncate -s 1M /mnt/many.img\n" + "".join(
            f"cat >{folder}/many{n}.yaml <<END\nversion: 1\niqn: iqn.2027-01.org.lungate:many{n}\n"
            f"gateways:\n- address: {a.address}\n  tag: 1\n- address: {b.address}\n  tag: 2\n"
            f"luns:\n- number: 0\n  volume: file/mnt/many.img;readonly\n  size: 1M\n"
            f"  serial: {uuid.uuid4()}\nhosts:\n- iqn.2027-01.com.example:host1\nEND\n"
            for n in range(made, count))
        made = count
        for gateway in a, b:
            gateway.guest.run(["sh", "-e"], input=script)
        for applying in [each.guest.spawn(["lungate", "apply", "--local"]) for each in (a, b)]:
            assert applying.wait(1800) == 0
        wait_for("every LUN", lambda: a.ask("status")["ok"])
        replies = {}
        for command in "status", "apply":
            start = time.monotonic()
            replies[command] = a.ask(command)
            print(f"{command} with {count} exports: {time.monotonic() - start:.1f} s")
        assert [export["health"] for export in replies["status"]["exports"]] == ["ok"] * count
        assert replies["apply"]["ok"] and not any(replies["apply"]["changes"].values())
