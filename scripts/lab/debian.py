"""A minimal Debian system for a guest to boot: what our packages depend on, and nothing of ours."""

import hashlib
import re
import shutil
import subprocess
from pathlib import Path

from lab import paths

# For booting, the lab's agent, and gateways that call each other.
_BASE = "systemd-sysv,udev,python3,iproute2,openssh-server,procps"


def _output(*argv: str | Path) -> str:
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout


def system_root() -> Path:
    """Made once, in the cache, from the repositories that this machine takes Debian from."""
    needs = sorted({need.strip() for package in paths.PACKAGES.glob("*.deb")
                    for field in ("Depends", "Recommends")
                    for need in _output("dpkg-deb", "--field", package, field).split(",")
                    if not re.match(r"\s*(lungate-|$)", need)})
    root = paths.CACHE / f"system-{hashlib.sha256(repr(needs).encode()).hexdigest()[:12]}"
    if not root.exists():
        sources = _output("apt-get", "indextargets", "--format", "deb $(REPO_URI) $(RELEASE) main",
                          "Origin: Debian", "Component: main", "Identifier: Packages").splitlines()
        partial = root.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        _output("mmdebstrap", "--quiet", "--variant=apt", f"--include={_BASE}",
                '--aptopt=Acquire::Check-Valid-Until "false"',
                f'--customize-hook=chroot "$1" apt-get -qq satisfy "{", ".join(needs)}"',
                '--customize-hook=rm "$1"/etc/hostname "$1"/etc/resolv.conf',
                sources[0].split()[2], partial, *sources)
        partial.rename(root)
    return root
