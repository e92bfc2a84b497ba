"""What users feel: ext4 on multipath over open-iscsi, with each way to export a volume in turn."""

import argparse
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from bench.report import table
from lab.ceph import CephCluster
from lab.gateway import Backstore, Gateway
from lab.gluster import GlusterCluster, GlusterVolume
from lab.guest import Guest
from lab.initiator import Target
from lab.load import GIB
from lab.multipath import MultipathHost
from lab.namespace import Lab

_DATA_MIB = 96
_SOURCE_TREE = Path("/usr/include/c++")
_TGT_PORT = 3261
_COLUMNS = ("dd", "bonnie++ write", "bonnie++ rewrite", "bonnie++ read", "Unpacking")


@dataclass
class Export:
    name: str
    target: Target
    rounds: list[list[float]] = field(default_factory=list)  # MiB/s for each column


class Exporter:
    """One gateway guest, on which every contender exports a thin volume of its own.

    Each method gives the contenders for one engine, with Lungate first.
    """

    def __init__(self, stack: ExitStack, lab: Lab) -> None:
        self._stack = stack
        self._lab = lab
        self._guest = stack.enter_context(Guest(lab))
        self._gateway = stack.enter_context(Gateway(self._guest, ["lungate", "glfs", "rbd"]))
        self._host = self._guest.addresses["iscsi"]

    def gluster(self) -> list[Export]:
        volume = self._stack.enter_context(GlusterCluster(self._lab)).create_volume("feel")
        for name in "lungate", "glfs", "tgt", "fuse":
            volume.create_file(name, GIB)
        return [Export("Lungate", self._user("gluster", f"lungate/{volume.address('lungate')}")),
                Export("handler_glfs", self._user("glfs", volume.stock_address("glfs"))),
                Export("tgt", self._tgt(volume)),
                Export("fileio on FUSE", self._fileio("fuse", self._mount(volume) / "fuse"))]

    def rbd(self) -> list[Export]:
        cluster = self._stack.enter_context(CephCluster(self._lab))
        for name in "lungate", "stock":
            cluster.create_image(name, GIB)
        return [Export("Lungate", self._user("rbd", f"lungate/{cluster.address('lungate')}")),
                Export("handler_rbd", self._user("stock", cluster.stock_address("stock")))]

    def file(self) -> list[Export]:
        disk = self._guest.mount_disk()
        self._guest.run(["truncate", f"--size={GIB}", disk / "lungate", disk / "fileio"])
        return [Export("Lungate", self._user("file", f"lungate/file{disk}/lungate")),
                Export("fileio", self._fileio("fileio", disk / "fileio"))]

    def _user(self, name: str, cfgstring: str) -> Target:
        handler, _, address = cfgstring.partition("/")
        backstore = self._gateway.create_backstore(name, GIB, address, handler=handler,
                                                   control="hw_max_sectors=2048")
        return self._gateway.export(backstore, self._host)

    def _fileio(self, name: str, path: Path) -> Target:
        """Write-through, so that it too acknowledges only what is durable."""
        self._gateway.targetcli("/backstores/fileio", "create", name, str(path), "write_back=false")
        return self._gateway.export(Backstore("fileio", name), self._host)

    def _mount(self, volume: GlusterVolume) -> Path:
        self._guest.shell("""
            modprobe fuse; mkdir -p /run/volume /var/log/glusterfs
            glusterfs --volfile-server="$1" --volfile-id="$2" /run/volume
        """, volume.cluster.host, volume.name)
        return Path("/run/volume")

    def _tgt(self, volume: GlusterVolume) -> Target:
        target = Target("iqn.2027-01.org.lungate:tgt", self._host, _TGT_PORT)
        daemon = self._guest.spawn(["tgtd", "--foreground", "--iscsi", f"portal={target.portal}"])
        self._stack.callback(daemon.send_signal, signal.SIGKILL)
        self._guest.shell("""
            admin() { tgtadm --lld iscsi --tid 1 "$@"; }
            until tgtadm --mode system --op show &>/dev/null; do sleep 0.1; done
            admin --mode target --op new --targetname "$1"
            admin --mode logicalunit --op new --lun 1 --bstype glfs --backing-store "$2"
            admin --mode target --op bind --initiator-address ALL
        """, target.iqn, f"{volume.name}@{volume.cluster.host}:tgt")
        return target


