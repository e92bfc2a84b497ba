"""Servers die and return under I/O."""

from driver import MIB, assert_same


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
