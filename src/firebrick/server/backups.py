"""The HTTP endpoints behind `firebrick backups` and `firebrick databases rewind`. docs/backups.md describes them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import datetime
from pathlib import Path
from typing import Annotated, BinaryIO, NamedTuple

import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from firebrick.admin import backup_health, operations, tasks
from firebrick.admin.backups import Backup, Backups
from firebrick.admin.project_backups import ProjectBackups
from firebrick.admin.shelf import Label
from firebrick.model import audit, clock, limits, paths
from firebrick.model.caller import Caller
from firebrick.model.errors import NotFound, PermissionDenied, excerpt
from firebrick.server import bodies
from firebrick.server.application import Application
from firebrick.service.api import Service
from firebrick.transfer import changes, dumping, files


class Listed(msgspec.Struct, rename="camel"):
    id: str
    time: str
    expire_time: str | None  # None: it stays until it is deleted
    size_bytes: int
    documents: dict[str, int]  # by database id
    location: str


class _Found(NamedTuple):
    """A backup of a project, or one that an Admin API schedule took of a database."""

    listed: Listed
    open: Callable[[], contextlib.AbstractAsyncContextManager[Path]]
    remove: Callable[[Caller], Awaitable[None]]
    users: int = 0


class _Rewind(msgspec.Struct, forbid_unknown_fields=True):
    time: Annotated[datetime, msgspec.Meta(tz=True)]


class Endpoints:
    def __init__(self, app: Application, service: Service, of_projects: ProjectBackups, of_databases: Backups) -> None:
        self._app = app
        self._databases = service.databases
        self._of_projects = of_projects
        self._of_databases = of_databases
        path = "/firebrick/v1/projects/{project}/backups"
        self.routes = [
            Route(path, self._list),
            Route(path, self._create, methods=["POST"]),
            Route(f"{path}/{{id}}", self._download),
            Route(f"{path}/{{id}}", self._delete, methods=["DELETE"]),
        ]

    async def _admit(self, request: Request, writes: bool = False) -> tuple[Caller, str]:
        project = request.path_params["project"]
        caller = await self._app.admin(request, name := paths.database_name(project), writes=writes)
        paths.parse_database(name)
        if not self._databases.options.admits(name):
            raise NotFound(f"The project {excerpt(project)} does not exist.")
        return caller, project

    async def _list(self, request: Request) -> Response:
        _, project = await self._admit(request)
        schedule, backups = None, self._of_projects
        if plan := backups.plan:
            health = await backup_health.of(self._databases.system, f"projects/{project}")
            schedule = {
                "cron": plan.schedule,
                "timeZone": plan.time_zone,
                "retentionDays": plan.retention_days,
                "nextTime": clock.rfc3339(backups.next_run(clock.now())),
                "lastSuccessTime": clock.rfc3339(health.succeeded_at) if health.succeeded_at else None,
                "failures": health.failures,
                "error": health.error,
            }
        listed = [found.listed for found in await self._every(project)]
        return bodies.json_response({"target": backups.target, "schedule": schedule, "backups": listed})

    async def _create(self, request: Request) -> Response:
        caller, project = await self._admit(request, writes=True)
        label = await self._of_projects.take(caller, project)
        return bodies.json_response((await self._find(project, label.id)).listed)

    async def _download(self, request: Request) -> Response:
        caller, project = await self._admit(request)
        found, stack = await self._find(project, request.path_params["id"]), self._app.until_answered(request)
        if found.users and caller.read_only:
            raise PermissionDenied(dumping.HOLDS_HASHES)
        location = found.listed.location
        with audit.recording(caller, "DownloadBackup", f"projects/{project}", location=location), files.reporting():
            file = stack.enter_context((await stack.enter_async_context(found.open())).open("rb"))
        return StreamingResponse(_content(file), media_type="application/octet-stream")

    async def _delete(self, request: Request) -> Response:
        caller, project = await self._admit(request, writes=True)
        await (await self._find(project, request.path_params["id"])).remove(caller)
        return bodies.json_response({})

    async def _find(self, project: str, backup_id: str) -> _Found:
        for found in await self._every(project):
            if found.listed.id == backup_id:
                return found
        raise NotFound(f"The project {excerpt(project)} has no backup {excerpt(backup_id)}.")

    async def _every(self, project: str) -> list[_Found]:
        """From the oldest to the newest."""
        shelf = await self._of_projects.shelf(project)

        def of_project(label: Label, expiry: int | None) -> _Found:
            documents = {held.name: held.documents for held in label.databases}
            listed = _listed(label.id, label.time, expiry, label.size_bytes, documents, shelf.location(label))
            return _Found(
                listed,
                lambda: shelf.opened(label),
                lambda by: self._of_projects.remove(by, project, label),
                label.users,
            )

        found = [of_project(*each) for each in (await self._of_projects.expiries(project)).items()]
        found += map(self._of_database, await self._of_databases.of_project(project))
        return sorted(found, key=lambda each: datetime.fromisoformat(each.listed.time))

    def _of_database(self, backup: Backup) -> _Found:
        async def remove(caller: Caller) -> None:
            with audit.recording(caller, "DeleteBackup", backup.name):
                await self._of_databases.delete(backup)

        path, documents = self._of_databases.file_of(backup.id), {backup.database: backup.documents}
        expiry = backup.expire_time if backup.expire_time > clock.now() else None
        listed = _listed(backup.id, backup.snapshot_time, expiry, backup.size_bytes, documents, str(path))
        return _Found(listed, lambda: contextlib.nullcontext(path), remove)


def rewind_route(app: Application, service: Service) -> Route:
    async def rewind(request: Request) -> Response:
        name = paths.database_name(**request.path_params)
        caller = await app.admin(request, name, writes=True)
        time = clock.from_datetime((await bodies.read_json(request, _Rewind)).time)
        with audit.recording(caller, "RewindDatabase", name, to=clock.rfc3339(time)) as details:
            database = await service.open(caller, name)
            await changes.check_kept(database, time)
            details["undo"] = undo = clock.rfc3339(await database.strong_time())
            operation = await operations.start(database, tasks.Rewind(time=time))
        return bodies.json_response({"operation": operations.name_of(name, operation.id), "undoTime": undo})

    return Route("/firebrick/v1/projects/{project}/databases/{database}/rewind", rewind, methods=["POST"])


def _listed(backup_id: str, time: int, expiry: int | None, size: int, documents: dict[str, int], where: str) -> Listed:
    by_id = {paths.parse_database(name)[1]: count for name, count in documents.items()}
    return Listed(backup_id, clock.rfc3339(time), clock.rfc3339(expiry) if expiry else None, size, by_id, where)


async def _content(file: BinaryIO) -> AsyncIterator[bytes]:
    while data := await asyncio.to_thread(file.read, limits.MIB):
        yield data
