"""Gateway guests that are run as an administrator would: with the installed `lungate`, over ssh."""

import json
import shlex
import sys
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lab import paths
from lab.gateway import Gateway
from lab.guest import Guest
from lab.machine import LabError, Result, wait_for
from lab.namespace import Lab

_SSH_CONFIG = """\
IdentityFile /etc/ssh/key
UserKnownHostsFile /etc/ssh/known_hosts
KexAlgorithms curve25519-sha256
"""
_SSHD_CONFIG = """\
HostKey /etc/ssh/key
AuthorizedKeysFile /etc/ssh/key.pub
StrictModes no
PasswordAuthentication no
"""


def make_ssh_files(lab: Lab, folder: Path) -> None:
    """An /etc/ssh whose machines all trust each other."""
    folder.mkdir(parents=True)
    lab.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", folder / "key"])
    (folder / "known_hosts").write_text("* " + (folder / "key.pub").read_text())
    (folder / "ssh_config").write_text(_SSH_CONFIG)
    (folder / "sshd_config").write_text(_SSHD_CONFIG)


def make_installation(lab: Lab) -> Path:
    """An archive of what `cmake --install` installs, and of ssh's files with a key of their own."""
    root, archive = lab.scratch / "installation", lab.scratch / "installation.tar"
    lab.run(["cmake", "--install", paths.BUILD, "--strip"], env={"DESTDIR": str(root)})
    # As a package would have it: an emulated CPU takes long over compiling.
    lab.run([sys.executable, "-m", "compileall", "-q", "-f", "-s", root, "-p", "/", root])
    make_ssh_files(lab, root / "etc/ssh")
    lab.run(["tar", "-cf", archive, "-C", root, "usr", "etc"])
    return archive


class ManagedGateway:
    """Its export files and saved LIO configuration are on its own disk, and outlive a power cut."""

    def __init__(self, lab: Lab, installation: Path,
                 handlers: Sequence[str] = ("lungate",)) -> None:
        self.guest = Guest(lab, cpus=1, memory_mib=2048)
        self.gateway = Gateway(self.guest, handlers)
        self.address = self.guest.addresses["iscsi"]
        self.is_on = False
        self._installation = installation
        self._machine_id = uuid.uuid4().hex

    def start(self) -> None:
        self.guest.__enter__()
        self._start_services()

    def power_off(self) -> None:
        if self.is_on:
            self.is_on = False
            self.guest.power_off()

    def power_on(self) -> Result:
        """Boots, and runs what the units run, in their order. Returns the result of `apply`."""
        self.guest.power_on()
        self._start_services()
        self.lungate("unsave")
        self.guest.run(["targetctl", "restore"])
        return self.lungate("apply", check=False)

    def lungate(self, words: str, *, check: bool = True) -> Result:
        return self.guest.run(["lungate", *shlex.split(words)], check=check, timeout=900)

    def ask(self, words: str) -> Any:
        """What a command prints with --json, be it a failure."""
        result = self.lungate(f"{words} --json", check=False)
        if not result.stdout:
            raise LabError(f"lungate {words} printed nothing:\n{result.stderr}")
        return json.loads(result.stdout)

    def install(self) -> None:
        self.guest.run(["tar", "-xf", self._installation, "-C", "/", "--no-overwrite-dir",
                        "--keep-directory-symlink"])

    def _start_services(self) -> None:
        self.is_on = True
        # The host's own ssh settings, keys and login script are hidden from the guest.
        self.guest.shell("""
            echo "$1" >/etc/machine-id
            mkdir -p /run/sshd
            mount -t tmpfs tmpfs /etc/ssh
            [[ ! -d /root/.ssh ]] || mount -t tmpfs tmpfs /root/.ssh
            : >/root/.bashrc
            for folder in /etc/lungate /var/lib/lungate /etc/rtslib-fb-target; do
                mkdir -p "$folder" "$2$folder"
                mount --bind "$2$folder" "$folder"
            done
        """, self._machine_id, self.guest.mount_disk())
        self.install()
        self.guest.spawn(["/usr/sbin/sshd", "-D", "-e"])
        self.gateway.__enter__()
        wait_for("sshd", lambda: ":0016 " in self.guest.run(["cat", "/proc/net/tcp"]).stdout)
