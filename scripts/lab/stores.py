"""Each engine behind one interface, so that a test or the demo takes an engine as a parameter."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Protocol
from urllib.parse import quote

from lab.ceph import OSDS, CephCluster
from lab.filesystem import LoopFileSystem
from lab.gluster import GlusterCluster, GlusterVolume, Kind
from lab.machine import Machine
from lab.namespace import Lab
from lab.sheepdog import Sheepdog

# What a store that is nearly full still has free, at most.
ROOM = 16 << 20


class Store(Protocol):
    """Keeps volumes by name."""

    def address(self, name: str) -> str:
        """Lungate's address of a volume, which need not exist."""

    def create(self, name: str, size: int) -> None:
        """Makes a thin volume, or gives an existing one this size."""

    def replicas(self, name: str) -> list[Path]:
        """Each stored copy of a volume, read behind the gateway's back, as an image in scratch."""


class FaultyStore(Store, Protocol):
    """What the engines' contract suite needs besides."""

    def nearly_full(self) -> AbstractContextManager[None]:
        """Meanwhile, no more than about ROOM bytes of new data fit."""

    def outages(self) -> Iterator[None]:
        """Kills and restarts servers, and pauses at each point where I/O should flow."""


class FileStore:
    def __init__(self, machine: Machine, folder: Path) -> None:
        self._machine = machine
        self._folder = folder

    def address(self, name: str) -> str:
        return f"file{quote(str(self._folder / name))}"

    def create(self, name: str, size: int) -> None:
        self._machine.run(["truncate", f"--size={size}", self._folder / name])

    def replicas(self, name: str) -> list[Path]:
        image = self._machine.scratch / f"{name}.replica"
        self._machine.run(["cp", "--sparse=always", self._folder / name, image])
        return [image]


class LoopFileStore(FileStore):
    """Files in a file system of their own."""

    def __init__(self, disk: LoopFileSystem) -> None:
        super().__init__(disk.lab, disk.folder)
        self.disk = disk

    def nearly_full(self) -> AbstractContextManager[None]:
        return self.disk.filled(ROOM)

    def outages(self) -> Iterator[None]:
        """With no server to restart, the nearest thing is a file system that stalls."""
        with self.disk.frozen():
            pass
        yield

    def after_power_cut(self, name: str) -> Iterator[Path]:
        with self.disk.after_power_cut() as folder:
            yield from FileStore(self._machine, folder).replicas(name)

    def stored_file(self, name: str) -> Path:
        return self.disk.lab.path(self.disk.folder / name)


class GlusterStore:
    def __init__(self, volume: GlusterVolume) -> None:
        self.volume = volume

    def address(self, name: str) -> str:
        return self.volume.address(name)

    def create(self, name: str, size: int) -> None:
        self.volume.create_file(name, size)

    def replicas(self, name: str) -> list[Path]:
        images = {self.volume.lab.scratch / f"{name}.replica{index}": brick
                  for index, brick in enumerate(self.volume.data_bricks)}
        for image, brick in images.items():
            self.volume.copy_from_brick(brick, name, image)
        return list(images)

    @contextmanager
    def nearly_full(self) -> Iterator[None]:
        """This and after_power_cut() need bricks that were given a size."""
        with ExitStack() as stack:
            for disk in self.volume.disks[:len(self.volume.data_bricks)]:
                stack.enter_context(disk.filled(ROOM))
            yield

    def outages(self) -> Iterator[None]:
        for indexes in [0], range(len(self.volume.bricks)):
            for index in indexes:
                self.volume.kill_brick(index)
            if len(indexes) == 1:
                yield
            self.volume.start_bricks()
            yield

    def after_power_cut(self, name: str) -> Iterator[Path]:
        image = self.volume.lab.scratch / f"{name}.replica"
        for disk, brick in zip(self.volume.disks, self.volume.data_bricks):
            with disk.after_power_cut() as folder:
                self.volume.copy_from_brick(folder / brick.name, name, image)
            yield image

    def stored_file(self, name: str) -> Path:
        return self.volume.lab.path(self.volume.bricks[0] / name)


