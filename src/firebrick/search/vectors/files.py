"""A vector index as a list of segments. Each commit adds one, and marks the rows that it replaces as dead."""

import contextlib
import secrets
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import msgpack

from firebrick.model.documents import Document
from firebrick.model.limits import MIB
from firebrick.model.values import Vector
from firebrick.query import vectors
from firebrick.search.definitions import Vectors
from firebrick.search.files import Damaged, Memory, checksum
from firebrick.search.vectors import segments
from firebrick.search.vectors.segments import Array, Rows, Segment

_SEGMENT_NUMBERS = 4 * MIB  # a segment this large is merged no further; one in the making takes 25 times as many bytes
_SEGMENT_ROWS = 32_768
_SUFFIX = ".vectors"


class Part(NamedTuple):
    segment: Segment
    checksum: int
    dead: Array  # rows

    @property
    def size(self) -> int:
        return len(self.segment) - len(self.dead)

    def live_rows(self) -> Rows:
        return self.segment.rows().take(np.delete(np.arange(len(self.segment)), self.dead))


class VectorView(NamedTuple):
    parts: tuple[Part, ...]
    size: int


class VectorFiles:
    has_moved = False

    def __init__(self, definition: Vectors, folder: Path, state: bytes, memory: Memory) -> None:
        self._definition = definition
        self._folder = folder
        self._memory = memory
        self._full_rows = min(_SEGMENT_NUMBERS // definition.dimension, _SEGMENT_ROWS)
        self._pending: dict[str, bytes | None] = {}
        self._parts: list[Part] = []
        for name, expected, dead in msgpack.decode(state) if state else ():
            if checksum(folder / name) != expected:
                raise Damaged(f"{name} has a wrong checksum")
            self._parts.append(Part(Segment(folder / name, memory), expected, np.frombuffer(dead, np.int32)))

    @property
    def is_full(self) -> bool:
        return len(self._pending) >= self._full_rows

    def put(self, path: str, document: Document | None, is_new: bool) -> None:
        value = vectors.read(document, self._definition.field) if document else None
        dimension = self._definition.dimension
        self._pending[path] = value.packed if isinstance(value, Vector) and value.dimension == dimension else None

    def commit(self) -> tuple[VectorView, bytes]:
        if self._pending:
            self._mark_dead()
            self._add_segment()
        state = [(part.segment.name, part.checksum, part.dead.tobytes()) for part in self._parts]
        return VectorView(tuple(self._parts), sum(part.size for part in self._parts)), msgpack.encode(state)

    def _mark_dead(self) -> None:
        ids = np.sort(segments.ids_of(list(self._pending)))
        for at, part in enumerate(self._parts):
            if len(rows := part.segment.find(ids)):
                self._parts[at] = part._replace(dead=np.union1d(part.dead, rows).astype(np.int32))

    def _add_segment(self) -> None:
        """It takes in the segments that are half dead, and those not much larger than itself, so that few are small."""
        paths = [path for path, packed in self._pending.items() if packed]
        points = np.frombuffer(b"".join(filter(None, self._pending.values())))
        self._pending = {}
        gathered = [Rows.of(paths, points.reshape(len(paths), self._definition.dimension))]
        size = len(paths)
        for part in sorted(self._parts, key=lambda part: part.size):
            is_wanted = part.size <= len(part.dead) or part.size < min(2 * size + 1, self._full_rows)
            if not part.size or (is_wanted and size < self._full_rows):
                self._parts = [other for other in self._parts if other is not part]
                gathered.append(part.live_rows())
                size += part.size
        if size:
            file = self._folder / f"{secrets.token_hex(8)}{_SUFFIX}"
            segments.write(file, Rows.joined(gathered))
            self._parts.append(Part(Segment(file, self._memory), checksum(file), np.empty(0, np.int32)))

    def tidy(self) -> None:
        needed = {self._folder / part.segment.name for part in self._parts}
        for file in {*self._folder.glob(f"*{_SUFFIX}"), *self._folder.glob("*.partial")} - needed:
            with contextlib.suppress(PermissionError):  # on Windows, while a search still has it open
                file.unlink()

    def close(self) -> None:
        self._parts = []
