"""The provisioner on machines that are folders, in a process that can be killed at a chosen step.

usage: mortal_provisioner.py FOLDER KUBECONFIG [FATAL_STEP]

A step is a change to a gateway or to the cluster. While FOLDER/down exists, a gateway is down.
"""

import os
import signal
import sys
from pathlib import Path
from typing import Any

from fleet import A, B, Fleet
from lungate import cli
from lungate.k8s import cluster
from lungate.peers import Link, Site


class MortalFleet(Fleet):
    def interrupt(self) -> None:
        os.kill(os.getpid(), signal.SIGKILL)


def main(folder: str, kubeconfig: str, fatal_step: str = "-1") -> int:
    fleet = MortalFleet(Path(folder))
    fleet.interrupt_at(int(fatal_step))
    call = cluster.Cluster._call

    def counted_call(self: cluster.Cluster, method: Any, *arguments: Any, **options: Any) -> Any:
        if not method.__name__.startswith(("list_", "read_")):
            fleet.step()
        return call(self, method, *arguments, **options)

    def connect(address: str) -> Link:
        fleet.down = {B} if (fleet.folder / "down").exists() else set()
        return fleet.site(A).connect(address)

    setattr(cluster.Cluster, "_call", counted_call)
    # So that every test sees watches end.
    cluster.WATCH_SECONDS = 2
    return cli.run(["k8s", "provisioner", "--kubeconfig", kubeconfig],
                   Site(fleet.site(A).new_node, connect))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
