"""Starts an engine's servers, and gives each side of a comparison a volume of its own there."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache

from lab.ceph import CephCluster
from lab.gluster import GlusterCluster
from lab.namespace import Lab


@dataclass(frozen=True)
class Contender:
    """A handler and the volume that it serves."""

    cfgstring: str
    size: int
    tcmalloc: bool = True  # preloaded

    @property
    def handler(self) -> str:
        return self.cfgstring.partition("/")[0]


@dataclass(frozen=True)
class Engine:
    create: Callable[[str, int], None]
    address: Callable[[str], str]
    stock_address: Callable[[str], str]
    remove: Callable[[str], object]
    # Whether Lungate and the peer can take turns on one volume. Then `create` may be repeated.
    shares_volumes: bool

    def ours(self, name: str, size: int, options: list[str]) -> Contender:
        self.create(name, size)
        return Contender(";".join([f"lungate/{self.address(name)}", *options]), size)

    def peer(self, name: str, size: int) -> Contender:
        self.create(name, size)
        return Contender(self.stock_address(name), size)


def gluster_block_options(lab: Lab) -> dict[str, str]:
    """Gluster's own option group for block volumes, less sharding."""
    group = lab.path("/var/lib/glusterd/groups/gluster-block").read_text()
    return dict(line.partition("=")[::2] for line in group.split() if "features.shard" not in line)


@contextmanager
def _gluster(lab: Lab, block_group: bool) -> Iterator[Engine]:
    with GlusterCluster(lab) as cluster:
        volume = cluster.create_volume(
            "bench", options=gluster_block_options(lab) if block_group else None)
        # The peer's direct I/O would have to throw out what Lungate left in the bricks' page cache.
        yield Engine(volume.create_file, volume.address, volume.stock_address,
                     lambda name: lab.run(["rm", volume.mount() / name]), shares_volumes=False)


@contextmanager
def _rbd(lab: Lab) -> Iterator[Engine]:
    with CephCluster(lab) as cluster:
        # Two images fall differently on the OSDs, and the same side would always get the worse.
        yield Engine(cache(cluster.create_image), cluster.address, cluster.stock_address,
                     lambda name: cluster.rbd("rm", name), shares_volumes=True)


NAMES = ("gluster", "rbd")


def start(name: str, lab: Lab, *, block_group: bool) -> AbstractContextManager[Engine]:
    return _gluster(lab, block_group) if name == "gluster" else _rbd(lab)