class RbdStore:
    def __init__(self, cluster: CephCluster) -> None:
        self.cluster = cluster

    def address(self, name: str) -> str:
        return self.cluster.address(name)

    def create(self, name: str, size: int) -> None:
        if name in self.cluster.rbd("ls").splitlines():
            self.cluster.rbd("resize", "--allow-shrink", f"--size={size}B", name)
        else:
            self.cluster.create_image(name, size)

    def replicas(self, name: str) -> list[Path]:
        """BlueStore's own copies are out of reach, so this is the image as QEMU reads it."""
        image = self.cluster.lab.scratch / f"{name}.replica"
        self.cluster.lab.run(["qemu-img", "convert", "--force-share", "-f", "raw", "-O", "raw",
                              self.cluster.qemu_address(name), image])
        return [image]

    def nearly_full(self) -> AbstractContextManager[None]:
        return self.cluster.full()

    def outages(self) -> Iterator[None]:
        first, *others = OSDS
        self.cluster.kill_osd(first)
        yield
        for index in others:
            self.cluster.kill_osd(index)
        self.cluster.start_osd(*OSDS)
        yield


class SheepdogStore:
    def __init__(self, sheepdog: Sheepdog) -> None:
        self.sheepdog = sheepdog

    def address(self, name: str) -> str:
        return self.sheepdog.address(name)

    def create(self, name: str, size: int) -> None:
        self.sheepdog.cluster.create(self.sheepdog.vdi(name), size)

    def replicas(self, name: str) -> list[Path]:
        """One image: a real cluster's own tool compares the copies."""
        image = self.sheepdog.lab.scratch / f"{name}.replica"
        self.sheepdog.cluster.export(self.sheepdog.vdi(name), image)
        return [image]

    def nearly_full(self) -> AbstractContextManager[None]:
        return self.sheepdog.cluster.nearly_full(ROOM)

    def outages(self) -> Iterator[None]:
        first, *others = self.sheepdog.nodes
        first.cut()
        yield
        for node in others:
            node.cut()
        for node in self.sheepdog.nodes:
            node.restore()
        yield


class Stores(ExitStack):
    """Gives a store by its name in KINDS, and starts its servers on first use."""

    def __init__(self, lab: Lab, gateway: Machine, file_folder: Callable[[], Path], *,
                 brick_size: int | None = None) -> None:
        """`file_folder` gives the folder on `gateway` in which the file engine's volumes live."""
        super().__init__()
        self._lab = lab
        self._gateway = gateway
        self._file_folder = file_folder
        self._brick_size = brick_size
        self._stores: dict[str, Store] = {}

    def __getitem__(self, kind: str) -> Store:
        if kind not in self._stores:
            self._stores[kind] = KINDS[kind](self)
        return self._stores[kind]

    @cached_property
    def gluster(self) -> GlusterCluster:
        return self.enter_context(GlusterCluster(self._lab))

    @cached_property
    def ceph(self) -> CephCluster:
        return self.enter_context(CephCluster(self._lab))

    def _file_store(self) -> Store:
        return FileStore(self._gateway, self._file_folder())

    def _gluster_store(self, kind: Kind) -> Store:
        return GlusterStore(self.gluster.create_volume(kind, kind, brick_size=self._brick_size))


KINDS: dict[str, Callable[[Stores], Store]] = {
    "file": Stores._file_store,
    "gluster": lambda stores: stores._gluster_store("replica3"),
    "gluster-arbiter": lambda stores: stores._gluster_store("arbiter"),
    "gluster-sharded": lambda stores: stores._gluster_store("sharded"),
    "rbd": lambda stores: RbdStore(stores.ceph),
    "sheepdog": lambda stores: SheepdogStore(stores.enter_context(Sheepdog(stores._lab))),
}
