"""Bringing index rows into line with the Config while writes go on.

From the commit that changes the Config, every write maintains the new rows. What is left is to visit the documents
that were there before. That goes through the commit path, a page at a time with its cursor, so it cannot race with a
write and carries on after a restart. An index serves reads from the time that its last page committed.

A unique index that meets two documents with the same values is given up, and built again once they differ.
"""

import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from msgspec import Struct, msgpack, structs

from firebrick.database import field_indexes, indexes
from firebrick.database.changelog import Commit
from firebrick.database.config import Config, Index, Reindex, UsedField
from firebrick.database.database import Database
from firebrick.database.draft import Draft
from firebrick.database.layout import locator, path_of
from firebrick.database.pacing import Pacer
from firebrick.database.uniqueness import Claims, Duplicate, claims_of
from firebrick.model import order
from firebrick.model.documents import Document
from firebrick.model.errors import excerpt
from firebrick.storage.contract import PAGE_BYTES, Row

log = logging.getLogger(__name__)

_DOCUMENTS_PER_STEP = 2048
_DOCUMENTS_PER_READ = 64
_ROWS_PER_STEP = 40_000  # as one document may have: a page of long arrays could make a batch that no engine takes


class Progress(Struct, frozen=True, array_like=True):
    documents: int = 0  # visited so far
    cursor: bytes = b""  # where in the collection group to go on


async def progress(database: Database, index: Index) -> Progress:
    return _decode(await database.reader().get(database.layout.hidden(_index_job(index))))


async def settled(database: Database) -> None:
    """Wait until no index is being built or removed."""
    while _next_step(config := database.config):
        await database.feed.next_config(config)


async def build_forever(database: Database) -> None:
    duplicates: dict[int, Sequence[str]] = {}  # by the id of the index that they keep from being built

    def is_duplicate(path: str) -> bool:
        return any(path in pair for pair in duplicates.values())

    def concerns(commit: Commit) -> bool:
        return commit.configured or (bool(duplicates) and any(is_duplicate(each.path) for each in commit.changes))

    while True:
        with database.feed.watch(concerns, is_duplicate if duplicates else None) as news:
            if step := _next_step(database.config):
                duplicates |= await step(database) or {}
            else:
                await _retry_if_resolved(database, duplicates)
                await news.wait()


async def _retry_if_resolved(database: Database, duplicates: dict[int, Sequence[str]]) -> None:
    async def prepare(index_id: int, draft: Draft) -> None:
        index = next((each for each in draft.config.indexes if each.id == index_id and not each.dropped), None)
        pair = await draft.get_many(duplicates[index_id])
        if index and index.origin == "file" and not Claims(draft.layout, draft.get_rows).collide(index, *pair):
            again = indexes.added(draft.config, index.spec, index.origin, draft.request_time)
            draft.reconfigure = lambda config, time: again

    for index_id in list(duplicates):
        if any(index.id == index_id and index.failure and not index.dropped for index in database.config.indexes):
            await database.transact(partial(prepare, index_id))
        else:
            del duplicates[index_id]


def _next_step(config: Config) -> Callable[[Database], Awaitable[dict[int, Sequence[str]] | None]] | None:
    for collection_id, reindex in config.reindexes.items():
        if not reindex.done:
            return partial(_reindex, collection_id=collection_id, reindex=reindex)
    state = config.field_indexes
    for collection_id, used in state.used.items():
        if times := [field.wanted_at for field in used.values() if not field.ready_at]:
            together = {name: field for name, field in used.items() if field == UsedField(min(times))}
            return partial(_build_fields, collection_id=collection_id, fields=together)
    if not state.settled:
        return partial(_settle_fields, since=state.since)
    for index in config.indexes:
        if not (index.ready_at or index.dropped or index.is_halted):
            return partial(_build, index=index)
    return next((partial(_remove, index=index) for index in config.indexes if index.dropped), None)


def _index_job(index: Index) -> bytes:
    return b"backfill/%d" % index.id


def _decode(row: bytes | None) -> Progress:
    return msgpack.decode(row, type=Progress) if row else Progress()


async def _build(database: Database, index: Index) -> dict[int, Sequence[str]]:
    """If the index has to be given up, returns the paths of the two documents at fault under its id."""

    def visit(draft: Draft, document: Document, place: bytes) -> None:
        draft.ensured.update(dict.fromkeys(draft.indexer.composite_rows(index, document, place[1:]), place))

    async def claim(draft: Draft, documents: Sequence[Document]) -> None:
        claims = Claims(draft.layout, draft.get_rows)
        claims.rows = draft.rows
        await claims.move((index, None, document) for document in documents)

    def complete(config: Config, time: int, failure: str = "") -> Config:
        current = next(other for other in config.indexes if other.id == index.id)
        return indexes.replaced(config, structs.replace(current, ready_at=0 if failure else time, failure=failure))

    job, spec = _index_job(index), index.spec
    try:
        await _step(database, job, spec.collection_id, visit, complete, claim if spec.unique else None)
    except Duplicate as error:
        failure = f"{error} That one is {excerpt(error.paths[1])}."
        log.error("A unique index of %s cannot be built, and is not enforced: %s", database.name, failure)
        await database.configure(partial(complete, failure=failure))
        return {index.id: error.paths}
    return {}


