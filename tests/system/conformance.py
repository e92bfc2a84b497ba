"""Runs libiscsi's iscsi-test-cu, which counts a skipped test as a pass, and tells them apart."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from queue import SimpleQueue

from lab.machine import Machine

# Where the suite sends more in one command than a LUN advertises, this is the most.
TRANSFER = 32 << 20
# LIO answers a logout before it drops the session's RESERVE, on any backstore. A login that
# follows at once, in the same test or the next, would race with that.
SLOW_LOGINS = ["strace", "-o", "/dev/null", "-e", "inject=connect:delay_enter=2s"]


def lun_size(block_size: int) -> int:
    """On a LUN of 65536 blocks or more, the suite writes that many at once."""
    return 64 << 20 if block_size == 512 else 128 << 20


def control(block_size: int) -> str:
    return f"hw_block_size={block_size},hw_max_sectors={TRANSFER // block_size}"


@dataclass
class Results:
    """Tests by SUITE.TEST. One that skips any part of itself is not a pass."""

    passed: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, output: str) -> None:
        if not re.search(r"(^|\.\.\.)passed", output, re.MULTILINE):
            complaints = re.findall(r"\[FAILED\] .*|^ +1\. .*", output, re.MULTILINE)
            self.failed[name] = complaints[0].strip() if complaints else "it did not finish"
        elif reason := re.search(r"(?:\[SKIPPED\] |(?=SWP is not changeable))(.*)", output):
            self.skipped[name] = reason[1]
        else:
            self.passed.append(name)

    def __str__(self) -> str:
        return "\n".join([
            f"passed: {len(self.passed)}, skips: {len(self.skipped)}, failed: {len(self.failed)}",
            *(f"  skip {name}: {reason}" for name, reason in self.skipped.items()),
            *(f"  FAIL {name}: {reason}" for name, reason in self.failed.items())])


def list_tests(machine: Machine) -> list[str]:
    listing = machine.run(["iscsi-test-cu", "--list"]).stdout
    return re.findall(r"^SCSI\.(\w+\.[\w-]+)$", listing, re.MULTILINE)


def run_test(machine: Machine, name: str, devices: Sequence[str]) -> str:
    """The test's own output. With a run to itself, its failure or crash cannot spoil the next."""
    output = machine.run([*(SLOW_LOGINS if name.startswith("Reserve6.") else []),
                          "iscsi-test-cu", "--dataloss", "--Verbose-scsi", f"--test=SCSI.{name}",
                          *devices], check=False, timeout=1800).stdout
    return "".join(re.findall(r"  Test: .*?(?:^passed|\.\.\.passed|Run Summary|\Z)", output,
                              re.DOTALL | re.MULTILINE))


def run(machine: Machine, names: Sequence[str], *devices: str) -> Results:
    results = Results()
    for name in names:
        results.add(name, run_test(machine, name, devices))
    return results


def run_spread(machine: Machine, names: Sequence[str], urls: Sequence[str]) -> Results:
    """The suite sends one command at a time, so its parts run side by side, on LUNs alike."""
    idle: SimpleQueue[str] = SimpleQueue()
    for url in urls:
        idle.put(url)

    def run_suite(suite: str) -> dict[str, str]:
        url = idle.get()
        try:
            return {name: run_test(machine, name, [url])
                    for name in names if name.startswith(f"{suite}.")}
        finally:
            idle.put(url)

    results = Results()
    with ThreadPoolExecutor(len(urls)) as pool:
        for outputs in pool.map(run_suite, dict.fromkeys(name.split(".")[0] for name in names)):
            for name, output in outputs.items():
                results.add(name, output)
    return results
