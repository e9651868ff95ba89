"""Sending a write to the server that sequences its database, so that it is applied exactly once.

A write is tried until its outcome is known. Every attempt carries the same id, which the Changelog records beside the
answer, and each after the first begins by looking for that id. By then no earlier attempt can still commit:

- one sent to an earlier sequencer is bound to the `Leader` of that epoch, which has been fenced;
- one sent to this sequencer was cancelled when its connection was replaced, and the look-up waits for any batch that
  it had already joined.
"""

import asyncio
import math
import os
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic
from typing import TypeAlias

from msgspec import Struct, msgpack

from firebrick.cluster.cluster import Cluster
from firebrick.cluster.roles import PATIENCE_SECONDS, Seat
from firebrick.commits.request import Outcome, Parsed, Writes
from firebrick.database import Database
from firebrick.database.changeset import Changeset
from firebrick.database.committed import Committed
from firebrick.database.leader import Leader
from firebrick.database.tickets import Closed
from firebrick.database.writer import DOUBT_SECONDS, UNDECIDED
from firebrick.model.caller import Caller
from firebrick.model.errors import FailedPrecondition, FirestoreError, Unavailable, Unknown
from firebrick.sharing import waiting

_CALL = "commit"
_ID_BYTES = 12

CommitHere: TypeAlias = Callable[[Leader, Caller, Database, Writes], Awaitable[Committed]]


class _Attempt(Struct, array_like=True):
    database: str
    epoch: int
    retried_after: int | None  # a closed time from before the first attempt
    caller: bytes
    writes: list[bytes]
    options: tuple[bytes, bool, bool, bytes]  # the other fields of `Writes`


_decode = msgpack.Decoder(_Attempt).decode
_decode_answer = msgpack.Decoder(tuple[Committed, Closed]).decode


class Forwarder:
    def __init__(self, cluster: Cluster, commit_here: CommitHere) -> None:
        self._cluster = cluster
        self._commit_here = commit_here
        cluster.peers.handle(_CALL, self._serve)

    @staticmethod
    def new_ids(count: int) -> list[bytes]:
        ids = os.urandom(_ID_BYTES * count)
        return [ids[start : start + _ID_BYTES] for start in range(0, len(ids), _ID_BYTES)]

    def leader_here(self, database: Database) -> Leader:
        role = self._cluster.role_of(database.name)
        return role.leader_of(role.seat.epoch if role.seat else 0)

    async def commit(self, caller: Caller, database: Database, request: Writes) -> Committed:
        (request.id,) = self.new_ids(1)
        return await self._settle(caller, database, request, database.closed, None)

    async def pursue(
        self,
        database: Database,
        requests: Sequence[Parsed],
        sequenced: Sequence[Changeset | None],
        closed: int,
        failure: FirestoreError,
    ) -> list[Outcome]:
        """Go on with the commits of a group whose batch has failed. They began after the closed time."""

        async def outcome(request: Parsed, changes: Changeset | None) -> Outcome:
            if changes is None or request.is_cancelled:
                return None
            request.task = asyncio.current_task()
            try:
                writes = Writes(request.messages, id=changes.request_id)
                return await self._settle(request.caller, database, writes, closed, failure)
            except FirestoreError as error:
                return error
            except asyncio.CancelledError:
                if request.is_cancelled:  # the others go on
                    return None
                raise

        return await asyncio.gather(*map(outcome, requests, sequenced))

    async def _settle(
        self, caller: Caller, database: Database, request: Writes, closed: int, earlier: FirestoreError | None
    ) -> Committed:
        """`earlier` is how an attempt has failed already, if one has."""
        role, tried = self._cluster.role_of(database.name), earlier is not None
        doubt = str(earlier) if isinstance(earlier, Unknown) else ""  # why an attempt's outcome is not known

        async def attempt(seat: Seat) -> Committed:
            nonlocal tried, doubt
            after, tried = closed if tried else None, True
            try:
                if seat.peer is None:
                    return await self._run(role.leader_of(seat.epoch), caller, database, request, after)
                options = request.transaction, request.atomic, request.returns_document, request.id
                sent = _Attempt(database.name, seat.epoch, after, caller.encode(), list(request.messages), options)
                sent_at = monotonic()
                committed, now_closed = _decode_answer(await seat.peer.call(_CALL, msgpack.encode(sent)))
                database.writer.learn(now_closed, sent_at)
                return committed
            except Unknown as error:
                doubt = doubt or str(error)
                raise Unavailable(str(error)) from None

        try:
            return await role.at_sequencer(attempt)
        except Unavailable:
            if not doubt:
                raise
        try:
            async with asyncio.timeout(DOUBT_SECONDS - PATIENCE_SECONDS):  # one attempt can take longer than that
                return await role.at_sequencer(attempt, math.inf)
        except TimeoutError:
            raise Unknown(f"{UNDECIDED}{doubt.removeprefix(UNDECIDED)}") from None

    async def _serve(self, message: bytes) -> bytes:
        sent = _decode(message)
        role = self._cluster.role_of(sent.database)
        leader, caller = role.leader_of(sent.epoch), Caller.decode(sent.caller)
        with waiting.working_for(role.database.options.ledger.account_of(caller)):
            await waiting.turn()
            request = Writes(sent.writes, *sent.options)
            committed = await self._run(leader, caller, role.database, request, sent.retried_after)
        leader.office.demand.count(len(sent.writes))
        return msgpack.encode((committed, leader.office.closed))

    async def _run(
        self, leader: Leader, caller: Caller, database: Database, request: Writes, retried_after: int | None
    ) -> Committed:
        try:
            if retried_after is not None:
                await leader.flush()
                if committed := await _earlier_answer(database, request, retried_after):
                    return committed
        except FailedPrecondition as error:  # the database has been cleared or trimmed since
            raise Unknown(str(error)) from None
        return await self._commit_here(leader, caller, database, request)


async def _earlier_answer(database: Database, request: Writes, after: int) -> Committed | None:
    """Of a write whose attempts all began after the closed time `after`, and have all been closed or given up."""
    until = database.closed
    while after < until:
        commits, after = await database.changes(after, until, lambda path: False)
        for commit in commits:
            if commit.request_id == request.id and commit.response:
                committed = Committed.decode(commit.response)
                if request.returns_document:
                    (write,) = await request.parse(database)
                    document = await database.at(commit.time).get(write.path)
                    committed.document = document.row if document else b""
                return committed
    return None
