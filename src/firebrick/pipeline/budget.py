"""The time and working memory of one request."""

from collections.abc import Sequence
from time import monotonic
from typing import Self

from firebrick.database.pacing import Pacer
from firebrick.model import sizes
from firebrick.model.errors import DeadlineExceeded, ResourceExhausted
from firebrick.model.limits import MIB
from firebrick.model.values import ABSENT, Timestamp, Value

_SLOT_BYTES = 32  # what Python needs to hold any value in a list, roughly
_SMALL = frozenset({int, float, bool, type(None), Timestamp, type(ABSENT)})


class Budget:
    def __init__(self, seconds: float, memory_bytes: int) -> None:
        self.seconds = seconds
        self.memory_bytes = memory_bytes
        self.held_bytes = 0
        self.peak_bytes = 0
        self.started = monotonic()
        self._pacer = Pacer()

    async def pause(self) -> None:
        """Let other requests run if this one has had its turn, and enforce the deadline. Call it in every long loop."""
        if self._pacer.due():
            await self._pacer.rest()
            if monotonic() - self.started > self.seconds:
                raise DeadlineExceeded(f"The pipeline did not finish within {self.seconds:g} seconds.")


class Account:
    """The memory that one holder of rows has drawn from a budget. As a context manager, it gives it all back."""

    def __init__(self, budget: Budget, holder: str) -> None:
        self._budget = budget
        self._holder = holder
        self.bytes = 0

    def add(self, size_bytes: int) -> None:
        budget = self._budget
        self.bytes += size_bytes
        budget.held_bytes += size_bytes
        budget.peak_bytes = max(budget.peak_bytes, budget.held_bytes)
        if budget.held_bytes > budget.memory_bytes:
            raise ResourceExhausted(
                f"The pipeline needs more than {budget.memory_bytes / MIB:g} MiB of working memory, in {self._holder}. "
                "Filter earlier, select fewer fields or add a limit."
            )

    def clear(self) -> None:
        self._budget.held_bytes -= self.bytes
        self.bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.clear()


def weigh(values: Sequence[Value]) -> int:
    """About how many bytes it takes to hold these values."""
    kinds = set(map(type, values))
    if kinds <= _SMALL:
        content = 0
    elif kinds == {str} or kinds == {bytes}:
        content = sum(map(len, values))
    else:
        content = sum([sizes.value_size(value) for value in values if value is not ABSENT])
    return content + _SLOT_BYTES * len(values)
