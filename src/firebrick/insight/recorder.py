"""Watching every request, and writing down a sample of them.

Almost every call only adds to the bill, counts a sampler down and returns. A sample is reduced at once to heat-map
points and counters, so no document is kept alive. What sampling could miss is counted exactly, where that is cheap
beside the request itself: the bill, rewrites of a document, conflicts, large commits, slow queries, and the first
query of each kind.

The topics of the TRAFFIC counters, as subject -> measure:

    operations       collection -> second                 conflicts        document -> failed, queued
    rewrites         document -> second                   arrays           collection, field -> grew, did not grow
    trend            series -> rose, fell, same           followed         shape -> queries
    trend writes     series -> second                     follow-ups       shape, collection, field, target -> ...
    missing indexes  index -> shape                       suspects         collection, reason -> document
    large commits    collection -> writes, reads, bytes
"""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from msgspec import msgpack

from firebrick.database import Database
from firebrick.database.changeset import Changeset
from firebrick.database.indexer import Indexer
from firebrick.database.layout import locator
from firebrick.database.mutations import Mutation
from firebrick.database.pacing import Pacer
from firebrick.database.staged import Staged
from firebrick.database.transactions import Transaction
from firebrick.insight import billing, heat, shapes, slow_queries, tallies, trends
from firebrick.insight.counters import Counters, Key
from firebrick.insight.daily import Daily
from firebrick.insight.follow_ups import FollowUps
from firebrick.insight.heat import KEY_BYTES, Series
from firebrick.insight.history import BILLS, HEAT, SLOW, TRAFFIC, USAGE, History, Shelf
from firebrick.insight.sampling import Samplers
from firebrick.insight.tallies import pattern_of
from firebrick.model import limits, order, paths
from firebrick.model.documents import Document
from firebrick.model.errors import Code, FirestoreError
from firebrick.model.paths import FieldPath
from firebrick.model.protos import Message
from firebrick.query import Execution, Query, explain, merging, requirements
from firebrick.storage.contract import StorageError

logger = logging.getLogger(__name__)

_INDEX_ROWS_PER_SAMPLE = 6
_INDEXED_BYTES_PER_SECOND = 64 * limits.KIB
_FIELDS_PER_SAMPLE = 50
_REWRITTEN_PER_SECOND = 128  # documents; the hottest are sure to be among the first
_CONFLICTING_WRITES = 20  # of a failed commit, those that get the blame

LARGE_COMMIT_WRITES = 500  # hosted Firestore's limit until 2023, and still where its SDKs cut batches
LARGE_TRANSACTION_DOCUMENTS = 250
LARGE_COMMIT_BYTES = 5 * limits.MIB
_SUSPECT_BYTES, _SUSPECT_INDEX_ROWS = limits.DOCUMENT_BYTES // 3, 100


class _Second:
    """What was noted about one database in one second."""

    __slots__ = ("column", "counters", "meter", "rewrites", "second", "slow", "unindexed_bytes", "usage")

    def __init__(self, second: int) -> None:
        self.second = second
        self.column: heat.Column = {}
        self.counters = Counters()
        self.usage = Counters()
        self.slow = Counters()
        self.meter = tallies.Meter()
        self.rewrites: dict[str, int] = {}
        self.unindexed_bytes = 0  # of sampled writes whose index rows were not all worked out by their commits

    def plot(self, series: Series, key: bytes, weight: float, seconds: float) -> None:
        self.column.setdefault(series, []).append((key[:KEY_BYTES], weight, weight * seconds, seconds))

    def note_rewrite(self, path: str) -> None:
        if path in self.rewrites or len(self.rewrites) < _REWRITTEN_PER_SECOND:
            self.rewrites[path] = self.rewrites.get(path, 0) + 1

    def thin_out(self, staged: Staged) -> float:
        """For how many sampled writes to work out this one's index rows: 1 at first, and later 0 for most."""
        odds = max(1.0, self.unindexed_bytes / _INDEXED_BYTES_PER_SECOND)
        self.unindexed_bytes += staged.size
        return odds if random.random() * odds < 1 else 0.0


