"""The API server, in plain JSON values: the client's own models lag behind the server's fields."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from kubernetes import client, config, watch
from urllib3.exceptions import HTTPError

from lungate.errors import LungateError, invalid
from lungate.k8s.manifest import Object

PROVISIONER = "lungate.org/iscsi"
WATCH_SECONDS = 300
# To connect, and for an answer.
_TIMEOUTS = (10, 60)
_KINDS = {401: "denied", 403: "denied", 404: "not-found", 409: "exists"}


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except client.ApiException as error:
        is_status = (error.headers or {}).get("Content-Type") == "application/json"
        cause = json.loads(error.body).get("message") if is_status else error.reason
        raise LungateError(_KINDS.get(error.status, "failed"), f"Kubernetes: {cause}") from None
    except HTTPError as error:
        raise LungateError("unreachable", f"Kubernetes does not answer: {error}") from None


class Cluster:
    """Any thread. Every failure is a LungateError. Secrets are those of one namespace."""

    def __init__(self, kubeconfig: Path, namespace: str) -> None:
        try:
            api = config.new_client_from_config(str(kubeconfig), persist_config=False)
        except config.ConfigException as error:
            raise invalid(f"{kubeconfig}: {error}") from None
        self.namespace = namespace
        self.identity = hashlib.sha256(api.configuration.host.encode()).hexdigest()
        self._core = client.CoreV1Api(api)
        self._storage = client.StorageV1Api(api)

    def _call(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        with _translated():
            return json.loads(method(*arguments, **options, _preload_content=False,
                                     _request_timeout=_TIMEOUTS).data)

    def claims(self) -> list[Object]:
        return list(self._call(self._core.list_persistent_volume_claim_for_all_namespaces)["items"])

    def storage_class(self, name: str) -> Object:
        return dict(self._call(self._storage.read_storage_class, name))

    def volumes(self) -> list[Object]:
        return list(self._call(self._core.list_persistent_volume)["items"])

    def volume(self, name: str) -> Object:
        return dict(self._call(self._core.read_persistent_volume, name))

    def create_volume(self, volume: Object) -> None:
        self._call(self._core.create_persistent_volume, volume)

    def delete_volume(self, name: str) -> None:
        self._call(self._core.delete_persistent_volume, name)

    def set_access_modes(self, name: str, modes: list[str]) -> None:
        self._call(self._core.patch_persistent_volume, name, {"spec": {"accessModes": modes}})

    def remove_finalizer(self, name: str, finalizer: str) -> None:
        self._call(self._core.patch_persistent_volume, name,
                   {"metadata": {"$deleteFromPrimitiveList/finalizers": [finalizer]}})

    def secrets(self) -> list[Object]:
        return list(self._call(self._core.list_namespaced_secret, self.namespace)["items"])

    def create_secret(self, secret: Object) -> None:
        self._call(self._core.create_namespaced_secret, self.namespace, secret)

    def patch_secret(self, name: str, patch: Object) -> None:
        self._call(self._core.patch_namespaced_secret, name, self.namespace, patch)

    def delete_secret(self, name: str) -> None:
        self._call(self._core.delete_namespaced_secret, name, self.namespace)

    def report(self, about: Object, reason: str, message: str, *, warning: bool = False) -> None:
        """`about` is a reference to a claim or a volume."""
        now = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
        self._call(self._core.create_namespaced_event, about.get("namespace", "default"), {
            "metadata": {"generateName": f"{about['name'][:200].rstrip('.-')}-"},
            "involvedObject": about, "source": {"component": PROVISIONER},
            "type": "Warning" if warning else "Normal", "reason": reason, "message": message,
            "firstTimestamp": now, "lastTimestamp": now, "count": 1})

    def watch_claims(self) -> Iterator[Object | None]:
        return self._watch(self._core.list_persistent_volume_claim_for_all_namespaces)

    def watch_volumes(self) -> Iterator[Object | None]:
        return self._watch(self._core.list_persistent_volume)

    def _watch(self, method: Callable[..., Any]) -> Iterator[Object | None]:
        """Yields None once no later change can be missed, then each object that changes."""
        version = self._call(method, limit=1)["metadata"]["resourceVersion"]
        yield None
        with _translated():
            for event in watch.Watch("object").stream(
                    method, resource_version=version, timeout_seconds=WATCH_SECONDS,
                    _request_timeout=(_TIMEOUTS[0], WATCH_SECONDS + _TIMEOUTS[1])):
                yield event["raw_object"]
