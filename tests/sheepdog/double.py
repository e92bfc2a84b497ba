"""A Sheepdog 1.0 cluster in memory, with the habits that make a real one hard to use safely.

Each request is a generator that yields the name of its next step. One thread takes steps in a
seeded random order, so requests interleave and replies overtake each other; and a test can hold
back any step. The habits:

- Creating an object replaces it. A second creation at the same moment succeeds and does nothing.
- An index update forgets the references of every entry it covers, and frees objects only later.
- A snapshot refuses data for the old generation but not index updates, and rewrites its inode.
- A snapshot of anything but the current generation is a rollback. A clone freezes its source.
- Attributes outlive their VDI, and a deleted one leaves a tombstone.
- A strict cluster that lacks a node refuses writes, and calls that an I/O error for an attribute.
- Deleting a VDI that still has objects reports success and does nothing.
"""

import mmap
import random
import socket
import struct
import threading
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from lab import sheepdog_wire as wire
from lab.machine import TIMEOUT
from lab.sheepdog_wire import Op, Reply, Request, Result

Steps = Generator[str, None, Reply]

INODE_SIZE = 12587576
INDEX, REFERENCES = 4664, 4198968
FROZEN_AT, SIZE_AT = 520, 536
INODE = struct.Struct("=256s256sQQ8xQ8xBBBBIII")
_TURN = "turn"


def inode_oid(vid: int) -> int:
    return 1 << 63 | vid << 32


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode()


class Inode:
    """A copy of an inode's header, and live views of its index and references."""

    def __init__(self, content: mmap.mmap) -> None:
        (name, tag, self.created, self.frozen, self.size, _, _, self.copies, self.shift,
         self.snapshot_id, self.vid, _) = INODE.unpack_from(content)
        self.name, self.tag = _text(name), _text(tag)
        self.content = content
        count = -(-self.size >> self.shift)
        self.entries = memoryview(content)[INDEX:REFERENCES].cast("I")[:count]
        # For each object, its generation and then its heirs.
        self.references = memoryview(content)[REFERENCES:].cast("i")[:2 * count]


@dataclass(eq=False)
class _Task:
    steps: Steps
    answer: Callable[[Reply], object]
    step: str = "start"


