"""The one object that commits writes, whoever asks for them and wherever their sequencer is."""

import enum
import functools
from collections.abc import Collection, Iterator, Sequence
from time import perf_counter
from typing import TYPE_CHECKING

from firebrick.automation.supervisor import Supervisor
from firebrick.commits import transactions
from firebrick.commits.request import Outcome, Parsed, Writes
from firebrick.database import Database, receipts
from firebrick.database.changeset import Changeset
from firebrick.database.committed import Committed
from firebrick.database.draft import Draft, Prepare
from firebrick.database.leader import Leader
from firebrick.database.transactions import Transaction
from firebrick.insight.recorder import Recorder
from firebrick.model import authors
from firebrick.model.caller import OWNER, Caller
from firebrick.model.errors import FirestoreError
from firebrick.model.paths import FieldPath
from firebrick.rules.guard import RulesGuard
from firebrick.storage.contract import Room

if TYPE_CHECKING:
    from firebrick.cluster.cluster import Cluster


class Origin(enum.Enum):
    CLIENT = enum.auto()  # any RPC that writes, a pipeline included
    DELETION = enum.auto()  # a TTL policy, a bulk delete or a recursive one
    IMPORT = enum.auto()  # or a restore


class _Way(enum.Enum):
    """How a commit is being prepared."""

    HERE = enum.auto()  # on a draft of the sequencer's
    ELSEWHERE = enum.auto()  # on any other draft: for a ticket, or as a rehearsal
    IN_GROUP = enum.auto()  # in a pass that can neither read nor wait


_CLIENT, _IN_GROUP = Origin.CLIENT, _Way.IN_GROUP  # looking a member up in its enum is slow


