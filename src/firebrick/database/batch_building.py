"""Building a batch, after reading the rows that it ends."""

import asyncio
from collections.abc import Sequence

from firebrick.database.batch import Batch, Pending
from firebrick.database.changeset import Staged
from firebrick.database.indexer import Indexer
from firebrick.database.layout import Layout
from firebrick.database.pacing import Pacer
from firebrick.model.documents import Document
from firebrick.storage.contract import HintedBatch, Reader

_KEYS_PER_READ = 2000
_VERSIONS_PER_READ = 64  # bounds memory when they are large
_BYTES_WORTH_A_ROW = 128  # of a document, to read and to index


async def build(
    waiting: Sequence[Pending], layout: Layout, reader: Reader, horizon: int = 0
) -> dict[bytes, bytes | None]:
    stored = await _stored_index_rows(waiting, reader, horizon)
    if any(pending.config for pending in waiting):
        stored[layout.config] = await reader.get(layout.config)
    batch, pacer = Batch(layout, stored), Pacer()
    for pending in waiting:
        batch.add(pending)
        if pacer.due():
            await pacer.rest()
    rows = batch.finish()
    return HintedBatch(rows, _replaced(waiting, stored)) if reader.remote else rows


def _replaced(waiting: Sequence[Pending], stored: dict[bytes, bytes | None]) -> set[bytes]:
    """The keys that may have rows already. Those of new documents, History and the Changelog have none."""
    keys = {key for key, row in stored.items() if row}
    for pending in waiting:
        for changes in pending.changesets:
            keys.update([staged.key for staged in changes.changed if staged.old], changes.rows)
    return keys


async def _stored_index_rows(waiting: Sequence[Pending], reader: Reader, horizon: int) -> dict[bytes, bytes | None]:
    """The index rows that may end. History needs to know when each began, and an index being built may lack some.

    A row that the version before did not have began with its document's present version. So did every row if History
    has no version before, or else so long ago that no reader can tell. One look there can save reading many rows.
    """
    keys: list[bytes] = []
    looks: dict[bytes, tuple[Indexer, Staged, bytes]] = {}  # by the History key that the version before would have
    begun = min([pending.commits[0].time for pending in waiting if pending.commits], default=0)
    for pending in waiting:
        for changes in pending.changesets:
            keys += changes.dropped
            keys += changes.ensured
            for staged in changes.changed:
                old = staged.old if len(staged.dropped) > 2 else None
                if old and old.commit_time < begun and _is_worth_a_look(old, len(staged.dropped), horizon):
                    looks[changes.layout.versions(staged.key) + old.row[:8]] = changes.indexer, staged, old.row[:8]
                else:
                    keys += staged.dropped
    stored: dict[bytes, bytes | None] = {}
    versions, pacer = list(looks), Pacer()
    for start in range(0, len(versions), _VERSIONS_PER_READ):
        chunk = versions[start : start + _VERSIONS_PER_READ]
        for version, row in zip(chunk, await reader.get_many(chunk), strict=True):
            indexer, staged, began = looks[version]
            stored.update(dict.fromkeys(staged.dropped, began + staged.locator))
            if row and len(row) >= len(staged.dropped) * _BYTES_WORTH_A_ROW:
                keys += staged.dropped
            elif row:
                had = set(indexer.rows(Document(row, staged.path), staged.locator[1:], staged.touched, exempt=False))
                keys += [key for key in staged.dropped if key in had]
            if pacer.due():
                await pacer.rest()
    keys.sort()
    for start in range(0, len(keys), _KEYS_PER_READ):
        if start:
            await asyncio.sleep(0)
        chunk = keys[start : start + _KEYS_PER_READ]
        stored.update(zip(chunk, await reader.get_many(chunk), strict=True))
    return stored


def _is_worth_a_look(old: Document, rows: int, horizon: int) -> bool:
    """Whether the version before is probably absent, or cheaper to read than so many index rows."""
    return len(old.row) < rows * _BYTES_WORTH_A_ROW or old.create_time == old.commit_time or old.commit_time <= horizon
