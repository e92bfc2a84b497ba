"""The Kubernetes objects that stand for an export's LUN. Values alone."""

from __future__ import annotations

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from lungate import hostconfig
from lungate.errors import LungateError, invalid
from lungate.model import Export, Login, Lun
from lungate.values import ANY_HOST, format_size, parse_host

Object = dict[str, Any]

MODES = ("Filesystem", "Block")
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
                      file_system: str, access_modes: Sequence[str]) -> Object:
    source = attachment.source(name, namespace)
    if mode == "Filesystem":
        source["fsType"] = file_system
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
            "spec": {"capacity": {"storage": _quantity(attachment.lun.size)},
                     "accessModes": list(access_modes), "volumeMode": mode, "iscsi": source,
                     "persistentVolumeReclaimPolicy": "Retain", "storageClassName": ""}}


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
                               access_modes=["ReadOnlyMany" if read_only else "ReadWriteOnce"])
    spec = volume["spec"]
    if read_only:
        spec["iscsi"]["readOnly"] = True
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
