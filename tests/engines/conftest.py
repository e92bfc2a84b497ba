"""One lab for the whole run. A test that takes `store` runs on each store named by --stores."""

import itertools
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from driver import GIB, MIB, Disk, Handle
from lab.filesystem import LoopFileSystem
from lab.namespace import Lab
from lab.stores import LoopFileStore, Stores
from lab.volume_tool import VolumeTool

# What each store is expected to do. To add one, give it a FaultyStore in lab.stores, and a row.
#   snapshots: it has snapshots and clones      holes: it can tell where its holes are
#   power-cut: it has after_power_cut()         huge: it can hold 64 TiB
#   marks-readers: it knows who is reading a snapshot
# Its engine's name is a trait too.
TRAITS = {
    "file": {"file", "holes", "power-cut"},
    "file-xfs": {"file", "holes", "power-cut", "snapshots", "marks-readers", "huge"},
    "gluster": {"gluster", "holes", "power-cut"},
    "gluster-arbiter": {"gluster", "holes", "power-cut"},
    "gluster-sharded": {"gluster", "power-cut", "huge"},
    "rbd": {"rbd", "holes", "snapshots", "marks-readers", "huge"},
    "sheepdog": {"sheepdog", "holes", "snapshots", "huge"},
}

_numbers = itertools.count()


def pytest_addoption(parser):
    parser.addoption("--stores", default=",".join(TRAITS), help="default: %(default)s")


def pytest_configure(config):
    config.addinivalue_line("markers", "having(trait): only for the stores that have this trait")
    config.addinivalue_line("markers", "lacking(trait): only for the stores that do not")
    config.addinivalue_line("markers", "only(kind): only for this store")


def chosen_kinds(config):
    return config.getoption("stores").split(",")


def pytest_generate_tests(metafunc):
    if "kind" in metafunc.fixturenames:
        metafunc.parametrize("kind", chosen_kinds(metafunc.config))


def pytest_collection_modifyitems(items):
    def applies(item):
        kind = getattr(item, "callspec", None) and item.callspec.params.get("kind")
        rules = {"having": lambda trait: trait in TRAITS[kind],
                 "lacking": lambda trait: trait not in TRAITS[kind],
                 "only": lambda name: name == kind}
        return all(rules[mark.name](*mark.args) for mark in item.iter_markers()
                   if mark.name in rules)

    items[:] = filter(applies, items)


@pytest.fixture(scope="session")
def lab(request):
    with Lab() as lab:
        yield lab
        lab.keep |= request.session.testsfailed > 0


@pytest.fixture(scope="session")
def store_of(lab):
    file_systems = {"file": "ext4", "file-xfs": "xfs"}
    files = {}

    def store_of(kind):
        if kind in file_systems and kind not in files:
            files[kind] = LoopFileStore(
                LoopFileSystem(lab, lab.scratch / kind, GIB, file_systems[kind]))
        return files.get(kind) or stores[kind]

    with Stores(lab, lab, lambda: lab.scratch, brick_size=GIB) as stores:
        yield store_of


@pytest.fixture
def kinds(request):
    return chosen_kinds(request.config)


@pytest.fixture
def store(store_of, kind):
    return store_of(kind)


@pytest.fixture
def traits(kind):
    return TRAITS[kind]


@pytest.fixture
def tool(lab):
    return VolumeTool(lab)


@dataclass
class Volume:
    name: str
    address: str
    size: int

    def at(self, snapshot):
        return Volume(self.name, f"{self.address};snapshot={snapshot}", self.size)


@pytest.fixture
def unmade(store):
    """Names a volume that does not exist."""
    def unmade(size=8 * MIB, store=store):
        name = f"volume{next(_numbers)}"
        return Volume(name, store.address(name), size)
    return unmade


@pytest.fixture
def create(unmade, tool):
    def create(size=8 * MIB):
        volume = unmade(size)
        tool("create", volume.address, "--size", size)
        return volume
    return create


@pytest.fixture
def drivers(store):
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(lab, drivers):
    def serve(volume):
        disk = drivers.enter_context(Disk(lab, volume.address, volume.size))
        assert disk.trouble() is None
        return disk
    return serve


@pytest.fixture
def open_handle(lab, drivers):
    return lambda volume: drivers.enter_context(Handle(lab, volume.address))
