"""Firestore's values as plain Python.

Null, booleans, integers, doubles, strings, bytes, arrays and maps are None, bool, int, float, str, bytes, list and
dict. The rest are the small classes below. Compare values with `order.key`, never with `==`: to Python, True is 1.
"""

import array
from collections.abc import Iterable
from decimal import Context, Decimal
from enum import Enum
from typing import Any, Final, TypeAlias

from msgspec import Struct

Value: TypeAlias = Any
Fields: TypeAlias = dict[str, Value]

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


class _Absent(Enum):
    ABSENT = "absent"


ABSENT: Final = _Absent.ABSENT
"""What a field that is not there reads as. It is not a value, and differs from null."""


class Timestamp(Struct, frozen=True, order=True, gc=False):
    micros: int


class Reference(Struct, frozen=True, gc=False):
    name: str  # projects/{project}/databases/{database}/documents/{path}


class GeoPoint(Struct, frozen=True, gc=False):
    latitude: float
    longitude: float


class Vector(Struct, frozen=True, gc=False):
    packed: bytes  # 8-byte doubles, ready for `numpy.frombuffer`

    @staticmethod
    def of(numbers: Iterable[float]) -> "Vector":
        return Vector(array.array("d", numbers).tobytes())

    @property
    def numbers(self) -> list[float]:
        return array.array("d", self.packed).tolist()

    @property
    def dimension(self) -> int:
        return len(self.packed) // 8


# The BSON types, which only the Enterprise edition stores.


class MinKey(Struct, frozen=True, gc=False):
    pass


class MaxKey(Struct, frozen=True, gc=False):
    pass


class Int32(Struct, frozen=True, gc=False):
    number: int


class Decimal128(Struct, frozen=True, gc=False):
    text: str

    @property
    def number(self) -> Decimal:
        return Decimal(self.text)


class BsonTimestamp(Struct, frozen=True, gc=False):
    seconds: int
    increment: int


class BsonBinary(Struct, frozen=True, gc=False):
    data: bytes  # the first byte is the subtype


class ObjectId(Struct, frozen=True, gc=False):
    hex: str


class Regex(Struct, frozen=True, gc=False):
    pattern: str
    options: str


NUMBER_TYPES = frozenset({int, float, Int32, Decimal128})
DECIMAL128 = Context(prec=34, Emin=-6143, Emax=6144, traps=[])


def number_of(value: Value) -> Any:
    """The int, float or Decimal that a value of one of the NUMBER_TYPES stands for."""
    return value if type(value) in (int, float) else value.number


def lookup(fields: Fields, path: tuple[str, ...]) -> Value:
    """The value at a field path, or ABSENT."""
    value: Value = fields
    for name in path:
        if type(value) is not dict:
            return ABSENT
        value = value.get(name, ABSENT)
    return value
