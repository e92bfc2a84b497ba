"""libiscsi's SCSI family over iSCSI. With -s it prints what docs/scsi.md tabulates."""

import re

import conformance
import pytest

from lab.gateway import Backstore, Gateway

exhaustive = pytest.mark.exhaustive

LUNS = 6
# These write a block from a buffer of 512 bytes, whatever the block size. LIO refuses that too.
WRONG_WITH_LARGE_BLOCKS = {"Write10.Async", *(
    f"ProutReserve.Access{kind}" for kind in ("EA", "WE", "EARO", "WERO", "EAAR", "WEAR"))}
REASONS_TO_SKIP = "|".join([
    "WRITEATOMIC16 is not implemented", "allow-sanitize", "not removable", "Multipath unavailable",
    "not write-protected", "does not support 0-blocks", "SWP is not changeable",
    "(Cold|Warm)Reset is not working", "LBPPB < 2"])


@pytest.fixture(scope="module")
def running_gateway(guest, stores):
    with Gateway(guest, ["lungate", "rbd"]) as gateway:
        yield gateway


@pytest.fixture
def run_suite(lab, guest, gateway, name):
    """`prepare` makes a volume of a name and a size, and gives the rest of targetcli's create."""
    def run_suite(handler, block_size, prepare, tests=None):
        size = conformance.lun_size(block_size)
        backstores = [Backstore(handler, f"{name}-{n}") for n in range(1 if tests else LUNS)]
        gateway.script(*(f"{each.folder} create name={each.name} size={size} "
                         + prepare(each.name, size) for each in backstores))
        urls = [target.url for target in gateway.export_all(backstores, guest.addresses["iscsi"])]
        results = conformance.run_spread(lab, tests or conformance.list_tests(lab), urls)
        print(f"\n{handler}, {block_size} B: {results}")
        return results
    return run_suite


def on_store(store, address, block_size):
    def prepare(volume, size):
        store.create(volume, size)
        return f"cfgstring={address(volume)} control={conformance.control(block_size)}"
    return prepare


@pytest.mark.parametrize("kind, block_size", [
    pytest.param(kind, size, marks=[] if (kind, size) == ("file", 512) else [exhaustive])
    for size in (512, 4096) for kind in ("file", "gluster", "rbd")])
def test_lungate(stores, run_suite, kind, block_size):
    store = stores[kind]
    results = run_suite("lungate", block_size, on_store(store, store.address, block_size))
    assert set(results.failed) == (set() if block_size == 512 else WRONG_WITH_LARGE_BLOCKS)
    assert all(re.search(REASONS_TO_SKIP, reason) for reason in results.skipped.values())


def test_a_read_only_lun(stores, run_suite):
    store = stores["file"]
    prepare = on_store(store, lambda volume: store.address(volume) + ";readonly", 512)
    assert run_suite("lungate", 512, prepare, ["ReadOnly.ReadOnlySBC"]).passed


def test_the_kernels_own_backstore_fails_the_same_with_large_blocks(run_suite):
    def prepare(volume, size):
        return (f"file_or_dev=/run/{volume}\n"
                f"/backstores/fileio/{volume} set attribute block_size=4096")

    results = run_suite("fileio", 4096, prepare, sorted(WRONG_WITH_LARGE_BLOCKS))
    assert set(results.failed) == WRONG_WITH_LARGE_BLOCKS


@exhaustive
def test_the_stock_handler_fails_more(stores, run_suite):
    store = stores["rbd"]
    prepare = on_store(store, lambda image: store.cluster.stock_address(image)[len("rbd/"):], 512)
    assert run_suite("rbd", 512, prepare).failed
