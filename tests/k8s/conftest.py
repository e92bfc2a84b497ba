import os
import tempfile
from pathlib import Path

import claims
import pytest
from fleet import Fleet

from lab import paths
from lab.control_plane import PROGRAMS, ControlPlane
from lab.machine import PATH


@pytest.fixture(scope="module")
def plane(lab):
    with ControlPlane(lab) as plane:
        yield plane


@pytest.fixture(scope="module")
def kubeconfig(lab, plane):
    """The provisioner's own, made as the manual says."""
    script = (claims.from_the_manual("rbac.yaml").partition("systemctl")[0]
              .replace("/usr/share/lungate", str(paths.SOURCE / "rpm"))
              .replace("/etc/lungate", str(lab.scratch)))
    lab.run(["bash", "-euo", "pipefail", "-c", script],
            env={"PATH": f"{PROGRAMS}:{PATH}", "KUBECONFIG": str(plane.admin)})
    return lab.scratch / "kubeconfig"


@pytest.fixture
def fleet(lab, monkeypatch):
    monkeypatch.setenv("PATH", f"{paths.BUILD / 'bin'}:{os.environ['PATH']}")
    return Fleet(Path(tempfile.mkdtemp(dir=lab.scratch)))
