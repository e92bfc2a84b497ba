import os

import pytest
from fleet import Fleet

from lab import paths


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{paths.BUILD / 'bin'}:{os.environ['PATH']}")
    return Fleet(tmp_path)
