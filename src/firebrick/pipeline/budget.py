"""The time and working memory of one request.

Values are shared rather than copied, so a short pipeline can describe an enormous one: `array(x, x)`, over and over.
Whatever builds a value from others therefore pays for it written out in full. That also bounds the time that it
later takes to compare or to send.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import Self, TypeVar

from firebrick.database.pacing import Pacer
from firebrick.model import sizes
from firebrick.model.errors import DeadlineExceeded, ResourceExhausted
from firebrick.model.limits import MIB
from firebrick.model.values import ABSENT, Timestamp, Value
from firebrick.pipeline import bounds
from firebrick.pipeline.values import RowError
from firebrick.sharing import waiting

T = TypeVar("T")

# One thread for values and one for patterns, which can take seconds. Interpreted code shares the GIL meanwhile.
_VALUE_THREAD, PATTERN_THREAD = ThreadPoolExecutor(1, "pipeline-values"), ThreadPoolExecutor(1, "pipeline-patterns")
NESTING = frozenset({list, dict})
_SLOT_BYTES, _ELEMENT_BYTES = 32, 16  # roughly what Python adds to a value in a column, and to one in an array or map
_SMALL = frozenset({int, float, bool, type(None), Timestamp, type(ABSENT), RowError})


class Budget:
    def __init__(self, seconds: float, memory_bytes: int, hold: Callable[[int], None]) -> None:
        """`hold` charges the caller for so many bytes, or raises."""
        self.hold = hold
        self.seconds = seconds
        self.memory_bytes = memory_bytes
        self.held_bytes = 0
        self.peak_bytes = 0
        self.started = monotonic()
        self._pacer = Pacer()
        self._accounts: dict[object, Account] = {}

    def account_of(self, owner: object, holder: str) -> "Account":
        """An account that lasts as long as the request."""
        return self._accounts.get(owner) or self._accounts.setdefault(owner, Account(self, holder))

    def renewed_account_of(self, owner: object, holder: str) -> "Account":
        """For the results of one page, which are taken to live until their owner begins on the next."""
        account = self.account_of(owner, holder)
        account.clear()
        return account

    async def pause(self) -> None:
        """Let other requests run if this one has had its turn, and enforce the deadline. Call it in every long loop."""
        if self._pacer.due():
            await self._pacer.rest()
            if monotonic() - self.started > self.seconds:
                raise self._late()

    async def run(self, weight: int, work: Callable[[], T]) -> T:
        """Do work on values of this weight: at once, or aside if it could hold up other requests."""
        return await self.aside(work) if weight > bounds.INLINE_BYTES else work()

    async def aside(self, work: Callable[[], T], thread: ThreadPoolExecutor = _VALUE_THREAD) -> T:
        """Do work that cannot pause in a thread. At the deadline it is left to finish there."""
        return await self.in_time(waiting.aside(thread, work))

    async def in_time(self, work: Awaitable[T]) -> T:
        """Wait for something that does not itself look at the deadline."""
        try:
            async with asyncio.timeout(self.started + self.seconds - monotonic()):
                return await work
        except TimeoutError:
            raise self._late() from None

    def _late(self) -> DeadlineExceeded:
        return DeadlineExceeded(f"The pipeline did not finish within {self.seconds:g} seconds.")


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
        if budget.held_bytes <= budget.peak_bytes:
            return
        budget.peak_bytes = budget.held_bytes
        if budget.held_bytes > budget.memory_bytes:
            raise ResourceExhausted(
                f"The pipeline needs more than {budget.memory_bytes / MIB:g} MiB of working memory, in {self._holder}. "
                "Filter earlier, select fewer fields or add a limit."
            )
        budget.hold(budget.peak_bytes)

    def clear(self) -> None:
        self._budget.held_bytes -= self.bytes
        self.bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.clear()


def weigh(values: Sequence[Value]) -> int:
    """About how many bytes these values would take if they shared nothing."""
    return _contents(values, {}) + _SLOT_BYTES * len(values)


def weigh_nested(values: Sequence[Value]) -> int:
    """As `weigh` if there are arrays or maps among them, which Python must walk an element at a time. Otherwise 0."""
    return 0 if NESTING.isdisjoint(map(type, values)) else weigh(values)


def weigh_rows(columns: Sequence[Sequence[Value]]) -> list[int]:
    known: dict[int, int] = {}
    return [_contents(row, known) + _SLOT_BYTES * len(row) for row in zip(*columns, strict=True)]


def weigh_once(values: Sequence[Value]) -> int:
    """As `weigh`, but a value that many rows share counts once."""
    if _SMALL.issuperset(map(type, values)):
        return _SLOT_BYTES * len(values)
    distinct = list({id(value): value for value in values}.values())
    return weigh(distinct) + 8 * (len(values) - len(distinct))


def weigh_surface(values: Sequence[Value]) -> int:
    """The most that a function can have newly allocated for these results, if they hold only parts of its arguments."""
    if _SMALL.issuperset(map(type, values)):
        return 0
    distinct = {id(value): value for value in values if type(value) in (str, bytes, list, dict)}
    return sum(map(sys.getsizeof, distinct.values()))


def _contents(values: Collection[Value], known: dict[int, int]) -> int:
    kinds = set(map(type, values))
    if kinds <= _SMALL:
        return 0
    if kinds == {str} or kinds == {bytes}:
        return sum(map(len, values))
    return sum([_content(value, known) for value in values if type(value) not in _SMALL])


def _content(value: Value, known: dict[int, int]) -> int:
    kind = type(value)
    if kind not in NESTING:
        return len(value) if kind is str else sizes.value_size(value)
    if id(value) not in known:
        names = _ELEMENT_BYTES * len(value) + sum(map(len, value)) if kind is dict else 0
        parts = value.values() if kind is dict else value
        known[id(value)] = names + _ELEMENT_BYTES * (1 + len(parts)) + _contents(parts, known)
    return known[id(value)]
