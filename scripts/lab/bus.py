"""A running daemon's D-Bus interface, through busctl. docs/dbus.md describes it."""

import json
from typing import Any

from lab.machine import Argv, Machine, wait_for

Status = dict[str, Any]

CALL = ["busctl", "--json=short", "call", "org.kernel.TCMUService1", "/org/lungate/Gateway1",
        "org.lungate.Gateway1"]


class Bus:
    def __init__(self, machine: Machine, address: str | None = None) -> None:
        self._machine = machine
        self._env = {"DBUS_SYSTEM_BUS_ADDRESS": address} if address else None

    def status(self, lun: str) -> Status:
        """What the daemon says of a LUN. Empty if it is not on the bus, or has no such LUN."""
        reply = self._machine.run([*CALL, "Status"], env=self._env, check=False).stdout
        for entry in json.loads(reply)["data"][1] if reply else []:
            if entry["name"]["data"] == lun:
                return {key: value["data"] for key, value in entry.items()}
        return {}

    def wait(self, lun: str, timeout: float = 90, **wanted: object) -> Status:
        def probe() -> Status | None:
            status = self.status(lun)
            return status if wanted.items() <= status.items() else None

        return wait_for(f"{lun} to have {wanted}", probe, timeout)

    def release(self, lun: str) -> None:
        self._call(["Release", "s", lun])

    def resume(self, lun: str) -> None:
        self._call(["Resume", "s", lun])

    def take_over(self, lun: str, *, confirmed: bool = False) -> None:
        self._call(["Takeover", "sb", lun, int(confirmed)])

    def _call(self, arguments: Argv) -> None:
        self._machine.run([*CALL, *arguments], env=self._env)
