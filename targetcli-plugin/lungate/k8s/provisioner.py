"""One pass over the cluster: makes what claims lack, and reclaims what they have released.

A volume's Secret is also its record. It is made before anything else and deleted after the data, so
whatever a killed pass leaves behind has one, and nothing without one is ever deleted.
"""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial

from lungate import programs
from lungate.errors import LungateError, invalid
from lungate.exports import Exports, delete_export
from lungate.k8s import manifest
from lungate.k8s.cluster import PROVISIONER, Cluster
from lungate.k8s.manifest import ONE_NODE, Object
from lungate.k8s.order import Order, read_order
from lungate.peers import Site
from lungate.transaction import Transaction
from lungate.values import ANY_HOST

FINALIZER = "lungate.org/export"
_ORDER = "lungate.org/order"
# From then on the volume may hold data, and only its reclaim policy can delete it.
_PROVISIONED = "lungate.org/provisioned"
_ORDER_VERSION = 1
_FIRST_RETRY, _LAST_RETRY = 2.0, 300.0

log = logging.getLogger(__name__)


def _name(found: Object) -> str:
    return str(found["metadata"]["name"])


def _annotations(found: Object) -> dict[str, str]:
    return dict(found["metadata"].get("annotations", {}))


def _is_deleted(found: Object) -> bool:
    return "deletionTimestamp" in found["metadata"]


def _reference(kind: str, found: Object) -> Object:
    return {"apiVersion": "v1", "kind": kind, **{
        key: value for key, value in found["metadata"].items()
        if key in ("name", "namespace", "uid")}}


def is_our_claim(claim: Object) -> bool:
    """Kubernetes marks a claim once no volume fits it, and it has a node if it needs one."""
    return _annotations(claim).get("volume.kubernetes.io/storage-provisioner") == PROVISIONER


def is_our_volume(volume: Object) -> bool:
    return FINALIZER in volume["metadata"].get("finalizers", [])


def _is_done_with(volume: Object) -> bool:
    phase = volume["status"].get("phase")
    if _is_deleted(volume):
        return bool(phase != "Bound")
    return bool(phase == "Released" and _wants_deletion(volume))


