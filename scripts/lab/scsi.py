"""Builders of SCSI command blocks, and the answers that tests name."""

import struct

GOOD = 0x00
CHECK_CONDITION = 0x02
BUSY = 0x08

# Sense keys.
NOT_READY = 0x2
MEDIUM_ERROR = 0x3
ILLEGAL_REQUEST = 0x5
UNIT_ATTENTION = 0x6
DATA_PROTECT = 0x7
COPY_ABORTED = 0xA

# Sense key, additional sense code and qualifier.
NEEDS_OPERATOR = (NOT_READY, 0x04, 0x03)
PORT_ON_STANDBY = (NOT_READY, 0x04, 0x0B)
PORT_UNAVAILABLE = (NOT_READY, 0x04, 0x0C)
CAPACITY_CHANGED = (UNIT_ATTENTION, 0x2A, 0x09)
NO_SPACE = (DATA_PROTECT, 0x27, 0x07)
INVALID_OPCODE = (ILLEGAL_REQUEST, 0x20, 0x00)
LBA_OUT_OF_RANGE = (ILLEGAL_REQUEST, 0x21, 0x00)
INVALID_FIELD_IN_CDB = (ILLEGAL_REQUEST, 0x24, 0x00)
INVALID_FIELD_IN_LIST = (ILLEGAL_REQUEST, 0x26, 0x00)
UNREACHABLE_COPY_TARGET = (COPY_ABORTED, 0x08, 0x04)
MISCOMPARE = (0xE, 0x1D, 0x00)
WRITE_PROTECTED = (DATA_PROTECT, 0x27, 0x00)

TEST_UNIT_READY = bytes(6)
READ_CAPACITY_10 = b"\x25" + bytes(9)
READ_CAPACITY_16 = struct.pack(">BB8xI2x", 0x9E, 0x10, 32)


def _block_command(opcode: int, lba: int, blocks: int, flags: int = 0) -> bytes:
    """The top three bits of an opcode give the command's length, and so its layout."""
    layout = {1: ">BBIxHx", 2: ">BBIxHx", 4: ">BBQI2x", 5: ">BBII2x"}[opcode >> 5]
    return struct.pack(layout, opcode, flags, lba, blocks)


def _transfer(opcode_6: int, lba: int, blocks: int, size: int) -> bytes:
    if size == 6:
        return bytes([opcode_6, *lba.to_bytes(3, "big"), blocks % 256, 0])
    return _block_command(opcode_6 | {10: 0x20, 12: 0xA0, 16: 0x80}[size], lba, blocks)


def read(lba: int, blocks: int, size: int = 16) -> bytes:
    return _transfer(0x08, lba, blocks, size)


def write(lba: int, blocks: int, size: int = 16) -> bytes:
    return _transfer(0x0A, lba, blocks, size)


def write_same(lba: int, blocks: int, size: int = 16, *, unmap: bool = False,
               no_data: bool = False) -> bytes:
    return _block_command({10: 0x41, 16: 0x93}[size], lba, blocks, unmap << 3 | no_data)


def compare_and_write(lba: int, blocks: int) -> bytes:
    return _block_command(0x89, lba, blocks)


def orwrite(lba: int, blocks: int) -> bytes:
    return _block_command(0x8B, lba, blocks)


def verify(lba: int, blocks: int, byte_check: int) -> bytes:
    return _block_command(0x8F, lba, blocks, byte_check << 1)


def get_lba_status(lba: int, length: int) -> bytes:
    return _block_command(0x9E, lba, length, 0x12)


def copy_target(serial: str, block_size: int = 512) -> bytes:
    """Describes the LUN with this serial, which is a UUID, to a copy manager."""
    name = bytes.fromhex("6001405" + serial.replace("-", "")[:25])
    return struct.pack(">B3xBBxB16s4xI", 0xE4, 1, 3, len(name), name, block_size)


def extended_copy(source: bytes, destination: bytes,
                  *segments: tuple[int, int, int]) -> tuple[bytes, bytes]:
    """The command and its parameter list, for segments of (from lba, to lba, blocks)."""
    descriptors = b"".join(struct.pack(">BxHHH2xHQQ", 2, 24, 0, 1, blocks, from_lba, to_lba)
                           for from_lba, to_lba, blocks in segments)
    header = struct.pack(">BBH4xI4x", 0, 0x18, 64, len(descriptors))
    parameters = header + source + destination + descriptors
    return _block_command(0x83, 0, len(parameters)), parameters


def synchronize_cache(size: int = 10) -> bytes:
    return _block_command({10: 0x35, 16: 0x91}[size], 0, 0)


def unmap(*ranges: tuple[int, int]) -> tuple[bytes, bytes]:
    """The command and its parameter list, for ranges of (lba, blocks)."""
    descriptors = b"".join(struct.pack(">QI4x", *extent) for extent in ranges)
    parameters = struct.pack(">HH4x", len(descriptors) + 6, len(descriptors)) + descriptors
    return _block_command(0x42, 0, len(parameters)), parameters


def inquiry(page: int | None = None, length: int = 255) -> bytes:
    return struct.pack(">BBBHx", 0x12, page is not None, page or 0, length)


def mode_sense(page: int = 0x3F, length: int = 255) -> bytes:
    return struct.pack(">BxBxBx", 0x1A, page, length)
