"""Guests can be made to fail in the ways that gateways do."""

import signal
import subprocess

import pytest

from lab.guest import Guest
from lab.machine import TIMEOUT, LabError, wait_for


def test_commands_run_at_once_and_take_signals(guest):
    guest.run(["mkfifo", "/run/fifo"])
    reader = guest.spawn(["cat", "/run/fifo"], log=guest.folder / "reader.log")
    sleeper = guest.spawn(["sleep", "infinity"])
    guest.run(["tee", "/run/fifo"], input="a 'b' $c\n")
    sleeper.send_signal(signal.SIGTERM)

    assert (reader.wait(TIMEOUT), sleeper.wait(TIMEOUT)) == (0, -signal.SIGTERM)
    assert (guest.folder / "reader.log").read_text() == "a 'b' $c\n"
    assert guest.run(["cat"], input="x" * 2_000_000).stdout == "x" * 2_000_000


def test_links_unplug_one_at_a_time(lab, guest):
    with Guest(lab) as other:
        def reaches(network):
            ping = ["busybox", "ping", "-c1", "-W1", other.addresses[network]]
            return guest.run(ping, check=False).returncode == 0

        other.unplug("storage")
        wait_for("the link that is left", lambda: reaches("iscsi"))
        assert not reaches("storage")
        other.plug()
        wait_for("the link to return", lambda: reaches("storage"))


def test_paused_guest_runs_nothing_until_resumed(guest):
    guest.pause()
    command = guest.spawn(["true"])
    with pytest.raises(subprocess.TimeoutExpired):
        command.wait(1)
    guest.resume()
    assert command.wait(TIMEOUT) == 0


def test_power_loss_keeps_only_the_disk(guest):
    guest.shell('echo kept >"$1/file"; echo lost >/etc/file; sync', guest.mount_disk())
    sleeper = guest.spawn(["sleep", "infinity"])
    guest.power_off()
    with pytest.raises(LabError, match="went off"):
        sleeper.wait(TIMEOUT)

    guest.power_on()
    files = [guest.mount_disk() / "file", "/etc/file"]
    assert guest.run(["cat", *files], check=False).stdout == "kept\n"