class Committer:
    def __init__(
        self, guard: RulesGuard, recorder: Recorder, derived: Supervisor | None = None, cluster: "Cluster | None" = None
    ) -> None:
        """`derived` is given only if there are derived fields."""
        self.guard = guard
        self.recorder = recorder
        self.notes_authors = False  # whether commits record who made them
        self._derived = derived
        self._forwarder = None
        if cluster:
            from firebrick.commits.forwarding import Forwarder  # it needs a package that only clusters install

            self._forwarder = Forwarder(cluster, self._commit_here)

    async def commit(self, caller: Caller, database: Database, request: Writes) -> Committed:
        """A client's writes, from any server."""
        if self._forwarder is None:
            return await self._commit_here(database.leader(), caller, database, request)
        is_ticketed = not (database.is_leading or request.transaction)
        if is_ticketed and (committed := await self._commit_by_ticket(caller, database, request)):
            return committed
        return await self._forwarder.commit(caller, database, request)

    async def commit_group(self, database: Database, requests: Sequence[Parsed]) -> Sequence[Outcome]:
        """Commit, in one pass, those of several clients' commits for which no step has to read or wait."""
        began, closed, forwarder = perf_counter(), database.closed, self._forwarder
        ids = forwarder.new_ids(len(requests)) if forwarder and database.is_leading else None

        def allows(position: int, changes: Changeset) -> bool:
            request = requests[position]
            if request.is_cancelled or not (request.caller.admin or request.takes_turn()):
                return False
            if ids:
                changes.request_id = ids[position]
            return next(self._steps(database, _CLIENT, request.caller, _IN_GROUP, None, changes), None) is None

        commits = [each.writes for each in requests]
        if not database.is_leading:
            outcomes = await database.writer.commit_group(commits, allows)
            committed = [each for each in outcomes if isinstance(each, Changeset)]
            self.recorder.commits(database, committed, perf_counter() - began)
            return outcomes
        try:
            leader = forwarder.leader_here(database) if forwarder else database.leader()
            sequenced, durable = await leader.sequencer.sequence_group(commits, allows)
        except FirestoreError:
            return [None] * len(requests)
        try:
            await durable
        except FirestoreError as error:
            if forwarder:
                return await forwarder.pursue(database, requests, sequenced, closed, error)
            return [error if changes else None for changes in sequenced]
        self.recorder.commits(database, list(filter(None, sequenced)), perf_counter() - began)
        return sequenced

    async def transact(self, database: Database, origin: Origin, stage: Prepare) -> Draft:
        """Writes that `stage` puts in a draft, on the server that sequences the database."""
        return await database.transact(functools.partial(self.prepare, database, origin, OWNER, stage))

    async def rehearse(self, database: Database, origin: Origin, stage: Prepare) -> Draft:
        """What `transact` would commit."""
        return await database.rehearse(functools.partial(self.prepare, database, origin, OWNER, stage, is_here=False))

    async def prepare(
        self, database: Database, origin: Origin, caller: Caller, stage: Prepare, draft: Draft, is_here: bool = True
    ) -> None:
        """`is_here` says that the draft is the sequencer's."""
        draft.is_clients, draft.imported = origin is Origin.CLIENT, origin is Origin.IMPORT
        for step in self._steps(database, origin, caller, _Way.HERE if is_here else _Way.ELSEWHERE, stage, draft):
            await step(draft)

    def _steps(
        self, database: Database, origin: Origin, caller: Caller, way: _Way, stage: Prepare | None, changes: Changeset
    ) -> Iterator[Prepare]:
        """Every policy that a write is subject to, in order. What may have to read or wait is yielded, to be awaited.

        A commit in a group is staged already, and leaves the group at the first such step.
        """
        if origin is _CLIENT:  # a Write stream, or a slow commit, may have opened it before a restore began
            changes.config.check_ready(database.name)
        if self.notes_authors:
            changes.author = authors.of(caller) if origin is _CLIENT else authors.SYSTEM
        if stage:
            yield stage
        if (derived := self._derived) and (way is not _IN_GROUP or derived.concerns(database, changes)):
            if origin is not Origin.DELETION and way is _Way.HERE:  # the sequencer checks a ticket for this
                yield functools.partial(derived.postpone_for_cascades, database)
            if origin is not Origin.IMPORT:
                yield functools.partial(derived.fill_in, database)
        if not caller.admin:
            if not (way is _IN_GROUP and self.guard.grants_commit(caller, database, changes)):
                yield functools.partial(self.guard.check_commit, caller, database)
            if database.store.room is not Room.AMPLE and any(write.kind == "update" for write in changes.writes):
                database.store.check_reserve()

    def derived_fields(self, database: Database, path: str) -> Collection[FieldPath]:
        """The fields of the document at a path that the server writes by itself."""
        return self._derived.fields_of(database, path) if self._derived else ()

    async def _commit_by_ticket(self, caller: Caller, database: Database, request: Writes) -> Committed | None:
        """None says that nothing was done, and that the sequencer is to do it all."""
        try:
            writes = await request.parse(database)
        except FirestoreError:  # under a Config that may be out of date
            return None
        if self._derived and any(self._derived.needs_sequencer(database, write.path) for write in writes):
            return None

        async def stage(draft: Draft) -> None:
            await draft.apply(writes, request.atomic)

        prepare = functools.partial(self.prepare, database, Origin.CLIENT, caller, stage, is_here=False)
        began = perf_counter()
        try:
            draft = await database.writer.transact(writes, prepare)
        except FirestoreError as error:
            self.recorder.refused(database, writes, error)
            raise
        return self._answer(database, request, draft, None, began) if draft else None

    async def _commit_here(self, leader: Leader, caller: Caller, database: Database, request: Writes) -> Committed:
        if not request.transaction:
            return await self._write(leader, caller, database, request, None)
        return await transactions.commit(
            leader, database, request, functools.partial(self._write, leader, caller, database, request)
        )

    async def _write(
        self, leader: Leader, caller: Caller, database: Database, request: Writes, transaction: Transaction | None
    ) -> Committed:
        receipt = receipts.row_for(database, transaction.id, request.messages) if transaction else None
        writes = await request.parse(database)

        async def stage(draft: Draft) -> None:
            draft.request_id, draft.receipt = request.id, receipt
            await draft.apply(writes, request.atomic)

        prepare, began = functools.partial(self.prepare, database, Origin.CLIENT, caller, stage), perf_counter()
        try:
            draft = await leader.transact(prepare, transaction)
        except FirestoreError as error:
            self.recorder.refused(database, writes, error)
            raise
        if self._derived:
            await self._derived.finish_removals(database, draft)
        return self._answer(database, request, draft, transaction, began)

    def _answer(
        self,
        database: Database,
        request: Writes,
        draft: Draft,
        transaction: Transaction | None,
        began: float,
    ) -> Committed:
        self.recorder.commit(database, draft, transaction, perf_counter() - began)
        committed = draft.answer()
        if request.returns_document and (document := draft.staged[draft.writes[0].path].new):
            committed.document = document.row
        return committed
