"""The ctypes view of tests/ring/rig/ring.h and load.h."""

import ctypes
import functools
from ctypes import (POINTER, c_bool, c_char, c_double, c_int, c_int32, c_uint8, c_uint32, c_uint64,
                    c_void_p)
from pathlib import Path

from lab import paths
from lab.machine import LabError

DATA_OUT, PLUGGED, SCATTER, STALE = 1, 2, 4, 8


class Cmd(ctypes.Structure):
    _fields_ = [("cdb", c_uint8 * 32), ("cdb_length", c_uint32), ("flags", c_uint32),
                ("data", POINTER(c_char)), ("length", c_uint32), ("received", c_uint32),
                ("status", c_uint32), ("sense", c_uint8 * 96), ("first_page", c_uint32),
                ("next_done", c_void_p)]


class LoadSpec(ctypes.Structure):
    _fields_ = [("size", c_uint64), ("seed", c_uint64), ("ramp_seconds", c_double),
                ("seconds", c_double), ("bs", c_uint32), ("iodepth", c_uint32),
                ("numjobs", c_uint32), ("read_percent", c_uint32), ("block_size", c_uint32),
                ("daemon_pid", c_int32), ("timeout_ms", c_int32), ("random", c_bool),
                ("verify", c_bool)]


class LoadResult(ctypes.Structure):
    _fields_ = [("commands", c_uint64), ("seconds", c_double), ("p99_seconds", c_double),
                ("daemon_cpu_seconds", c_double), ("error", c_char * 256)]


def built(name: str) -> Path:
    path = paths.BUILD / "lib/rig" / name
    if not path.is_file():
        raise LabError(f"{path} is missing: build it, or set LUNGATE_BUILD")
    return path


@functools.cache
def library() -> ctypes.CDLL:
    native = ctypes.CDLL(str(built("libring_kernel.so")), use_errno=True)
    for name, result, arguments in (
        ("ring_new", c_void_p, [c_int, c_int, c_int, c_int, c_uint32, c_uint32]),
        ("ring_free", None, [c_void_p]),
        ("ring_submit", c_int, [c_void_p, POINTER(Cmd)]),
        ("ring_wake", None, [c_void_p]),
        ("ring_next_done", c_int, [c_void_p, c_int, POINTER(c_void_p)]),
        ("ring_reset", None, [c_void_p]),
        ("ring_completions", c_uint64, [c_void_p]),
        ("load_run", c_bool, [c_void_p, POINTER(LoadSpec), POINTER(LoadResult)]),
    ):
        function = getattr(native, name)
        function.restype, function.argtypes = result, arguments
    return native
