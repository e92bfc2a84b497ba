"""Makes a guest a Kubernetes node, with one image, which is busybox and is built here."""

import hashlib
import json
from pathlib import Path

from lab.control_plane import PROGRAMS, ControlPlane
from lab.guest import Guest
from lab.machine import wait_for

IMAGE = "localhost/busybox:lab"

_CONTAINERD = f"""
version = 2
root = "/mnt/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IMAGE}"
disable_apparmor = true
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock", "resolvConf": "",
    "authentication": {"webhook": {"enabled": False}}, "authorization": {"mode": "AlwaysAllow"},
    "enableServer": False, "makeIPTablesUtilChains": False, "failSwapOn": False}


def _make_image(guest: Guest) -> Path:
    """In the format of `docker save`. It also serves as the pod's sandbox."""
    folder = guest.folder / "image"
    guest.lab.shell('mkdir "$1"; tar -cf "$1/layer.tar" -C /bin busybox', folder)
    digest = hashlib.sha256((folder / "layer.tar").read_bytes()).hexdigest()
    (folder / "config.json").write_text(json.dumps({
        "architecture": "amd64", "os": "linux", "config": {"Cmd": ["/busybox", "sleep", "86400"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]}}))
    (folder / "manifest.json").write_text(json.dumps([
        {"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]))
    guest.lab.shell('cd "$1"; tar -cf ../image.tar *', folder)
    return guest.folder / "image.tar"


def join(guest: Guest, plane: ControlPlane) -> None:
    guest.mount_disk()
    guest.shell("mount -t cgroup2 cgroup2 /sys/fs/cgroup; mount --make-rshared /")
    (guest.folder / "containerd.toml").write_text(_CONTAINERD)
    (guest.folder / "kubelet.json").write_text(json.dumps(_KUBELET))
    guest.spawn(["containerd", "--config", guest.folder / "containerd.toml"])
    image = _make_image(guest)
    wait_for("containerd", interval=3, probe=lambda: not guest.run(
        ["ctr", "--namespace=k8s.io", "images", "import", image], check=False).returncode)
    guest.spawn([PROGRAMS / "kubelet", f"--config={guest.folder / 'kubelet.json'}", "--v=2",
                 f"--kubeconfig={plane.admin}", "--root-dir=/mnt/kubelet",
                 f"--node-ip={guest.addresses['storage']}"])
    wait_for("the node", lambda: guest.name in plane.get("nodes"), interval=3)
