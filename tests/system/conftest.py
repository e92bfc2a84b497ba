"""One guest for each module, as both gateway and host. Each test starts from an empty LIO."""

import itertools
from dataclasses import dataclass

import pytest

from lab.gateway import Backstore, Gateway
from lab.guest import Guest
from lab.initiator import Initiator, Target
from lab.stores import Stores

# The kinds of lab.stores on which every test that takes `store` runs. CI has time for one.
ENGINES = ["gluster", *(pytest.param(kind, marks=pytest.mark.exhaustive)
                        for kind in ("file", "rbd"))]

_numbers = itertools.count()


@dataclass
class Lun:
    backstore: Backstore
    target: Target


@pytest.fixture(scope="module")
def guest(lab):
    with Guest(lab) as guest:
        yield guest


@pytest.fixture(scope="module")
def stores(lab, guest):
    with Stores(lab, guest, guest.mount_disk) as stores:
        yield stores


@pytest.fixture(params=ENGINES)
def store(request, stores):
    return stores[request.param]


@pytest.fixture(scope="module")
def running_gateway(guest, stores):
    """Depends on the stores so that their servers outlive the daemon."""
    with Gateway(guest) as gateway:
        yield gateway


@pytest.fixture
def gateway(running_gateway):
    gateway = running_gateway
    logged_before = set(gateway.daemon.log().splitlines())
    yield gateway
    print(*(line for line in gateway.daemon.log().splitlines() if line not in logged_before),
          sep="\n")
    gateway.check_daemon()
    gateway.targetcli("clearconfig", "confirm=true")
    gateway.check_daemon()


@pytest.fixture(scope="module")
def running_initiator(guest):
    with Initiator(guest) as initiator:
        yield initiator


@pytest.fixture
def initiator(running_initiator, gateway):
    """Depends on the gateway so that it logs out while the targets are still there."""
    yield running_initiator
    running_initiator.logout_all()


@pytest.fixture
def name():
    """A name that no other test has given to a volume or a LUN."""
    return f"lun{next(_numbers)}"


@pytest.fixture
def serve(guest, gateway):
    """Creates a backstore and exports it over iSCSI."""
    def serve(name, size, address, **options):
        backstore = gateway.create_backstore(name, size, address, **options)
        return Lun(backstore, gateway.export(backstore, guest.addresses["iscsi"]))
    return serve
