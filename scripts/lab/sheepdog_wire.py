"""Sheepdog's requests and replies, for the protocol double and for tests that act as a client."""

import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import IO, Self

SENDS_DATA, COPY_PARENT, SET, EXCLUSIVE, DELETE = 0x1, 0x2, 0x100, 0x200, 0x400
STRICT, LOCKS = 0x1, 0x8

_HEADER = struct.Struct("=BBH4xII32s")
_OBJECT = struct.Struct("=QQ8xI4x")
_VDI = struct.Struct("=QIB2xBI12x")
_REPLY = struct.Struct("=I4xII16x")


class Op(IntEnum):
    CREATE = 0x01
    READ = 0x02
    WRITE = 0x03
    REMOVE = 0x04
    NEW_VDI = 0x11
    LOCK_VDI = 0x12
    RELEASE_VDI = 0x13
    FIND_VDI = 0x14
    LIST_VIDS = 0x15
    DELETE_VDI = 0x17
    DESCRIBE_CLUSTER = 0x87
    ATTRIBUTE = 0x89
    LIST_VDI_STATES = 0xab


class Result(IntEnum):
    SUCCESS = 0x00
    NO_OBJECT = 0x02
    IO_ERROR = 0x03
    EXISTS = 0x04
    INVALID = 0x05
    LOCKED = 0x07
    NO_VDI = 0x08
    NO_TAG = 0x0e
    VERSION_MISMATCH = 0x14
    NO_SPACE = 0x15
    NOT_FORMATTED = 0x16
    WAITING_FOR_NODES = 0x17
    HALTED = 0x19
    READ_ONLY = 0x1a
    NO_ROOM = 0x88


class Request:
    """Has the fields of both an object's request and a VDI's; the opcode says which apply."""

    def __init__(self, header: bytes, data: bytes = b"") -> None:
        self.header, self.data = header, data
        self.version, opcode, self.flags, self.id, self.length, fields = _HEADER.unpack(header)
        self.opcode = Op(opcode)
        self.oid, self.parent_oid, self.offset = _OBJECT.unpack(fields)
        self.size, self.base_vid, self.copies, self.shift, self.snapshot_id = _VDI.unpack(fields)

    @classmethod
    def read(cls, stream: IO[bytes]) -> Self | None:
        """None once the client has gone."""
        header = stream.read(_HEADER.size)
        if len(header) < _HEADER.size:
            return None
        request = cls(header)
        length = request.length if request.flags & SENDS_DATA else 0
        request.data = stream.read(length)
        return request if len(request.data) == length else None


def vdi_request(opcode: Op, name: str, *, size: int = 0, base_vid: int = 0,
                snapshot_id: int = 0) -> Request:
    fields = _VDI.pack(size, base_vid, 0, 0, snapshot_id)
    return Request(_HEADER.pack(2, opcode, SENDS_DATA, 0, 256, fields),
                   name.encode().ljust(256, b"\0"))


@dataclass
class Reply:
    result: Result = Result.SUCCESS
    vid: int = 0
    attribute_id: int = 0
    data: bytes = b""

    def pack(self, request: Request) -> bytes:
        fields = _REPLY.pack(self.result, self.vid, self.attribute_id)
        return _HEADER.pack(0, request.opcode, 0, request.id, len(self.data), fields) + self.data

    @classmethod
    def read(cls, stream: IO[bytes]) -> Self:
        *_, length, fields = _HEADER.unpack(stream.read(_HEADER.size))
        result, vid, attribute_id = _REPLY.unpack(fields)
        return cls(Result(result), vid, attribute_id, stream.read(length))
