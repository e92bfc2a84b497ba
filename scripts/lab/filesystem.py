"""Small file systems on loop devices, which a test can fill up or cut the power to."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from lab.namespace import Lab

Type = Literal["ext4", "xfs"]

_MKFS: dict[Type, list[str]] = {
    "ext4": ["mkfs.ext4", "-q", "-m0", "-b4096", "-I512"],
    "xfs": ["mkfs.xfs", "-q", "-m", "reflink=1"],
}


class LoopFileSystem:
    """Mounted on `folder`, a path in the lab, for as long as the lab lasts."""

    def __init__(self, lab: Lab, folder: Path, size: int, type: Type = "ext4") -> None:
        self.lab = lab
        self.folder = folder
        self._type = type
        self._image = folder.with_suffix(f".{type}")
        lab.run(["truncate", f"--size={size}", self._image])
        lab.run([*_MKFS[type], self._image])
        lab.run(["mount", "--mkdir", "-o", "loop", self._image, folder])

    @contextmanager
    def filled(self, room: int) -> Iterator[None]:
        """Leaves about `room` bytes free."""
        filler = self.folder / "filler"
        # Freezing makes it finish freeing the space of deleted files.
        with self.frozen():
            pass
        free = int(self.lab.run(["df", "-B1", "--output=avail", self.folder]).stdout.split()[-1])
        self.lab.run(["fallocate", f"--length={free - room}", filler])
        try:
            yield
        finally:
            self.lab.run(["rm", filler])

    @contextmanager
    def frozen(self) -> Iterator[None]:
        self.lab.run(["fsfreeze", "--freeze", self.folder])
        try:
            yield
        finally:
            self.lab.run(["fsfreeze", "--unfreeze", self.folder])

    @contextmanager
    def after_power_cut(self) -> Iterator[Path]:
        """Mounts a copy of the device, which lacks whatever is only in the file system's cache."""
        image, folder = self._image.with_suffix(".cut"), self.folder.with_suffix(".recovered")
        self.lab.run(["cp", "--sparse=always", self._image, image])
        options = "loop,nouuid" if self._type == "xfs" else "loop"
        self.lab.run(["mount", "--mkdir", "-o", options, image, folder])
        try:
            yield folder
        finally:
            self.lab.run(["umount", folder])
            image.unlink()
