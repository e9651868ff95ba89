"""The aggregate functions. One accumulator serves every group, and takes a column at a time."""

import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from decimal import Decimal
from functools import partial
from itertools import compress

from firebrick.model.values import ABSENT, DECIMAL128, INT64_MAX, INT64_MIN, Decimal128, Int32, Value
from firebrick.pipeline.budget import weigh
from firebrick.pipeline.functions.arithmetic import as_decimal
from firebrick.pipeline.values import Column, identities, or_null, sort_key

_ENTRY_BYTES = 64  # of a set or a dictionary


class Accumulator:
    def add(self, groups: list[int], values: Column) -> int:
        """Add each value to the group of that number. Returns how many more bytes are held, beyond a value a group."""
        raise NotImplementedError

    def result(self, group: int) -> Value:
        raise NotImplementedError


def _is_present(value: Value) -> bool:
    return value is not None and value is not ABSENT


class _Count(Accumulator):
    def __init__(self, counts: Callable[[Value], bool]) -> None:
        self._counts = counts
        self._totals: Counter[int] = Counter()

    def add(self, groups: list[int], values: Column) -> int:
        self._totals.update(compress(groups, map(self._counts, values)))
        return 0

    def result(self, group: int) -> Value:
        return self._totals[group]


class _Sum(Accumulator):
    """Integers add up exactly, and become a double only if the total does not fit. Other types are skipped."""

    def __init__(self) -> None:
        self._totals: defaultdict[int, int | float] = defaultdict(int)
        self._decimals: defaultdict[int, Decimal] = defaultdict(Decimal)
        self._counts: Counter[int] = Counter()

    def add(self, groups: list[int], values: Column) -> int:
        totals = self._totals
        if {int, float}.issuperset(map(type, values)):
            for group, value in zip(groups, values, strict=True):
                totals[group] += value
            self._counts.update(groups)
            return 0
        for group, value in zip(groups, values, strict=True):
            if type(value) is Decimal128:
                self._decimals[group] = DECIMAL128.add(self._decimals[group], value.number)
            elif type(value) in (int, float, Int32):
                totals[group] += value.number if type(value) is Int32 else value
            else:
                continue
            self._counts[group] += 1
        return 0

    def result(self, group: int) -> Value:
        if not self._counts[group]:
            return None
        total = self._totals[group]
        if group in self._decimals:
            return Decimal128(str(self._of_decimal(DECIMAL128.add(self._decimals[group], as_decimal(total)), group)))
        return self._of_plain(total, group)

    def _of_decimal(self, total: Decimal, group: int) -> Decimal:
        return total

    def _of_plain(self, total: int | float, group: int) -> int | float:
        return total if INT64_MIN <= total <= INT64_MAX else float(total)


class _Average(_Sum):
    def _of_decimal(self, total: Decimal, group: int) -> Decimal:
        return DECIMAL128.divide(total, self._counts[group])

    def _of_plain(self, total: int | float, group: int) -> float:
        return total / self._counts[group]


class _Extreme(Accumulator):
    def __init__(self, beats: Callable[[Value, Value], bool]) -> None:
        self._beats = beats
        self._best: dict[int, Value] = {}

    def add(self, groups: list[int], values: Column) -> int:
        best, beats = self._best, self._beats
        for group, value in zip(groups, values, strict=True):
            old, kind = best.get(group), type(value)
            if kind is type(old) and (kind is int or kind is str or (kind is float and value == value and old == old)):
                if beats(value, old):
                    best[group] = value
            elif _is_present(value) and (old is None or beats(sort_key(value), sort_key(old))):
                best[group] = value
        return 0

    def result(self, group: int) -> Value:
        return self._best.get(group)


class _First(Accumulator):
    def __init__(self) -> None:
        self._values: dict[int, Value] = {}

    def add(self, groups: list[int], values: Column) -> int:
        for group, value in zip(groups, values, strict=True):
            self._values.setdefault(group, value)
        return 0

    def result(self, group: int) -> Value:
        return or_null(self._values.get(group))


class _Last(_First):
    def add(self, groups: list[int], values: Column) -> int:
        self._values.update(zip(groups, values, strict=True))
        return 0


class _Array(Accumulator):
    def __init__(self) -> None:
        self._arrays: defaultdict[int, list[Value]] = defaultdict(list)

    def add(self, groups: list[int], values: Column) -> int:
        for group, value in zip(groups, values, strict=True):
            self._arrays[group].append(or_null(value))
        return weigh(values)

    def result(self, group: int) -> Value:
        return self._arrays.get(group, [])


class _DistinctArray(Accumulator):
    def __init__(self) -> None:
        self._distinct: defaultdict[int, dict[Hashable, Value]] = defaultdict(dict)

    def add(self, groups: list[int], values: Column) -> int:
        values, new = list(map(or_null, values)), []
        for group, key, value in zip(groups, identities(values), values, strict=True):
            if key not in self._distinct[group]:
                self._distinct[group][key] = value
                new.append(value)
        return weigh(new) + _ENTRY_BYTES * len(new)

    def result(self, group: int) -> Value:
        return list(self._distinct.get(group, {}).values())


class _CountDistinct(_DistinctArray):
    def result(self, group: int) -> Value:
        distinct = self._distinct.get(group, {})
        return len(distinct) - (None in distinct)


ACCUMULATORS: dict[str, Callable[[], Accumulator]] = {
    "count": partial(_Count, _is_present),
    "count_if": partial(_Count, partial(operator.is_, True)),
    "count_distinct": _CountDistinct,
    "sum": _Sum,
    "average": _Average,
    "minimum": partial(_Extreme, operator.lt),
    "maximum": partial(_Extreme, operator.gt),
    "first": _First,
    "last": _Last,
    "array_agg": _Array,
    "array_agg_distinct": _DistinctArray,
}
