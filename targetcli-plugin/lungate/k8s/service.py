"""The provisioner's process. Watches only wake it: each pass reads the cluster afresh."""

from __future__ import annotations

import fcntl
import logging
import threading
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

from lungate.errors import LungateError
from lungate.k8s.cluster import WATCH_SECONDS, Cluster
from lungate.k8s.manifest import Object
from lungate.k8s.provisioner import Provisioner, is_our_claim, is_our_volume
from lungate.peers import Site

_OUTAGE_PAUSE = 2

log = logging.getLogger(__name__)


def _watch(changes: Callable[[], Iterator[Object | None]], is_ours: Callable[[Object], bool],
           wake: threading.Event) -> NoReturn:
    while True:
        try:
            for changed in changes():
                if changed is None or is_ours(changed):
                    wake.set()
        except LungateError:
            # The pass says what is wrong, if it lasts.
            wake.set()
        time.sleep(_OUTAGE_PAUSE)


def serve(cluster: Cluster, site: Site) -> NoReturn:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)
    folder = site.new_node().run_folder()
    with open(folder / f"provisioner-{cluster.identity}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LungateError("in-use", "this cluster has a provisioner here already") from None
        _run(cluster, Provisioner(cluster, site))


def _run(cluster: Cluster, provisioner: Provisioner) -> NoReturn:
    wake, trouble = threading.Event(), ""
    for changes, is_ours in ((cluster.watch_claims, is_our_claim),
                             (cluster.watch_volumes, is_our_volume)):
        threading.Thread(target=_watch, args=(changes, is_ours, wake), daemon=True).start()
    while True:
        wake.clear()
        try:
            due = provisioner.reconcile()
            if trouble:
                log.info("Kubernetes answers again")
            trouble = ""
        except LungateError as error:
            if error.kind != trouble:
                log.error("%s", error)
            trouble, due = error.kind, time.monotonic() + _OUTAGE_PAUSE
        wake.wait(WATCH_SECONDS if due is None else due - time.monotonic())
