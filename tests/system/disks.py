"""Ways to load and to question a disk, which several test modules use."""

from lab.initiator import Disk
from lab.machine import Argv, wait_for

MIB = 1 << 20

# Exit statuses of sg3_utils.
NOT_READY = 2
UNIT_ATTENTION = 6
DATA_PROTECT = 7


def fio(filename: str, *options: str) -> Argv:
    """Seeded random writes of mixed sizes at depth 32, each read back and checked."""
    return ["fio", "--thread", "--name=verify", f"--filename={filename}", "--ioengine=libaio",
            "--direct=1", "--iodepth=32", "--rw=randwrite", "--bsrange=4k-128k", "--size=16M",
            "--randseed=1", "--verify=crc32c", "--verify_fatal=1", "--verify_state_save=0",
            *options]


def unit_status(disk: Disk) -> int:
    """What sg_turs makes of TEST UNIT READY, once unit attentions are out of the way."""
    command = ["sg_turs", disk.generic_path]
    for _ in range(8):
        if (status := disk.machine.run(command, check=False).returncode) != UNIT_ATTENTION:
            break
    return status


def wait_until_ready(disk: Disk) -> None:
    """Waits for the LUN, then has the kernel read the capacity that it may have missed."""
    wait_for("the LUN to be ready", lambda: unit_status(disk) == 0)
    disk.machine.shell('echo 1 >"$1/rescan"', disk.sysfs)
