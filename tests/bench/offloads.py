"""WRITE SAME and EXTENDED COPY on the ring rig, one command at a time, as most hosts send them."""

import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from statistics import median

from bench import engines
from lab import scsi
from lab.load import GIB, MIB
from lab.machine import LabError
from lab.namespace import Lab
from lab.ring import Lun, RingRig, default_serial

_BLOCKS_PER_MIB = MIB // 512
_DATA = random.Random(1).randbytes(MIB)


def _zero(lun: Lun, size: int) -> None:
    """Without the UNMAP bit, and 1 GiB to a command, which both sides allow."""
    for offset in range(0, size, GIB):
        lun.submit(scsi.write_same(offset // 512, min(GIB, size - offset) // 512),
                   bytes(512)).wait(3600).check()


def _copy(lun: Lun, size: int) -> None:
    """Within the LUN, and one segment of 16 MiB to a command, which both sides allow."""
    target, step = scsi.copy_target(default_serial(lun.cfgstring)), 16 * _BLOCKS_PER_MIB
    for lba in range(0, size // 512, step):
        lun.command(*scsi.extended_copy(target, target, (lba, size // 512 + lba, step))).check()


def _time(rig: RingRig, side: engines.Contender, name: str, size: int) -> float:
    """On a new, thin volume, with data wherever the result is checked, and under a whole copy."""
    lun = rig.add_lun(side.cfgstring, side.size).wait_ready()
    ends = [0, size // 512 - _BLOCKS_PER_MIB]
    lbas: Sequence[int] = range(0, size // 512, _BLOCKS_PER_MIB) if name == "copy" else ends
    for first in range(0, len(lbas), 16):
        for command in [lun.submit(scsi.write(lba, _BLOCKS_PER_MIB), _DATA)
                        for lba in lbas[first:first + 16]]:
            command.wait().check()
    lun.command(scsi.synchronize_cache()).check()

    start = time.monotonic()
    OFFLOADS[name][0](lun, size)
    # The stock Gluster handler reports a write cache, so its work is not durable until this.
    lun.submit(scsi.synchronize_cache()).wait(3600).check()
    seconds = time.monotonic() - start

    shift, wanted = (size // 512, _DATA) if name == "copy" else (0, bytes(MIB))
    if any(lun.read(shift + lba, _BLOCKS_PER_MIB) != wanted for lba in ends):
        raise LabError(f"{side.handler} left wrong data after the {name}")
    rig.remove_lun(lun)
    return seconds


OFFLOADS: dict[str, tuple[Callable[[Lun, int], None], int]] = {
    "zero": (_zero, 10 * GIB),
    "copy": (_copy, GIB),
}


def compare(engine_name: str, names: Sequence[str], pairs: int, divisor: int) -> Iterator[str]:
    """Gives a row of a Markdown table for each offload."""
    with Lab() as lab, engines.start(engine_name, lab, block_group=False) as engine, \
            ExitStack() as stack:
        makers: list[Callable[[str, int], engines.Contender]] = [
            lambda volume, size: engine.ours(volume, size, []), engine.peer]
        rigs = []
        for side, make in enumerate(makers):
            anchor = make(f"anchor{side}", MIB)
            rigs.append(stack.enter_context(RingRig(lab, [anchor.handler])))
            rigs[side].add_lun(anchor.cfgstring, MIB).wait_ready()
        for name in names:
            size = OFFLOADS[name][1] // divisor
            times: list[list[float]] = [[], []]
            for pair in range(pairs):
                for side in (1, 0) if pair % 2 else (0, 1):
                    volume = f"{name}{pair}-{side}"
                    contender = makers[side](volume, 2 * size)
                    times[side].append(_time(rigs[side], contender, name, size))
                    engine.remove(volume)
                    print(f"  {name} {contender.handler:8}{times[side][-1]:8.2f} s",
                          file=sys.stderr)
            ratios = [theirs / ours for ours, theirs in zip(*times)]
            yield (f"| {engine_name} | {name} {size // MIB} MiB | {median(times[0]):.2f} | "
                   f"{median(times[1]):.2f} | {median(ratios):.2f} | "
                   f"{min(ratios):.2f}–{max(ratios):.2f} |")


HEADING = "| Engine | Offload | Lungate s | Peer s | Ratio | Range |\n|---|---|--:|--:|--:|--:|"
