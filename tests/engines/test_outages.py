"""Servers die and return under I/O."""

import errno

import pytest
from driver import MIB, assert_same, failure

from lab.machine import wait_for


def test_servers_restart_in_mid_io(store, create, serve):
    volume = create(72 * MIB)
    disk = serve(volume)
    start = 60 * MIB
    disk.start_churn(start, 8 * MIB)
    disk.await_churn()
    for _ in store.outages():
        disk.await_churn()
    model = disk.stop_churn()
    assert_same(disk.read(start, len(model)), model)
    disk.close()
    assert_same(serve(volume).read(start, len(model)), model)


@pytest.mark.only("gluster")
def test_a_read_fails_where_libgfapi_has_lost_the_descriptor(lab, store, create, open_handle):
    """A new translator makes it reopen its files, which it cannot do for one that is deleted."""
    volume = create()
    handle = open_handle(volume)
    handle.lock()
    lab.path(store.volume.mount() / volume.name).unlink()
    store.volume.set_all({"performance.read-ahead": "on"})
    try:
        assert wait_for("a failure", lambda: failure(handle.read, 0, 512), 30) == errno.ENOTCONN
    finally:
        store.volume.set_all({"performance.read-ahead": "off"})
