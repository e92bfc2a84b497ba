"""The two ways to take a sample. Each sample has a new LUN, which it deletes cleanly.

Every handler also keeps an idle LUN, its anchor, for as long as a rig runs. That holds its
connection to Gluster open, which would take libgfapi ten seconds to close after each sample.
"""

import json
import os
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict

from bench.engines import Contender
from bench.loads import MAX_TRANSFER
from lab import scsi
from lab.gateway import Gateway
from lab.guest import Guest
from lab.initiator import Disk
from lab.load import KIB, Load, Sample
from lab.machine import TIMEOUT, LabError, wait_for
from lab.namespace import Lab
from lab.ring import DEFAULT_ALUA_GROUP, Lun, RingRig, default_serial, put

_MAX_SECTORS = MAX_TRANSFER // 512
_WARMING_READ = 256 * KIB
# A race in the daemon's own completion path, which only the stock handlers use.
_STOCK_CRASH = "Assertion `aio_track->pending_wakeups > 0' failed"
# Both rigs serve the same volumes, and a LUN with reservations on stays on its machine.
_MACHINE_ID = "b" * 32
_BACKSTORES = "/sys/kernel/config/target/core/user_0"
_PORT_GROUP = "/sys/kernel/config/target/loopback/naa.5001405000000001/tpgt_1"
_TARGET = "iqn.2027-01.org.lungate:bench"


def _put_behind_two_gateways(rig: RingRig, lun: Lun, hosts: int) -> None:
    """This one is preferred, and has the hosts. The other is never started."""
    put(lun.configfs / "attrib/emulate_pr", 0)
    for tag in 1, 2:
        portal_group = rig.root / f"sys/kernel/config/target/iscsi/{_TARGET}/tpgt_{tag}"
        put(portal_group / "enable", int(tag == 1))
        put(portal_group / "dynamic_sessions", "\n".join(f"host{n}" for n in range(hosts)))
        group = {**DEFAULT_ALUA_GROUP, "tg_pt_gp_id": tag, "preferred": int(tag == 1),
                 "members": f"iSCSI/{_TARGET}/tpgt_{tag}/lun_{lun.minor}"}
        for name, value in group.items():
            put(lun.configfs / f"alua/gateway{tag}" / name, value)


class Ring:
    """A daemon for each handler, at native speed. With `hosts`, Lungate's LUNs are multipathed."""

    name = "ring"

    def __init__(self, stack: ExitStack, lab: Lab, anchors: Sequence[Contender],
                 hosts: int = 0) -> None:
        self._hosts = hosts
        self._daemons = {
            (handler, tcmalloc): stack.enter_context(RingRig(lab, [handler], tcmalloc=tcmalloc))
            for handler, tcmalloc in {(anchor.handler, anchor.tcmalloc) for anchor in anchors}}
        for rig in self._daemons.values():
            (rig.root / "etc/machine-id").write_text(_MACHINE_ID)
        for anchor in anchors:
            self._add_lun(anchor)

    def prewrite(self, contender: Contender) -> None:
        """Fills the volume, since holes are quicker to read and slower to write."""
        self.sample(contender, Load("write", MAX_TRANSFER, iodepth=8, size=contender.size), 0, 0)

    def sample(self, contender: Contender, load: Load, seconds: float, ramp: float,
               warm: bool = False) -> Sample:
        rig = self._daemons[contender.handler, contender.tcmalloc]
        known = list(rig.luns)
        try:
            lun = self._add_lun(contender)
            if warm:
                lun.run(Load("read", _WARMING_READ, iodepth=8, size=load.size))
            sample = lun.run(load, seconds, ramp=ramp)
            rig.remove_lun(lun)
            return sample
        except (LabError, TimeoutError) as error:
            hung = isinstance(error, TimeoutError) and contender.handler != "lungate"
            if not hung and _STOCK_CRASH not in rig.log():
                raise
        print(f"  the daemon crashed or hung under {contender.handler}; taking the sample again",
              file=sys.stderr)
        rig.kill()
        for lun in rig.luns[len(known):]:
            lun.close()
        rig.luns = known
        rig.daemon.clear_log()
        rig.start()
        return self.sample(contender, load, seconds, ramp, warm)

    def _add_lun(self, contender: Contender) -> Lun:
        rig = self._daemons[contender.handler, contender.tcmalloc]
        shared = self._hosts and contender.handler == "lungate"
        lun = rig.add_lun(contender.cfgstring, contender.size, hw_max_sectors=_MAX_SECTORS,
                          serial="" if shared else None)
        if shared:
            _put_behind_two_gateways(rig, lun, self._hosts)
            lun.set_serial(default_serial(contender.cfgstring))
            wait_for("the LUN to take writes",
                     lambda: lun.command(scsi.write(0, 1), b"x" * lun.block_size).good)
            # The handler looks for logins in the background.
            time.sleep(1)
        return lun.wait_ready()


