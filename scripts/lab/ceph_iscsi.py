"""Gateways of Debian's ceph-iscsi, whose daemons systemd runs from their own units."""

import json
import shutil
from pathlib import Path
from typing import Any

from lab.ceph import CephCluster
from lab.guest import Guest
from lab.machine import LabError, wait_for
from lab.managed import make_ssh_files
from lab.namespace import SERVER, Lab

_COPIED_FROM_ETC = ("passwd", "group", "nsswitch.conf", "ld.so.cache", "os-release", "protocols")
# An emulated CPU takes long over these, and no gateway needs them.
_MASKED = ("systemd-udevd.service", "systemd-udev-trigger.service", "systemd-logind.service",
           "getty.target", "ldconfig.service", "systemd-sysusers.service")
_ENABLED = ("ssh", "tcmu-runner", "rbd-target-api", "rbd-target-gw")
_API_USER = _API_PASSWORD = "laboratory"


def make_root(lab: Lab) -> Path:
    """A system for guests to boot: this machine's /usr, with none of its settings or services."""
    root = lab.scratch / "system"
    for folder in ("usr", "root", "tmp", "proc", "sys", "dev", "run", "var/tmp", "var/lib",
                   "var/log/rbd-target-api", "var/log/rbd-target-gw", "etc/ceph",
                   "etc/rtslib-fb-target", "etc/systemd/system/multi-user.target.wants"):
        (root / folder).mkdir(parents=True)
    for link in "bin", "sbin", "lib", "lib64":
        (root / link).symlink_to(f"usr/{link}")
    (root / "var/run").symlink_to("/run")
    for name in _COPIED_FROM_ETC:
        shutil.copy(f"/etc/{name}", root / "etc")
    for name in "alternatives", "dbus-1", "tcmu":
        shutil.copytree(f"/etc/{name}", root / "etc" / name, symlinks=True)
    # Without the file, systemd would take this for a first boot, and enable every unit.
    (root / "etc/machine-id").touch()
    # Without an entry, sshd takes root's account to be locked. This one admits no password.
    (root / "etc/shadow").write_text("root:*:::::::\n")
    units = root / "etc/systemd/system"
    for unit in _MASKED:
        (units / unit).symlink_to("/dev/null")
    make_ssh_files(lab, root / "etc/ssh")
    lab.shell('cd "$1"; openssl genrsa -out iscsi-gateway.key 2048; '
              "openssl rsa -in iscsi-gateway.key -pubout -out iscsi-gateway-pub.key",
              root / "etc/ceph")
    lab.run(["mount", "--bind", "--read-only", "/usr", root / "usr"])
    return root


class CephIscsiGateway:
    """It has the key of `client_id` and no other. Its daemons encrypt CHAP passwords."""

    def __init__(self, lab: Lab, root: Path, client_id: str) -> None:
        self.guest = Guest(lab, cpus=1, root=root)
        self.address = self.guest.addresses["iscsi"]
        self.client_id = client_id

    def start(self, cluster: CephCluster, gateways: list["CephIscsiGateway"]) -> None:
        """In a guest that has booted."""
        name = f"client.{self.client_id}"
        keyring = cluster.ceph("auth", "get-or-create", name,
                               "mon", 'profile rbd, allow command "osd blocklist"',
                               "osd", "allow rwx")
        trusted = [address for gateway in gateways for address in gateway.guest.addresses.values()]
        files = {
            "hosts": "127.0.0.1 localhost\n" + "".join(
                f"{gateway.address} {gateway.guest.name}\n" for gateway in gateways),
            "ceph/ceph.conf": f"[global]\nmon host = v2:{SERVER}:3300\n",
            f"ceph/ceph.{name}.keyring": keyring,
            "ceph/iscsi-gateway.cfg": f"""\
[config]
cluster_client_name = {name}
minimum_gateways = 1
api_secure = false
api_host = 0.0.0.0
api_user = {_API_USER}
api_password = {_API_PASSWORD}
trusted_ip_list = {",".join([SERVER, *trusted])}
prometheus_host = 127.0.0.1
"""}
        for path, text in files.items():
            self.guest.run(["tee", f"/etc/{path}"], input=text)
        self.guest.run(["modprobe", "--all", "target_core_user", "iscsi_target_mod"])
        self.guest.run(["systemctl", "enable", "--now", *_ENABLED])
        self.wait_for_api()

    def wait_for_api(self) -> None:
        """The daemon answers once it has put its targets into LIO."""
        wait_for("rbd-target-api", lambda: not self.guest.lab.run(
            self._request("_ping"), check=False).returncode, interval=1)

    def put(self, path: str, **form: str) -> None:
        """Makes a change as gwcli and the dashboard do."""
        fields = [word for item in form.items() for word in ("--data-urlencode", "=".join(item))]
        result = self.guest.lab.run([*self._request(path), "--request", "PUT", *fields],
                                    check=False)
        if result.returncode:
            raise LabError(f"rbd-target-api refused {path}: {result.stdout}{result.stderr}")

    def ask(self, *words: str) -> Any:
        """What `lungate` prints with --json, be it a failure."""
        result = self.guest.run(["lungate", *words, "--json"], check=False)
        if not result.stdout:
            raise LabError(f"lungate {words} printed nothing:\n{result.stderr}")
        return json.loads(result.stdout)

    def _request(self, path: str) -> list[str]:
        return ["curl", "--silent", "--fail-with-body", "--noproxy", "*",
                "--user", f"{_API_USER}:{_API_PASSWORD}",
                f"http://{self.guest.addresses['storage']}:5000/api/{path}"]
