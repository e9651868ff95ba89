"""Asking which documents of a snapshot a cascade had yet to delete. Derived fields give the answer."""

from msgspec import msgpack

from firebrick.database.database import Database
from firebrick.model.documents import Document

CALL = "cascade-leftovers"  # in `Duties.calls`; it takes a time and paths, and returns some of the paths
FINISH_CALL = "finish-cascades"


async def wait_until_gone(database: Database) -> None:
    """Until the deletes so far have cascaded."""
    if FINISH_CALL in database.duties.calls:
        await database.call(FINISH_CALL, b"")


async def without_leftovers(database: Database, time: int, documents: list[Document]) -> list[Document]:
    if CALL not in database.duties.calls:
        return documents
    answer = await database.call(CALL, msgpack.encode((time, [document.path for document in documents])))
    leftovers = msgpack.decode(answer, type=set[str])
    return [document for document in documents if document.path not in leftovers]
