"""libiscsi's multipath tests across two gateways, and LIO's own backstore in the same place."""

import uuid

import conformance
import pytest

from lab.gateway import Backstore
from lab.initiator import Initiator
from lab.multipath import GatewayGuest
from lab.stores import Stores
from lab.volume_tool import VolumeTool

SIZE = 16 << 20
RESET = "MultipathIO.Reset"


@pytest.fixture(scope="module")
def stores(lab):
    with Stores(lab, lab, lambda: lab.scratch) as stores:
        yield stores


@pytest.fixture(scope="module")
def gateways(lab, stores):
    with GatewayGuest(lab, 1, of=2) as first, GatewayGuest(lab, 2, of=2) as second:
        yield first, second


@pytest.fixture(scope="module")
def targets(lab, stores, gateways):
    store, serial = stores["gluster"], str(uuid.uuid4())
    store.create("shared", SIZE)
    VolumeTool(lab).follow_advice(store.address("shared"))
    targets = [gateway.serve(store.address("shared"), SIZE, serial) for gateway in gateways]
    for gateway in gateways:
        gateway.wait(state="ready")
    return targets


def test_reservations_are_refused(lab, targets):
    results = conformance.run(lab, ["Reserve6.Simple", "ProutRegister.Simple"], targets[0].url)
    print(f"\nReservations: {results}")
    assert len(results.skipped) == 2


def test_through_linuxs_initiator(gateways, targets):
    """A write at a standby gets BUSY, which every host repeats and libiscsi does not."""
    guest = gateways[0].guest
    with Initiator(guest) as initiator:
        devices = [initiator.login(target).generic_path for target in targets]
        results = conformance.run(guest, ["MultipathIO.Simple", "MultipathIO.CompareAndWrite"],
                                  *devices)
        initiator.logout_all()
    print(f"\nThrough open-iscsi: {results}")
    assert len(results.passed) == 2


def test_those_that_need_libiscsis_own_sessions(lab, gateways, targets):
    gateways[0].bus.take_over("shared")
    gateways[0].wait(role="owner")
    results = conformance.run(lab, ["MultipathIO.CompareAndWriteAsync", RESET],
                              *(target.url for target in targets))
    print(f"\nThrough libiscsi: {results}")
    assert len(results.passed) == 1 and list(results.failed) == [RESET]


def test_one_kernel_cannot_tell_another_of_a_reset(lab, gateways):
    urls = []
    for each in gateways:
        each.gateway.script("set global auto_enable_tpgt=true",
                            f"/backstores/fileio create plain /run/plain 1M wwn={uuid.UUID(int=1)}")
        urls.append(each.gateway.export(Backstore("fileio", "plain"), each.target.host).url)
    results = conformance.run(lab, [RESET], *urls)
    print(f"\nfileio: {results}")
    assert "num_uas" in results.failed[RESET]
