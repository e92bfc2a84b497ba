"""What users feel: XFS on multipath over open-iscsi, with each way to export a volume in turn."""

import argparse
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from bench.report import table
from lab.gateway import Backstore, Gateway
from lab.gluster import GlusterCluster, GlusterVolume
from lab.guest import Guest
from lab.initiator import Target
from lab.load import GIB
from lab.multipath import MultipathHost
from lab.namespace import Lab

_DATA_MIB = 64
_SOURCE_TREE = Path("/usr/include/c++")
_TGT_PORT = 3261


class Exports:
    """One gateway guest, on which every contender exports a thin volume of its own."""

    def __init__(self, stack: ExitStack, lab: Lab, volume: GlusterVolume) -> None:
        self._stack = stack
        self._volume = volume
        self._guest = stack.enter_context(Guest(lab))
        self._gateway = stack.enter_context(Gateway(self._guest, ["lungate", "glfs"]))
        self._host = self._guest.addresses["iscsi"]
        self._disk = self._guest.mount_disk()

    def all(self) -> dict[str, Target]:
        for name in ("lungate", "glfs", "tgt", "fuse"):
            self._volume.create_file(name, GIB)
        self._guest.run(["truncate", f"--size={GIB}", self._disk / "lungate", self._disk / "lio"])
        return {
            "Lungate, Gluster": self._user("lungate", self._volume.address("lungate")),
            "handler_glfs (not durable)": self._user(
                "glfs", self._volume.stock_address("glfs").removeprefix("glfs/")),
            "tgt, Gluster (write cache)": self._tgt(),
            "fileio on Gluster FUSE": self._fileio("fuse", self._mount_fuse() / "fuse"),
            "Lungate, file": self._user("lungate", f"file{self._disk}/lungate"),
            "fileio on a file": self._fileio("lio", self._disk / "lio"),
        }

    def _user(self, handler: str, address: str) -> Target:
        backstore = self._gateway.create_backstore(
            f"{handler}-{address.partition('/')[0].partition('@')[0]}", GIB, address,
            handler=handler, control="hw_max_sectors=2048")
        return self._gateway.export(backstore, self._host)

    def _fileio(self, name: str, path: Path) -> Target:
        """Write-through, so that it too acknowledges only what is durable."""
        self._gateway.targetcli("/backstores/fileio", "create", name, str(path), "write_back=false")
        return self._gateway.export(Backstore("fileio", name), self._host)

    def _mount_fuse(self) -> Path:
        self._guest.shell("""
            modprobe fuse; mkdir -p /mnt/gluster /var/log/glusterfs
            glusterfs --volfile-server="$1" --volfile-id="$2" /mnt/gluster
        """, self._volume.cluster.host, self._volume.name)
        return Path("/mnt/gluster")

    def _tgt(self) -> Target:
        target = Target("iqn.2027-01.org.lungate:tgt", self._host, _TGT_PORT)
        daemon = self._guest.spawn(["tgtd", "--foreground", "--iscsi", f"portal={target.portal}"])
        self._stack.callback(daemon.send_signal, signal.SIGKILL)
        self._guest.shell("""
            admin() { tgtadm --lld iscsi --tid 1 "$@"; }
            until tgtadm --mode system --op show &>/dev/null; do sleep 0.1; done
            admin --mode target --op new --targetname "$1"
            admin --mode logicalunit --op new --lun 1 --bstype glfs --backing-store "$2"
            admin --mode target --op bind --initiator-address ALL
        """, target.iqn, f"{self._volume.name}@{self._volume.cluster.host}:tgt")
        return target


def _seconds(work: Callable[[], object]) -> float:
    start = time.monotonic()
    work()
    return time.monotonic() - start


def workloads(guest: Guest) -> Iterator[tuple[str, float]]:
    def run(script: str) -> str:
        return guest.run(["bash", "-ec", script], timeout=600).stdout

    yield "dd MiB/s", _DATA_MIB / _seconds(
        lambda: run("dd if=/tmp/data of=/mnt/dd bs=1M conv=fdatasync; rm /mnt/dd"))
    # Direct I/O, or a file this small would never leave the host's memory.
    fields = run(f"bonnie++ -q -u root -d /mnt -s {_DATA_MIB // 4} -r 0 -n 0 -f -D").split(",")
    for name, index in (("write", 11), ("rewrite", 13), ("read", 17)):
        yield f"bonnie++ {name} MiB/s", int(fields[index]) / 1024
    yield "Unpacking, s", _seconds(lambda: run("tar -C /mnt -xf /tmp/tree.tar; sync -f /mnt"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench feel", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    rounds = parser.parse_args().rounds
    figures: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        lab = stack.enter_context(Lab())
        volume = stack.enter_context(GlusterCluster(lab)).create_volume("feel")
        targets = Exports(stack, lab, volume).all()
        host = stack.enter_context(MultipathHost(lab))
        host.guest.shell('tar -C "$1" -cf /tmp/tree.tar .; head -c "$2"M /dev/urandom >/tmp/data',
                         _SOURCE_TREE, _DATA_MIB)
        for _ in range(rounds):
            for name, target in targets.items():
                host.attach([target])
                host.guest.shell('mkfs.xfs -qfK "$1"; mount "$1" /mnt', host.device)
                for column, figure in workloads(host.guest):
                    print(f"{name}: {column} {figure:.1f}", file=sys.stderr)
                    figures[name][column].append(figure)
                host.guest.shell("umount /mnt; multipath -F")
                host.initiator.logout(target)
    columns = list(next(iter(figures.values())))
    print(table([["Export", *columns],
                 *([name, *(f"{median(row[column]):.1f}" for column in columns)]
                   for name, row in figures.items())], 1), end="")


if __name__ == "__main__":
    main()
