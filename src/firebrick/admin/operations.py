"""Long-running operations: tasks that are recorded in their database and run by the server that sequences it.

The record is written through the commit path, so a server that has lost the database can no longer touch it, and its
successor takes up whatever had not ended.
"""

import asyncio
import contextlib
import logging
import secrets
from functools import partial
from pathlib import Path
from typing import TypeAlias

from msgspec import Struct, msgpack, structs

from firebrick.admin.backups import Backups
from firebrick.admin.tasks import Bulk, DeleteDatabase, Job, Rewind, Task
from firebrick.commits import Committer
from firebrick.database import Database, Databases
from firebrick.database.config import Config
from firebrick.database.draft import Draft
from firebrick.database.jobs import cancel_all
from firebrick.database.tables import Table
from firebrick.model import audit, clock
from firebrick.model.errors import (
    Code,
    FailedPrecondition,
    FirestoreError,
    NotFound,
    ResourceExhausted,
    Unavailable,
    Unknown,
    excerpt,
)
from firebrick.transfer import files

logger = logging.getLogger(__name__)

CALL = "operations"  # the name of `Operations.handle` in `Duties.calls`

_OPERATIONS = Table(b"operation/", survives_clear=True)  # by id
_KEPT = 7 * 86_400 * clock.SECOND  # how long an operation that has ended can still be looked up
_BULK_MAX = 10  # running at once in a database; each may hold several pages, or worker processes
_PATIENCE_SECONDS = 0.5  # a task this short is answered as done, which spares clients a round of polling
_SAVE_SECONDS = 1
_RETRY_SECONDS = 2


class Operation(Struct, frozen=True):
    id: str  # sorts by start
    task: Task
    started: int
    ended: int = 0
    done: int = 0  # documents
    total: int = 0
    code: int = Code.OK
    message: str = ""


class _Start(Struct, tag=True):
    task: Task


class _Cancel(Struct, tag=True):
    id: str


class _Forget(Struct, tag=True):
    id: str


_Request: TypeAlias = _Start | _Cancel | _Forget


def name_of(database: str, operation_id: str) -> str:
    return f"{database}/operations/{operation_id}"


async def start(database: Database, task: Task) -> Operation:
    return await _ask(database, _Start(task))


async def cancel(database: Database, operation_id: str) -> None:
    await _ask(database, _Cancel(operation_id))


async def forget(database: Database, operation_id: str) -> None:
    await _ask(database, _Forget(operation_id))


async def _ask(database: Database, request: _Request) -> Operation:
    operation = _decode(await database.call(CALL, msgpack.encode(request)))
    await database.strong_time()  # so that this server's Config shows the outcome
    return operation


async def get(database: Database, operation_id: str) -> Operation:
    if row := await _OPERATIONS.get(database, operation_id.encode()):
        return _decode(row)
    raise NotFound(f"The operation {excerpt(name_of(database.name, operation_id))} does not exist.")


async def every(database: Database) -> list[Operation]:
    return [_decode(row) for row in (await _OPERATIONS.every(database)).values()]


def _row(operation: Operation) -> dict[bytes, bytes]:
    return {operation.id.encode(): msgpack.encode(operation)}


def _decode(row: bytes) -> Operation:
    return msgpack.decode(row, type=Operation)


