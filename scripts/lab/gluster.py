"""A real GlusterFS server in a lab: one glusterd, and a process for each brick."""

import itertools
import os
import shutil
import stat
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Self
from urllib.parse import quote
from xml.etree import ElementTree

from lab.filesystem import LoopFileSystem
from lab.machine import wait_for
from lab.namespace import SERVER, Lab

Kind = Literal["replica3", "arbiter", "sharded", "plain",
               "replica2", "replica4", "thin-arbiter", "dispersed"]

# The bricks in one set, and the words for `volume create`.
_LAYOUTS: dict[Kind, tuple[int, str]] = {
    "replica3": (3, "replica 3"),
    "arbiter": (3, "replica 3 arbiter 1"),
    "sharded": (3, "replica 3"),
    "plain": (1, ""),
    "replica2": (2, "replica 2"),
    "replica4": (4, "replica 4"),
    "thin-arbiter": (3, "replica 2 thin-arbiter 1"),
    "dispersed": (3, "disperse 3 redundancy 1"),
}
_THIN_ARBITER_PORT = 24100


def _brick_names(bricks: Sequence[Path]) -> list[str]:
    return [f"{SERVER}:{brick}" for brick in bricks]


class GlusterCluster:
    """glusterd on the lab's SERVER address. A lab has room for one."""

    host = SERVER

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.volumes: list[GlusterVolume] = []

    def __enter__(self) -> Self:
        # The option groups of `volume set NAME group GROUP`, which the lab's mount has hidden.
        shutil.copytree("/var/lib/glusterd/groups", self.lab.path("/var/lib/glusterd/groups"),
                        dirs_exist_ok=True)
        self.lab.path("/var/log/glusterfs").mkdir(exist_ok=True)
        self.start_glusterd()
        return self

    def __exit__(self, *exception: object) -> None:
        for volume in self.volumes:
            volume.unmount()
        self.kill_glusterd()
        # glusterd detaches its bricks and its healer, and leaves only these files to find them.
        for pid_file in self.lab.path("/run/gluster").rglob("*.pid"):
            self.lab.run(["kill", "-KILL", pid_file.read_text().strip()], check=False)

    def start_glusterd(self) -> None:
        self._glusterd = self.lab.spawn([
            "glusterd", "--no-daemon",
            f"--xlator-option=management.transport.socket.bind-address={self.host}"])
        wait_for("glusterd", lambda: self.lab.path("/run/glusterd.socket").exists()
                 and self.lab.run(["gluster", "volume", "list"], check=False).returncode == 0)

    def kill_glusterd(self) -> None:
        """Takes the volfile server away. Bricks and connected clients carry on."""
        self._glusterd.kill()
        self._glusterd.wait()

    def gluster(self, *arguments: str) -> str:
        return self.lab.run(["gluster", "--mode=script", *arguments]).stdout

    def _start_thin_arbiter(self, folder: Path) -> None:
        """glusterd does not run it. A lab has room for one."""
        (folder / ".glusterfs/indices").mkdir(parents=True, exist_ok=True)
        volfile = folder.parent / "thin-arbiter.vol"
        volfile.write_text(Path("/etc/glusterfs/thin-arbiter.vol").read_text().replace(
            "/mnt/thin-arbiter", str(folder)))
        self.lab.run(["glusterfsd", f"--volfile={volfile}", "--volfile-id=ta",
                      "--pid-file=/run/gluster/thin-arbiter.pid",
                      f"--xlator-option=ta-server.transport.socket.bind-address={self.host}",
                      f"--xlator-option=ta-server.transport.socket.listen-port={_THIN_ARBITER_PORT}"
                      ])

    def create_volume(self, name: str, kind: Kind = "replica3", *,
                      options: Mapping[str, str] | None = None,
                      brick_size: int | None = None) -> "GlusterVolume":
        """Starts a volume with Gluster's default options, but for `options` and sharding.

        With `brick_size`, each brick is a file system of that many bytes, which can fill up.
        """
        volume = GlusterVolume(self, name, kind)
        for brick in volume.bricks:
            brick.parent.mkdir(parents=True)
            if brick_size is not None:
                volume.disks.append(LoopFileSystem(self.lab, brick.parent, brick_size))
        # Without `force`, Gluster refuses replicas that share a host.
        self.gluster("volume", "create", name, *_LAYOUTS[kind][1].split(),
                     *_brick_names(volume.bricks), "force")
        if kind == "thin-arbiter":
            volume.set("client.ta-brick-port", str(_THIN_ARBITER_PORT))
            self._start_thin_arbiter(volume.bricks.pop())
        if kind == "sharded":
            volume.set("features.shard", "on")
        if options:
            volume.set_all(options)
        volume.start_bricks()
        self.volumes.append(volume)
        return volume