_ENGINES = {"gluster": Exporter.gluster, "rbd": Exporter.rbd, "file": Exporter.file}


def prepare_host(guest: Guest) -> None:
    """bonnie++ needs a file of twice the memory that it can use, so it gets a small cgroup."""
    guest.shell("""
        tar -C "$1" -cf /tmp/tree.tar .
        head -c "$2"M /dev/urandom >/tmp/data
        mount -t cgroup2 none /sys/fs/cgroup
        cd /sys/fs/cgroup
        echo +memory +io >cgroup.subtree_control
        mkdir small
        echo "$3"M >small/memory.max
    """, _SOURCE_TREE, _DATA_MIB, _DATA_MIB // 2)


def workloads(guest: Guest) -> Iterator[float]:
    """MiB/s for each of the columns."""
    def run(script: str) -> str:
        return guest.run(["bash", "-ec", script], timeout=600).stdout

    def speed(source: str, script: str) -> float:
        mib = int(run(f"stat -c %s {source}")) / 2**20
        start = time.monotonic()
        run(script)
        return mib / (time.monotonic() - start)

    yield speed("/tmp/data", "dd if=/tmp/data of=/mnt/dd bs=1M conv=fdatasync")
    csv = run("echo $$ >/sys/fs/cgroup/small/cgroup.procs\n"
              f"bonnie++ -q -u root -d /mnt -s {_DATA_MIB} -r {_DATA_MIB // 2} -n 0 -f").split(",")
    yield from (int(csv[index]) / 1024 for index in (11, 13, 17))
    yield speed("/tmp/tree.tar", "tar -C /mnt -xf /tmp/tree.tar; sync -f /mnt")


def take_round(host: MultipathHost, export: Export) -> None:
    host.attach([export.target])
    # Nothing is zeroed, since tgt does that with one write for each sector.
    host.guest.shell("""
        mkfs.ext4 -qF -E nodiscard,lazy_itable_init=1,lazy_journal_init=1 "$1"
        mount -o noinit_itable "$1" /mnt
    """, host.device)
    export.rounds.append(list(workloads(host.guest)))
    print(f"  {export.name:15}", *(f"{speed:7.1f}" for speed in export.rounds[-1]), file=sys.stderr)
    host.guest.shell("umount /mnt; udevadm settle; multipath -F")
    host.initiator.logout(export.target)


def cells(export: Export, lungate: Export) -> Iterator[str]:
    """The median speed, and for a peer the median of Lungate's ratio to it in each round.

    The first round is left out: in it the guests load their programs, and the volumes get space.
    """
    for theirs, ours in zip(zip(*export.rounds[1:]), zip(*lungate.rounds[1:])):
        ratio = median(a / b for a, b in zip(ours, theirs))
        yield f"{median(theirs):.1f}" + ("" if export is lungate else f" ({ratio:.2f})")


def compare(engine: str, rounds: int) -> list[list[str]]:
    with ExitStack() as stack:
        lab = stack.enter_context(Lab())
        exports = _ENGINES[engine](Exporter(stack, lab))
        host = stack.enter_context(MultipathHost(lab))
        prepare_host(host.guest)
        for number in range(1 + rounds):
            for export in reversed(exports) if number % 2 else exports:
                take_round(host, export)
    return [[engine, export.name, *cells(export, exports[0])] for export in exports]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench feel", description=__doc__)
    parser.add_argument("--engine", nargs="+", choices=_ENGINES, default=_ENGINES,
                        help="default: all")
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be positive")
    rows = [row for engine in arguments.engine for row in compare(engine, arguments.rounds)]
    print(table([["Engine", "Export", *_COLUMNS], *rows], labels=2), end="")


if __name__ == "__main__":
    main()
