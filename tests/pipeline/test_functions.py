import itertools
import math
import random
from datetime import datetime

import pytest

from firebrick.model import clock, codec, order
from firebrick.model.errors import InvalidArgument
from firebrick.model.values import (
    ABSENT,
    INT64_MAX,
    INT64_MIN,
    Decimal128,
    GeoPoint,
    Int32,
    Reference,
    Timestamp,
    Vector,
)
from firebrick.pipeline.functions import FUNCTIONS
from firebrick.pipeline.values import RowError, identity
from tests.support import embedded
from tests.support.pipelines import field, fn, let, reference, select, stage, variable
from tests.support.values import random_value

ERROR, NAN, INF = RowError, math.nan, math.inf
FAILED = RowError("an earlier error")


def at(text):
    return Timestamp(clock.from_datetime(datetime.fromisoformat(text + "Z")))


def vector(*numbers):
    return Vector.of(numbers)


# For each function, its arguments and then its result.
CASES = {
    "add": [
        (1, 2, 3),
        (1, 2.0, 3.0),
        (INT64_MAX, 1, ERROR),
        (Int32(1), Int32(2), Int32(3)),
        (Int32(2**31 - 1), Int32(1), ERROR),
        (Int32(2**31 - 1), 1, 2**31),
        (Decimal128("0.1"), 0.2, Decimal128("0.3")),
        (1, None, None),
        (ABSENT, 1, None),
        (None, "a", ERROR),
        (True, 1, ERROR),
        (None, FAILED, ERROR),
    ],
    "subtract": [(INT64_MIN, 1, ERROR), (INF, INF, NAN)],
    "multiply": [(2**62, 2, ERROR), (1e308, 10, INF)],
    "divide": [(-7, 2, -3), (7, 0, ERROR), (INT64_MIN, -1, ERROR), (-1, 0.0, -INF), (1, -0.0, -INF), (0, 0.0, NAN)],
    "mod": [(-10, 3, -1), (10, -3, 1), (1, 0, ERROR), (1.5, 0.0, NAN), (-5.5, 2, -1.5), (INF, 2, NAN)],
    "negate": [(7, -7), (0.0, -0.0), (Decimal128("1.50"), Decimal128("-1.50")), (INT64_MIN, ERROR)],
    "bit_not": [(5, -6), (Int32(-1), Int32(0)), (1.0, ERROR)],
    "bit_left_shift": [(5, 1, 10), (1, 63, INT64_MIN), (1, INT64_MAX, 0), (Int32(1), 32, Int32(0)), (1, -1, ERROR)],
    "bit_right_shift": [(8, 1, 4), (-8, 1, -4), (8, 64, 0)],
    "abs": [(-2, 2), (-0.0, 0.0), (INT64_MIN, ERROR), (Decimal128("-1.50"), Decimal128("1.50"))],
    "ceil": [(-0.4, -0.0), (0.001, 1.0), (3, 3), (INF, INF)],
    "floor": [(-0.4, -1.0), (1e300, 1e300), (-1e-300, -1.0), (-0.0, -0.0), (NAN, NAN)],
    "round": [(2.5, 3.0), (-2.5, -3.0), (15, -1, 20), (15, -2, 0), (1.005, 2, 1.01), (INT64_MAX, -1, ERROR)],
    "trunc": [(-15.489, 2, -15.48), (19, -1, 10), (1.5, INT64_MAX, 1.5), (1.5, INT64_MIN, 0.0)],
    "pow": [
        (2, 3, 8.0),
        (1, INF, 1.0),
        (-1, 0.5, ERROR),
        (0, -1, ERROR),
        (-2, 2, 4.0),
        (10, 400, INF),
        (-10, 401, -INF),
    ],
    "sqrt": [(25, 5.0), (-1, ERROR), (NAN, NAN), (Decimal128("4"), Decimal128("2"))],
    "exp": [(0, 1.0), (-INF, 0.0)],
    "ln": [(1, 0.0), (0, ERROR), (-INF, NAN)],
    "log": [(1000, 10, 3.0), (8, 2, 3.0), (5, 1, ERROR), (5, INF, NAN), (1, 0.0), (NAN, 1, NAN)],
    "log10": [(100, 2.0), (-1, ERROR)],
    "sum": [([1, "a", 2], 3), ([], None), ([INT64_MAX, 1], ERROR), ([2**53 + 1, 1.0, -(2**53)], 2.0)],
    "equal": [(1, 1.0, True), (1, True, False), (NAN, NAN, True), (None, None, True), (None, ABSENT, False)],
    "not_equal": [(None, ABSENT, True), ([1], [1.0], False), (2**53 + 1, 2.0**53, True)],
    "less_than": [(1, 1.5, True), (1, "a", False), (NAN, 0, False), (0, NAN, False), (False, True, True)],
    "less_than_or_equal": [(None, None, True), (ABSENT, None, False), ("\uffff", "😀", True)],
    "greater_than": [(Decimal128("1.5"), Int32(1), True), ([1, 2], [1], True), (0, NAN, False)],
    "greater_than_or_equal": [(NAN, NAN, True), ("a", 1, False)],
    "cmp": [(42.5, "a", -1), (None, ABSENT, 0), (2, 1.0, 1)],
    "equal_any": [(None, [1, None], True), (ABSENT, [None], False), (NAN, [NAN], True), (1, [True], False)],
    "not_equal_any": [(ABSENT, [None], True), (2, [2.0], False)],
    "and": [
        (True, None, None),
        (ABSENT, False, False),
        (FAILED, False, False),
        (None, FAILED, ERROR),
        (1, True, ERROR),
    ],
    "or": [(None, True, True), (False, ABSENT, None), (FAILED, True, True), (False, False, False)],
    "nor": [(False, False, True), (None, True, False), (None, False, None)],
    "xor": [(True, True, True, True), (True, ABSENT, None)],
    "not": [(True, False), (None, None), (0, ERROR)],
    "conditional": [(True, 1, FAILED, 1), (None, FAILED, 0, 0), (ABSENT, 1, 0, 0), (1, 1, 0, ERROR)],
    "switch_on": [(False, 1, True, 2, FAILED, 3, 2), (False, 1, "other", "other"), (False, 1, ERROR)],
    "coalesce": [(ABSENT, None, 0, FAILED, 0), (None, ABSENT, ABSENT), (None, FAILED, 1, ERROR)],
    "if_null": [(None, 2, 2), (ABSENT, 2, 2), (1, FAILED, 1)],
    "maximum": [(False, -10, -10), (ABSENT, None, None), ([1, None, 5], 5), ("a", ["a"], ["a"])],
    "minimum": [(None, 2, 1.5, 1.5), ([], None)],
    "exists": [(None, True), (ABSENT, False), (FAILED, ERROR)],
    "is_absent": [(None, False), (ABSENT, True)],
    "if_absent": [(None, 0, None), (ABSENT, 0, 0)],
    "is_error": [(FAILED, True), (ABSENT, False)],
    "if_error": [(FAILED, 1, 1), (ABSENT, 1, ABSENT)],
    "type": [(None, "null"), (ABSENT, None), (Int32(1), "int32"), (vector(1), "vector")],
    "is_type": [(1.5, "number", True), (b"", "string", False), (ABSENT, "null", None), (1, "other", ERROR)],
    "storage_size": [("é", 3), ([1, None], 9)],
    "array": [(1, ABSENT, [2], [1, None, [2]]), ([],)],
    "array_concat": [([1], [], [2], [1, 2]), ([1], None, None)],
    "array_contains": [([[1, 2]], [1, 2.0], True), ([None], None, True), ([None], ABSENT, False), ("a", 1, ERROR)],
    "array_contains_all": [([], [], True), ([1, NAN], [NAN, 1], True), ([1], [1, 2], False)],
    "array_contains_any": [([1, None], [None], True), ([1], [], False)],
    "array_get": [([1, 2], -1, 2), ([1], 1, ABSENT), (None, 0, None), ("a", 0, ERROR), ([1], 0.0, ERROR)],
    "offset": [([1, 2], Int32(1), 2), ("a", 0, ABSENT)],
    "array_first": [([], ABSENT), (ABSENT, None)],
    "array_last": [([1, 2], 2)],
    "array_first_n": [([1, 2], 3, [1, 2]), ([1], -1, ERROR)],
    "array_last_n": [([1, 2, 3], 2, [2, 3]), ([1, 2], 0, []), ([1], 5, [1])],
    "array_index_of": [([1, 2, 2], 2, "last", 2), ([1, None], None, "first", 1), ([], 1, "first", -1)],
    "array_index_of_all": [([1, True, 1.0], 1, [0, 2])],
    "array_length": [([None], 1)],
    "array_reverse": [([1, 2], [2, 1])],
    "array_slice": [([1, 2, 3], -2, 1, [2]), ([1, 2], 1, [2]), ([1], 0, -1, ERROR)],
    "maximum_n": [([1, None, 5], 3, [5, 1])],
    "minimum_n": [([3, 1, 2], 2, [1, 2]), ([1], -1, ERROR)],
    "join": [(["a", None, "c"], ",", "a,c"), ([b"a", None], b",", b"?", b"a,?"), (["a", 1], ",", ERROR)],
    "concat": [(b"a", b"b", b"ab"), ("a", [1], ERROR), ("a", None, None)],
    "length": [("é😀", 2), ({"a": 1}, 1), (vector(1, 2), 2), (1, ERROR)],
    "reverse": [("a🌹b", "b🌹a")],
    "map": [("a", 1, "b", ABSENT, {"a": 1}), ("a", 1, "a", ABSENT, {"a": 1}), ("a", 1, "a", 1, ERROR)],
    "map_get": [({"a": None}, "a", None), ({}, "a", ABSENT), (None, "a", ABSENT), (3, "a", ABSENT)],
    "get_field": [({"a.b": 1}, "a.b", 1)],
    "map_set": [({"a": 1, "b": 2}, "a", ABSENT, "c", None, {"b": 2, "c": None}), (3, "a", 1, ABSENT)],
    "map_remove": [({"a": 1, "b": 2}, "a", "z", {"b": 2})],
    "map_merge": [({"a": 1, "b": 1}, {"b": 2}, {"a": 1, "b": 2})],
    "map_keys": [({"b": 1, "a": 2}, ["a", "b"])],
    "map_values": [({"b": 1, "a": 2}, [2, 1])],
    "map_entries": [({"a": 1}, [{"k": "a", "v": 1}])],
    "byte_length": [("é", 2), (b"ab", 2)],
    "char_length": [("😀", 1), (b"a", ERROR)],
    "starts_with": [("abc", "", True)],
    "ends_with": [("abc", "b", False)],
    "string_contains": [("a.c", ".", True)],
    "like": [("a\nbc", "a%c", True), ("100%", "100\\%", True), ("1000", "100\\%", False), ("ab", "a.", False)],
    "regex_contains": [
        ("Firestore", "store$", True),
        ("a", "(", ERROR),
        ("aa", r"(a)\1", ERROR),
        ("u", "[(?u)]", True),
    ],
    "regex_match": [("Firestore", "Fire", False), ("a" * 50, "(a+)+b", False), ("É", "(?iu)é", True)],
    "regex_find": [("é@x.org", "@(.+)", "x.org"), ("a", "b", None), ("ab", "(a)(b)", ERROR), ("aa", "(?U)a+", "aa")],
    "regex_find_all": [("é1 22", r"\d+", ["1", "22"]), ("a" * 50_001, "a", ERROR)],
    "string_concat": [("a", "", "c", "ac"), ("a", 1, ERROR)],
    "string_index_of": [("éa", "a", 1), ("a", b"a", ERROR)],
    "string_repeat": [("ab", 2, "abab"), ("ab", 10**6, ERROR), ("a", -1, ERROR), ("", INT64_MAX, "")],
    "string_replace_all": [("ababab", "aba", "c", "cbab"), ("a", "", "x", "a"), ("a" * 9999, "a", "b" * 9999, ERROR)],
    "string_replace_one": [(b"oo", b"o", b"z", b"zo")],
    "string_reverse": [(b"ab", b"ba")],
    "substring": [("abc", -5, 2, "ab"), ("abc", 5, ""), ("abc", 0, -1, ERROR)],
    "split": [(",a", ["", "a"]), ("", [""]), (b"AB", b"", [b"A", b"B"]), (b"a", ERROR)],
    "to_lower": [("ÀB", "àb")],
    "to_upper": [(b"a1", b"A1")],
    "trim": [("\t a \n", "a"), ("abxba", "ab", "x"), ("aa", "a", ""), ("a", "", "a"), ("a", b"a", ERROR)],
    "ltrim": [(" a ", "a "), ("aba", "a", "ba"), ("aa", "a", "")],
    "rtrim": [(b" a ", b" a"), (b"aba", b"a", b"ab")],
    "timestamp_add": [(Timestamp(0), "minute", -2, Timestamp(-120_000_000)), (Timestamp(0), "day", 10**7, ERROR)],
    "timestamp_subtract": [(Timestamp(0), "second", 1, Timestamp(-(10**6))), (Timestamp(0), "month", 1, ERROR)],
    "timestamp_sub": [(Timestamp(5), "microsecond", 1, Timestamp(4))],
    "timestamp_diff": [(Timestamp(0), Timestamp(119_000_000), "minute", -1)],
    "timestamp_trunc": [
        (at("1997-05-31T04:30"), "day", "America/Los_Angeles", at("1997-05-30T07:00")),
        (at("2024-11-03T09:30"), "hour", "America/Los_Angeles", at("2024-11-03T09:00")),  # the second 1:30 that night
        (at("2024-11-03T20:00"), "day", "America/Los_Angeles", at("2024-11-03T07:00")),
        (at("2001-03-18T04:00"), "week(friday)", at("2001-03-16T00:00")),
        (at("2021-01-01T00:00"), "isoyear", at("2019-12-30T00:00")),
        (at("2026-05-24T20:00"), "quarter", "GMT+05:30", at("2026-03-31T18:30")),
        (at("0001-01-01T00:00"), "week", ERROR),
        (Timestamp(0), "day", "../../etc/passwd", ERROR),
        (Timestamp(0), "day", "America", ERROR),
    ],
    "timestamp_extract": [
        (at("2025-12-31T23:59"), "year", "Asia/Tokyo", 2026),
        (at("2025-01-04T00:00"), "week", 0),
        (at("2025-01-05T00:00"), "week", 1),
        (at("2025-01-05T00:00"), "dayofweek", 1),
        (at("2021-01-01T00:00"), "isoweek", 53),
    ],
    "timestamp_to_unix_micros": [(Timestamp(-1), -1)],
    "timestamp_to_unix_millis": [(Timestamp(-1), -1)],
    "timestamp_to_unix_seconds": [(Timestamp(1_999_999), 1)],
    "unix_micros_to_timestamp": [(INT64_MAX, ERROR)],
    "unix_millis_to_timestamp": [(-1, Timestamp(-1000))],
    "unix_seconds_to_timestamp": [(60, at("1970-01-01T00:01"))],
    "collection_id": [(reference("a/1/b/2"), "b"), (reference("a/1/b"), "b"), (reference("a"), "a")],
    "document_id": [(reference("a/1/b/2"), "2"), ("a/1", ERROR), (Reference(f"{embedded.NAME}/documents"), ERROR)],
    "parent": [(reference("a/1/b/2"), reference("a/1"))],
    "reference_slice": [(reference("a/1/b/2/c/3"), 1, 2, reference("b/2/c/3"))],
    "has_ancestor": [
        (reference("a/1/b/2"), reference("a/1"), True),
        (reference("a/1"), reference("a/1"), True),
        (reference("a/12/b/2"), reference("a/1"), False),
        (reference("a/1"), reference("a/1/b/2"), False),
    ],
    "replace_document_id": [
        (reference("a/1/b/1"), "2", reference("a/1/b/2")),
        (reference("a/1"), "2/b/3", ERROR),
        (Reference(f"{embedded.NAME}/documents"), "2", ERROR),
    ],
    "namespace": [(reference("a/1"), None), ("a/1", ERROR)],
    "cosine_distance": [(vector(1, 0), vector(0, 2), 1.0), (vector(0), vector(1), ERROR)],
    "dot_product": [(vector(1, 2), vector(3, 4), 11.0), (vector(1), vector(1, 2), ERROR)],
    "euclidean_distance": [(vector(0, 0), vector(3, 4), 5.0)],
    "vector_length": [(vector(1, 2), 2), ([1.0], ERROR)],
    "geo_distance": [(GeoPoint(0, 180), GeoPoint(0, 0), math.pi * 6_371_008.8), ("here", GeoPoint(0, 0), None)],
}