class Operations:
    """The sequencing server's side."""

    def __init__(self, databases: Databases, committer: Committer, folder: Path, backups: Backups) -> None:
        self._job = partial(Job, databases, committer=committer, folder=folder, backups=backups)
        self._running: dict[str, dict[str, asyncio.Task[None]]] = {}  # by database, then by id

    async def resume_forever(self, database: Database) -> None:
        """A job: it takes up unfinished operations, and suspends them when this server stops sequencing."""
        try:
            for operation in await every(database):
                if not operation.ended:
                    self._spawn(database, operation)
            await asyncio.Event().wait()
        finally:
            await cancel_all(self._running.pop(database.name, {}).values())

    async def handle(self, database: Database, payload: bytes) -> bytes:
        request: _Request = msgpack.Decoder(_Request).decode(payload)
        if isinstance(request, _Start):
            return msgpack.encode(await asyncio.shield(self._start(database, request.task)))
        operation = await get(database, request.id)
        if isinstance(request, _Cancel):
            await asyncio.shield(self._cancel(database, operation.id))
        elif not operation.ended:
            raise FailedPrecondition("This operation is still running. Cancel it, or wait until it ends.")
        else:
            await _OPERATIONS.commit(database, {operation.id.encode(): None})
        return msgpack.encode(operation)

    async def _start(self, database: Database, task: Task) -> Operation:
        now = clock.now()
        operation = Operation(f"{now:014x}{secrets.token_hex(4)}", task, now)
        earlier = await every(database)
        unfinished = [other for other in earlier if not other.ended]
        if isinstance(task, Bulk) and sum(isinstance(other.task, Bulk) for other in unfinished) >= _BULK_MAX:
            raise ResourceExhausted(f"A database may run {_BULK_MAX} imports, exports and bulk deletes at once.")
        if isinstance(task, Rewind) and any(isinstance(other.task, Rewind) for other in unfinished):
            raise FailedPrecondition("This database is being rewound already. Wait until that ends.")

        def change(config: Config, time: int) -> Config:
            return task.configure(config, time, name_of(database.name, operation.id))

        async def prepare(draft: Draft) -> None:
            task.check(database.name, draft.config)
            if change(draft.config, draft.request_time) != draft.config:
                draft.reconfigure = change
            _OPERATIONS.write(draft, {old.id.encode(): None for old in earlier if 0 < old.ended < now - _KEPT})
            if task.recorded:
                _OPERATIONS.write(draft, _row(operation))

        await database.transact(prepare)
        if not task.recorded:
            return operation
        for other in unfinished if isinstance(task, DeleteDatabase) else ():
            await self._cancel(database, other.id)
        await asyncio.wait([self._spawn(database, operation)], timeout=_PATIENCE_SECONDS)
        return await get(database, operation.id)

    async def _cancel(self, database: Database, operation_id: str) -> None:
        if running := self._running.get(database.name, {}).get(operation_id):
            await cancel_all([running])
        await _end(database, await get(database, operation_id), Code.CANCELLED, "The operation was cancelled.")

    def _spawn(self, database: Database, operation: Operation) -> "asyncio.Task[None]":
        running = self._running.setdefault(database.name, {})
        if operation.id not in running:
            running[operation.id] = asyncio.create_task(self._run(database, operation))
            running[operation.id].add_done_callback(lambda _: running.pop(operation.id))
        return running[operation.id]

    async def _run(self, database: Database, operation: Operation) -> None:
        job = self._job(database, operation_id=operation.id, done=operation.done, total=operation.total)
        while database.is_leading:
            with contextlib.suppress(Unavailable, Unknown):  # storage is away for now
                code, message = await _attempt(operation, job)
                await _end(database, structs.replace(operation, done=job.done, total=job.total), code, message)
                name = name_of(database.name, operation.id)
                return audit.record(
                    audit.SERVER, "EndOperation", name, outcome=Code(code).name, documents=job.done or None
                )
            await asyncio.sleep(_RETRY_SECONDS)
        return None


async def _attempt(operation: Operation, job: Job) -> tuple[int, str]:
    saving = asyncio.create_task(_save_progress(operation, job))
    try:
        with files.reporting():
            await operation.task.run(job)
    except (Unavailable, Unknown):
        raise
    except FirestoreError as error:
        return error.code, str(error)
    except Exception:
        logger.exception("An operation on %s failed unexpectedly", job.database.name)
        return Code.INTERNAL, "An internal error occurred. The server's log has the details."
    finally:
        await cancel_all([saving])
    return Code.OK, ""


async def _save_progress(operation: Operation, job: Job) -> None:
    while True:
        await asyncio.sleep(_SAVE_SECONDS)
        if (job.done, job.total) != (operation.done, operation.total):
            operation = structs.replace(operation, done=job.done, total=job.total)
            await _OPERATIONS.commit(job.database, _row(operation))


async def _end(database: Database, operation: Operation, code: int, message: str) -> None:
    """Record how an operation ended, unless that is already recorded."""

    async def prepare(draft: Draft) -> None:
        (row,) = await _OPERATIONS.read(draft, [operation.id.encode()])
        if row and not _decode(row).ended:
            _OPERATIONS.write(draft, _row(structs.replace(operation, ended=clock.now(), code=code, message=message)))
            if code and operation.task.undo(draft.config, draft.request_time) != draft.config:
                draft.reconfigure = operation.task.undo

    await database.transact(prepare)
