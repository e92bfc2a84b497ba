"""The demo works, in a guest of its own and on a kernel that has LIO."""

import re
import signal
import subprocess
import sys

import pytest

from lab import paths
from lab.guest import Guest
from lab.machine import TIMEOUT

DEMO = ["env", f"PYTHONPATH={paths.SOURCE / 'scripts'}", f"LUNGATE_BUILD={paths.BUILD}",
        sys.executable, "-B", "-m", "lab.demo"]


@pytest.mark.parametrize("engine, copies", [
    ("file", 1), pytest.param("gluster", 3, marks=pytest.mark.exhaustive),
    pytest.param("rbd", 1, marks=pytest.mark.exhaustive)])
def test_demo_serves_on_loopback_until_interrupted(engine, copies):
    with subprocess.Popen([*DEMO, "--guest", "--serve", "--port=0", f"--engine={engine}"],
                          stdout=subprocess.PIPE, text=True) as demo:
        try:
            output = ""
            for line in demo.stdout:
                output += line
                if line.startswith("Serving"):
                    break
            assert f"the same bytes: {copies}." in output
            advice = re.search(r"qemu-img info iscsi://127\.0\.0\.1:.*", output)[0]
            assert "1 GiB" in subprocess.check_output(advice.split(), text=True, timeout=TIMEOUT)
        finally:
            demo.send_signal(signal.SIGINT)
        assert demo.wait(TIMEOUT) == 0


def test_demo_uses_a_kernel_with_lio_and_leaves_it_empty(lab):
    with Guest(lab) as guest:
        output = guest.run(DEMO, env={"LUNGATE_SCRATCH": str(guest.mount_disk())}).stdout
        assert "Using this machine's kernel." in output
        assert "the same bytes: 1." in output
        guest.run(["mount", "-t", "configfs", "configfs", "/sys/kernel/config"])
        assert guest.run(["find", "/sys/kernel/config/target", "-name", "*lungate*"]).stdout == ""