class GlusterVolume:
    """A started volume. `bricks` are paths in the lab; Lab.path() reaches them from outside."""

    def __init__(self, cluster: GlusterCluster, name: str, kind: Kind) -> None:
        self.cluster = cluster
        self.lab = cluster.lab
        self.name = name
        self.kind = kind
        self._folder = self.lab.scratch / "gluster" / name
        self._disk_numbers = itertools.count()
        self.bricks = self._name_brick_set()
        self.disks: list[LoopFileSystem] = []  # under each brick, if they were given a size
        self._mounted = False

    def _name_brick_set(self) -> list[Path]:
        return [self._folder / f"disk{next(self._disk_numbers)}" / "brick"
                for _ in range(_LAYOUTS[self.kind][0])]

    @property
    def data_bricks(self) -> list[Path]:
        return self.bricks[:2] if self.kind == "arbiter" else self.bricks

    def address(self, path: str, hosts: Sequence[str] = (SERVER,)) -> str:
        """Lungate's address of a file."""
        return f"gluster/{self.name}@{'+'.join(hosts)}/{quote(path)}"

    def stock_address(self, path: str) -> str:
        """handler_glfs's address of a file."""
        return f"glfs/{self.name}@{self.cluster.host}/{path}"

    def set(self, option: str, value: str) -> None:
        self.set_all({option: value})

    def set_all(self, options: Mapping[str, str]) -> None:
        self.cluster.gluster("volume", "set", self.name, *itertools.chain(*options.items()))

    def stop(self) -> None:
        self.unmount()
        self.cluster.gluster("volume", "stop", self.name, "force")

    def mount(self) -> Path:
        """Mounts the volume through FUSE, once, and returns the mount's path in the lab."""
        folder = self._folder / "mount"
        if not self._mounted:
            folder.mkdir(exist_ok=True)
            self.lab.run(["glusterfs", f"--volfile-server={self.cluster.host}",
                          f"--volfile-id={self.name}", "--attribute-timeout=0",
                          "--entry-timeout=0", folder])
            self._mounted = True
        return folder

    def unmount(self) -> None:
        if self._mounted:
            self.lab.run(["umount", "--lazy", self._folder / "mount"])
            self._mounted = False

    def create_file(self, path: str, size: int) -> None:
        """Makes a sparse file, or gives an existing one this size."""
        file = self.mount() / path
        self.lab.run(["mkdir", "-p", file.parent])
        self.lab.run(["truncate", f"--size={size}", file])

    def copy_from_brick(self, brick: Path, path: str, image: Path) -> None:
        """Writes one brick's copy of a file to `image`, putting its shards together."""
        first = self.lab.path(brick / path)
        self.lab.run(["cp", "--sparse=always", brick / path, image])
        if "trusted.glusterfs.shard.block-size" not in os.listxattr(first):
            return

        def number(name: str) -> int:
            return int.from_bytes(os.getxattr(first, f"trusted.glusterfs.shard.{name}")[:8], "big")

        gfid = uuid.UUID(bytes=os.getxattr(first, "trusted.gfid"))
        for shard in self.lab.path(brick / ".shard").glob(f"{gfid}.*"):
            self.lab.run(["dd", f"if={brick / '.shard' / shard.name}", f"of={image}", "bs=1M",
                          "conv=notrunc,sparse", "oflag=seek_bytes",
                          f"seek={int(shard.suffix[1:]) * number('block-size')}"])
        os.truncate(image, number("file-size"))

    def brick_pid(self, index: int) -> int | None:
        """The brick's pid in the lab, if it is online."""
        return self._brick_status(index, "pid")

    def brick_port(self, index: int) -> int:
        return wait_for("a live brick", lambda: self._brick_status(index, "port"))

    def _brick_status(self, index: int, field: str) -> int | None:
        status = ElementTree.fromstring(
            self.cluster.gluster("volume", "status", self.name, "--xml"))
        for node in status.iter("node"):
            if node.findtext("path") == str(self.bricks[index]) and node.findtext("status") == "1":
                return int(node.findtext(field, ""))
        return None

    def kill_brick(self, index: int) -> None:
        self.lab.run(["kill", "-KILL", wait_for("a live brick", lambda: self.brick_pid(index))])
        wait_for("the brick to go offline", lambda: self.brick_pid(index) is None)

    def start_bricks(self) -> None:
        """Starts every brick that is down."""
        self.cluster.gluster("volume", "start", self.name, "force")
        self._wait_for_bricks()

    def _wait_for_bricks(self) -> None:
        wait_for(f"the bricks of {self.name}",
                 lambda: all(map(self.brick_pid, range(len(self.bricks)))))

    def restart_brick(self, index: int) -> None:
        self.kill_brick(index)
        self.start_bricks()

    def replace_brick(self, index: int) -> None:
        """Kills a brick, and puts an empty one in its place."""
        old = self.bricks[index]
        new = old.with_name(f"{old.name}-new")
        self.kill_brick(index)
        self.cluster.gluster("volume", "replace-brick", self.name, f"{self.cluster.host}:{old}",
                             f"{self.cluster.host}:{new}", "commit", "force")
        self.bricks[index] = new
        wait_for("the new brick", lambda: self.brick_pid(index))

    def add_brick_set(self) -> None:
        """Makes the volume a distributed one, or a wider one. No file moves."""
        new = self._name_brick_set()
        for brick in new:
            brick.parent.mkdir()
        self.cluster.gluster("volume", "add-brick", self.name, *_brick_names(new), "force")
        self.bricks += new
        self._wait_for_bricks()

    def brick_set_of(self, path: str) -> list[Path]:
        """The bricks that hold a file. Others may have an empty, sticky pointer to it."""
        return [brick for brick in self.bricks if (file := self.lab.path(brick / path)).exists()
                and not file.stat().st_mode & stat.S_ISVTX]

    def rebalance(self) -> None:
        self.cluster.gluster("volume", "rebalance", self.name, "start", "force")
        self._wait_for_migration("rebalance", self.name)

    def remove_bricks(self, bricks: Sequence[Path],
                      step: Literal["start", "stop", "commit"]) -> None:
        """One step of `remove-brick`. The first returns when Gluster has moved what it will."""
        command = ["remove-brick", self.name, *_brick_names(bricks)]
        self.cluster.gluster("volume", *command, step)
        if step == "start":
            self._wait_for_migration(*command)
        elif step == "commit":
            self.bricks = [brick for brick in self.bricks if brick not in bricks]

    def _wait_for_migration(self, *command: str) -> None:
        # The question fails if the migration's process ends just then.
        status = ["gluster", "--mode=script", "volume", *command, "status"]
        wait_for("files to move", lambda: "completed" in self.lab.run(status, check=False).stdout,
                 interval=1)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Meanwhile every brick keeps its connections, and answers nothing."""
        pids = [str(self.brick_pid(index)) for index in range(len(self.bricks))]
        self.lab.run(["kill", "-STOP", *pids])
        try:
            yield
        finally:
            self.lab.run(["kill", "-CONT", *pids])

    def heal_backlog(self) -> int | None:
        """How many entries await healing, or None while a brick cannot be asked."""
        info = ElementTree.fromstring(
            self.cluster.gluster("volume", "heal", self.name, "info", "--xml"))
        counts = [count.text or "" for count in info.iter("numberOfEntries")]
        return sum(map(int, counts)) if counts and all(map(str.isdigit, counts)) else None

    def wait_for_heal(self) -> None:
        """Waits until the backlog stays empty.

        One look proves nothing. A client marks the bricks that missed its writes only as it drops
        its eager lock, a second after the last, and may refill what the healer has just emptied.
        """
        def stays_empty() -> bool:
            end = time.monotonic() + 6
            while self.heal_backlog() == 0:
                if time.monotonic() > end:
                    return True
                time.sleep(1)
            return False

        wait_for("the heal backlog to drain", stays_empty)
