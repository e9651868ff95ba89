"""Checking that a database's documents and indexes agree."""

from collections.abc import AsyncIterator

from google.protobuf.message import DecodeError

from firebrick.database.indexer import Indexer
from firebrick.database.layout import locator, path_of
from firebrick.database.snapshot import Snapshot
from firebrick.model import order, paths
from firebrick.model.documents import Document


class Audit:
    def __init__(self, snapshot: Snapshot) -> None:
        self.documents = 0
        self.index_rows = 0
        self._snapshot = snapshot
        self._indexer = Indexer(snapshot.config, snapshot.layout)
        config, layout = snapshot.config, snapshot.layout
        # Rows of these may be missing or left over, since a job is still on its way through them.
        self._unsettled = tuple(layout.composite(i.id) for i in config.indexes if i.dropped or not i.ready_at)
        self._reindexing = {collection_id for collection_id, reindex in config.reindexes.items() if not reindex.done}

    async def problems(self) -> AsyncIterator[str]:
        """Every row that a document should have must be there, and there must be no others."""
        snapshot, layout = self._snapshot, self._snapshot.layout
        accounted_for = 0
        async for rows in snapshot.pages(layout.documents, order.after(layout.documents), 100):
            for key, row in rows:
                self.documents += 1
                place = key[len(layout.documents) :]
                try:
                    keys = self._rows_of(Document(row), place)
                except (DecodeError, IndexError):
                    yield f"{path_of(place)!r}: the stored document is damaged"
                    continue
                present = sum(found is not None and found[8:] == place for found in await snapshot.rows(keys))
                accounted_for += present
                if present < len(keys):
                    yield f"{path_of(place)!r}: {len(keys) - present} of its index rows are missing"
        async for rows in snapshot.pages(layout.indexes, order.after(layout.indexes)):
            self.index_rows += sum(self._is_settled(key, row[8:]) for key, row in rows)
        if self.index_rows > accounted_for:
            async for problem in self._strays():
                yield problem

    async def _strays(self) -> AsyncIterator[str]:
        snapshot, layout = self._snapshot, self._snapshot.layout
        async for rows in snapshot.pages(layout.indexes, order.after(layout.indexes)):
            for key, row in rows:
                if self._is_settled(key, place := row[8:]):
                    document = await snapshot.get(path_of(place))
                    try:
                        if document is None or key not in self._rows_of(document, place):
                            yield f"{path_of(place)!r}: an index row has no such document, or no such value in it"
                    except (DecodeError, IndexError):
                        continue  # reported already

    def _rows_of(self, document: Document, place: bytes) -> list[bytes]:
        if (
            document.name != paths.document_name(self._snapshot.database, path_of(place))
            or locator(document.path) != place
        ):
            raise IndexError("the document is stored under another's name")
        return [key for key in self._indexer.rows(document, place[1:]) if self._is_settled(key, place)]

    def _is_settled(self, key: bytes, place: bytes) -> bool:
        if self._reindexing and key.startswith(self._snapshot.layout.single_fields):
            return paths.id_of(paths.parent_of(path_of(place))) not in self._reindexing
        return not key.startswith(self._unsettled)
