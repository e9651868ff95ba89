"""Rows that a feature stores beside the documents, such as a trigger's cursor. They have no old versions.

A feature declares a table with a prefix that no other uses, and gives each row a *name* in it. The names are in
bytewise order. Rows are written through a draft, so they are atomic with the rest of their commit.
"""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import NamedTuple

from firebrick.database.database import Database
from firebrick.database.draft import Draft
from firebrick.database.layout import Layout
from firebrick.model import order


class Table(NamedTuple):
    prefix: bytes
    survives_clear: bool  # so its rows are "kept" rows; the others are "hidden" rows

    def under(self, prefix: bytes) -> "Table":
        """The rows whose names start so, named by the rest."""
        return self._replace(prefix=self.prefix + prefix)

    # Reading what is durable

    async def get(self, database: Database, name: bytes = b"") -> bytes | None:
        return await database.reader().get(self._key(database.layout, name))

    async def get_many(self, database: Database, names: Sequence[bytes]) -> list[bytes | None]:
        base = self._key(database.layout)
        return await database.reader().get_many([base + name for name in names])

    async def page(self, database: Database, limit: int, start: bytes = b"") -> tuple[dict[bytes, bytes], bool]:
        """The first rows from the name `start` on, and whether more may follow."""
        base = self._key(database.layout)
        rows, more = await database.reader().scan(base + start, order.after(base), limit)
        return {key.removeprefix(base): row for key, row in rows}, more

    async def pages(self, database: Database) -> AsyncIterator[dict[bytes, bytes]]:
        base = self._key(database.layout)
        async for rows in database.reader().pages(base, order.after(base)):
            yield {key.removeprefix(base): row for key, row in rows}

    async def every(self, database: Database) -> dict[bytes, bytes]:
        return {name: row async for rows in self.pages(database) for name, row in rows.items()}

    # In a commit

    async def read(self, draft: Draft, names: Sequence[bytes], also: Sequence[str] = ()) -> list[bytes | None]:
        """Rows as the draft has left them so far. The documents in `also` come into it by the same round trip."""
        keys = [self._key(draft.layout, name) for name in names]
        rows = await draft.get_rows([*keys, *map(draft.layout.document, also)])
        return [draft.rows.get(key, row) for key, row in zip(keys, rows, strict=False)]

    def write(self, draft: Draft, rows: Mapping[bytes, bytes | None]) -> None:
        """None removes a row."""
        base = self._key(draft.layout)
        draft.rows.update({base + name: row for name, row in rows.items()})

    async def commit(self, database: Database, rows: Mapping[bytes, bytes | None]) -> None:
        """Write rows in a commit of their own."""

        async def prepare(draft: Draft) -> None:
            self.write(draft, rows)

        await database.transact(prepare)

    def _key(self, layout: Layout, name: bytes = b"") -> bytes:
        return (layout.kept if self.survives_clear else layout.hidden)(self.prefix + name)
