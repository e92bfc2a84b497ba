"""Stores with the settings that `lungate-volume check` recommends, and gateways on the ring rig."""

import itertools
from contextlib import ExitStack

import pytest
from cases import serve_through
from gluster_volumes import Image

from lab.load import MIB
from lab.ring_gateways import RingGateway
from lab.stores import Stores
from lab.volume_tool import VolumeTool

_numbers = itertools.count()


@pytest.fixture(scope="module")
def stores(lab):
    with Stores(lab, lab, lambda: lab.scratch, brick_size=512 * MIB) as stores:
        yield stores


@pytest.fixture(scope="module")
def tool(lab):
    return VolumeTool(lab)


@pytest.fixture(scope="module")
def new_volume(tool):
    """Makes a volume in a store, and gives its name."""
    advised = set()

    def new_volume(store, size):
        name = f"volume{next(_numbers)}"
        store.create(name, size)
        if store not in advised:
            tool.follow_advice(store.address(name))
            advised.add(store)
        return name
    return new_volume


@pytest.fixture
def gateways(lab, stores):
    """Starts this many gateways."""
    with ExitStack() as stack:
        def gateways(count, virtual=False):
            started = [stack.enter_context(RingGateway(lab, tag, of=count, virtual=virtual))
                       for tag in range(1, count + 1)]
            for gateway in started:
                stack.callback(lambda g=gateway: print(g.name, *g.log_lines(), sep="\n"))
            return started
        yield gateways


@pytest.fixture
def store(stores, kind):
    return stores[kind]


@pytest.fixture
def name(new_volume, store):
    return new_volume(store, 16 * MIB)


@pytest.fixture
def share(gateways, store, name):
    """Gives a path through each of several new gateways to one LUN, which the first owns."""
    def share(count=2, volume=name, size=16 * MIB, virtual=False):
        return serve_through(gateways(count, virtual), store.address(volume), size)
    return share


@pytest.fixture
def new_image(stores):
    """Makes a Gluster volume with one image, as gluster_volumes.Image does."""
    with ExitStack() as stack:
        yield lambda *words, **named: stack.enter_context(Image(stores.gluster, *words, **named))
