"""An I/O load in fio's terms, and what is measured of it, on either rig."""

import re
from dataclasses import dataclass

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

_READ_PERCENT = {"read": 100, "write": 0, "rw": 50, "randread": 100, "randwrite": 0, "randrw": 50}


def parse_size(text: str) -> int:
    found = re.fullmatch(r"(\d+)([kmgt]?)", text.lower())
    if not found:
        raise ValueError(f"{text!r} is not a size such as 512, 4k or 100M")
    return int(found[1]) << 10 * " kmgt".index(found[2] or " ")


@dataclass(frozen=True)
class Load:
    """The fields are fio's options of the same names."""

    rw: str
    bs: int
    iodepth: int = 1
    numjobs: int = 1
    size: int = 100 * MIB

    def __post_init__(self) -> None:
        if self.rw not in _READ_PERCENT:
            raise ValueError(f"rw is {self.rw!r}, not one of {', '.join(_READ_PERCENT)}")
        if self.bs % 512 or not 0 < self.bs <= self.size:
            raise ValueError(f"bs is {self.bs}, not a multiple of 512 within size ({self.size})")
        if self.iodepth < 1 or self.numjobs < 1:
            raise ValueError("iodepth and numjobs must be at least 1")

    @property
    def read_percent(self) -> int:
        return _READ_PERCENT[self.rw]

    @property
    def is_random(self) -> bool:
        return self.rw.startswith("rand")


@dataclass(frozen=True)
class Sample:
    iops: float
    p99_us: float
    cpu_us: float  # the daemon's, for each command
