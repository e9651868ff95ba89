"""Writing to documents, without getting in the way of clients' transactions.

A commit that waits for one lock holds its other documents meanwhile. So a step sets aside any write whose document a
transaction has locked. That write queues for the lock in a commit of its own, and stays among the stored tasks until
a later step finds it done.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from firebrick.automation.derived.agenda import Refresh, Removal, Write
from firebrick.automation.derived.declarations import Declaration
from firebrick.automation.derived.derivation import Derivation
from firebrick.database.database import Database
from firebrick.database.draft import Draft
from firebrick.database.pacing import Pacer
from firebrick.database.rewrites import is_rewritten
from firebrick.model import authors
from firebrick.model.errors import FirestoreError
from firebrick.model.limits import MIB

_COMMIT_BYTES = MIB  # of documents; clients' writes wait behind the commit
_WRITES_PER_READ = 100
_FAILED_SECONDS = 1  # a commit that is refused does not wait for the lock, so this takes its place


class Outcome(NamedTuple):
    unreached: Sequence[Write]  # the commit had no room for these
    locked: list[Write]
    refreshed: dict[str, str | None]  # by path, with the reason if the document is not up to date even so


class Writer:
    def __init__(self, database: Database, declarations: Mapping[str, Declaration]) -> None:
        self.queueing: dict[Write, asyncio.Task[None]] = {}
        self._database = database
        self._declarations = declarations

    async def stage(self, draft: Draft, derivation: Derivation, writes: Sequence[Write], most: int) -> Outcome:
        """Do writes from the start of the list until the commit is large enough.

        Unless the draft is atomic, a document that cannot take its values is noted, and the others are written.
        """
        reached = size = 0
        locked: list[Write] = []
        refreshed: dict[str, str | None] = {}
        pacer = Pacer()
        while reached < min(len(writes), most) and size < _COMMIT_BYTES:
            chunk = writes[reached : min(reached + _WRITES_PER_READ, most)]
            await draft.stage([write.path for write in chunk])
            free: list[Write] = []
            current: list[Write] = []  # locked, but with nothing to write
            for write in chunk:
                if not self._database.leader().is_locked(draft.staged[write.path]):
                    free.append(write)
                else:
                    (locked if await self._is_needed(draft, derivation, write) else current).append(write)
            await self._do(draft, derivation, free)
            for path in (write.path for write in free + current if isinstance(write, Refresh)):
                if failure := draft.failures.get(path):
                    await derivation.refresh_in_part(draft, path)
                document = draft.staged[path].new
                refreshed[path] = str(failure) if failure else derivation.overflow_of(document) if document else None
            staged = [draft.staged[write.path] for write in chunk]
            size += sum(max(len(each.body), len(each.old.row)) for each in staged if each.old)
            reached += len(chunk)
            if pacer.due():
                await pacer.rest()
        return Outcome(writes[reached:], locked, refreshed)

    def queue_for_locks(
        self, derivation: Derivation, writes: Iterable[Write], ended: Callable[[Write, bool], None]
    ) -> None:
        """`ended` is told whether the write was done."""

        async def queue(write: Write) -> None:
            try:
                await self._database.transact(lambda draft: self._do(draft, derivation, [write]))
                is_done = True
            except FirestoreError:  # the step that takes the write up again will see
                await asyncio.sleep(_FAILED_SECONDS)
                is_done = False
            del self.queueing[write]
            ended(write, is_done)

        for write in writes:
            if write not in self.queueing:
                self.queueing[write] = asyncio.create_task(queue(write))

    def close(self) -> None:
        while self.queueing:
            self.queueing.popitem()[1].cancel()

    async def _do(self, draft: Draft, derivation: Derivation, writes: Sequence[Write]) -> None:
        draft.author = authors.SYSTEM
        for write in writes:
            if isinstance(write, Removal) and await self._is_needed(draft, derivation, write):
                await draft.delete(write.path)
        await derivation.refresh(draft, [write.path for write in writes if isinstance(write, Refresh)])

    async def _is_needed(self, draft: Draft, derivation: Derivation, write: Write) -> bool:
        document = await draft.get_after(write.path)
        if document is None:
            return False
        if isinstance(write, Refresh):
            return bool(await derivation.find_stale(draft, [document]))
        cascade = self._declarations.get(write.declaration_id)
        if not (cascade and document.create_time <= write.time and cascade.pointer.follow(document) == write.owner):
            return False
        # Writers wait for a cascade, unless their server had no declarations. Then they may have made it all again.
        derived = derivation.fields_of(write.path)
        return not (await is_rewritten(self._database, document, write.time, derived) and await draft.get(write.owner))
