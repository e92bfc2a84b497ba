"""Reading LIO's state.

rtslib makes every change of structure. It is too slow to compare thousands of values with, so
those are read here, and a run with nothing to change never loads it.
"""

from __future__ import annotations

import os

TARGET = "/sys/kernel/config/target"
ISCSI = f"{TARGET}/iscsi"


def read(path: str) -> str | None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        return os.read(descriptor, 65536).decode(errors="replace").strip()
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
    if os.path.isdir(folder):
        with os.scandir(folder) as found:
            for entry in found:
                if entry.is_symlink():
                    return os.path.basename(os.readlink(entry.path))
    return None


def user_backstores() -> dict[str, str]:
    """The folder of each, by its name."""
    return {name: f"{TARGET}/core/{hba}/{name}"
            for hba in entries(f"{TARGET}/core") if hba.startswith("user_")
            for name in entries(f"{TARGET}/core/{hba}") if name not in ("hba_info", "hba_mode")}


def serial(backstore: str) -> str:
    return (read(f"{backstore}/wwn/vpd_unit_serial") or "").partition(":")[2].strip()


def has_reservations(backstore: str) -> bool:
    """Whether a host holds a reservation, or has registered a key to take one with."""
    holder = read(f"{backstore}/pr/res_holder") or ""
    registered = read(f"{backstore}/pr/res_pr_registered_i_pts") or ""
    return "Reservation:" in holder or "Key:" in registered


def portal_groups(iqn: str) -> dict[int, str]:
    return {tag: f"{ISCSI}/{iqn}/tpgt_{tag}" for tag in numbers(f"{ISCSI}/{iqn}", "tpgt_")}


def logins(iqn: str) -> list[str]:
    """The hosts that are logged in to a target."""
    hosts = set()
    for group in portal_groups(iqn).values():
        hosts.update((read(f"{group}/dynamic_sessions") or "").replace("\0", " ").lower().split())
        hosts.update(host for host in entries(f"{group}/acls")
                     if "TARG_SESS_STATE_LOGGED_IN" in (read(f"{group}/acls/{host}/info") or ""))
    return sorted(hosts)