class Loopback:
    """One guest and one daemon, with fio on a tcm_loop disk.

    It goes to configfs directly: under emulation targetcli would take longer than the samples.
    """

    name = "guest"

    def __init__(self, stack: ExitStack, lab: Lab, anchors: Sequence[Contender]) -> None:
        self._guest = stack.enter_context(Guest(lab))
        self._guest.run(["tee", "/etc/machine-id"], input=_MACHINE_ID)
        self._gateway = stack.enter_context(
            Gateway(self._guest, [anchor.handler for anchor in anchors]))
        self._guest.run(["modprobe", "--all", "tcm_loop", "sd_mod", "sg"])
        self._bus = self._guest.shell("""
            mkdir -p "$1/lun/lun_0"; echo naa.5001405000000002 >"$1/nexus"; cat "$1/address"
        """, _PORT_GROUP).stdout.strip()
        for anchor in anchors:
            self._create_backstore(anchor.handler, anchor)

    def sample(self, contender: Contender, load: Load, seconds: float, ramp: float,
               warm: bool = False) -> Sample:
        backstore = self._create_backstore("measured", contender)
        disk = self._attach(backstore)
        if warm:
            self._guest.run(["dd", f"if={disk.path}", "of=/dev/null", f"bs={_WARMING_READ}",
                             f"count={load.size // _WARMING_READ}", "iflag=direct"])
        cpu_before, commands_before = self._usage(disk)
        output = self._guest.run([
            "fio", "--thread", "--output-format=json", "--name=bench", f"--filename={disk.path}",
            "--ioengine=libaio", "--direct=1", "--time_based", f"--runtime={seconds * 1000:.0f}ms",
            f"--ramp_time={ramp * 1000:.0f}ms", "--group_reporting", "--unified_rw_reporting=1",
            "--lat_percentiles=1", *(f"--{name}={value}" for name, value in asdict(load).items())
        ], timeout=seconds + ramp + TIMEOUT).stdout
        cpu, commands = self._usage(disk)
        self._guest.shell('rm "$1/lun/lun_0/disk"; rmdir "$2"', _PORT_GROUP, backstore)
        figures = json.loads(output[output.index("{"):])["jobs"][0]["mixed"]
        if not figures["total_ios"]:
            raise LabError(f"no command ended in a sample of {seconds:g} s: raise --seconds")
        return Sample(figures["iops"], figures["lat_ns"]["percentile"]["99.000000"] / 1000,
                      (cpu - cpu_before) * 1e6 / (commands - commands_before))

    def _create_backstore(self, name: str, contender: Contender) -> str:
        backstore = f"{_BACKSTORES}/{name}"
        self._guest.shell("""
            mkdir -p "$1"
            printf %s "$2" >"$1/attrib/dev_config"
            printf %s "dev_size=$3,hw_max_sectors=$4" >"$1/control"
            echo 1 >"$1/enable"
            echo "$5" >"$1/wwn/vpd_unit_serial"
        """, backstore, contender.cfgstring, contender.size, _MAX_SECTORS,
                          default_serial(contender.cfgstring))
        return backstore

    def _attach(self, backstore: str) -> Disk:
        self._guest.run(["ln", "-s", backstore, f"{_PORT_GROUP}/lun/lun_0/disk"])
        disk = Disk(self._guest, f"/sys/bus/scsi/devices/{self._bus}:0")
        probe = ["sg_turs", disk.generic_path]
        wait_for("the LUN to be ready", lambda: self._guest.run(probe, check=False).returncode == 0)
        # With no scheduler and no merging, each of fio's requests is one command, as on a ring.
        self._guest.shell("""
            echo 1 >"$1/rescan"
            cd "/sys/block/${2#/dev/}/queue"
            echo none >scheduler; echo 2 >nomerges; echo "$3" >max_sectors_kb
        """, disk.sysfs, disk.path, MAX_TRANSFER // 1024)
        return disk

    def _usage(self, disk: Disk) -> tuple[float, int]:
        """The daemon's CPU seconds, and the reads and writes that the disk has completed."""
        assert self._gateway.process
        process, block = (line.split() for line in self._guest.shell(
            'cat "/proc/$1/stat" "$2"/block/*/stat', self._gateway.process.pid, disk.sysfs
        ).stdout.splitlines())
        ticks = int(process[13]) + int(process[14])
        return ticks / os.sysconf("SC_CLK_TCK"), int(block[0]) + int(block[4])


Rig = Ring | Loopback
NAMES = (Ring.name, Loopback.name)
