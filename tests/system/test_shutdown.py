"""A LUN or the daemon goes away under load.

Stopping the daemon raises on an unclean exit, and in a sanitized build on any report.
"""

import signal

from disks import MIB, fio, wait_until_ready
from lab.machine import TIMEOUT, wait_for
from lab.ring import default_serial

SIZE = 16 * MIB


def start_load(guest, disk):
    wait_until_ready(disk)
    load = guest.spawn(fio(disk.path, "--loops=1000000", "--verify_backlog=64"))
    wait_for_writes(disk, load)
    return load


def wait_for_writes(disk, load):
    goal = disk.writes_completed() + 300
    wait_for("writes to complete", lambda: load.poll() is not None
             or disk.writes_completed() > goal)
    assert load.poll() is None, "fio met an error"


def end_load(load):
    assert load.poll() is None, "fio met an error"
    load.send_signal(signal.SIGINT)
    load.wait(TIMEOUT)


def test_deleting_a_lun_under_load_spares_its_neighbour(guest, gateway, store, name):
    def create(each):
        # A volume's record names its LUN's serial, so the LUN must come back with the same.
        return gateway.create_backstore(each, SIZE, store.address(each),
                                        wwn=default_serial(each))

    names = name, f"{name}-neighbour"
    for each in names:
        store.create(each, SIZE)
    backstores = list(map(create, names))
    disk, neighbour = map(gateway.attach_loopback, backstores)
    load, neighbours_load = start_load(guest, disk), start_load(guest, neighbour)

    gateway.targetcli(backstores[0].folder, "delete", name)

    assert load.wait(TIMEOUT) != 0
    wait_for_writes(neighbour, neighbours_load)
    end_load(neighbours_load)
    # The deleted LUN has let go of its volume's lock.
    again = gateway.attach_loopback(create(name))
    wait_until_ready(again)
    guest.run(fio(again.path, "--size=1M"))
    gateway.stop_daemon()
    gateway.start_daemon()


def test_stopping_the_daemon_under_load_fails_no_command(guest, gateway, store, serve, initiator,
                                                         name):
    store.create(name, SIZE)
    disk = initiator.login(serve(name, SIZE, store.address(name)).target)
    load = start_load(guest, disk)

    for _ in range(2):
        gateway.stop_daemon()
        gateway.start_daemon()
        wait_for_writes(disk, load)
    end_load(load)