def apply(name, arguments):
    function = FUNCTIONS[name]
    return function.call(function.parameters(len(arguments)), arguments)


def exactly(value):
    """Tells 1 from 1.0 and 0.0 from -0.0."""
    if type(value) is RowError or value is ERROR:
        return ERROR
    return sorted((key, exactly(part)) for key, part in value.items()) if type(value) is dict else repr(value)


def test_every_function_has_cases():
    assert FUNCTIONS.keys() - CASES.keys() == {"rand", "autogen_document_id"}


@pytest.mark.parametrize("name", CASES)
def test_results(name):
    for *arguments, expected in CASES[name]:
        assert exactly(apply(name, arguments)) == exactly(expected), arguments


def test_no_arguments_break_a_function():
    rng = random.Random(7)
    pool = [random_value(rng, bson=True) for _ in range(1500)]
    pool += [argument for cases in CASES.values() for case in cases for argument in case[:-1]]
    pool = [value for value in pool if not (type(value) is str and len(value) > 100)]
    suitable = {}
    for name, function in FUNCTIONS.items():
        for _ in range(400):
            if (parameters := function.parameters(len(function.required) + rng.randint(0, 2))) is None:
                continue
            for parameter in set(parameters) - suitable.keys():
                suitable[parameter] = [value for value in pool if type(value) in parameter.types]
            arguments = [rng.choice(suitable[p] if rng.random() < 0.95 else pool) for p in parameters]
            result = apply(name, arguments)
            if type(result) is not RowError and result is not ABSENT:
                assert codec.decode(codec.encode(result)) is not ABSENT, (name, arguments)


