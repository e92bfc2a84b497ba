"""Where the lab finds the build, and what scripts/setup has cached."""

import os
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LUNGATE_BUILD") or SOURCE / "build").resolve()
CACHE = Path(
    os.environ.get("LUNGATE_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lungate"
)
# Bricks and OSDs need extended attributes and O_DIRECT, which a tmpfs /tmp may lack.
SCRATCH = Path(os.environ.get("LUNGATE_SCRATCH") or "/var/tmp").resolve()

PACKAGES = BUILD / "packages"
KERNEL = CACHE / "kernel"
TCMU_SOURCE = CACHE / "tcmu-source"
PEERS = CACHE / "peers"
