"""A count or sum that can be added to and taken from, in any order, without ever rounding.

Adding 1e100 to a double and taking it away again loses everything else, and a NaN never leaves. So a tally holds
whole numbers only, and rounds once, when its value is asked for.
"""

import math
import operator
from fractions import Fraction
from typing import NamedTuple

from firebrick.model.values import INT64_MAX, INT64_MIN, Decimal128, Int32, Value

_UNITS_IN_ONE = 2**1074  # every finite double is a whole number of these


class Tally(NamedTuple):
    integers: int = 0  # their sum
    units: int = 0  # the sum of the finite doubles
    doubles: int = 0  # how many of those there are
    above: int = 0  # how many +Infinity
    below: int = 0  # how many -Infinity. A NaN counts as one of each, since their sum is NaN.

    @staticmethod
    def of(value: Value) -> "Tally":
        """What one value adds to a sum. As in Firestore's own `sum`, anything but a number adds nothing."""
        if type(value) in (Int32, Decimal128):
            value = value.number if type(value) is Int32 else float(value.number)
        if type(value) is int:
            return Tally(value)
        if type(value) is not float:
            return ZERO
        if not math.isfinite(value):
            return Tally(above=int(value != -math.inf), below=int(value != math.inf))
        numerator, denominator = value.as_integer_ratio()
        return Tally(units=numerator * (_UNITS_IN_ONE // denominator), doubles=1)

    def plus(self, other: "Tally") -> "Tally":
        return Tally(*map(operator.add, self, other))

    def times(self, factor: int) -> "Tally":
        return Tally(*(part * factor for part in self))

    @property
    def value(self) -> int | float:
        """An integer if only integers were added and their sum fits 64 bits; otherwise the nearest double."""
        if self.above or self.below:
            return math.nan if self.above and self.below else math.inf if self.above else -math.inf
        if not self.doubles and INT64_MIN <= self.integers <= INT64_MAX:
            return self.integers
        exact = self.integers + Fraction(self.units, _UNITS_IN_ONE)
        try:
            return float(exact)
        except OverflowError:
            return math.inf if exact > 0 else -math.inf


ZERO = Tally()
