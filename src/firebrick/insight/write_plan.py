"""The life of a write: everything that a commit would do, without doing it.

The write is prepared and turned into a batch by the commit path's own code. It is just never sequenced or applied. It
has the index rows of every field, as on hosted Firestore, even where fields are indexed only on first use.
"""

import asyncio
import collections
from typing import Literal

from msgspec import Struct

from firebrick.database import batch_building
from firebrick.database.batch import Pending
from firebrick.database.changelog import Commit
from firebrick.database.config import Config, single_field_indexes
from firebrick.database.database import Database
from firebrick.database.draft import Draft
from firebrick.database.layout import Layout, stamp
from firebrick.database.staged import Staged
from firebrick.insight.keynames import index_of, name_bound, name_key
from firebrick.model import clock, order, paths
from firebrick.model.documents import Change
from firebrick.model.values import ABSENT
from firebrick.storage import topology
from firebrick.storage.topology import Topology

MUTATIONS_LISTED = 500


class RowMutation(Struct):
    table: Literal["Documents", "Indexes"]
    action: Literal["insert", "update", "delete"]
    index: str  # empty for a document
    key: str
    shard: str


class Lock(Struct):
    mode: Literal["exclusive", "shared"]
    path: str
    why: str


class Participant(Struct):
    """One of the engine's ranges, with how many of the batch's rows it holds in each table."""

    start: str
    shard: str
    leader: str | None
    replicas: int
    rows: dict[str, int]


class WritePlan(Struct):
    path: str
    effect: Literal["create", "update", "delete", "nothing"]
    changed_fields: list[str]
    mutations: list[RowMutation]  # the first MUTATIONS_LISTED
    mutation_count: int
    hosted_mutation_count: int
    locks: list[Lock]
    ranges: list[Participant]
    two_phase: bool


async def explain(database: Database, draft: Draft) -> WritePlan:
    """Of a draft with one write, which has been rehearsed."""
    config, layout, (mutation,) = draft.config, draft.layout, draft.writes
    keys: list[bytes] = []
    if draft.changed:
        commit = Commit(clock.now(), [Change(staged.path, staged.old, staged.new) for staged in draft.changed])
        pending = Pending(asyncio.get_running_loop().create_future())
        pending.add(draft, commit)
        keys = [layout.head, *await batch_building.build([pending], layout, database.reader())]
        dropped = [key for staged in draft.changed for key in staged.dropped]  # also of fields that have no rows yet
        keys = list({*keys, *dropped, *(layout.versions(key) + stamp(commit.time) for key in dropped)})
    engine = await topology.describe(database.store)
    rows: list[tuple[bytes, Literal["insert", "update", "delete"]]] = []
    for staged in draft.changed:
        rows.append((staged.key, "delete" if not staged.new else "update" if staged.old else "insert"))
        rows += [(key, "delete") for key in sorted(staged.dropped)]
        rows += [(key, "insert") for key in sorted(staged.added)]

    def describe(key: bytes, action: Literal["insert", "update", "delete"]) -> RowMutation:
        name, shard = name_key(key.removeprefix(layout.base), config), engine.range_of(key).shard
        if key.startswith(layout.documents):
            return RowMutation("Documents", action, "", name.text, shard)
        return RowMutation("Indexes", action, name.group, name.text, shard)

    staged = draft.staged[mutation.path]
    return WritePlan(
        path=mutation.path,
        effect=_effect(staged),
        changed_fields=_changed_fields(staged),
        mutations=[describe(*row) for row in rows[:MUTATIONS_LISTED]],
        mutation_count=len(rows),
        hosted_mutation_count=sum(_hosted_rows(key.removeprefix(layout.base), config) for key, _ in rows),
        locks=_locks(draft),
        ranges=_participants(keys, engine, layout, config),
        two_phase=engine.needs_two_phases(keys),
    )


def _effect(staged: Staged) -> Literal["create", "update", "delete", "nothing"]:
    if staged.new is staged.old:
        return "nothing"
    return "create" if not staged.old else "update" if staged.new else "delete"


def _changed_fields(staged: Staged) -> list[str]:
    old, new = (document.fields if document else {} for document in (staged.old, staged.new))

    def differs(name: str) -> bool:
        before, after = old.get(name, ABSENT), new.get(name, ABSENT)
        return type(before) is not type(after) or not order.equal(before, after)

    return [paths.format_field((name,)) for name in sorted(old | new) if differs(name)]


def _hosted_rows(key: bytes, config: Config) -> int:
    """How many rows hosted Firestore keeps in place of this one: it has one for each direction of a field."""
    if not key.startswith(b"I\x01"):
        return not key.startswith(b"I\x00")
    if config.enterprise or not (index := index_of(key, config)):
        return 0
    if index.elements:
        return 1
    modes = single_field_indexes(config.overrides_of(paths.id_of(index.collection)), index.field)
    return len(modes & {(False, "asc"), (False, "desc")})


def _locks(draft: Draft) -> list[Lock]:
    why = "conflicts with transactions that read it or whose queries match it"
    locks = [Lock("exclusive", staged.path, why) for staged in draft.changed]
    written = {lock.path for lock in locks}
    why = "was read for a derived field, and must not change meanwhile"
    return locks + [Lock("shared", path, why) for path in dict.fromkeys(draft.looked_up) if path not in written]


def _participants(keys: list[bytes], engine: Topology, layout: Layout, config: Config) -> list[Participant]:
    tables = {
        layout.documents: "Documents",
        layout.indexes: "Indexes",
        layout.history: "History",
        layout.changelog(0)[:-8]: "Changelog",
        layout.head: "Lease",
    }
    counts: dict[topology.Range, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for key in keys:
        table = next((name for prefix, name in tables.items() if key.startswith(prefix)), "Derived")
        counts[engine.range_of(key)][table] += 1
    shards = {shard.name: shard for shard in engine.shards}
    return [
        Participant(
            name_bound(span.start, layout, config),
            span.shard,
            shards[span.shard].leader,
            len(shards[span.shard].replicas),
            {table: counts[span][table] for table in (*tables.values(), "Derived") if counts[span][table]},
        )
        for span in engine.touched(keys)
    ]
