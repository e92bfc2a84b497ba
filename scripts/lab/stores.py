"""Each engine behind one interface, so that a test or the demo takes an engine as a parameter."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Protocol
from urllib.parse import quote

from lab.gluster import GlusterCluster, GlusterVolume, Kind
from lab.machine import Machine
from lab.namespace import Lab


class Store(Protocol):
    """Keeps volumes by name."""

    def address(self, name: str) -> str:
        """Lungate's address of a volume, which need not exist."""

    def create(self, name: str, size: int) -> None:
        """Makes a thin volume, or gives an existing one this size."""

    def replicas(self, name: str) -> list[Path]:
        """Each stored copy of a volume, read behind the gateway's back, as an image in scratch."""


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


class Stores(ExitStack):
    """Gives a store by its name in KINDS, and starts its servers on first use."""

    def __init__(self, lab: Lab, gateway: Machine, file_folder: Callable[[], Path]) -> None:
        """`file_folder` gives the folder on `gateway` in which the file engine's volumes live."""
        super().__init__()
        self._lab = lab
        self._gateway = gateway
        self._file_folder = file_folder
        self._stores: dict[str, Store] = {}

    def __getitem__(self, kind: str) -> Store:
        if kind not in self._stores:
            self._stores[kind] = KINDS[kind](self)
        return self._stores[kind]

    @cached_property
    def gluster(self) -> GlusterCluster:
        return self.enter_context(GlusterCluster(self._lab))

    def _file_store(self) -> Store:
        return FileStore(self._gateway, self._file_folder())

    def _gluster_store(self, kind: Kind) -> Store:
        return GlusterStore(self.gluster.create_volume(kind, kind))


KINDS: dict[str, Callable[[Stores], Store]] = {
    "file": Stores._file_store,
    "gluster": lambda stores: stores._gluster_store("replica3"),
    "gluster-arbiter": lambda stores: stores._gluster_store("arbiter"),
    "gluster-sharded": lambda stores: stores._gluster_store("sharded"),
}
