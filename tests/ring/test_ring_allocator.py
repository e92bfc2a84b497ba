"""tcmalloc beside librbd: the wrong link order mixes two allocators, and aborts the daemon."""

import pytest

from lab.ceph import CephCluster
from lab.daemon import TCMALLOC, handler_path, libraries
from lab.load import KIB, MIB, Load
from lab.ring import RingRig

SIZE = 4 * MIB


@pytest.fixture(scope="module")
def ceph(lab):
    with CephCluster(lab) as ceph:
        yield ceph


def test_the_handler_links_tcmalloc_after_libstdcxx():
    linked = libraries(handler_path("lungate"))
    assert linked.index("libstdc++.so.6") < linked.index(TCMALLOC)


@pytest.mark.parametrize("preload", [True, False], ids=["preloaded", "linked"])
def test_the_stock_rbd_handler_works_in_the_same_daemon(lab, ceph, stores, name, preload):
    ceph.create_image(name, SIZE)
    stores["file"].create(name, SIZE)
    with RingRig(lab, ["lungate", "rbd"], tcmalloc=preload) as rig:
        luns = [rig.add_lun(cfgstring, SIZE).wait_ready() for cfgstring in (
            f"lungate/{stores['file'].address(name)}", ceph.stock_address(name))]
        for lun in luns * 2:
            lun.run(Load("randrw", 64 * KIB, size=MIB), verify=True)
