"""Prepare: working out a commit from a request and the newest state, before it has a place in the order.

A draft reads through the overlay of commits that are sequenced but not yet durable, and remembers what it read. If any
of that has changed by the time it is sequenced, the draft is thrown away and prepared again. So a `prepare` function
must change nothing but its draft.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from firebrick.database import mutations
from firebrick.database.changeset import Changeset
from firebrick.database.indexer import Indexer
from firebrick.database.mutations import Mutation
from firebrick.database.pacing import Pacer
from firebrick.database.staged import Staged
from firebrick.database.uniqueness import Claims, Move
from firebrick.model import paths
from firebrick.model.documents import Document
from firebrick.model.errors import FirestoreError
from firebrick.model.paths import FieldPath
from firebrick.model.values import Value
from firebrick.storage.contract import Reader

_KEYS_PER_ROUND_TRIP = 512
_KEYS_PER_READ = 128  # from the embedded engine, which holds up the event loop


class Postponed(Exception):
    """Raised by a `prepare` function: the commit is to be tried again after `wait`, holding no locks meanwhile."""

    def __init__(self, wait: Callable[[], Awaitable[None]]) -> None:
        self.wait = wait


class Draft(Changeset):
    def __init__(self, database: str, indexer: Indexer, reader: Reader, overlay: dict[bytes, bytes | None]) -> None:
        super().__init__(database, indexer)
        self.looked_up: list[str] = []
        self._reader = reader
        self._overlay = overlay

    # Reading

    async def get_rows(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """Documents, hidden rows or kept rows as they are before this commit."""
        if unread := self.unread(keys, self._overlay):
            self.note_reads(unread, await self._reader.get_many(unread), self._overlay)
        return list(map(self.reads.__getitem__, keys))

    async def get_row(self, key: bytes) -> bytes | None:
        return (await self.get_rows((key,)))[0]

    async def get_many(self, paths: Sequence[str]) -> list[Document | None]:
        """Documents as they are before this commit."""
        self.looked_up += paths
        rows = await self.get_rows([self.layout.document(path) for path in paths])
        return [Document(row, path) if row else None for path, row in zip(paths, rows, strict=True)]

    async def get(self, path: str) -> Document | None:
        return self.staged[path].old if path in self.staged else (await self.get_many((path,)))[0]

    async def get_after(self, path: str) -> Document | None:
        """A document as this commit would leave it."""
        return self.staged[path].new if path in self.staged else await self.get(path)

    # Writing

    async def stage(self, paths: Iterable[str]) -> None:
        """Read documents that are about to be changed."""
        fresh = self.unstaged(paths)
        self.add_staged(fresh, await self.get_rows([staged.key for staged in fresh]))

    async def apply(self, writes: Sequence[Mutation], atomic: bool = True) -> None:
        """Apply mutations in order. Unless they are `atomic`, each is to a different document, and may fail alone."""
        self.atomic = atomic
        pacer = Pacer()
        step = _KEYS_PER_ROUND_TRIP if self._reader.remote else _KEYS_PER_READ
        for start in range(0, len(writes), step):
            chunk = writes[start : start + step]
            await self.stage([mutation.path for mutation in chunk])
            for mutation in chunk:
                self.apply_one(mutation)
                if pacer.due():
                    await pacer.rest()
        for staged in self.staged.values() if len(writes) > len(self.staged) else ():
            self.settle(staged)
            if pacer.due():
                await pacer.rest()
        if not atomic:
            await self.sift()

    async def sift(self) -> None:
        """Leave out the documents that their indexes refuse."""
        pacer, claims = Pacer(), Claims(self.layout, self.get_rows)  # only a trial: `finish` takes the claims
        for staged in self.staged.values():
            if staged.new is not staged.old:
                try:
                    if not staged.size:
                        staged.index(self.indexer, self.imported)
                    if self.indexer.uniques:
                        await claims.move(self._moves([staged]))
                except FirestoreError as error:
                    self.leave_out(staged.path, error)
                if pacer.due():
                    await pacer.rest()

    async def update(self, path: str, values: Mapping[FieldPath, Value]) -> None:
        """Set fields of a document as staged so far, creating it if need be. ABSENT removes a field."""
        mutation = mutations.of_values(self.database, path, values, self.config.enterprise)
        if path not in self.staged:
            await self.stage((path,))
        self.staged[path].derived = True
        self.mutate(mutation)

    async def delete(self, path: str) -> None:
        await self.stage((path,))
        self.mutate(Mutation(path, "delete"))

    async def finish(self) -> None:
        """Raise a failed precondition, work out the index rows, and take the claims of unique indexes."""
        if self.unmet:
            raise self.unmet
        pacer = Pacer()
        for staged in self.staged.values():
            self.count_in(staged)
            if pacer.due():
                await pacer.rest()
        if self.indexer.uniques:
            claims = Claims(self.layout, self.get_rows)
            await claims.move(self._moves(self.changed))
            self.rows.update(claims.rows)

    def _moves(self, changed: Iterable[Staged]) -> Iterable[Move]:
        for staged in changed:
            for index in self.indexer.uniques.get(paths.id_of(paths.parent_of(staged.path)), ()):
                yield index, staged.old, staged.new


Prepare: TypeAlias = Callable[[Draft], Awaitable[object]]
