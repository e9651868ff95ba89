"""The nearest documents among a query's results."""

import itertools
import math
from collections.abc import Sequence
from contextlib import aclosing
from functools import partial

import numpy as np

from firebrick.database import Database
from firebrick.model import documents, protos
from firebrick.model.distances import distances
from firebrick.model.documents import Document
from firebrick.model.errors import FailedPrecondition
from firebrick.model.values import Vector
from firebrick.query import Execution, Nearest, vectors
from firebrick.search import candidates, threads
from firebrick.search.candidates import HITS_PER_READ, Accept, Hits
from firebrick.search.definitions import Vectors
from firebrick.search.shelf import shelf_of
from firebrick.search.vectors.files import VectorView
from firebrick.search.vectors.segments import Array, lengths_of

_FIRST_BOUNDS = 256  # put in order at first; four times as many whenever they run out
_SHARED_NUMBERS = 2_000_000  # fewer are not worth waking other threads for
_NUMBERS_PER_DOCUMENT = 500_000  # the index bounds about this many in the time that a scan takes for one document


async def search(
    database: Database,
    execution: Execution,
    nearest: Nearest,
    accept: Accept = candidates.accept_all,
    refuse_zeros: bool = False,
) -> list[Document]:
    """Nearest first, each with its distance if that was asked for. Ties are in the order of the query."""
    query, snapshot, shelf = execution.query, execution.snapshot, shelf_of(database)
    best = _Best(execution, nearest, refuse_zeros and nearest.measure == "cosine")
    definition = Vectors(query.collection_id or "", nearest.field, nearest.vector.dimension)
    if not (query.collection_id and query.limit is None and not query.offset and lengths_of(best.target[None])[0] > 0):
        shelf = None
    index = await shelf.consult(snapshot, definition, wait_for_build=False) if shelf else None
    if index and isinstance(view := index.view, VectorView):
        few = max(HITS_PER_READ, 2 * nearest.limit, view.size * definition.dimension // _NUMBERS_PER_DOCUMENT)
        found = candidates.from_index(execution, accept, index, _hits(view, best), few)
    else:
        found = candidates.scanned(execution, accept)
    async with aclosing(found):
        async for page in found:
            best.consider([document for document, _ in page])
    execution.stats.vectors = max(best.measured, best.bounded)
    if shelf and not index and best.measured:
        await shelf.want(snapshot, definition)
    return best.results()


class _Best:
    """The nearest so far. A dot product is negated, so that less is always better."""

    def __init__(self, execution: Execution, nearest: Nearest, refuses_zeros: bool) -> None:
        self.nearest = nearest
        self.refuses_zeros = refuses_zeros
        self.target = np.frombuffer(nearest.vector.packed)
        self.measured = self.bounded = 0
        self._execution = execution
        self._sign = -1 if nearest.measure == "dot_product" else 1
        self._best: list[tuple[float, bytes | None, bytes]] = []
        self.worst = math.inf if nearest.threshold is None else self._sign * nearest.threshold

    def consider(self, page: list[Document]) -> None:
        nearest, size = self.nearest, len(self.nearest.vector.packed)
        values = [(vectors.read(document, nearest.field), document) for document in page]
        found = [(value, document) for value, document in values if type(value) is Vector and len(value.packed) == size]
        points = [vector for vector, _ in found]
        matrix = np.frombuffer(b"".join([point.packed for point in points])).reshape(len(points), len(self.target))
        scores = self._sign * distances(matrix, self.target, nearest.measure)
        if self.refuses_zeros and np.isnan(scores).any():
            _refuse_zero([nearest.vector, *points])
        self.measured += len(points)
        position = self._execution.query.position
        near = [(float(scores[at]), found[at][1]) for at in np.flatnonzero(scores <= self.worst)]
        self._best += [(score, position(document), document.row) for score, document in near]
        self._best = sorted(self._best)[: nearest.limit]
        if len(self._best) == nearest.limit:
            self.worst = self._best[-1][0]

    def results(self) -> list[Document]:
        self._execution.stats.returned = len(self._best)
        field = self.nearest.result_field
        return [_with_distance(Document(row), field, self._sign * score) for score, _, row in self._best]


async def _hits(view: VectorView, best: _Best) -> Hits:
    """In the order of their bounds, while those could still beat the worst result."""
    starts = np.cumsum([0, *(len(part.segment) for part in view.parts)])
    bounds, wanted = np.empty(starts[-1]), _FIRST_BOUNDS
    rows = await threads.aside(lambda: _lowest(_fill(bounds, starts, view, best), wanted))
    best.bounded, step = view.size, min(max(best.nearest.limit, 16), HITS_PER_READ)
    while len(rows):
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            if not len(some := some[bounds[some] <= best.worst]):
                return
            places = zip(some.tolist(), (np.searchsorted(starts, some, "right") - 1).tolist(), strict=True)
            yield {view.parts[at].segment.path(row - starts[at]): bounds[row] for row, at in places}
        bounds[rows], wanted = np.nan, 4 * wanted
        rows = await threads.aside(partial(_lowest, bounds, wanted))


def _fill(bounds: Array, starts: Array, view: VectorView, best: _Best) -> Array:
    """Each core takes the next segment until none is left."""
    length = float(lengths_of(best.target[None])[0])
    direction, turns = best.target / length, itertools.count()

    def work() -> None:
        while (at := next(turns)) < len(view.parts):
            out = bounds[starts[at] : starts[at + 1]]
            view.parts[at].segment.bound(out, direction, length, best.nearest.measure, best.refuses_zeros)
            out[view.parts[at].dead] = np.nan

    cores = min(threads.CORES, len(view.parts), len(bounds) * len(direction) // _SHARED_NUMBERS)
    helpers = [threads.HELPERS.submit(work) for _ in range(cores - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return bounds


def _lowest(bounds: Array, count: int) -> Array:
    """The rows of the lowest, in order, without any that are NaN."""
    limit = np.partition(bounds, count)[count] if count < len(bounds) else np.nan
    rows = np.flatnonzero(bounds <= (np.inf if np.isnan(limit) else limit))
    return rows[np.argsort(bounds[rows])]


def _refuse_zero(points: Sequence[Vector]) -> None:
    if not all(np.frombuffer(point.packed).any() for point in points):
        raise FailedPrecondition("Cannot compute cosine distance against a vector with a magnitude of zero.")


def _with_distance(document: Document, field: str, distance: float) -> Document:
    if not field:
        return document
    message = protos.Document.FromString(document.wire)
    message.fields[field].double_value = distance
    return Document(document.row[: documents.HEADER_BYTES] + message.SerializeToString())
