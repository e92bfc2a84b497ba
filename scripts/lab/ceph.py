"""A real Ceph cluster in a lab: a monitor and three BlueStore OSDs on files, with cephx on."""

import json
import signal
import subprocess
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from lab.machine import wait_for
from lab.namespace import SERVER, Lab

OSDS = range(3)


class CephCluster:
    """A cluster with the pool `pool`, and the client `client_id` with `profile rbd` rights.

    `conf` finds each client's keyring by itself. It is in scratch, so guests can read it too.
    A lab has room for one cluster.
    """

    pool = "rbd"
    client_id = "lungate"

    def __init__(self, lab: Lab, *, osd_size: int = 4 << 30) -> None:
        self.lab = lab
        self._osd_size = osd_size
        self._folder = lab.scratch / "ceph"
        self.conf = self._folder / "ceph.conf"
        self.keyring = self._keyring(f"client.{self.client_id}")
        self._fsid = str(uuid.uuid4())
        self._daemons: dict[str, subprocess.Popen[Any]] = {}

    def __enter__(self) -> Self:
        self._folder.mkdir()
        self._write_conf()
        self._create_monitor()
        self._start("mon", "a")
        with ThreadPoolExecutor() as threads:
            list(threads.map(self._create_osd, OSDS))
        self._wait_for_osds()
        self.create_pool(self.pool)
        return self

    def __exit__(self, *exception: object) -> None:
        for name in list(self._daemons):
            self._kill(name)

    def ceph(self, *arguments: str | int | Path) -> str:
        """Runs `ceph` as the administrator. With no manager, `pg` and `df` commands do not work."""
        return self.lab.run(["ceph", "--conf", self.conf, *arguments]).stdout

    def rbd(self, *arguments: str | int | Path) -> str:
        return self.lab.run(["rbd", "--conf", self.conf, *arguments]).stdout

    def create_pool(self, name: str) -> None:
        self.ceph("osd", "pool", "create", name, 8)
        self.rbd("pool", "init", name)

    def create_image(self, name: str, size: int) -> None:
        self.rbd("create", f"--size={size}B", f"{self.pool}/{name}")

    def address(self, image: str) -> str:
        """Lungate's address of an image."""
        return f"rbd/{self.pool}/{quote(image)};id={self.client_id};conf={quote(str(self.conf))}"

    def stock_address(self, image: str) -> str:
        """handler_rbd's address of an image."""
        return f"rbd/{self.pool}/{image};conf={self.conf};id={self.client_id}"

    def qemu_address(self, image: str) -> str:
        return f"rbd:{self.pool}/{image}:id={self.client_id}:conf={self.conf}"

    def add_client(self, id: str, osd_rights: str, keyring: Path) -> None:
        self.ceph("auth", "get-or-create", f"client.{id}", "mon", "profile rbd", "osd", osd_rights,
                  "--out-file", keyring)

    @contextmanager
    def full(self) -> Iterator[None]:
        """Lowers the mark at which OSDs are full. A pool's quota would need a manager."""
        def set_ratios(ratios: dict[str, float], full: bool) -> None:
            for level, ratio in ratios.items():
                self.ceph("osd", f"set-{level}-ratio", str(ratio))
            wait_for("the pools to notice", lambda: all(
                ("full" in pool["flags_names"].split(",")) == full
                for pool in self._osd_map()["pools"]))

        # An OSD takes each level to be at least the one below it.
        defaults = {"nearfull": 0.85, "backfillfull": 0.9, "full": 0.95}
        try:
            set_ratios(dict.fromkeys(defaults, 0.0001), True)
            yield
        finally:
            set_ratios(defaults, False)

    @contextmanager
    def osds_frozen(self) -> Iterator[None]:
        """They keep their connections, and answer nothing."""
        osds = [self._daemons[f"osd.{index}"] for index in OSDS]
        for osd in osds:
            osd.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            for osd in osds:
                osd.send_signal(signal.SIGCONT)

    def primary_osd(self, object_name: str) -> int:
        """The one OSD that clients talk to about this object in `pool`."""
        placement = json.loads(self.ceph("osd", "map", self.pool, object_name, "--format=json"))
        return int(placement["acting_primary"])

    def osd_ports(self, index: int) -> list[int]:
        (osd,) = (osd for osd in self._osd_map()["osds"] if osd["osd"] == index)
        return [int(entry["addr"].rpartition(":")[2]) for entry in osd["public_addrs"]["addrvec"]]

    def kill_osd(self, index: int) -> None:
        self._kill(f"osd.{index}")

    def start_osd(self, *indexes: int) -> None:
        """Starts OSDs that were killed, and waits until the cluster has taken them back."""
        epoch = self._osd_map()["epoch"]
        for index in indexes:
            self._start("osd", str(index))
        wait_for(f"OSDs {indexes} to rejoin", lambda: all(
            osd["up_from"] > epoch for osd in self._osd_map()["osds"] if osd["osd"] in indexes))

    def restart_osd(self, index: int) -> None:
        self.kill_osd(index)
        self.start_osd(index)

    def _write_conf(self) -> None:
        # Only what a one-host cluster needs, or starts faster with. Clients keep their defaults.
        self.conf.write_text(f"""\
[global]
fsid = {self._fsid}
mon host = v2:{SERVER}:3300
public network = {SERVER}/24
keyring = {self._keyring("$name")}
osd crush chooseleaf type = 0
osd pool default pg autoscale mode = off

[mon]
mon data = {self._folder}/$name
run dir = /run
mon allow pool delete = true
mon data avail crit = 1
auth allow insecure global id reclaim = false
paxos propose interval = 0.05
paxos min wait = 0.01

[osd]
osd data = {self._folder}/$name
run dir = /run
public addr = {SERVER}
cluster addr = {SERVER}
bluestore block size = {self._osd_size}
osd heartbeat interval = 1
osd memory target = {1 << 30}
""")

    def _create_monitor(self) -> None:
        rights = {
            "mon.": {"mon": "allow *"},
            "client.admin": {"mon": "allow *", "osd": "allow *", "mgr": "allow *"},
            f"client.{self.client_id}": {"mon": "profile rbd", "osd": "profile rbd"},
            **{f"osd.{index}": {"mon": "allow profile osd", "mgr": "allow profile osd",
                                "osd": "allow *"} for index in OSDS},
        }
        for name, caps in rights.items():
            self.lab.run(["ceph-authtool", "--create-keyring", self._keyring(name), "--gen-key",
                          "--name", name,
                          *(word for cap in caps.items() for word in ("--cap", *cap))])
        everyone = self._keyring("mon.a")
        everyone.write_text("".join(self._keyring(name).read_text() for name in rights))
        self.lab.run(["ceph-mon", "--conf", self.conf, "--id", "a", "--mkfs"])

    def _create_osd(self, index: int) -> None:
        osd_uuid = str(uuid.uuid4())
        (self._folder / f"osd.{index}").mkdir()
        self.lab.run(["ceph-osd", "--conf", self.conf, "--id", index, "--mkfs",
                      "--no-mon-config", "--osd-uuid", osd_uuid])
        self.ceph("osd", "new", osd_uuid, index)
        self._start("osd", str(index))

    def _wait_for_osds(self) -> None:
        wait_for("the OSDs", lambda: all(osd["up"] for osd in self._osd_map()["osds"]))

    def _osd_map(self) -> Any:
        return json.loads(self.ceph("osd", "dump", "--format=json"))

    def _keyring(self, name: str) -> Path:
        return self._folder / f"{name}.keyring"

    def _start(self, kind: str, id: str) -> None:
        self._daemons[f"{kind}.{id}"] = self.lab.spawn(
            [f"ceph-{kind}", "--conf", self.conf, "--id", id, "-d"],
            log=self._folder / f"{kind}.{id}.log")

    def _kill(self, name: str) -> None:
        daemon = self._daemons.pop(name)
        daemon.kill()
        daemon.wait()
