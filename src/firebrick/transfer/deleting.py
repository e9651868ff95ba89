"""Deleting many documents as a client would: listeners hear of it, triggers fire and derived fields follow."""

from collections.abc import Callable, Sequence

from firebrick.database import Database
from firebrick.database.draft import Draft
from firebrick.database.layout import path_of
from firebrick.model.documents import Document
from firebrick.storage.contract import Row
from firebrick.transfer import loading

PAGE_DOCUMENTS = 100  # they are all read at once, and each may be a megabyte


async def delete_if(database: Database, index_rows: Sequence[Row], doomed: Callable[[Document], bool]) -> int:
    """Delete those of the documents that are still `doomed` when the commit is made, and count them."""

    async def prepare(draft: Draft, paths: Sequence[str]) -> None:
        if draft.config.state != "ready":
            return
        for document in await draft.get_many(paths):
            if document and doomed(document):
                await draft.delete(document.path)
        for amend in database.hooks.amenders:
            await amend(database, draft)

    return await loading.commit_all(database.transact, prepare, [path_of(row[8:]) for _, row in index_rows])
