"""libiscsi across two gateways. docs/scsi.md says why each test is run as it is."""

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
def alua(request):
    return request.param


with_alua, without_alua = (pytest.mark.parametrize("alua", [value], indirect=True, ids=[name])
                           for name, value in (("alua", True), ("plain", False)))


@pytest.fixture(scope="module")
def targets(lab, stores, gateways, alua):
    store, serial = stores["gluster"], str(uuid.uuid4())
    store.create(serial, SIZE)
    VolumeTool(lab).follow_advice(store.address(serial))
    targets = [each.serve(store.address(serial), SIZE, serial, alua=alua) for each in gateways]
    for each in gateways:
        each.wait(state="ready")
    yield targets
    for each in gateways:
        each.gateway.targetcli("clearconfig", "confirm=true")


def passes_through_linux(guest, targets, name):
    """Linux repeats a command that meets BUSY or an ALUA unit attention, and libiscsi does not."""
    guest.run(["modprobe", "scsi_dh_alua"])
    with Initiator(guest) as initiator:
        results = conformance.run(guest, [name],
                                  *(initiator.login(target).generic_path for target in targets))
        initiator.logout_all()
    assert results.passed, results


@with_alua
def test_writes_through_one_path_are_read_through_the_other(gateways, targets):
    passes_through_linux(gateways[0].guest, targets, "MultipathIO.Simple")


@with_alua
def test_reservations_are_refused(lab, targets):
    results = conformance.run(lab, ["Reserve6.Simple", "ProutRegister.Simple"], targets[0].url)
    print(f"\nReservations: {results}")
    assert len(results.skipped) == 2


@with_alua
def test_a_reset_reaches_one_gateway_alone(lab, targets):
    results = conformance.run(lab, [RESET], *(target.url for target in targets))
    assert "num_uas" in results.failed[RESET]


@without_alua
def test_compare_and_write_through_each_path_in_turn(gateways, targets):
    passes_through_linux(gateways[0].guest, targets, "MultipathIO.CompareAndWrite")


@without_alua
def test_compare_and_write_through_both_paths_at_once(lab, gateways, targets):
    """It prepares the disk through its first path, which must therefore be the owner's."""
    lab.run(["qemu-io", "-f", "raw", "-c", "write 0 512", targets[0].url])
    results = conformance.run(lab, ["MultipathIO.CompareAndWriteAsync"],
                              *(target.url for target in targets))
    assert results.passed, results


def test_the_kernels_own_backstore_fails_the_reset_too(lab, gateways):
    urls = []
    for each in gateways:
        each.gateway.script("set global auto_enable_tpgt=true",
                            f"/backstores/fileio create plain /run/plain 1M wwn={uuid.UUID(int=1)}")
        urls.append(each.gateway.export(Backstore("fileio", "plain"), each.target.host).url)
    assert "num_uas" in conformance.run(lab, [RESET], *urls).failed[RESET]
