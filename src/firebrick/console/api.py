"""The console's HTTP API, at /console/api/NAME, which `firebrick doctor`, `explain` and `delete` use too.

An endpoint is a function of a database and a struct of arguments. Those come from the query string of a GET or the
JSON body of a POST; `?database=` names the database either way. Every endpoint needs an admin of that database.
"""

import contextlib
import importlib.metadata
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from firebrick.database import Database
from firebrick.model import audit, paths
from firebrick.model.caller import Caller
from firebrick.model.errors import InvalidArgument
from firebrick.server import bodies
from firebrick.server.application import Application
from firebrick.service.api import Service
from firebrick.settings import Settings

Arguments = TypeVar("Arguments")

_AUDITED = ("path", "recursive", "after", "collection_id")  # other arguments may hold documents


class Nothing(msgspec.Struct):
    """The arguments of an endpoint that takes none."""


class Api:
    def __init__(self, settings: Settings, app: Application, service: Service) -> None:
        self._settings = settings
        self._app = app
        self._service = service
        app.routes.append(Route("/console/api/session", self._session))

    def add(
        self,
        method: str,
        name: str,
        kind: type[Arguments],
        handler: Callable[[Database, Arguments], Awaitable[Any]],
        writes: bool = False,
    ) -> None:
        async def endpoint(request: Request) -> Response:
            database = request.query_params.get("database", "")
            paths.parse_database(database)
            caller = await self._app.admin(request, database, writes=writes)
            arguments = _from_query(request, kind) if method == "GET" else await bodies.read_json(request, kind)
            with _recording(caller, name, database, arguments) if writes else contextlib.nullcontext():
                return _json(await handler(await self._service.open(caller, database), arguments))

        self._app.routes.append(Route(f"/console/api/{name}", endpoint, methods=[method]))

    def add_change(
        self, name: str, kind: type[Arguments], handler: Callable[[Database, Arguments], Awaitable[Any]]
    ) -> None:
        """An endpoint that writes. Its handler runs on the server that sequences the database."""

        async def run(database: Database, request: bytes) -> bytes:
            return msgspec.json.encode(await handler(database, msgspec.json.decode(request, type=kind)))

        async def forward(database: Database, arguments: Arguments) -> msgspec.Raw:
            return msgspec.Raw(await database.call(f"console/{name}", msgspec.json.encode(arguments)))

        self._service.databases.duties.calls[f"console/{name}"] = run
        self.add("POST", name, kind, forward, writes=True)

    async def _session(self, request: Request) -> Response:
        """What the caller may look at."""
        caller = await self._app.admin(request)
        settings, databases = self._settings, self._service.databases
        configured = [
            paths.database_name(project, each) for project in settings.projects for each in settings.database_ids
        ]
        listed = []
        for name in dict.fromkeys([*configured, *await databases.names()]):
            project, database_id = paths.parse_database(name)
            opened = databases.opened.get(name)
            usable = opened is None or opened.config.state == "ready"
            if usable and caller.project in (None, project):
                edition = opened.config.edition if opened else settings.database(database_id).edition
                listed.append({"name": name, "enterprise": edition == "enterprise"})
        version = importlib.metadata.version("firebrick")
        access = {"production": settings.production, "read_only": caller.read_only, "key": caller.key}
        return _json({"version": version, **access, "databases": listed})


def _recording(caller: Caller, name: str, database: str, arguments: Any) -> contextlib.AbstractContextManager[Any]:
    details = {field: getattr(arguments, field, None) for field in _AUDITED}
    return audit.recording(caller, name.title().replace("-", ""), database, **details)


def _from_query(request: Request, kind: type[Arguments]) -> Arguments:
    try:
        return msgspec.convert(dict(request.query_params), kind, strict=False)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidArgument(f"The query string is wrong: {error}") from None


def _json(content: Any) -> Response:
    response = bodies.json_response(content)
    response.headers["cache-control"] = "no-store"
    return response
