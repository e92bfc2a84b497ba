"""Runs lungate-volume from the build, and reads its JSON."""

import json
from typing import Any

from lab import paths
from lab.machine import TIMEOUT, LabError, Machine

PROGRAM = paths.BUILD / "bin" / "lungate-volume"

# A copy of the table in docs/volumes.md, so that a change to either fails a test.
STATUSES = {
    "failed": 1, "invalid": 2, "not-found": 3, "exists": 4, "in-use": 5, "unreachable": 6,
    "denied": 7, "unsupported": 8, "no-module": 9, "no-space": 10, "has-snapshots": 11,
    "unsafe": 12, "unfinished": 13, "mismatch": 14, "interrupted": 130,
}


class VolumeTool:
    def __init__(self, machine: Machine, timeout: float = TIMEOUT) -> None:
        self._timeout = timeout
        self._machine = machine

    def attempt(self, *arguments: str | int) -> Any:
        """The report, whether or not the command succeeds."""
        result = self._machine.run([PROGRAM, "--json", *arguments], check=False,
                                   timeout=self._timeout)
        report = json.loads(result.stdout) if result.stdout else None
        if not report or result.returncode != (
                0 if report["ok"] else STATUSES[report["error"]["kind"]]):
            raise LabError(f"the status does not agree with the report: {result}")
        return report

    def __call__(self, *arguments: str | int) -> Any:
        report = self.attempt(*arguments)
        if not report["ok"]:
            raise LabError(f"lungate-volume {arguments} failed: {report['error']}")
        return report

    def follow_advice(self, address: str) -> None:
        """Runs the commands that `check` prints."""
        for finding in self.attempt("check", address)["findings"]:
            for command in finding["remedy"]:
                self._machine.shell(command)

    def refusal(self, kind: str, *arguments: str | int) -> str:
        """The message of a command that must fail with this kind of error."""
        report = self.attempt(*arguments)
        if report["ok"] or report["error"]["kind"] != kind:
            raise LabError(f"lungate-volume {arguments} should be refused as {kind}: {report}")
        return str(report["error"]["message"])
