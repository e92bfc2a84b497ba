"""Objects that the tests ask a cluster for."""

from typing import Any

import yaml

from lab import paths
from lab.control_plane import ControlPlane
from lab.machine import wait_for


def from_the_manual(word: str) -> str:
    """The first example that has it."""
    examples = (paths.SOURCE / "docs/kubernetes.md").read_text().split("```")[1::2]
    return next(example for example in examples if word in example)


def storage_class(name: str, policy: str = "Delete", **parameters: str) -> Any:
    """The shipped one, edited."""
    shipped = yaml.safe_load((paths.SOURCE / "rpm/kubernetes/storageclass.yaml").read_text())
    return shipped | {"metadata": {"name": name}, "reclaimPolicy": policy,
                      "parameters": shipped["parameters"] | parameters}


def claim(name: str, class_name: str, size: str = "8Mi", **spec: Any) -> Any:
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name},
            "spec": {"storageClassName": class_name, "accessModes": ["ReadWriteOnce"],
                     "resources": {"requests": {"storage": size}}, **spec}}


def bound(plane: ControlPlane) -> dict[str, str]:
    """The volume of each claim that has one."""
    return {name: each["spec"]["volumeName"] for name, each in plane.get("pvc").items()
            if each["status"]["phase"] == "Bound"}


def wait_until_bound(plane: ControlPlane, name: str) -> str:
    return wait_for(f"{name} to be bound", lambda: bound(plane).get(name), 400, interval=1)