def _wants_deletion(volume: Object) -> bool:
    return bool(volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete")


def _recorded_order(record: Object) -> Order:
    fields = json.loads(_annotations(record)[_ORDER])
    if fields.pop("version") != _ORDER_VERSION:
        raise invalid(f"the Secret {_name(record)} is from a later Lungate")
    return Order(**fields)


@dataclass(frozen=True)
class _Task:
    run: Callable[[], None]
    # Where a failure is reported, and as what.
    subject: Object | None = None
    reason: str = ""


class Provisioner:
    def __init__(self, cluster: Cluster, site: Site) -> None:
        self._cluster = cluster
        self._site = site
        # For each volume that has failed: when to try again, and how long that was put off.
        self._retries: dict[str, tuple[float, float]] = {}

    def reconcile(self) -> float | None:
        """Returns when to run again, on the monotonic clock, if something is left to do."""
        tasks = self._find_tasks()
        self._retries = {name: retry for name, retry in self._retries.items() if name in tasks}
        for name, task in tasks.items():
            due, delay = self._retries.get(name, (0, _FIRST_RETRY / 2))
            if due > time.monotonic():
                continue
            try:
                task.run()
                self._retries.pop(name, None)
            except (LungateError, OSError) as error:
                delay = min(2 * delay, _LAST_RETRY)
                self._retries[name] = time.monotonic() + delay, delay
                log.error("%s: %s", name, error)
                if task.subject:
                    self._report(task.subject, task.reason, str(error), warning=True)
        return min((due for due, _ in self._retries.values()), default=None)

    def _find_tasks(self) -> dict[str, _Task]:
        records = {_name(secret): secret for secret in self._cluster.secrets()
                   if _ORDER in _annotations(secret)}
        volumes = {_name(volume): volume for volume in self._cluster.volumes()}
        waiting = {f"pvc-{claim['metadata']['uid']}": claim for claim in self._cluster.claims()
                   if is_our_claim(claim) and not _is_deleted(claim)
                   and not claim["spec"].get("volumeName")}
        tasks = {}
        for name in sorted({*records, *waiting, *(name for name, volume in volumes.items()
                                                  if is_our_volume(volume))}):
            record, volume = records.get(name), volumes.get(name)
            if volume and _is_done_with(volume):
                tasks[name] = _Task(partial(self._reclaim, name, record),
                                    _reference("PersistentVolume", volume), "VolumeFailedDelete")
            elif volume:
                if record and _PROVISIONED not in _annotations(record):
                    tasks[name] = _Task(partial(self._mark_provisioned, name))
                elif volume["spec"]["accessModes"] != [ONE_NODE]:
                    tasks[name] = _Task(partial(self._keep_to_one_node, volume),
                                        _reference("PersistentVolume", volume), "VolumeUnsafe")
            elif claim := waiting.get(name):
                tasks[name] = _Task(partial(self._provision, name, claim, record),
                                    _reference("PersistentVolumeClaim", claim),
                                    "ProvisioningFailed")
            elif record:
                tasks[name] = _Task(partial(self._abandon, record))
        return tasks

    def _report(self, subject: Object, reason: str, message: str, warning: bool = False) -> None:
        with suppress(LungateError):
            self._cluster.report(subject, reason, message, warning=warning)

    # Making

    def _provision(self, name: str, claim: Object, record: Object | None) -> None:
        cluster, subject = self._cluster, _reference("PersistentVolumeClaim", claim)
        storage_class = cluster.storage_class(claim["spec"]["storageClassName"])
        order = read_order(name, claim, storage_class)
        # The class has been replaced, as happens after a mistake in it.
        if record and _recorded_order(record) != order:
            self._abandon(record)
            record = None
        if not record:
            record = manifest.secret(name, cluster.namespace, {})
            record["metadata"]["annotations"] = {
                _ORDER: json.dumps({"version": _ORDER_VERSION, **asdict(order)})}
            cluster.create_secret(record)

        outcome = Exports(self._site).create(name, order.volume, order.size, hosts=[ANY_HOST],
                                             gateways=order.gateways, chap=order.chap,
                                             block_size=order.block_size)
        assert outcome.export
        behind = "; ".join(f"{address} {reason}" for address, reason in outcome.behind.items())
        if outcome.behind.keys() >= set(order.addresses):
            raise LungateError("behind", f"no gateway serves it: {behind}")
        attachment = manifest.Attachment(outcome.export, outcome.export.lun(0))
        cluster.patch_secret(name, {"data": attachment.credentials})
        cluster.create_volume(self._volume(attachment, order, claim, storage_class))
        self._mark_provisioned(name)
        log.info("%s: provisioned for %s/%s", name, subject["namespace"], subject["name"])
        self._report(subject, "ProvisioningSucceeded", f"Exported {order.volume} as {name}")
        if behind:
            self._report(subject, "GatewayBehind", behind, warning=True)

    def _volume(self, attachment: manifest.Attachment, order: Order, claim: Object,
                storage_class: Object) -> Object:
        volume = manifest.persistent_volume(
            attachment, attachment.export.name, self._cluster.namespace,
            mode=claim["spec"]["volumeMode"], file_system=order.file_system)
        volume["metadata"] |= {"finalizers": [FINALIZER],
                               "annotations": {"pv.kubernetes.io/provisioned-by": PROVISIONER}}
        volume["spec"] |= {"claimRef": _reference("PersistentVolumeClaim", claim),
                           "storageClassName": _name(storage_class),
                           "persistentVolumeReclaimPolicy": storage_class["reclaimPolicy"],
                           "mountOptions": storage_class.get("mountOptions", [])}
        if topologies := storage_class.get("allowedTopologies"):
            volume["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": [
                {"matchExpressions": [{**each, "operator": "In"}
                                      for each in topology["matchLabelExpressions"]]}
                for topology in topologies]}}
        return volume

    def _mark_provisioned(self, name: str) -> None:
        self._cluster.patch_secret(name, {"metadata": {"annotations": {_PROVISIONED: "true"}}})

    def _keep_to_one_node(self, volume: Object) -> None:
        """Many nodes may share only a LUN that refuses writes."""
        name = _name(volume)
        if all(programs.is_read_only(lun.volume) for lun in Exports(self._site).get(name).luns):
            return
        self._cluster.set_access_modes(name, [ONE_NODE])
        message = (f"It takes writes, so it is now {ONE_NODE}. Stop all of its pods once: nodes "
                   "keep it until then")
        log.warning("%s: %s", name, message)
        self._report(_reference("PersistentVolume", volume), "VolumeUnsafe", message, warning=True)

    # Unmaking

    def _abandon(self, record: Object) -> None:
        """It has no PersistentVolume. One that had has lost it by force, and keeps its data."""
        if _PROVISIONED in _annotations(record):
            log.warning("%s: its PersistentVolume is gone; the export stays", _name(record))
        else:
            self._purge(record, iqn=None)
        self._cluster.delete_secret(_name(record))

    def _reclaim(self, name: str, record: Object | None) -> None:
        # A pass can be long, and somebody may have changed the policy to save the data.
        volume = self._cluster.volume(name)
        if not _is_done_with(volume):
            return
        if not record and not _is_deleted(volume):
            raise LungateError("not-found", f"the Secret {self._cluster.namespace}/{name} is "
                               "missing, so nothing shows that this provisioner made the volume")
        if record and _wants_deletion(volume):
            self._purge(record, volume["spec"].get("iscsi", {}).get("iqn", ""))
            log.info("%s: deleted", name)
        if not _is_deleted(volume):
            self._cluster.delete_volume(name)
        if record:
            self._cluster.delete_secret(name)
        if is_our_volume(volume):
            self._cluster.remove_finalizer(name, FINALIZER)

    def _purge(self, record: Object, iqn: str | None) -> None:
        order = _recorded_order(record)
        with Transaction(self._site, _name(record), order.addresses) as change:
            if export := change.current:
                if len(export.luns) > 1 or iqn not in (None, export.iqn):
                    raise LungateError("exists", f"the export {export.name} has another target or "
                                       "more LUNs than it was made with, and is left alone")
                delete_export(change, purge=True, force=False)
                change.forget()
            else:
                # The volume is made before the export's file, by any gateway that answers.
                change.require_none_behind()
                change.peers.each("discard_unexported", order.addresses, address=order.volume)
