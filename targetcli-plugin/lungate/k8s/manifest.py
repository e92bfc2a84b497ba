"""The Kubernetes objects that stand for an export's LUN."""

from __future__ import annotations

import base64
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from lungate import hostconfig, programs
from lungate.errors import LungateError, invalid
from lungate.model import Export, Login, Lun
from lungate.values import ANY_HOST, format_size, parse_host

Object = dict[str, Any]

MODES = ("Filesystem", "Block")
# With any other access mode, Kubernetes attaches a volume to many nodes, and each pod chooses
# whether it is mounted for writing.
ONE_NODE = "ReadWriteOnce"
_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
# Kubelet names an iSCSI interface after the volume and its first portal.
_MAX_INTERFACE = 64


def parse_name(text: str) -> str:
    if len(text) > 63 or not re.fullmatch(_LABEL, text):
        raise invalid(f"{text!r} cannot be a name in Kubernetes: use up to 63 small letters, "
                      "digits and dashes, with no dash at either end")
    return text


def parse_file_system(text: str) -> str:
    if not re.fullmatch("[a-z0-9]{1,16}", text):
        raise invalid(f"{text!r} is not a file system like ext4 or xfs")
    return text


@dataclass(frozen=True)
class Attachment:
    """How nodes reach one LUN. With `initiator`, every node logs in under that name."""

    export: Export
    lun: Lun
    initiator: str | None = None

    @property
    def credentials(self) -> dict[str, str]:
        """A Secret's data; empty without CHAP."""
        def entries(prefix: str, login: Login) -> dict[str, str]:
            return {f"{prefix}.auth.{key}{suffix}": base64.b64encode(text.encode()).decode()
                    for suffix, given in (("", login.chap), ("_in", login.mutual)) if given
                    for key, text in (("username", given.user), ("password", given.secret))}

        host = hostconfig.choose_host(self.export, self.initiator)
        return (entries("node.session", host.login)
                | entries("discovery.sendtargets", self.export.discovery))

    def source(self, name: str, namespace: str) -> Object:
        """The `iscsi` field of a volume, whose Secret has its name."""
        export = self.export
        host = hostconfig.choose_host(export, self.initiator)
        seen = [seen for seen, own in export.lun_map(host).items() if own == self.lun.number]
        if not seen:
            raise LungateError("not-found", f"that host is not given LUN {self.lun.number}")
        for iqn in filter(None, (export.iqn, self.initiator)):
            if not re.fullmatch(r"iqn\.[^:]+:.+|eui\..{16}", iqn):
                raise invalid(f"Kubernetes refuses the iSCSI name {iqn}; it wants one like "
                              "iqn.2027-01.com.example:name")
        first, *others = hostconfig.portals(export)
        if self.initiator and len(f"{name}:{first}") > _MAX_INTERFACE:
            raise invalid(f"with --host, Kubernetes allows {_MAX_INTERFACE} characters in "
                          f"{name}:{first}; choose a shorter --pv")
        fields = {"targetPortal": first, "portals": others, "iqn": export.iqn,
                  "initiatorName": self.initiator, "chapAuthSession": bool(host.login.chap),
                  "chapAuthDiscovery": bool(export.discovery.chap),
                  "secretRef": self.credentials and {"name": name, "namespace": namespace}}
        return {key: value for key, value in fields.items() if value} | {"lun": seen[0]}


def persistent_volume(attachment: Attachment, name: str, namespace: str, *, mode: str,
                      file_system: str, read_only: bool = False) -> Object:
    source = attachment.source(name, namespace)
    if mode == "Filesystem":
        source["fsType"] = file_system
    spec = {"capacity": {"storage": _quantity(attachment.lun.size)}, "accessModes": [ONE_NODE],
            "volumeMode": mode, "iscsi": source, "persistentVolumeReclaimPolicy": "Retain",
            "storageClassName": ""}
    if read_only:
        _require_read_only(attachment.export, attachment.lun)
        spec["accessModes"], source["readOnly"] = ["ReadOnlyMany"], True
        if mode == "Filesystem":
            # For the pod that does not ask for it.
            spec["mountOptions"] = ["ro"]
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
            "spec": spec}


def _require_read_only(export: Export, lun: Lun) -> None:
    if not programs.is_read_only(lun.volume):
        fix = ["lungate", "set", export.name, "--lun", str(lun.number), "--volume",
               f"{lun.volume.rstrip(';')};readonly"]
        raise LungateError("unsafe", f"LUN {lun.number} of {export.name} takes writes, and "
                           "Kubernetes would let many nodes mount it for writing; log its hosts "
                           f"out, and make it read-only: {shlex.join(fix)}")


def secret(name: str, namespace: str, data: dict[str, str]) -> Object:
    return {"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/iscsi-chap",
            "metadata": {"name": name, "namespace": namespace}, "data": data}


def objects(export: Export, *, lun: int | None, host: str | None, pv: str | None,
            claim: str | None, namespace: str, mode: str, fs_type: str,
            read_only: bool) -> list[Object]:
    initiator = parse_host(host) if host else None
    attachment = Attachment(export, export.lun(lun), None if initiator == ANY_HOST else initiator)
    name = pv or _default_name(export, attachment.lun)
    volume = persistent_volume(attachment, name, namespace, mode=mode, file_system=fs_type,
                               read_only=read_only)
    spec = volume["spec"]
    found = [secret(name, namespace, attachment.credentials)] if attachment.credentials else []
    found.append(volume)
    if claim:
        # Each names the other, so that neither is bound to anything else.
        spec["claimRef"] = {"name": claim, "namespace": namespace}
        found.append({"apiVersion": "v1", "kind": "PersistentVolumeClaim",
                      "metadata": {"name": claim, "namespace": namespace},
                      "spec": {"volumeName": name, "storageClassName": "", "volumeMode": mode,
                               "accessModes": spec["accessModes"],
                               "resources": {"requests": spec["capacity"]}}})
    return found


def _default_name(export: Export, lun: Lun) -> str:
    try:
        return parse_name(export.name if len(export.luns) == 1 else f"{export.name}-{lun.number}")
    except LungateError as error:
        raise invalid(f"{error}; give one with --pv") from None


def _quantity(size: int) -> str:
    """Kubernetes counts a bare G in 1000s."""
    text = format_size(size)
    return text if text.isdigit() else f"{text}i"


class _Dumper(yaml.SafeDumper):
    """kubectl takes more plain words for numbers and truth values than PyYAML does: 1e3, y."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        plain = len(data) > 1 and data[0].isalpha()
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if plain else '"')


_Dumper.add_representer(str, _Dumper.represent_str)


def dump(found: Sequence[Object]) -> str:
    return str(yaml.dump_all(found, Dumper=_Dumper, sort_keys=False))