def test_identity_agrees_with_the_value_order():
    rng = random.Random(3)
    values = [random_value(rng, bson=True) for _ in range(500)]
    keyed = [(order.key(value, True), identity(value)) for value in values]
    for (key, one), (other_key, other) in itertools.combinations(keyed, 2):
        assert (other in {one}) == (key == other_key), (one, other)


async def test_a_column_gives_each_row_its_own_result(engine):
    source = stage.literals({"a": 6, "b": 3}, {"a": 1, "b": 0}, {"a": None, "b": 1}, {"b": 1}, {"a": "x", "b": 1})
    quotient = fn.if_error(fn.divide(field("a"), field("b")), "error")
    assert [row["q"] for row in await engine.run(source, select(q=quotient))] == [2, "error", None, None, "error"]
    with pytest.raises(InvalidArgument, match="divide: division by zero"):
        await engine.run(source, select(q=fn.divide(field("a"), field("b"))))


async def test_functions_of_elements(engine):
    source = stage.literals({"a": [1, None, 3], "n": 10}, {"a": [], "n": 0}, {"a": ["x"], "n": 1}, {"n": 1})
    x, i = variable("x"), variable("i")
    results = await engine.run(
        source,
        let(x=0),
        select(
            large=fn.array_filter(field("a"), "x", fn.greater_than(x, 1)),
            moved=fn.if_error(fn.array_transform(field("a"), "x", "i", fn.add(fn.add(x, i), field("n"))), "error"),
            outer=x,
        ),
    )
    assert results == [
        {"large": [3], "moved": [11, None, 15], "outer": 0},
        {"large": [], "moved": [], "outer": 0},
        {"large": [], "moved": "error", "outer": 0},
        {"large": None, "moved": None, "outer": 0},
    ]


async def test_the_clock_stands_still_and_rand_does_not(engine):
    before = clock.now()
    results = await engine.run(stage.literals({}, {}), select(now=fn.current_timestamp(), number=fn.rand()))
    assert before <= results[0]["now"].micros == results[1]["now"].micros <= clock.now()
    assert results[0]["number"] != results[1]["number"]
