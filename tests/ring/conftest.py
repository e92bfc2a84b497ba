"""A daemon of its own for each test, and the engines' servers for each module."""

import itertools

import pytest

from lab.ring import RingRig
from lab.stores import Stores

# The kinds of lab.stores on which every test that takes `store` runs.
ENGINES = ["file", "gluster"]

_numbers = itertools.count()


@pytest.fixture(scope="module")
def stores(lab):
    with Stores(lab, lab, lambda: lab.scratch) as stores:
        yield stores


@pytest.fixture(params=ENGINES)
def store(request, stores):
    return stores[request.param]


@pytest.fixture
def name():
    """A name that no other test has given to a volume."""
    return f"volume{next(_numbers)}"


@pytest.fixture
def rig(lab):
    with RingRig(lab) as rig:
        yield rig
        print(rig.log())


@pytest.fixture(scope="module")
def shared_rig(lab, stores):
    """For tests that leave the daemon as they found it. Its LUNs share their connections."""
    with RingRig(lab) as rig:
        yield rig


@pytest.fixture
def serve(shared_rig, store, name):
    """Gives a ready LUN on a new volume."""
    def serve(size, **options):
        store.create(name, size)
        return shared_rig.add_lun(f"lungate/{store.address(name)}", size, **options).wait_ready()
    return serve
