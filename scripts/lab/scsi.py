"""Builders of SCSI command blocks, and the answers that tests name."""

import struct

GOOD = 0x00
CHECK_CONDITION = 0x02
BUSY = 0x08

# Sense keys.
NOT_READY = 0x2
ILLEGAL_REQUEST = 0x5
UNIT_ATTENTION = 0x6
DATA_PROTECT = 0x7

# Sense key, additional sense code and qualifier.
NEEDS_OPERATOR = (NOT_READY, 0x04, 0x03)
PORT_ON_STANDBY = (NOT_READY, 0x04, 0x0B)
PORT_UNAVAILABLE = (NOT_READY, 0x04, 0x0C)
CAPACITY_CHANGED = (UNIT_ATTENTION, 0x2A, 0x09)
NO_SPACE = (DATA_PROTECT, 0x27, 0x07)
INVALID_OPCODE = (ILLEGAL_REQUEST, 0x20, 0x00)
LBA_OUT_OF_RANGE = (ILLEGAL_REQUEST, 0x21, 0x00)
INVALID_FIELD_IN_CDB = (ILLEGAL_REQUEST, 0x24, 0x00)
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


def write_same(lba: int, blocks: int, size: int = 16, *, unmap: bool = False) -> bytes:
    return _block_command({10: 0x41, 16: 0x93}[size], lba, blocks, 0x08 if unmap else 0)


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
