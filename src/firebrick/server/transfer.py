"""The HTTP endpoints behind `firebrick import`, `export`, `backup`, `restore` and `indexes`.

Files stay on the command's side. It sends `transfer.commands`, and receives `transfer.frames`.
"""

import collections
import contextlib
from collections.abc import AsyncGenerator

import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from firebrick.admin import index_report
from firebrick.database import Databases, admin_record
from firebrick.model import audit, clock, paths
from firebrick.model.caller import Caller
from firebrick.model.errors import InvalidArgument, NotFound
from firebrick.server import bodies
from firebrick.server.application import Application
from firebrick.server.statuses import as_status
from firebrick.transfer import changes, commands, dumping, frames
from firebrick.transfer.frames import Failure, Frame

DUMP_PATH = "/firebrick/v1/dump"

_MSGPACK = "application/vnd.msgpack"
_IMPORTS_REMEMBERED = 100


class _Dump(msgspec.Struct):
    project: str | None = None  # None: every one that the caller may reach
    database: str | None = None
    collections: list[str] = []
    time: int | None = None
    since: int | None = None
    keys: bool = False  # which makes it a backup, of every collection
    missing_ok: bool = False  # otherwise a misspelt name could replace a good export with an empty one


class _Step(msgspec.Struct):
    """As much of a `commands.Command` as the audit log needs."""

    type: str
    token: str = ""
    rehearse: bool = False
    replace: bool = False


def routes(app: Application, databases: Databases) -> list[Route]:
    imports: collections.deque[tuple[str, str, str]] = collections.deque(maxlen=_IMPORTS_REMEMBERED)

    def recording(caller: Caller, name: str, command: bytes, run: str) -> contextlib.AbstractContextManager[object]:
        """An import is many requests. Those that give the same `run` are recorded once."""
        try:
            step = msgspec.msgpack.decode(command, type=_Step)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InvalidArgument(f"This is not a transfer command: {error}") from None
        match step:
            case _Step("Begin"):
                return audit.recording(caller, "BeginRestore", name, replace=step.replace)
            case _Step("Finish"):
                return audit.recording(caller, "FinishRestore", name)
            case _Step("Load", token="", rehearse=False) if not run or (caller.identity, name, run) not in imports:
                imports.append((caller.identity, name, run))
                return audit.recording(caller, "Import", name)
        return contextlib.nullcontext()

    async def load(request: Request) -> Response:
        name = paths.database_name(**request.path_params)
        caller = await app.admin(request, name, writes=True)
        is_new = "create" in request.query_params and not databases.options.admits(name)  # as a restore may ask
        database = await (admin_record.create(databases, name) if is_new else databases.open(name))
        command = await bodies.read(request)
        with recording(caller, name, command, request.query_params.get("run", "")):
            return Response(await database.call(commands.CALL, command), media_type=_MSGPACK)

    async def dump(request: Request) -> Response:
        caller = await app.admin(request)
        wanted = await bodies.read_json(request, _Dump)
        if wanted.project:
            await app.admin(request, paths.database_name(wanted.project))
        project = wanted.project or caller.project
        selected = await dumping.select(databases, project, wanted.database)
        if not (selected or wanted.missing_ok) and (wanted.project or wanted.database):
            raise NotFound(
                f"This server has no database {paths.database_name(project or '*', wanted.database or '*')}."
            )
        for database in selected if wanted.time is not None else ():
            await database.snapshot(wanted.time)  # refuses a time that is not kept
        if wanted.since is not None:
            if wanted.time is not None and wanted.time < wanted.since:
                raise InvalidArgument("--since must be before --at.")
            for database in selected:
                await changes.check_kept(database, wanted.since)
        collection_ids = list(dict.fromkeys(map(paths.check_id, wanted.collections)))
        at, since = (clock.rfc3339(time) if time else None for time in (wanted.time, wanted.since))
        for database in selected:
            act = "Backup" if wanted.keys else "Export"
            audit.record(caller, act, database.name, collections=collection_ids, at=at, since=since)
        if wanted.keys:
            content = _encoded(dumping.backup(databases, selected, project, wanted.time, caller.read_only))
        else:
            content = _encoded(dumping.dump(selected, wanted.time, collection_ids, wanted.since))
        app.until_answered(request).push_async_callback(content.aclose)
        return StreamingResponse(content, media_type=_MSGPACK)

    async def indexes(request: Request) -> Response:
        name = paths.database_name(**request.path_params)
        await app.admin(request, name)
        database = await databases.open(name)
        report = await index_report.report(database)
        admin_record.check_exists(name, database.config)
        return bodies.json_response(report)

    async def needed_indexes(request: Request) -> Response:
        """For one database id in every project, since test suites often give each test a project of its own."""
        selected = await dumping.select(databases, (await app.admin(request)).project, request.path_params["database"])
        return bodies.json_response({"file": await index_report.deployable(selected)})

    one = "/firebrick/v1/projects/{project}/databases/{database}"
    return [
        Route(f"{one}/load", load, methods=["POST"]),
        Route("/firebrick/v1/projects/-/databases/{database}/indexes", needed_indexes),
        Route(f"{one}/indexes", indexes),
        Route(DUMP_PATH, dump, methods=["POST"]),
    ]


async def _encoded(stream: AsyncGenerator[Frame]) -> AsyncGenerator[bytes]:
    try:
        async with contextlib.aclosing(stream):
            async for frame in stream:
                yield frames.encode(frame)
    except Exception as error:
        status = as_status(error)
        yield frames.encode(Failure(status.code, str(status)))
