"""Some thousands of vectors in one file that never changes, at a byte for each number.

All three distances follow from two lengths and a cosine, so a segment keeps each vector's length and direction. A
direction is stored as `mean + scales * codes`, where the codes are bytes and the rest is the segment's.
Taking the mean off matters for real embeddings, which mostly point the same way.

Each vector also has the length of what that rounding lost. The cosine with any direction is off by no more than this
(Cauchy and Schwarz), which gives a distance that the vector cannot beat. A search reads documents in the order of
these bounds and measures them exactly, until the next bound is worse than its last result.

The file also has the directions at two bytes a number. Only merges read those, so that rounding does not add up.
"""

import hashlib
import io
import math
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numkong
import numpy as np
from numpy.typing import NDArray

from firebrick.search.files import Damaged, Memory, write_durably

Array: TypeAlias = NDArray[Any]

_BYTE, _TWO_BYTES = 127, 32767
_SLACK = 1e-5  # in a cosine, for the rounding of float32 and of the exact distance itself
_SMALLEST, _LARGEST = 1e-100, 1e100  # lengths whose squares and products stay well within float64


class Rows(NamedTuple):
    paths: list[str]
    ids: Array
    lengths: Array  # NaN for a vector that is too extreme to bound, which every search then measures
    directions: Array  # at two bytes

    @staticmethod
    def of(paths: list[str], points: Array) -> "Rows":
        lengths = lengths_of(points)
        with np.errstate(all="ignore"):
            scaled = points * (_TWO_BYTES / lengths)[:, None]
        scaled[~(lengths > 0)] = 0
        return Rows(paths, ids_of(paths), lengths, np.rint(scaled, out=scaled).astype(np.int16))

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        arrays = map(np.concatenate, zip(*(part[1:] for part in parts), strict=True))
        return Rows([path for part in parts for path in part.paths], *arrays)

    def take(self, rows: Array) -> "Rows":
        return Rows(
            [self.paths[row] for row in rows.tolist()], self.ids[rows], self.lengths[rows], self.directions[rows]
        )


@np.errstate(all="ignore")
def lengths_of(points: Array) -> Array:
    lengths: Array = np.sqrt(np.einsum("ij,ij->i", points, points))
    odd = np.flatnonzero(~((lengths > _SMALLEST) & (lengths < _LARGEST)))
    lengths[odd] = np.where(points[odd].any(axis=1), np.nan, 0)
    return lengths


def ids_of(paths: Sequence[str]) -> Array:
    return np.frombuffer(b"".join([hashlib.blake2b(path.encode(), digest_size=16).digest() for path in paths]), "S16")


def write(file: Path, rows: Rows) -> None:
    rows = rows.take(np.argsort(rows.ids))
    rest = rows.directions * np.float32(1 / _TWO_BYTES)
    mean = rest.mean(axis=0, dtype=np.float32)
    rest -= mean
    scales = np.maximum(np.maximum(rest.max(axis=0), -rest.min(axis=0)), 1e-9) / _BYTE
    rest /= scales
    codes = np.rint(rest).astype(np.int8)
    rest -= codes
    rest *= scales
    errors = np.sqrt(np.einsum("ij,ij->i", rest, rest)) + (math.sqrt(len(mean)) / 2 / _TWO_BYTES + _SLACK)
    paths = [path.encode() for path in rows.paths]
    head = io.BytesIO()
    for array in (rows.ids, rows.lengths, errors, mean, scales, np.cumsum([0, *map(len, paths)])):
        np.save(head, array)
    write_durably(file, head.getvalue(), codes.data, rows.directions.data, b"".join(paths))


class Segment:
    """It keeps its file open, so that a search can go on reading one that a merge has removed."""

    def __init__(self, file: Path, memory: Memory) -> None:
        self.name = file.name
        self._file = file.open("rb")
        weakref.finalize(self, self._file.close)
        head = [np.load(self._file) for _ in range(6)]
        self._ids, self._lengths, self._errors, self._mean, self._scales, self._path_ends = head
        self._start = self._file.tell()
        self._shape = len(self._ids), len(self._mean)
        self._numbers = math.prod(self._shape)
        self._zeros, self._extremes = np.flatnonzero(self._lengths == 0), np.flatnonzero(np.isnan(self._lengths))
        self._memory = memory
        self._codes: Array | None = None
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._ids)

    def find(self, ids: Array) -> Array:
        """The rows of those that it has."""
        rows: Array = np.minimum(np.searchsorted(self._ids, ids), len(self) - 1)
        return np.compress(self._ids[rows] == ids, rows)

    def path(self, row: int) -> str:
        start, end = self._path_ends[row : row + 2].tolist()
        return self._read(3 * self._numbers + start, end - start, np.uint8).tobytes().decode()

    def rows(self) -> Rows:
        ends = self._path_ends.tolist()
        text = self._read(3 * self._numbers, ends[-1], np.uint8).tobytes()
        paths = [text[ends[row] : ends[row + 1]].decode() for row in range(len(self))]
        return Rows(paths, self._ids, self._lengths, self._read(self._numbers, self._shape, np.int16))

    def bound(self, out: Array, direction: Array, length: float, measure: str, zeros_first: bool) -> None:
        """Give each row a distance that it cannot beat. A dot product is negated, and NaN means no match."""
        scaled = direction * self._scales
        step = np.abs(scaled).max() / _BYTE
        whole = np.rint(scaled / step)
        target = np.array([whole, np.rint((scaled / step - whole) * 2 * _BYTE)], np.int8)  # and its remainder
        products = np.asarray(numkong.dots_packed(self._load_codes(), numkong.dots_pack(target)))
        np.multiply(products[:, 1], 1 / (2 * _BYTE), out=out)
        out += products[:, 0]
        out *= -step
        out -= self._errors
        out -= direction @ self._mean + step * len(direction) / 4  # the most that rounding the target can lose
        if measure == "cosine":
            out += 1
            out[self._zeros] = -np.inf if zeros_first else np.nan
        elif measure == "dot_product":
            out *= self._lengths * length
        else:
            out *= 2 * length
            out += self._lengths
            out *= self._lengths
            out += length * length
            np.sqrt(np.maximum(out, 0, out=out), out=out)
            out *= 1 - 1e-9
        out[self._extremes] = -np.inf

    def _load_codes(self) -> Array:
        with self._lock:
            if self._codes is not None:
                return self._codes
            codes = self._read(0, self._shape, np.int8)
            if self._memory.take(self, codes.nbytes):
                self._codes = codes
            return codes

    def _read(self, offset: int, shape: int | tuple[int, int], kind: type) -> Array:
        array: Array = np.empty(shape, kind)
        try:
            with self._lock:
                self._file.seek(self._start + offset)
                if self._file.readinto(array.data) == array.nbytes:
                    return array
        except OSError as error:
            raise Damaged(f"{self.name} cannot be read: {error}") from None
        raise Damaged(f"{self.name} is cut short")