class Double:
    def __init__(self) -> None:
        self.objects: dict[int, mmap.mmap] = {}
        self.cluster_flags = wire.STRICT | wire.LOCKS
        self.steps_taken: Counter[str] = Counter()
        self.overtakings = 0
        self.lacks_a_node = False
        # What a node answers to everything, instead of working. Bytes are sent as they are.
        self.sick_nodes: dict[int, Result | bytes] = {}
        self._formatted = time.time_ns()
        self._vids: list[int] = []
        self._frozen: set[int] = set()
        self._locked: set[int] = set()
        self._creating: set[int] = set()
        self._ledgers: dict[int, Counter[int]] = defaultdict(lambda: Counter({0: 1}))
        self._room: int | None = None
        self._tasks: list[_Task] = []
        self._held: set[str] = set()
        self._turn_taken = False
        self._closed = False
        self._random = random.Random(1)
        self._changed = threading.Condition()
        threading.Thread(target=self._run, daemon=True).start()

    # What lab.sheepdog.Cluster asks for.

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def serve(self, connection: socket.socket, node: int) -> None:
        def answer(request: Request) -> Callable[[Reply], None]:
            def send(reply: Reply) -> None:
                with suppress(OSError):
                    connection.sendall(reply.pack(request))
            return send

        with connection.makefile("rb") as stream:
            while request := Request.read(stream):
                sickness = self.sick_nodes.get(node)
                if isinstance(sickness, bytes):
                    connection.sendall(sickness)
                elif sickness:
                    answer(request)(Reply(sickness))
                else:
                    self._start(self._handle(request), answer(request))

    def create(self, name: str, size: int) -> None:
        if inode := self.find(name):
            struct.pack_into("=Q", inode.content, SIZE_AT, size)
        else:
            self._call(wire.vdi_request(Op.NEW_VDI, name, size=size))

    def snapshot(self, name: str, tag: str) -> None:
        inode = self.find(name)
        assert inode
        inode.content[256:512] = tag.encode().ljust(256, b"\0")
        self._call(wire.vdi_request(Op.NEW_VDI, name, size=inode.size, base_vid=inode.vid,
                                    snapshot_id=1))

    def export(self, name: str, image: Path) -> None:
        with self._changed, image.open("wb") as file:
            inode = self.find(name)
            assert inode
            for number, holder in enumerate(inode.entries):
                if holder:
                    file.seek(number << inode.shift)
                    file.write(self.objects[holder << 32 | number])
            file.truncate(inode.size)

    @contextmanager
    def nearly_full(self, room: int) -> Iterator[None]:
        self._room = room
        try:
            yield
        finally:
            self._room = None

    # For tests that force a race.

    @contextmanager
    def holding(self, step: str) -> Iterator[None]:
        with self._changed:
            self._held.add(step)
        try:
            yield
        finally:
            with self._changed:
                self._held.remove(step)
                self._changed.notify_all()

    def await_step(self, step: str, count: int = 1) -> None:
        """Waits until so many requests are about to take this step."""
        self._await(lambda: sum(task.step == step for task in self._tasks) >= count)

    def await_only(self, *steps: str) -> None:
        """Waits until every request that is not about to take one of these has ended."""
        self._await(lambda: all(task.step in steps for task in self._tasks))

    def find(self, name: str, tag: str = "", snapshot_id: int = 0) -> Inode | None:
        for inode in self._generations(name):
            if not tag and not snapshot_id:
                return None if inode.frozen else inode
            if inode.frozen and (tag and inode.tag == tag or inode.snapshot_id == snapshot_id):
                return inode
        return None

    # The scheduler.

    def _await(self, condition: Callable[[], bool]) -> None:
        with self._changed:
            if not self._changed.wait_for(condition, TIMEOUT):
                raise TimeoutError(f"the requests are at {[task.step for task in self._tasks]}")

    def _start(self, steps: Steps, answer: Callable[[Reply], object]) -> None:
        with self._changed:
            self._tasks.append(_Task(steps, answer))
            self._changed.notify_all()

    def _call(self, request: Request) -> None:
        replies: list[Reply] = []
        self._start(self._handle(request), replies.append)
        self._await(lambda: bool(replies))
        assert replies[0].result == Result.SUCCESS

    def _ready(self) -> list[_Task]:
        return [task for task in self._tasks
                if task.step not in self._held and not (task.step == _TURN and self._turn_taken)]

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._ready())
                if self._closed:
                    return
                task = self._random.choice(self._ready())
                self.steps_taken[task.step] += 1
                try:
                    task.step = next(task.steps)
                except StopIteration as end:
                    self.overtakings += task is not self._tasks[0]
                    self._tasks.remove(task)
                    task.answer(end.value)
                self._changed.notify_all()

    def _handle(self, request: Request) -> Steps:
        if (request.version != 0x0a) if request.opcode >= 0x80 else (request.version > 2):
            return Reply(Result.VERSION_MISMATCH)
        match request.opcode:
            case Op.WRITE | Op.CREATE if self.lacks_a_node:
                return Reply(Result.HALTED)
            case Op.READ:
                return (yield from self._read(request))
            case Op.WRITE:
                return (yield from self._write(request))
            case Op.CREATE:
                return (yield from self._create(request))
            case Op.REMOVE:
                return Reply(Result.SUCCESS if self.objects.pop(request.oid, None)
                             else Result.NO_OBJECT)
            case Op.LIST_VIDS:
                bitmap = sum(1 << vid for vid in self._vids)
                return Reply(data=bitmap.to_bytes(request.length, "little"))
            case Op.LIST_VDI_STATES:
                states = b"".join(struct.pack("=I12xI1408x", vid, 2 if vid in self._locked else 1)
                                  for vid in self._vids)
                return Reply(Result.NO_ROOM) if len(states) > request.length else Reply(data=states)
            case Op.DESCRIBE_CLUSTER:
                return Reply(data=struct.pack("=Q16xBBB3xH16x", self._formatted, 0, 3, 0,
                                              self.cluster_flags))
        # The rest run one at a time in the whole cluster.
        yield _TURN
        self._turn_taken = True
        reply = yield from self._handle_in_turn(request)
        self._turn_taken = False
        return reply

    # Objects.

    def _read(self, request: Request) -> Steps:
        yield "read metadata" if request.oid >> 56 else "read"
        if request.oid not in self.objects:
            return Reply(Result.NO_OBJECT)
        return Reply(data=self.objects[request.oid][request.offset:request.offset + request.length])

    def _write(self, request: Request) -> Steps:
        start, end = request.offset, request.offset + request.length
        if request.oid >> 32 in self._frozen:
            return Reply(Result.READ_ONLY)
        if request.oid >> 63 and INDEX <= start and end <= REFERENCES:
            return (yield from self._update_index(request))
        yield "write"
        if request.oid not in self.objects:
            return Reply(Result.NO_OBJECT)
        self.objects[request.oid][start:end] = request.data
        return Reply()

    def _create(self, request: Request) -> Steps:
        if request.oid >> 32 in self._frozen:
            return Reply(Result.READ_ONLY)
        if request.oid in self._creating:
            return Reply()
        content = mmap.mmap(-1, 1 << self._inode(request.oid >> 32).shift)
        if request.flags & wire.COPY_PARENT:
            if request.parent_oid not in self.objects:
                return Reply(Result.NO_OBJECT)
            content.write(self.objects[request.parent_oid])
        if self._room is not None:
            if self._room < len(content):
                return Reply(Result.NO_SPACE)
            self._room -= len(content)
        self._creating.add(request.oid)
        yield "create"
        self._creating.remove(request.oid)
        content[request.offset:request.offset + request.length] = request.data
        self.objects[request.oid] = content
        return Reply()

    def _update_index(self, request: Request) -> Steps:
        yield "update index"
        content, first = self.objects[request.oid], (request.offset - INDEX) // 4
        for number, new in enumerate(memoryview(request.data).cast("I"), first):
            old, = struct.unpack_from("=I", content, INDEX + 4 * number)
            generation, heirs = struct.unpack_from("=ii", content, REFERENCES + 8 * number)
            struct.pack_into("=I", content, INDEX + 4 * number, new)
            struct.pack_into("=ii", content, REFERENCES + 8 * number, 0, 0)
            if old not in (0, new):
                self._start(self._release(old << 32 | number, generation, heirs), lambda _: None)
        yield "index updated"
        return Reply()

    def _release(self, oid: int, generation: int, heirs: int) -> Steps:
        """An object goes once each generation has given up as many references as it was given."""
        yield "reclaim"
        ledger = self._ledgers[oid]
        ledger[generation] -= 1
        ledger[generation + 1] += heirs
        if (generation, heirs) == (0, 0) or not any(ledger.values()):
            self.objects.pop(oid, None)
            del self._ledgers[oid]
        return Reply()

    # VDIs.

    def _inode(self, vid: int) -> Inode:
        return Inode(self.objects[inode_oid(vid)])

    def _generations(self, name: str) -> list[Inode]:
        """The newest comes first."""
        field = name.encode() + b"\0"
        return [self._inode(vid) for vid in reversed(self._vids)
                if self.objects[inode_oid(vid)][:len(field)] == field]

    def _handle_in_turn(self, request: Request) -> Steps:
        name, tag = _text(request.data[:256]), _text(request.data[256:512])
        if request.opcode == Op.RELEASE_VDI:
            self._locked.discard(request.base_vid)
            return Reply()
        if request.opcode == Op.NEW_VDI:
            return (yield from self._new_vdi(name, request))
        inode = self.find(name, tag, request.snapshot_id)
        if not inode:
            return Reply(Result.NO_TAG if self.find(name) else Result.NO_VDI)
        match request.opcode:
            case Op.ATTRIBUTE:
                return self._attribute(name, request)
            case Op.LOCK_VDI if self.cluster_flags & wire.LOCKS:
                if inode.vid in self._locked:
                    return Reply(Result.LOCKED)
                self._locked.add(inode.vid)
            case Op.DELETE_VDI if not any(inode.entries):
                inode.content[:256] = bytes(256)
                struct.pack_into("=Q", inode.content, SIZE_AT, 0)
        return Reply(vid=inode.vid)

    def _new_vdi(self, name: str, request: Request) -> Steps:
        current, now = self.find(name), time.time_ns()
        stamp = now // 10**9 << 32 | now % 10**9
        if request.length != 256:
            return Reply(Result.INVALID)
        if bool(current) != bool(request.snapshot_id):
            return Reply(Result.EXISTS if current else Result.NO_VDI)
        vid = len(self._vids) + 1
        snapshot_id = max((each.snapshot_id for each in self._generations(name)), default=0) + 1
        content = mmap.mmap(-1, INODE_SIZE)
        INODE.pack_into(content, 0, name.encode(), b"", stamp, 0, request.size, 0, 0,
                        request.copies or 3, request.shift or 22, snapshot_id, vid,
                        request.base_vid)
        if request.base_vid:
            self._frozen.add(current.vid if current else request.base_vid)
            yield "read parent"
            parent, child = self._inode(request.base_vid), Inode(content)
            entries, references = parent.entries.tolist(), parent.references.tolist()
            yield "rewrite parent"
            for number, holder in enumerate(entries):
                generation, heirs = references[2 * number:2 * number + 2]
                parent.entries[number] = child.entries[number] = holder
                parent.references[2 * number] = generation
                parent.references[2 * number + 1] = heirs + bool(holder)
                child.references[2 * number] = generation + 1 if holder else 0
            if current:
                struct.pack_into("=Q", current.content, FROZEN_AT, stamp)
            yield "create child"
        self.objects[inode_oid(vid)] = content
        self._vids.append(vid)
        return Reply(vid=vid)

    def _attribute(self, name: str, request: Request) -> Reply:
        def identity(content: bytes | mmap.mmap) -> bytes:
            return content[:512] + content[528:784]

        vid, number = zlib.crc32(name.encode()) & 0xffffff, zlib.crc32(identity(request.data))
        replace = request.flags & wire.SET and not request.flags & wire.EXCLUSIVE
        while not replace and (found := self.objects.get(1 << 61 | vid << 32 | number)):
            if identity(found) == identity(request.data):
                if request.flags & wire.DELETE:
                    found[0] = 0
                return Reply(Result.EXISTS if request.flags & wire.EXCLUSIVE else Result.SUCCESS,
                             vid, number)
            number += 1
        if not request.flags & wire.SET:
            return Reply(Result.NO_OBJECT)
        if self.lacks_a_node:
            return Reply(Result.IO_ERROR)
        content = self.objects[1 << 61 | vid << 32 | number] = mmap.mmap(-1, request.length)
        content.write(request.data)
        return Reply(vid=vid, attribute_id=number)
