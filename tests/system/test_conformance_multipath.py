"""libiscsi across two gateways. docs/scsi.md says why its other multipath tests cannot pass."""

import uuid

import conformance
import pytest

from lab.gateway import Backstore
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


def test_one_kernel_cannot_tell_another_of_a_reset(lab, gateways, targets):
    urls = []
    for each in gateways:
        each.gateway.script("set global auto_enable_tpgt=true",
                            f"/backstores/fileio create plain /run/plain 1M wwn={uuid.UUID(int=1)}")
        urls.append(each.gateway.export(Backstore("fileio", "plain"), each.target.host).url)
    for paths in urls, [target.url for target in targets]:
        assert "num_uas" in conformance.run(lab, [RESET], *paths).failed[RESET]
