"""What several scenarios do."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rig import Rig

from lab.machine import wait_for
from lab.managed import ManagedGateway


def create(rig: Rig, name: str, options: str = "", gateways: Sequence[ManagedGateway] = ()) -> Any:
    listed = " ".join(f"--gateway {each.address}" for each in gateways or (rig.a, rig.b))
    volume = shlex.quote(rig.stores["gluster"].address(f"{name}.img"))
    reply = rig.a.ask(f"create {name} --size 64M --volume {volume} {listed} {options}")
    assert reply["ok"], reply
    return reply["export"]


def attach(rig: Rig, name: str) -> list[str]:
    script = rig.a.lungate(f"host-config {name}").stdout
    return rig.host.guest.run(["sh"], input=script, timeout=600).stdout.split()


def detach(rig: Rig) -> None:
    rig.host.guest.shell("""
        dmsetup ls --target multipath | while read -r map _; do
            dmsetup message "$map" 0 fail_if_no_path || :
        done
        multipath -F || :
        iscsiadm --mode node --logoutall all || :
        iscsiadm --mode node --op delete || :
    """)


def wait_for_priorities(rig: Rig, owner: ManagedGateway, standby: ManagedGateway) -> None:
    def priorities() -> dict[str, tuple[str, int]]:
        rows = rig.host.guest.run(["multipathd", "show", "paths", "raw", "format", "%d %T %p"],
                                  check=False).stdout.splitlines()
        found = {}
        for disk, state, priority in (row.split() for row in rows if len(row.split()) == 3):
            # Unlike `address`, this can be read while the connection is down.
            address = rig.host.guest.shell(
                'cat /sys/block/"$1"/device/../../connection*/iscsi_connection/*/"$2"',
                disk, "persistent_address").stdout.strip()
            found[address] = (state, int(priority))
        return found

    wait_for(f"{owner.address} to be the better of two paths", lambda: priorities() == {
        owner.address: ("ready", 50), standby.address: ("ready", 10)})


def inquire(rig: Rig, gateway: ManagedGateway, export: Any, initiator: str,
            login: str = "") -> str | None:
    """libiscsi's view of LUN 0's serial, or None if it cannot log in."""
    url = f"iscsi://{login and login + '@'}{gateway.address}/{export['iqn']}/0"
    result = rig.lab.run(["iscsi-inq", "-i", initiator, "-e", "1", "-c", "128", url], check=False)
    return None if result.returncode else result.stdout.partition("[")[2].partition("]")[0]


def wait_until_well(gateway: ManagedGateway, name: str) -> None:
    wait_for(f"{name} to be well", lambda: bool(gateway.ask(f"status {name}")["ok"]), 400)


@contextmanager
def writing(rig: Rig, folder: str) -> Iterator[Callable[[], None]]:
    """Numbered files, each synced, for the length of the block. Yields a wait for one more."""
    guest = rig.host.guest
    writer = guest.spawn(["bash", "-ec", """
        for ((n = 0; ; n++)); do
            [[ ! -e /run/stop ]] || exit 0
            echo "$n" | dd of="$0/file$n" conv=fsync status=none
            echo "$n" >/run/next; mv /run/next /run/written
            sleep 0.5
        done""", folder])

    def written() -> int:
        return int(guest.run(["cat", "/run/written"], check=False).stdout or 0)

    def flows() -> None:
        before = written()
        wait_for("more writes", lambda: writer.poll() is not None or written() > before + 1, 400)
        assert writer.poll() is None

    flows()
    yield flows
    flows()
    guest.run(["touch", "/run/stop"])
    assert writer.wait(180) == 0
    last = written()
    numbers = guest.shell("""
        device=$(findmnt -no SOURCE "$1")
        umount "$1"
        mount "$device" "$1"
        cat "$1"/file*
        rm "$1"/file* /run/stop /run/written""", folder).stdout
    assert sorted(map(int, numbers.split())) == list(range(last + 1))