async def _build_fields(database: Database, collection_id: str, fields: dict[str, UsedField]) -> None:
    """Of fields that were wanted at one time."""

    def visit(draft: Draft, document: Document, place: bytes) -> None:
        draft.ensured.update(dict.fromkeys(draft.indexer.field_rows(document, place[1:], fields), place))

    def complete(config: Config, time: int) -> Config:
        return field_indexes.built(config, collection_id, fields, time)

    await _step(database, b"fields/%d" % next(iter(fields.values())).wanted_at, collection_id, visit, complete)


async def _settle_fields(database: Database, since: int) -> None:
    def complete(config: Config, time: int) -> Config:
        return field_indexes.settled(config, since, time)

    await _step(database, b"every-field/%d" % since, None, _bring_into_line, complete)


def _bring_into_line(draft: Draft, document: Document, place: bytes) -> None:
    rows = dict.fromkeys(draft.indexer.rows(document, place[1:]), place)
    draft.ensured.update(rows)
    draft.dropped += [key for key in draft.indexer.rows(document, place[1:], exempt=False) if key not in rows]


async def _reindex(database: Database, collection_id: str, reindex: Reindex) -> None:
    def complete(config: Config, time: int) -> Config:
        if config.reindexes[collection_id] != reindex:  # the overrides have changed again
            return config
        finished = Reindex(reindex.started_at, (), sound_from=time, done=True)
        return structs.replace(config, reindexes={**config.reindexes, collection_id: finished})

    job = b"reindex/%d/%b" % (reindex.started_at, collection_id.encode())
    await _step(database, job, collection_id, _bring_into_line, complete)


async def _step(
    database: Database,
    job: bytes,
    collection_id: str | None,
    visit: Callable[[Draft, Document, bytes], None],
    complete: Callable[[Config, int], Config],
    claim: Callable[[Draft, Sequence[Document]], Awaitable[None]] | None = None,
) -> None:
    """Visit the next page of a collection group, or of all of them."""
    snapshot = await database.snapshot()
    layout = snapshot.layout
    group = layout.groups if collection_id is None else layout.group(collection_id)
    done = _decode(await database.reader().get(layout.hidden(job)))
    rows, more = await snapshot.scan(group + done.cursor, order.after(group), _DOCUMENTS_PER_STEP)
    paths = [path_of(row[8:]) for _, row in rows]

    async def prepare(draft: Draft) -> None:
        if draft.layout.generation != layout.generation:
            return
        visited = 0
        pacer = Pacer()
        while visited < len(paths) and draft.size < PAGE_BYTES and not _has_many_rows(draft):
            chunk = paths[visited : visited + _DOCUMENTS_PER_READ]
            documents = await draft.get_many(chunk)
            if claim:
                await claim(draft, list(filter(None, documents)))
            for document in documents:
                visited += 1
                if document:
                    visit(draft, document, locator(document.path))
                    draft.size += len(document.row)
                if pacer.due():
                    await pacer.rest()
                if _has_many_rows(draft):
                    break
        if more or visited < len(paths):
            cursor = order.after(rows[visited - 1][0][len(group) :])
            draft.rows[layout.hidden(job)] = msgpack.encode(Progress(done.documents + visited, cursor))
        else:
            draft.rows[layout.hidden(job)] = None
            draft.reconfigure = complete

    await database.transact(prepare)


def _has_many_rows(draft: Draft) -> bool:
    return len(draft.ensured) + len(draft.dropped) >= _ROWS_PER_STEP


async def _remove(database: Database, index: Index) -> None:
    snapshot = await database.snapshot()
    prefix = snapshot.layout.composite(index.id)

    async def drop(rows: list[Row], draft: Draft) -> None:
        if draft.layout.generation == snapshot.layout.generation:
            draft.dropped += [key for key, _ in rows]

    async for rows in snapshot.pages(prefix, order.after(prefix)):
        await database.transact(partial(drop, rows))

    async def release(rows: list[Row], draft: Draft) -> None:
        draft.rows.update(dict.fromkeys(key for key, _ in rows))

    claims, more = claims_of(snapshot.layout, index), index.spec.unique is not None
    while more:
        rows, more = await database.reader().scan(claims, order.after(claims), _DOCUMENTS_PER_STEP)
        await database.transact(partial(release, rows))
    await database.configure(
        lambda config, _: structs.replace(config, indexes=tuple(i for i in config.indexes if i.id != index.id))
    )
