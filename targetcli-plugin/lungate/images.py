"""Which stored image a name leads to, so that two names of one image compare equal.

Servers and clusters are left out: one cluster goes by many names, and no store is asked.
"""

from __future__ import annotations

import os
import posixpath
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from lungate import configfs

Image = tuple[str, ...]

_MOUNTS = Path("/proc/self/mounts")
_BLOCK_DEVICES = Path("/sys/dev/block")


def of_volume(address: str) -> set[Image]:
    engine, _, name = address.partition(";")[0].partition("/")
    if engine == "file":
        return set(_of_path("/" + unquote(name).lstrip("/")))
    return set(_of_name(engine, unquote(name)))


def of_backstore(folder: str) -> set[Image]:
    """For one that is not Lungate's. The stock handlers know no escapes."""
    if config := configfs.read(f"{folder}/attrib/dev_config"):
        handler, _, name = config.partition(";")[0].partition("/")
        if handler in ("glfs", "rbd"):
            return set(_of_name("gluster" if handler == "glfs" else "rbd", name))
        return set(_of_path(name))
    # Not udev_path, which is a label that anybody may set.
    info = configfs.read(f"{folder}/info") or ""
    if file := re.search(r" File: (.*?)  Size: ", info):
        return set(_of_path(file[1]))
    if device := re.search(r"Major: (\d+) Minor: (\d+)", info):
        return set(_of_device(_BLOCK_DEVICES / f"{device[1]}:{device[2]}"))
    return set()


def _of_name(engine: str, name: str) -> Iterator[Image]:
    if engine == "gluster":
        volume_and_hosts, _, path = name.partition("/")
        yield _on_gluster(volume_and_hosts.partition("@")[0], path)
    elif engine == "rbd":
        yield "rbd", name


def _on_gluster(volume: str, path: str) -> Image:
    return "gluster", volume, posixpath.normpath("/" + path.lstrip("/"))


def _of_path(path: str) -> Iterator[Image]:
    if not path.startswith("/"):
        return
    # As written first: following links in a mount hangs while its servers are down.
    if mounted := _in_gluster_mount(path) or _in_gluster_mount(os.path.realpath(path)):
        yield mounted
        return
    try:
        found = os.stat(path)
    except OSError:
        yield "path", posixpath.normpath(path)
        return
    if stat.S_ISBLK(found.st_mode):
        yield from _of_device(
            _BLOCK_DEVICES / f"{os.major(found.st_rdev)}:{os.minor(found.st_rdev)}")
    else:
        yield "file", str(found.st_dev), str(found.st_ino)


def _in_gluster_mount(path: str) -> Image | None:
    for line in reversed(os.fsdecode(_MOUNTS.read_bytes()).split("\n")):
        if " fuse.glusterfs " not in line:
            continue
        source, point = (re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field)
                         for field in line.split(" ")[:2])
        if path.startswith(f"{point}/"):
            # The source is HOST:VOLUME or HOST:/VOLUME, with any folder of it behind.
            volume, _, folder = source.rpartition(":")[2].lstrip("/").partition("/")
            return _on_gluster(volume, folder + path.removeprefix(point))
    return None


def _of_device(link: Path) -> Iterator[Image]:
    """The images under a block device, given its folder in sysfs."""
    folder = link.resolve()
    if (folder / "partition").exists():
        folder = folder.parent
    if file := configfs.read(f"{folder}/loop/backing_file"):
        yield from _of_path(file)
    if folder.name.startswith("rbd"):
        parts = (configfs.read(f"{folder}/device/{part}") for part in ("pool", "pool_ns", "name"))
        yield "rbd", "/".join(filter(None, parts))
    for lower in configfs.entries(f"{folder}/slaves"):
        yield from _of_device(folder / "slaves" / lower)
