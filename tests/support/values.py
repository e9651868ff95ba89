"""Random values, and Firestore's order written out the obvious way, to check the clever way against."""

import math
from decimal import Decimal
from fractions import Fraction

from firebrick.model.values import (
    BsonBinary,
    BsonTimestamp,
    Decimal128,
    GeoPoint,
    Int32,
    MaxKey,
    MinKey,
    ObjectId,
    Reference,
    Regex,
    Timestamp,
    Vector,
)

NUMBERS = [
    *(0, 1, -1, 2, 2**53, 2**53 + 1, -(2**53) - 1, 2**63 - 1, 2**63 - 2, -(2**63), -(2**63) + 1),
    *(0.0, -0.0, 1.0, 1.5, -1.5, 2.0**53, 2.0**63, -(2.0**63), 5e-324, -5e-324, 1e308, math.inf, -math.inf, math.nan),
]
DECIMALS = [
    "0",
    "-0",
    "1.0",
    "1.50",
    "0.1",
    "-0.1",
    "0.10000000000000001",
    "1E+6000",
    "-1E+6000",
    "1E-6000",
    "-1E-6000",
]
DECIMALS += ["9007199254740993", "NaN", "Infinity", "-Infinity", "9223372036854775806.5"]
IDS = ["a", "b", "ab", "a\0", "a b", "a-", "é", "\uffff", "😀", "__id7__", "__id-7__", "__id10__", "_", "Z"]


def random_text(random):
    return "".join(random.choices("ab\0\x01é\uffff😀", k=random.randint(0, 3)))


def random_path(random):
    return "/".join(random.choices(IDS, k=2 * random.randint(1, 2)))


def random_value(random, depth=2, bson=False):
    makers = [
        lambda: None,
        lambda: random.random() < 0.5,
        lambda: random.choice(NUMBERS),
        lambda: random.choice([random.randint(-(2**63), 2**63 - 1), random.uniform(-10, 10)]),
        lambda: Timestamp(random.choice([0, 1, -1, 10**15, -(10**15)])),
        lambda: random_text(random),
        lambda: bytes(random.choices(b"\0\1\xff", k=random.randint(0, 3))),
        lambda: Reference(f"projects/p/databases/d/documents/{random_path(random)}"),
        lambda: GeoPoint(random.choice([0.0, -0.0, 1.5, -90.0]), random.choice([0.0, -1.0, 180.0])),
        lambda: Vector.of(random.choices([0.0, 1.0, -1.0], k=random.randint(1, 3))),
    ]
    if depth:

        def element():
            value = random_value(random, depth - 1, bson)
            return {"list": value} if type(value) is list and not bson else value

        makers += [
            lambda: [element() for _ in range(random.randint(0, 3))],
            lambda: {random_text(random) or "k": element() for _ in range(random.randint(0, 3))},
        ]
    if bson:
        makers += [
            MinKey,
            MaxKey,
            lambda: Int32(random.choice([0, 1, -1, 2**31 - 1])),
            lambda: Decimal128(random.choice(DECIMALS)),
            lambda: BsonTimestamp(random.randint(0, 2), random.choice([0, 2**32 - 1])),
            lambda: BsonBinary(bytes(random.choices(b"\0\1\xff", k=random.randint(1, 3)))),
            lambda: ObjectId(random.choice("0af") * 24),
            lambda: Regex(random_text(random), random.choice(["", "i"])),
        ]
    return random.choice(makers)()


def number_rank(number):
    number = Decimal(number.text) if type(number) is Decimal128 else getattr(number, "number", number)
    if number != number:
        return (0, 0)
    return (2, Fraction(number)) if abs(number) != math.inf else (3 if number > 0 else 1, 0)


def path_rank(path):
    return [(0, int(id[4:-2])) if id.startswith("__id") else (1, id.encode()) for id in path.split("/")]


_RANKS = [
    ((type(None),), lambda v: 0),
    ((MinKey,), lambda v: 0),
    ((bool,), lambda v: v),
    ((int, float, Int32, Decimal128), number_rank),
    ((Timestamp,), lambda v: v.micros),
    ((BsonTimestamp,), lambda v: (v.seconds, v.increment)),
    ((str,), lambda v: v.encode()),
    ((bytes,), lambda v: v),
    ((BsonBinary,), lambda v: v.data),
    ((Reference,), lambda v: path_rank(v.name)),
    ((ObjectId,), lambda v: v.hex),
    ((GeoPoint,), lambda v: (v.latitude, v.longitude)),
    ((Regex,), lambda v: (v.pattern.encode(), v.options)),
    ((list,), lambda v: [rank(element) for element in v]),
    ((Vector,), lambda v: (v.dimension, [number_rank(number) for number in v.numbers])),
    ((dict,), lambda v: sorted((name.encode(), rank(value)) for name, value in v.items())),
    ((MaxKey,), lambda v: 0),
]


def rank(value):
    """Something that Python compares as Firestore compares the value. Its first item stands for the type."""
    return next((place, within(value)) for place, (types, within) in enumerate(_RANKS) if type(value) in types)
