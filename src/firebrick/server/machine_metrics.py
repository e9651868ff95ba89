"""One page of metrics for all the workers of a machine.

Each worker posts its own in shared memory every second, and a scrape adds up what is posted, so it waits for nobody.
A worker carries on from the counters that the one before it posted. The sums therefore never fall, which Prometheus
would take for a restart of the whole machine.
"""

import mmap
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from msgspec import msgpack
from prometheus_client import Metric, generate_latest

from firebrick.model.limits import MIB
from firebrick.server.metrics import Metrics
from firebrick.sharing.board import Board, State

_POST_BYTES = MIB  # every method with every status takes a quarter of this
_LENGTH_BYTES = 4
# The same for every worker. Some are fetched for a scrape, so only the worker that answers it has them fresh.
_COMMON = ("firebrick_backup_", "firebrick_certificate_", "firebrick_disk_")
_NOT_SUMS: dict[str, Callable[[Iterable[float]], float]] = {
    "firebrick_derived_lag_seconds": max,
    "firebrick_function_runtimes_down": max,
    "firebrick_reload_failed": max,
    "firebrick_open_databases": max,
    "process_start_time_seconds": min,
}


class _Family(NamedTuple):
    name: str
    meaning: str
    kind: str


class _Series(NamedTuple):
    family: _Family
    name: str
    labels: tuple[tuple[str, str], ...]


_Values: TypeAlias = dict[_Series, float]

_RESTARTS = _Series(
    _Family("firebrick_worker_restarts", "Times that a worker has started again.", "counter"),
    "firebrick_worker_restarts_total",
    (),
)


class Posts:
    """Make it before the workers are forked. Each has two places, and fills the one that is not being read."""

    def __init__(self, workers: int) -> None:
        self.counts = memoryview(mmap.mmap(-1, 8 * workers)).cast("q")
        """How often each worker has posted."""
        self._memory = mmap.mmap(-1, 2 * workers * _POST_BYTES)

    def write(self, worker: int, values: _Values) -> None:
        post = msgpack.encode(list(values.items()))
        assert len(post) + _LENGTH_BYTES <= _POST_BYTES, "the labels of metrics have few values"
        start = self._start(worker, self.counts[worker] + 1)
        self._memory[start : start + _LENGTH_BYTES + len(post)] = len(post).to_bytes(_LENGTH_BYTES) + post
        self.counts[worker] += 1

    def read(self, worker: int) -> _Values:
        while count := self.counts[worker]:
            start = self._start(worker, count) + _LENGTH_BYTES
            post = self._memory[start : start + int.from_bytes(self._memory[start - _LENGTH_BYTES : start])]
            if count == self.counts[worker]:
                return dict(msgpack.decode(post, type=list[tuple[_Series, float]]))
        return {}

    def _start(self, worker: int, count: int) -> int:
        return (2 * worker + count % 2) * _POST_BYTES


class MachineMetrics:
    def __init__(self, own: Metrics, posts: Posts, board: Board) -> None:
        self._own = own.registry()
        self._posts = posts
        self._board = board
        now, before = self._measure(), _counters(posts.read(board.me))
        self._carried = {series: value - now.get(series, 0) for series, value in before.items()}
        self._carried[_RESTARTS] = before.get(_RESTARTS, -1) + 1

    def _measure(self) -> _Values:
        return {
            _Series(_Family(family.name, family.documentation, family.type), each.name, tuple(each.labels.items())): (
                each.value
            )
            for family in self._own.collect()
            for each in family.samples
        }

    def post(self) -> None:
        values = self._carried.copy()
        for series, value in self._measure().items():
            values[series] = values.get(series, 0) + value
        self._posts.write(self._board.me, values)

    def page(self) -> bytes:
        self.post()
        return generate_latest(self)

    def collect(self) -> Iterator[Any]:
        posted: dict[_Series, list[float]] = {}
        for worker, state in enumerate(self._board.states):
            values = self._posts.read(worker)
            is_me = worker == self._board.me
            for series, value in (values if is_me or state == State.READY else _counters(values)).items():
                if is_me or not series.name.startswith(_COMMON):
                    posted.setdefault(series, []).append(value)
        families = {series.family: Metric(*series.family) for series in posted}
        for series, each in posted.items():
            families[series.family].add_sample(series.name, dict(series.labels), _NOT_SUMS.get(series.name, sum)(each))
        yield from families.values()


def _counters(values: _Values) -> _Values:
    return {series: value for series, value in values.items() if series.family.kind != "gauge"}
