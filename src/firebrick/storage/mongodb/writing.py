"""The statements that write a batch, inside its transaction.

An upsert costs MongoDB twice what an insert does, and far more among rows that were just removed. Most rows are new, so
a batch inserts them if they are enough to pay for another command. A `HintedBatch` says which they are, and any other
large batch first asks. Deleting them all and inserting them again would be as quick, but a scan that runs meanwhile can
miss a row that has moved.
"""

from collections.abc import Awaitable
from typing import Any

from pymongo import ReplaceOne
from pymongo.errors import BulkWriteError, OperationFailure, PyMongoError

from firebrick.storage.contract import Batch, Conflict, HintedBatch, Swap
from firebrick.storage.mongodb.rows import in_chunks, row_id, to_document

_ROWS_PER_STEP = 8192  # the driver encodes them without a pause
_UPSERTS_PER_COMMAND = 50  # inserting so many instead saves what a further command costs
_UPSERTS_WITHOUT_ASKING = 200
_DUPLICATE_KEY = 11000


class WrongHint(Exception):
    """A row that was to be new exists, which has aborted the transaction."""


def code_of(error: PyMongoError) -> int | None:
    if isinstance(error, BulkWriteError) and error.details["writeErrors"]:
        return int(error.details["writeErrors"][0]["code"])
    return error.code if isinstance(error, OperationFailure) else None


def replacement(swap: Swap, upsert: bool = False) -> Any:
    """The statement for a swap of a row that exists. It matches nothing if the row has changed."""
    return ReplaceOne({"_id": row_id(swap.key), "v": swap.expected}, to_document(swap.key, swap.value), upsert=upsert)


async def write(rows: Any, session: Any, batch: Batch, swap: Swap) -> None:
    """A swap that finds another value is a duplicate key, so the engine itself aborts the transaction.

    If that were left to us, a process that died just then would keep its other rows locked, where nobody looks for it.
    """
    changed = Conflict("the row has changed")
    swapping = []
    if swap.expected is None:
        await _unless_duplicate(rows.insert_one(to_document(swap.key, swap.value), session=session), changed)
    else:  # this travels with the first step
        swapping.append(replacement(swap, upsert=True))
    keys = sorted(batch.keys() - {swap.key})
    for first in range(0, len(keys) or 1, _ROWS_PER_STEP):
        step = keys[first : first + _ROWS_PER_STEP]
        puts = {key: to_document(key, value) for key in step if (value := batch[key]) is not None}
        new = [puts.pop(key) for key in await _worth_inserting(rows, session, batch, list(puts))]
        upserts = [ReplaceOne({"_id": document["_id"]}, document, upsert=True) for document in puts.values()]
        if statements := [*swapping, *upserts]:
            result = await _unless_duplicate(rows.bulk_write(statements, ordered=False, session=session), changed)
            if swapping and 0 in result.upserted_ids:
                raise changed
        for ids in in_chunks([row_id(key) for key in step if batch[key] is None]):
            await rows.delete_many({"_id": {"$in": ids}}, session=session)
        if new:
            await _unless_duplicate(rows.insert_many(new, ordered=False, session=session), WrongHint())
        swapping = []


async def _unless_duplicate(command: Awaitable[Any], failure: Exception) -> Any:
    try:
        return await command
    except PyMongoError as error:
        if code_of(error) == _DUPLICATE_KEY:
            raise failure from None
        raise


async def _worth_inserting(rows: Any, session: Any, batch: Batch, keys: list[bytes]) -> list[bytes]:
    new = []
    if isinstance(batch, HintedBatch):
        new = [key for key in keys if key not in batch.replaces]
    elif len(keys) > _UPSERTS_WITHOUT_ASKING:
        stored = await _stored(rows, session, list(map(row_id, keys)))
        new = [key for key in keys if row_id(key) not in stored]
    return new if len(new) > _UPSERTS_PER_COMMAND else []


async def _stored(rows: Any, session: Any, ids: list[str]) -> set[str]:
    cursors = (
        rows.find({"_id": {"$in": chunk}}, {"_id": 1}, batch_size=len(chunk) + 1, session=session)
        for chunk in in_chunks(ids)
    )
    return {document["_id"] for cursor in cursors for document in await cursor.to_list()}
