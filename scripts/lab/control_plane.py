"""A Kubernetes control plane: etcd, the API server with RBAC on, and the controller manager."""

import json
import secrets
from pathlib import Path
from typing import Any, Self

from lab import paths
from lab.machine import LabError, Result, wait_for
from lab.namespace import SERVER, Lab

PROGRAMS = paths.CACHE / "kubernetes/bin"
_URL = f"https://{SERVER}:6443"


class ControlPlane:
    """Its processes end with the lab. `admin` is a kubeconfig that may do anything."""

    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._folder = lab.scratch / "kubernetes"
        self._key, self._certificate = self._folder / "key.pem", self._folder / "certificate.pem"
        self._tokens = self._folder / "tokens.csv"

    def __enter__(self) -> Self:
        if not (PROGRAMS / "kube-apiserver").exists():
            raise LabError(f"{PROGRAMS} lacks the servers: run scripts/setup-kubernetes")
        self._folder.mkdir()
        self._lab.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", 2,
                       "-subj", "/CN=lab", "-addext", f"subjectAltName=IP:{SERVER}",
                       "-keyout", self._key, "-out", self._certificate])
        token = secrets.token_hex()
        self._tokens.write_text(f"{token},admin,admin,system:masters\n")
        self.admin = self._kubeconfig(token)
        self._lab.spawn([PROGRAMS / "etcd", "--data-dir", self._folder / "etcd"])
        self.start_api()
        self._lab.spawn([
            PROGRAMS / "kube-controller-manager", f"--kubeconfig={self.admin}",
            "--leader-elect=false", "--secure-port=0", "--pvclaimbinder-sync-period=2s",
            f"--service-account-private-key-file={self._key}",
            f"--root-ca-file={self._certificate}"])
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill_api()

    def start_api(self) -> None:
        self._api = self._lab.spawn([
            PROGRAMS / "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={SERVER}", "--service-cluster-ip-range=10.96.0.0/24",
            f"--tls-cert-file={self._certificate}", f"--tls-private-key-file={self._key}",
            f"--token-auth-file={self._tokens}", "--authorization-mode=RBAC",
            f"--service-account-issuer={_URL}", f"--service-account-key-file={self._key}",
            f"--service-account-signing-key-file={self._key}"])
        wait_for("the API server", interval=1,
                 probe=lambda: self.kubectl("get", "--raw=/readyz", check=False).stdout == "ok")

    def kill_api(self) -> None:
        self._api.kill()
        self._api.wait()

    def kubectl(self, *words: str | Path, input: str = "", check: bool = True) -> Result:
        return self._lab.run([PROGRAMS / "kubectl", f"--kubeconfig={self.admin}", *words],
                             input=input, check=check)

    def apply(self, *objects: Any) -> None:
        self.kubectl("apply", "--filename=-",
                     input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    def get(self, kind: str, *options: str) -> dict[str, Any]:
        """By name."""
        items = json.loads(self.kubectl("get", kind, "--output=json", *options).stdout)["items"]
        return {item["metadata"]["name"]: item for item in items}

    def _kubeconfig(self, token: str) -> Path:
        path = self._folder / "kubeconfig"
        path.write_text(json.dumps({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {
                "server": _URL, "certificate-authority": str(self._certificate)}}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}]}))
        return path
