import os
import shutil

import pytest
from fleet import Fleet

from lab import paths


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{paths.BUILD / 'bin'}:{os.environ['PATH']}")
    return Fleet(tmp_path)


@pytest.fixture
def fill_disk(fleet, lab):
    """Moves a machine to a small file system of its own, and leaves it so many bytes."""
    def fill_disk(address, free=0):
        folder, mount = fleet.folder / address, f"/run/{fleet.folder.name}"
        lab.run(["mount", "--mkdir", "-t", "tmpfs", "-o", "size=1M", "small", mount])
        shutil.move(folder, lab.path(mount))
        folder.symlink_to(lab.path(mount) / address)
        (folder / "ballast").write_bytes(bytes(shutil.disk_usage(folder).free - free))
    return fill_disk
