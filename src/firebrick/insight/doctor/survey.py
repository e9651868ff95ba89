"""A look at stored documents that takes bounded time, however many there are.

Each collection group is read from its start, and a large one is then probed at random keys. Documents that traffic
has drawn attention to are always looked at.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple

from firebrick.database import index_limits, scans, tree
from firebrick.database.config import Override, single_field_indexes
from firebrick.database.pacing import Pacer
from firebrick.database.snapshot import Snapshot
from firebrick.insight.tallies import pattern_of
from firebrick.model import limits, order, paths, sizes
from firebrick.model.documents import Document
from firebrick.model.paths import FieldPath
from firebrick.model.values import Fields, Value

_SECONDS = 10  # after this, each remaining group gets a glance
_GROUPS = 2000
_LEADING_DOCUMENTS, _GLANCE_DOCUMENTS = 4000, 16
_PROBES, _PROBE_DOCUMENTS = 32, 32
_DOCUMENTS_PER_READ = 32  # bounds memory when they are large
_READ_BYTES_PER_GROUP = 128 * limits.MIB
_DECODED_BYTES_PER_GROUP = limits.MIB  # past this, only a document that is the largest so far is decoded


class Extreme(NamedTuple):
    amount: int
    path: str  # the document


_NONE = Extreme(0, "")


@dataclass
class Collection:
    """The worst that was seen in the collections of one pattern."""

    example: str
    largest: Extreme = _NONE
    largest_field: str = ""
    arrays: dict[FieldPath, Extreme] = field(default_factory=dict)  # by length
    embeddings: set[FieldPath] = field(default_factory=set)  # those of the arrays whose longest holds only doubles
    idle_entries: Extreme = _NONE  # index entries of fields that no query uses, as hosted Firestore counts them
    idle_fields: dict[str, int] = field(default_factory=dict)  # those entries, by top-level field
    # Not the worst, but sums over the documents that were decoded:
    decoded: int = 0
    entries: int = 0
    unused_entries: Counter[str] = field(default_factory=Counter)  # of top-level fields of which no part is queried
    unused_bytes: Counter[str] = field(default_factory=Counter)  # of those entries


@dataclass
class Survey:
    queried: Mapping[str, set[FieldPath]]  # by collection id
    collections: dict[str, Collection] = field(default_factory=dict)  # by pattern
    documents: int = 0

    async def take(self, snapshot: Snapshot, suspects: Sequence[str]) -> None:
        deadline = monotonic() + _SECONDS
        for path in suspects:
            await self._read(snapshot, [path])
        async for collection_id in tree.collection_ids(snapshot, _GROUPS):
            leading, probes = (_GLANCE_DOCUMENTS, 0) if monotonic() > deadline else (_LEADING_DOCUMENTS, _PROBES)
            sample = await scans.sample_group(snapshot, collection_id, leading, probes, _PROBE_DOCUMENTS)
            await self._read(snapshot, sample)

    async def _read(self, snapshot: Snapshot, sample: list[str]) -> None:
        read = decoded = largest = 0
        pacer = Pacer()
        for start in range(0, len(sample), _DOCUMENTS_PER_READ):
            for document in filter(None, await snapshot.get_many(sample[start : start + _DOCUMENTS_PER_READ])):
                path, size = document.path, len(document.row)
                collection = self.collections.setdefault(pattern_of(path), Collection(path))
                self.documents += 1
                read += size
                if decoded < _DECODED_BYTES_PER_GROUP or size > largest:
                    decoded, largest = decoded + size, max(largest, size)
                    collection_id = paths.id_of(paths.parent_of(path))
                    overrides = snapshot.config.overrides_of(collection_id)
                    _examine(document, collection, overrides, self.queried.get(collection_id, set()))
                if pacer.due():
                    await pacer.rest()
            if read > _READ_BYTES_PER_GROUP:
                return


def _examine(document: Document, worst: Collection, overrides: tuple[Override, ...], queried: set[FieldPath]) -> None:
    path, fields = document.path, document.fields
    if (size := sizes.document_size(path, fields)) > worst.largest.amount:
        worst.largest = Extreme(size, path)
        worst.largest_field = max(fields, key=lambda name: sizes.value_size(fields[name]), default="")
    idle, used, overhead = dict.fromkeys(fields, 0), {at[0] for at in queried}, index_limits.entry_overhead(path)
    worst.decoded += 1
    for at, value in _walk(fields):
        is_list = type(value) is list
        if is_list and len(value) > worst.arrays.get(at, _NONE).amount:
            worst.arrays[at] = Extreme(len(value), path)
            worst.embeddings.discard(at)
            if all(type(element) is float for element in value):
                worst.embeddings.add(at)
        modes = single_field_indexes(overrides, at)
        indexed = [value] * len(modes & {(False, "asc"), (False, "desc")})
        if is_list and (False, "contains") in modes:
            indexed += {order.key(element): element for element in value}.values()
        worst.entries += len(indexed)
        if at not in queried:
            idle[at[0]] += len(indexed)
        if indexed and at[0] not in used:
            around = overhead + len(".".join(at).encode()) + 1
            worst.unused_entries[at[0]] += len(indexed)
            worst.unused_bytes[at[0]] += sum(around + index_limits.indexed_size(each) for each in indexed)
    if (entries := sum(idle.values())) > worst.idle_entries.amount:
        worst.idle_entries, worst.idle_fields = Extreme(entries, path), idle


def _walk(fields: Fields, within: FieldPath = ()) -> Iterator[tuple[FieldPath, Value]]:
    for name, value in fields.items():
        yield (*within, name), value
        if type(value) is dict:
            yield from _walk(value, (*within, name))
