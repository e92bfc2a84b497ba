"""Reading LIO's state.

rtslib makes every change of structure. It is too slow to compare thousands of values with, so
those are read here, and a run with nothing to change never loads it.
"""

from __future__ import annotations

import os
from contextlib import suppress

TARGET = "/sys/kernel/config/target"
ISCSI = f"{TARGET}/iscsi"
# Where targetcli's name for a kind of backstore is not the kernel's.
_KINDS = {"iblock": "block", "rd_mcp": "ramdisk"}


def read(path: str) -> str | None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        return os.read(descriptor, 65536).decode(errors="replace").strip()
    except FileNotFoundError:
        # It has been removed since it was opened.
        return None
    finally:
        os.close(descriptor)


def write(path: str, value: str) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, value.encode())
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        os.close(descriptor)


def entries(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def numbers(folder: str, prefix: str) -> set[int]:
    """Those of the entries like tpgt_1 or lun_0."""
    return {int(entry.removeprefix(prefix)) for entry in entries(folder)
            if entry.startswith(prefix)}


def linked_name(folder: str) -> str | None:
    """What the one link in a LUN's or a mapped LUN's folder points to."""
    with suppress(FileNotFoundError), os.scandir(folder) as found:
        for entry in found:
            if entry.is_symlink():
                return os.path.basename(os.readlink(entry.path))
    return None


def backstores() -> dict[str, str]:
    """The folder of each, by KIND/NAME, as in fileio/db1."""
    return {f"{_KINDS.get(plugin, plugin)}/{name}": f"{TARGET}/core/{hba}/{name}"
            for hba in entries(f"{TARGET}/core") if (plugin := hba.rpartition("_")[0])
            for name in entries(f"{TARGET}/core/{hba}") if name not in ("hba_info", "hba_mode")}


def user_backstores() -> dict[str, str]:
    """The folder of each, by its name."""
    return {name.removeprefix("user/"): folder for name, folder in backstores().items()
            if name.startswith("user/")}


def serial(backstore: str) -> str:
    return (read(f"{backstore}/wwn/vpd_unit_serial") or "").partition(":")[2].strip()


def has_reservations(backstore: str) -> bool:
    """Whether a host holds a reservation, or has registered a key to take one with."""
    holder = read(f"{backstore}/pr/res_holder") or ""
    registered = read(f"{backstore}/pr/res_pr_registered_i_pts") or ""
    return "Reservation:" in holder or "Key:" in registered


def targets() -> set[str]:
    """The folders of every fabric's."""
    return {f"{TARGET}/{fabric}/{name}" for fabric in entries(TARGET) if fabric != "core"
            for name in entries(f"{TARGET}/{fabric}")}


def portal_groups_in(target: str) -> dict[int, str]:
    return {tag: f"{target}/tpgt_{tag}" for tag in numbers(target, "tpgt_")}


def portal_groups(iqn: str) -> dict[int, str]:
    return portal_groups_in(f"{ISCSI}/{iqn}")


def mapped_backstores(group: str) -> set[str]:
    return {name for lun in entries(f"{group}/lun") if (name := linked_name(f"{group}/lun/{lun}"))}


def exported_backstores(iqn: str) -> set[str]:
    """Those in a portal group of the target that a host can log in to."""
    return {name for group in portal_groups(iqn).values()
            if read(f"{group}/enable") == "1" and entries(f"{group}/np")
            for name in mapped_backstores(group)}


def logins(iqn: str) -> list[str]:
    """The hosts that are logged in to a target."""
    hosts = set()
    for group in portal_groups(iqn).values():
        hosts.update((read(f"{group}/dynamic_sessions") or "").replace("\0", " ").lower().split())
        hosts.update(host for host in entries(f"{group}/acls")
                     if "TARG_SESS_STATE_LOGGED_IN" in (read(f"{group}/acls/{host}/info") or ""))
    return sorted(hosts)
