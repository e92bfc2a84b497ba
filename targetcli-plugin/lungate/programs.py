"""The programs that this package asks: lungate-volume, busctl, systemctl and ip."""

import json
import subprocess
from collections.abc import Sequence
from typing import Any

from lungate.errors import LungateError, invalid

SERVICE = "org.kernel.TCMUService1"
_GATEWAY = (SERVICE, "/org/lungate/Gateway1", "org.lungate.Gateway1")


def run(*argv: str, quiet: bool = True) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                              stderr=subprocess.PIPE if quiet else None, encoding="utf-8",
                              errors="replace")
    except FileNotFoundError:
        raise LungateError("failed", f"{argv[0]} is not installed") from None


def volume_tool(command: str, *operands: str, options: tuple[str, ...] = ()) -> dict[str, Any]:
    """What the command reports, which after a failure has "error". Its progress is shown."""
    result = run("lungate-volume", *command.split(), "--json", *options, "--", *operands,
                 quiet=False)
    if not result.stdout:
        raise LungateError("failed", f"lungate-volume ended with status {result.returncode}")
    report: dict[str, Any] = json.loads(result.stdout)
    return report


def require_success(report: dict[str, Any]) -> dict[str, Any]:
    if "error" in report:
        raise LungateError(report["error"]["kind"], report["error"]["message"])
    return report


def is_read_only(address: str) -> bool:
    """Whether the handler refuses writes to it. No volume is touched."""
    return bool(require_success(volume_tool("address", address))["readonly"])


def active_units(names: Sequence[str]) -> set[str]:
    states = run("systemctl", "is-active", "--", *names).stdout.split()
    return {name for name, state in zip(names, states)
            if state in ("active", "activating", "reloading")}


def _call(*arguments: str) -> list[Any]:
    result = run("busctl", "--json=short", "--auto-start=no", "--", "call", *arguments)
    if result.returncode:
        raise LungateError("failed", "tcmu-runner with Lungate's handler does not answer: "
                           + result.stderr.strip())
    return list(json.loads(result.stdout)["data"]) if result.stdout else []


def daemon_status() -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The gateway, and its LUNs by backstore, as docs/dbus.md has them."""
    def plain(entry: dict[str, Any]) -> dict[str, Any]:
        return {key: value["data"] for key, value in entry.items()}

    gateway, luns = _call(*_GATEWAY, "Status")
    return plain(gateway), {lun["name"]: lun for lun in map(plain, luns)}


def daemon_pid() -> int:
    return int(_call("org.freedesktop.DBus", "/", "org.freedesktop.DBus",
                     "GetConnectionUnixProcessID", "s", SERVICE)[0])


def take_over(backstore: str, confirmed: bool) -> None:
    _call(*_GATEWAY, "Takeover", "sb", backstore, str(int(confirmed)))


def require_servable(cfgstring: str) -> None:
    """The kernel would cut a bad address short in silence, and give no reason for a refusal."""
    accepted, reason = _call(SERVICE, "/org/kernel/TCMUService1/lungate", SERVICE, "CheckConfig",
                             "s", cfgstring)
    if not accepted:
        raise invalid(reason)


def _ip(*arguments: str) -> list[Any]:
    return list(json.loads(run("ip", "-json", *arguments).stdout))


def local_addresses() -> set[str]:
    return {entry["local"] for link in _ip("address") for entry in link["addr_info"]}


def main_address() -> str:
    """This machine's only address, or that of the link with its default route."""
    routed = {route.get("dev") for route in _ip("route", "show", "default")}
    found = [(link["ifname"], entry["local"]) for link in _ip("address")
             for entry in link["addr_info"]
             if entry["scope"] == "global" and entry["family"] == "inet"]
    addresses = [address for link, address in found if link in routed or not routed]
    if len(addresses) != 1:
        choices = ", ".join(address for _, address in found) or "127.0.0.1"
        raise invalid(f"say which of this machine's addresses to serve on, with --gateway: "
                      f"{choices}")
    return str(addresses[0])