class Recorder:
    """Is told of finished requests. It must be quick and must not raise."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.daily = Daily(history)
        self.wall_clock: Callable[[], float] = time.time
        self._samplers = Samplers()
        self._trends = trends.Trends()
        self._follow_ups = FollowUps()
        self._noted: dict[tuple[bytes, int], _Second] = {}
        self._lacking: dict[Hashable, list[Key]] = {}  # for each kind of query since the last flush
        self._flushing = asyncio.Lock()

    def _now(self, database: Database) -> _Second:
        key = database.layout.base, int(self.wall_clock())
        return self._noted.get(key) or self._noted.setdefault(key, _Second(key[1]))

    # Reads

    def lookup(self, database: Database, paths: Sequence[str], seconds: float, apart: bool = False) -> None:
        """`apart` says that each path was a request of its own."""
        now = self._now(database)
        now.meter.count_gets(paths, apart)
        for at, weight in self._samplers[database].reads.offer(len(paths)):
            now.plot("reads", b"D" + locator(paths[at]), weight, seconds)
            now.counters.add("operations", (pattern_of(paths[at]), now.second), weight)
        for path in paths if self._follow_ups.expected and (apart or len(paths) == 1) else ():
            for subject, gets in self._follow_ups.got(database.layout.base, path):
                now.counters.add("follow-ups", (*subject, "queries"))
                now.counters.add("follow-ups", (*subject, "gets"), gets)

    def asked(self, database: Database, query: Query, needs_indexes: bool = True) -> None:
        """A query has passed the rules. It may yet be refused for want of an index, unless it is a pipeline's."""
        kind = database.layout.base, needs_indexes, query.index_needs
        lacking = self._lacking.get(kind)
        if lacking is None:
            missing = requirements.lacking(database, query) if needs_indexes else ()
            lacking = [(msgpack.encode(spec), shapes.shape_of(query)) for spec in missing]
            if query.is_small:
                self._lacking[kind] = lacking
            for field in set(query.fields):
                self._now(database).usage.add("queried", (query.collection_id or "", paths.format_field(field)))
        for key in lacking:
            self._now(database).counters.add("missing indexes", key)

    def query(self, database: Database, execution: Execution, first: Sequence[Document] | None, seconds: float) -> None:
        """`first` is the first page of results, or None for an aggregation."""
        now, shape = self._now(database), shapes.shape_of(execution.query)
        reads = explain.bill(execution, aggregated=first is None).reads
        now.meter.count("aggregate" if first is None else "query", shape, reads)
        for _, weight in self._samplers[database].queries.offer(1):
            self._sample_query(now, execution, shape, first or (), seconds, weight)
        if seconds >= slow_queries.SLOW_SECONDS:
            slow_queries.note(now.slow, now.second, shape, execution, seconds, is_finished=True)

    def unfinished(self, database: Database, execution: Execution, seconds: float) -> None:
        """A query has failed, or its client has given up."""
        if seconds >= slow_queries.SLOW_SECONDS:
            now, shape = self._now(database), shapes.shape_of(execution.query)
            slow_queries.note(now.slow, now.second, shape, execution, seconds, is_finished=False)

    def _sample_query(
        self, now: _Second, execution: Execution, shape: str, first: Sequence[Document], seconds: float, weight: int
    ) -> None:
        collection, base = shapes.scope_of(execution.query), execution.snapshot.layout.base
        now.counters.add("operations", (collection, now.second), weight)
        if first:
            now.plot("queries", b"D" + locator(random.choice(first).path), weight, seconds)
            self._follow_ups.follow(base, shape, collection, first, now.counters)
        if branches := execution.plan.branches:
            branch = random.choice(branches)
            for scan in branch.scans:
                start = merging.key_range(scan, branch.spans[0])[0].removeprefix(base)
                if not scan.documents:
                    now.plot("index queries", start, weight, seconds)
                elif not first:
                    now.plot("queries", start, weight, seconds)

    def delivered(self, database: Database, subject: Query | str, documents: int) -> None:
        """Listeners to a query, or to the document at a path, were sent changes."""
        shape = pattern_of(subject) if isinstance(subject, str) else shapes.shape_of(subject)
        self._now(database).meter.count("listen", shape, documents)

    def consulted(self, database: Database, path: str) -> None:
        """Rules looked up a document to judge a request."""
        self._now(database).meter.count("rules get", pattern_of(path), 1)

    # Writes

    def commit(self, database: Database, changes: Changeset, transaction: Transaction | None, seconds: float) -> None:
        reads = len(transaction.documents) if transaction else 0
        if transaction and transaction.firm:
            self._note_queueing(database, transaction, changes)
        if changes.size > _SUSPECT_BYTES or len(changes.writes) + reads >= LARGE_TRANSACTION_DOCUMENTS:
            self._note_large(database, changes, transaction)
        self.commits(database, [changes], seconds)

    def commits(self, database: Database, commits: list[Changeset], seconds: float) -> None:
        """This alone is enough for small ones outside transactions."""
        now = self._now(database)
        now.meter.count_commits(commits)
        for path in tallies.rewritten(commits):
            now.note_rewrite(path)
        sampled: set[Staged] = set()  # a commit changes a document once, however many of its writes name it
        for at, weight in self._samplers[database].writes.offer(tallies.count_writes(commits)):
            changes, write = tallies.find_write(commits, at)
            now.counters.add("operations", (pattern_of(write.path), now.second), weight)
            if write.kind != "verify" and (staged := changes.staged[write.path]) not in sampled:
                sampled.add(staged)
                self._sample_write(now, changes.indexer, staged, weight, seconds)

    def refused(self, database: Database, writes: Sequence[Mutation], error: FirestoreError) -> None:
        if error.code == Code.FAILED_PRECONDITION:  # web and mobile transactions find their conflicts this way
            writes = [write for write in writes if write.update_time is not None]
        elif error.code != Code.ABORTED:
            return
        for write in writes[:_CONFLICTING_WRITES]:
            self._now(database).counters.add("conflicts", (write.path, "failed"))

    def _note_queueing(self, database: Database, transaction: Transaction, draft: Changeset) -> None:
        """Contenders take turns here, so few of them fail. Blame what others wrote after this one first began."""
        began, _ = transaction.rank
        for staged in draft.changed[:_CONFLICTING_WRITES]:
            if staged.old and staged.old.commit_time > began:
                self._now(database).counters.add("conflicts", (staged.path, "queued"))

    def _note_large(self, database: Database, draft: Changeset, transaction: Transaction | None) -> None:
        writes, atomic = draft.writes, draft.atomic
        reads = len(transaction.documents) if transaction else 0
        counters = self._now(database).counters
        size = 0
        for staged in draft.changed:
            size += len(staged.body)
            if len(staged.body) > _SUSPECT_BYTES:
                counters.peak("suspects", (pattern_of(staged.path), "size", staged.path), len(staged.body))
        in_transaction = transaction and len(writes) + reads >= LARGE_TRANSACTION_DOCUMENTS
        if atomic and writes and (len(writes) > LARGE_COMMIT_WRITES or in_transaction or size > LARGE_COMMIT_BYTES):
            for name, amount in (("writes", len(writes)), ("reads", reads), ("bytes", size)):
                counters.peak("large commits", (pattern_of(writes[0].path), name), amount)

    def _sample_write(self, now: _Second, indexer: Indexer, staged: Staged, weight: float, seconds: float) -> None:
        base = indexer.layout.base
        now.plot("writes", b"D" + staged.locator, weight, seconds)
        collection, _, document_id = staged.path.rpartition("/")
        collection_key = order.path_key(collection)
        if staged.new and not staged.old:
            series = b"D" + staged.locator[:1] + collection_key
            self._note_trend(now, base, series, (len(document_id), document_id), weight)  # so that 10 follows 9
        elif staged.new and staged.old:
            self._note_arrays(now, staged.path, staged.old.message.fields, staged.new.message.fields, ())

        added, dropped = staged.added, staged.dropped
        if not indexer.every_field:
            if not (thinning := now.thin_out(staged)):
                return
            weight *= thinning
            added, dropped = staged.difference(indexer.of_every_field())
        if len(added) > _SUSPECT_INDEX_ROWS:
            now.counters.peak("suspects", (pattern_of(collection), "entries", staged.path), len(added))
        for key, share in _some(dropped, weight):
            now.plot("index writes", key[len(base) :], share, seconds)
        for key, share in _some(added, weight):
            key = key[len(base) :]
            now.plot("index writes", key, share, seconds)
            if length := trends.series_length(key, collection_key):
                values = key[length : 1 - len(staged.locator)]  # the document's path ends every row
                self._note_trend(now, base, key[:length], values[:KEY_BYTES], share)

    def _note_trend(self, now: _Second, base: bytes, series: bytes, key: Any, weight: float) -> None:
        if step := self._trends.compare(base + series, key):
            now.counters.add("trend", (series, step))
            now.counters.add("trend writes", (series, now.second), weight)

    def _note_arrays(self, now: _Second, path: str, old: Message, new: Message, within: FieldPath) -> None:
        for name in list(new)[:_FIELDS_PER_SAMPLE]:
            kind = new[name].WhichOneof("value_type")
            if kind == "map_value" and name in old and not within:
                self._note_arrays(now, path, old[name].map_value.fields, new[name].map_value.fields, (name,))
            elif kind == "array_value" and name in old and old[name] != new[name]:
                length = len(new[name].array_value.values)
                change = "grew" if length > len(old[name].array_value.values) else "did not grow"
                field = paths.format_field((*within, name))
                now.counters.add("arrays", (pattern_of(path), field, change))
                if change == "grew":
                    now.counters.peak("suspects", (pattern_of(path), field, path), length)

    # Keeping

    async def run(self) -> None:
        while True:
            await asyncio.sleep(1 - time.time() % 1)
            self.next_second()

    def next_second(self) -> None:
        self._samplers.next_second()
        self._follow_ups.next_second()

    async def flush(self) -> None:
        """Store all that has been noted, even if whoever asked for that goes away meanwhile."""
        await asyncio.shield(self._store_noted())

    async def _store_noted(self) -> None:
        """If storage fails, only the daily totals are kept, so nothing piles up."""
        async with self._flushing:
            noted, self._noted, self._lacking = self._noted, {}, {}
            records: dict[tuple[Shelf[Any], bytes], dict[int, Any]] = {}
            pacer = Pacer()
            for (base, second), each in noted.items():
                for path, count in each.rewrites.items():
                    each.counters.add("rewrites", (path, second), count)
                column = heat.merge([each.column])
                shelved: list[tuple[Shelf[Any], Any]] = [(shelf, column) for shelf in HEAT if column]
                shelved += [(TRAFFIC, each.counters), (BILLS, bill := billing.bill_of(each.meter))]
                shelved += [(USAGE, each.usage)] * bool(each.usage.sums) + [(SLOW, each.slow)] * bool(each.slow.sums)
                self.daily.add(base, second, bill)
                for shelf, record in shelved:
                    records.setdefault((shelf, base), {})[second] = record
                if pacer.due():
                    await pacer.rest()
            try:
                await self.history.add(records)
                await self.daily.store(int(self.wall_clock()))
            except StorageError as error:
                logger.warning("could not store traffic samples: %s", error)


def _some(keys: Sequence[bytes], weight: float) -> list[tuple[bytes, float]]:
    """A few of a sampled write's index rows, each with the weight of all that it stands for."""
    chosen = keys if len(keys) <= _INDEX_ROWS_PER_SAMPLE else random.sample(keys, _INDEX_ROWS_PER_SAMPLE)
    return [(key, weight * len(keys) / len(chosen)) for key in chosen]
