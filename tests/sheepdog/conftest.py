"""Each module has a `sheepdog` fixture of its own. Each test gets a VDI in it."""

import itertools
from contextlib import ExitStack

import pytest

from driver import MIB, Disk, Handle
from lab.ring import RingRig
from lab.volume_tool import VolumeTool

_numbers = itertools.count()


class Vdi(ExitStack):
    size = 64 * MIB

    def __init__(self, sheepdog):
        super().__init__()
        self._sheepdog = sheepdog
        self._short_name = f"vdi{next(_numbers)}"
        self.name = sheepdog.vdi(self._short_name)
        self.address = self.through(0)

    def through(self, node):
        return self._sheepdog.address(self._short_name, node)

    def handle(self, node=0):
        return self.enter_context(Handle(self._sheepdog.lab, self.through(node)))

    def disk(self, options=""):
        disk = self.enter_context(Disk(self._sheepdog.lab, self.address + options, self.size))
        assert disk.trouble() is None
        return disk

    def lun(self):
        rig = self.enter_context(RingRig(self._sheepdog.lab))
        return rig.add_lun(f"lungate/{self.address}", self.size).wait_ready()

    def stored(self):
        """The contents, read without the engine."""
        image = self._sheepdog.lab.scratch / "stored"
        self._sheepdog.cluster.export(self.name, image)
        return image.read_bytes()


@pytest.fixture
def unmade(sheepdog):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(Vdi(sheepdog))


@pytest.fixture
def vdi(sheepdog, unmade):
    vdi = unmade()
    sheepdog.cluster.create(vdi.name, vdi.size)
    return vdi


@pytest.fixture
def tool(lab):
    return VolumeTool(lab)
