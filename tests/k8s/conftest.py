import os
import tempfile
from pathlib import Path

import pytest
from fleet import Fleet

from lab import paths
from lab.control_plane import ControlPlane


@pytest.fixture(scope="module")
def plane(lab):
    with ControlPlane(lab) as plane:
        yield plane


@pytest.fixture
def fleet(lab, monkeypatch):
    monkeypatch.setenv("PATH", f"{paths.BUILD / 'bin'}:{os.environ['PATH']}")
    return Fleet(Path(tempfile.mkdtemp(dir=lab.scratch)))
