"""Gluster volumes that are made for one test, since their layouts and options differ."""

import itertools
from typing import Self

from cases import X, Y, Z

from lab import scsi
from lab.gluster import GlusterCluster, Kind
from lab.load import MIB
from lab.ring_gateways import RingGateway, RingPath
from lab.volume_tool import VolumeTool

SIZE = 16 * MIB
NAME = "image"

_numbers = itertools.count()


class Image:
    """The one image in a new volume."""

    def __init__(self, cluster: GlusterCluster, kind: Kind = "replica3",
                 options: dict[str, str] | None = None, size: int = SIZE) -> None:
        self.volume = cluster.create_volume(f"setup{next(_numbers)}", kind, options=options)
        self.volume.create_file(NAME, size)
        self.address = self.volume.address(NAME)
        self.mounted = self.volume.mount() / NAME
        self.size = size
        self._tool = VolumeTool(cluster.lab)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.volume.stop()

    def share(self, gateways: list[RingGateway]) -> list[RingPath]:
        """A path through each gateway. The first owns the LUN."""
        paths: list[RingPath] = []
        for gateway in gateways:
            paths.append(gateway.serve(f"{self.address};cache=0", self.size))
            paths[-1].wait(state="ready", role="standby" if paths[1:] else "owner")
        return paths

    def problems(self, severity: str) -> list[str]:
        """What `check` finds."""
        return [finding["problem"] for finding in self._tool.attempt("check", self.address)[
            "findings"] if finding["severity"] == severity]

    def stored(self, length: int) -> bytes:
        """The start of the image, as another client reads it."""
        with self.volume.lab.path(self.mounted).open("rb") as file:
            return file.read(length)


def assert_fenced(image: Image, owner: RingPath, standby: RingPath) -> None:
    """An owner that is cut off is replaced unaided, and the write that it held never lands."""
    owner.write(0, Z, queue=True)
    assert standby.read(0, 8, queue=True) == Z
    owner.gateway.unplug()
    stuck = owner.lun.submit(scsi.write(0, 8), X)
    standby.write(0, Y, queue=True)
    owner.gateway.plug()
    assert not stuck.wait().good
    owner.wait(state="ready", role="standby")
    assert owner.read(0, 8, queue=True) == standby.read(0, 8) == image.stored(len(Y)) == Y
