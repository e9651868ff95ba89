"""Building a batch, after reading the rows that it ends."""

import asyncio
from collections.abc import Sequence

from firebrick.database.batch import Batch, Pending
from firebrick.database.endings import Endings
from firebrick.database.layout import Layout
from firebrick.database.pacing import Pacer
from firebrick.storage.contract import HintedBatch, Reader

_KEYS_PER_READ = 2000
_VERSIONS_PER_READ = 64  # bounds memory when they are large


async def build(
    waiting: Sequence[Pending], layout: Layout, reader: Reader, horizon: int = 0, ticketed_until: int = 0
) -> dict[bytes, bytes | None]:
    endings = Endings(waiting, horizon, ticketed_until)
    if endings.looks or endings.unread:
        await _read(endings, reader)
    stored = endings.stored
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


async def _read(endings: Endings, reader: Reader) -> None:
    pacer = Pacer()
    for start in range(0, len(endings.looks), _VERSIONS_PER_READ):
        looks = endings.looks[start : start + _VERSIONS_PER_READ]
        for look, row in zip(looks, await reader.get_many([look.key for look in looks]), strict=True):
            endings.settle(look, row)
            if pacer.due():
                await pacer.rest()
    keys, stored = sorted(endings.unread), endings.stored
    for start in range(0, len(keys), _KEYS_PER_READ):
        if start:
            await asyncio.sleep(0)
        chunk = keys[start : start + _KEYS_PER_READ]
        stored.update(zip(chunk, await reader.get_many(chunk), strict=True))
