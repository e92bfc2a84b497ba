"""The loads that have names, and the way to write any other."""

from lab.load import GIB, KIB, MIB, Load, parse_size

NAMED = {
    "mixed-512": Load("rw", 512, iodepth=64, numjobs=4),
    "mixed-1k": Load("rw", KIB, iodepth=64, numjobs=4),
    "mixed-4k": Load("rw", 4 * KIB, iodepth=64, numjobs=4),
    "mixed-8k": Load("rw", 8 * KIB, iodepth=64, numjobs=4),
    "random-mixed-4k": Load("randrw", 4 * KIB, iodepth=32, numjobs=10),
    "hot-random-read": Load("randread", 4 * KIB, iodepth=32, numjobs=10),
    "depth1-read": Load("read", 4 * KIB, size=GIB),
    "depth1-random-read": Load("randread", 4 * KIB, size=GIB),
    "cold-random-read": Load("randread", 4 * KIB, iodepth=32, numjobs=10, size=GIB),
    "random-write": Load("randwrite", 4 * KIB, iodepth=32, numjobs=10, size=GIB),
    "depth1-random-write": Load("randwrite", 4 * KIB),
    "read-1m": Load("read", MIB, iodepth=8, size=GIB),
    "write-1m": Load("write", MIB, iodepth=8),
}
# Their range is read once before the sample. Every other load starts with an empty cache.
WARMED = ("random-mixed-4k", "hot-random-read")

SYNTAX = "rw=randread,bs=4k[,iodepth=32][,numjobs=2][,size=1G]"
# Both sides take transfers of this size, so that every I/O of a load is one command.
MAX_TRANSFER = MIB


def parse(text: str) -> Load:
    if text in NAMED:
        return NAMED[text]
    fields = dict(field.partition("=")[::2] for field in text.split(","))
    if not {"rw", "bs"} <= set(fields) <= {"rw", "bs", "iodepth", "numjobs", "size"}:
        raise ValueError(f"{text!r} is neither one of {', '.join(NAMED)} nor like {SYNTAX}")
    load = Load(fields.pop("rw"), **{name: parse_size(value) for name, value in fields.items()})
    if load.bs > MAX_TRANSFER:
        raise ValueError(f"bs is {load.bs}, and the LUNs take at most {MAX_TRANSFER}")
    return load
