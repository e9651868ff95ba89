"""A transaction's commit stores its answer, for a client that never heard it and sends the Commit again.

The receipt is a kept row in the commit's own batch, so it exists exactly if the commit does, on every server and after
any failure. It starts with a digest of the request, since only the same request may be given the same answer.
"""

import asyncio
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from firebrick.database.committed import Committed
from firebrick.database.database import Database
from firebrick.database.draft import Draft
from firebrick.database.layout import stamp
from firebrick.database.transactions import Ending
from firebrick.model import clock, protos

_PREFIX = b"receipt/"  # then when the transaction began, and its secret
_KEEP_SECONDS = 3600  # the Node SDK, the most patient, resends a Commit for ten minutes
_TRIM_SECONDS = 60
_DIGEST_BYTES = 16


class Receipt(NamedTuple):
    digest: bytes
    committed: Committed


def _key_of(database: Database, transaction_id: bytes) -> bytes:
    parts = database.transaction_ids.parse(transaction_id)
    return database.layout.kept(_PREFIX + stamp(parts.began) + parts.secret)


def digest_of(writes: Sequence[bytes]) -> bytes:
    digest = hashlib.blake2b(digest_size=_DIGEST_BYTES)
    for write in writes:
        opened = protos.parse(protos.Write, write)  # a copy may have its maps in another order
        digest.update(opened.SerializeToString(deterministic=True))
    return digest.digest()


def row_for(database: Database, transaction_id: bytes, writes: Sequence[bytes]) -> tuple[bytes, bytes] | None:
    """The key of a commit's receipt and how its row begins, if it has writes."""
    return (_key_of(database, transaction_id), digest_of(writes)) if writes else None


async def settle(database: Database, transaction_id: bytes) -> Receipt | None:
    """End a transaction, and tell for good whether it committed any writes."""
    key, table = _key_of(database, transaction_id), database.leader().transactions
    table.end(transaction_id)
    if table.endings.get(transaction_id) in (Ending.ABORTED, Ending.REFUSED):
        return None

    async def look(draft: Draft) -> None:  # a draft sees commits that are not yet durable, and is answered after them
        await draft.get_row(key)

    row = (await database.transact(look)).reads[key]
    return Receipt(row[:_DIGEST_BYTES], Committed.decode(row[_DIGEST_BYTES:])) if row else None


async def trim_forever(database: Database) -> None:
    start = database.layout.kept(_PREFIX)
    while True:
        await asyncio.sleep(_TRIM_SECONDS)
        end = database.layout.kept(_PREFIX + stamp(max(0, database.closed - _KEEP_SECONDS * clock.SECOND)))
        async for rows in database.reader().pages(start, end):
            await database.leader().flush([key for key, _ in rows])
        start = end
