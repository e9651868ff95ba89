"""The ASGI application: the guard, then gRPC, REST or a feature's own route."""

import asyncio
from collections.abc import Callable, MutableMapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.routing import BaseRoute, Router
from starlette.types import ASGIApp

from firebrick.model.errors import Code, FirestoreError, NotFound, PermissionDenied, Unavailable, Unimplemented, excerpt
from firebrick.server import grpc, rest
from firebrick.server.asgi import (
    HTTP_STATUS,
    Disconnected,
    Headers,
    Receive,
    Scope,
    Send,
    as_status,
    respond,
    respond_error,
)
from firebrick.server.calls import Calls
from firebrick.server.guard import Guard, preflight_headers, with_cors
from firebrick.service.api import Caller, Method, Service
from firebrick.settings import Settings


class Application:
    def __init__(self, settings: Settings, service: Service, calls: Calls) -> None:
        self.bindings = rest.Bindings()
        """The REST form of the service's methods."""
        self._router = Router(default=_not_found)
        self.routes: list[BaseRoute] = self._router.routes
        """Other HTTP endpoints. They check credentials themselves, and may raise FirestoreError."""
        self.sockets: dict[str, ASGIApp] = {}
        """WebSocket endpoints, by path. They are outside the guard, and work while the server is starting."""
        self._is_open = False
        self._decided = asyncio.Event()
        self._service = service
        self._methods = service.methods
        self._calls = calls
        self._guard = Guard(settings)
        self._loaders: list[Callable[[], None]] = []
        self.bindings.add(rest.FIRESTORE_BINDINGS)

    def open(self, started: bool) -> None:
        """Requests wait while the server starts. Let them in, or tell them that it failed to."""
        self._is_open = self._is_open or started
        self._decided.set()

    def on_demand(self, load: Callable[[], None]) -> None:
        """Have `load` add its methods and bindings when an unknown one is first asked for, to keep start-up short."""
        self._loaders.append(load)

    async def caller(self, request: Request) -> Caller:
        """Who sent a request to one of `routes`."""
        return await self._calls.authenticate(dict(request.scope["headers"]).get(b"authorization"), request.scope)

    async def admin(self, request: Request, database: str | None = None, *, writes: bool = False) -> Caller:
        """The same, for a route that takes a key. If the route is about a database, give its name."""
        caller = await self.caller(request)
        if not caller.admin:
            raise PermissionDenied("This needs a service-account key or, in dev, `Authorization: Bearer owner`.")
        if writes and caller.read_only:
            raise PermissionDenied("This key is read-only.")
        if database is not None:
            self._service.admit(caller, database)
        return caller

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        try:
            if scope["type"] != "http":
                await self.sockets.get(scope["path"], self._router.not_found)(scope, receive, send)
            elif not (self._is_open or (await self._decided.wait() and self._is_open)):
                await respond_error(send, Unavailable("The server failed to start."))
            elif not headers.get(b"content-type", b"").startswith(b"application/grpc"):
                await self._serve_http(scope, headers, receive, send)
            else:
                try:
                    self._guard.check(headers)
                    if "http.response.trailers" not in scope["extensions"]:
                        raise Unimplemented("gRPC needs the header `te: trailers`, and gRPC-Web is not served.")
                    method = self._methods.get(scope["path"]) or self._find_method(scope["path"])
                except FirestoreError as error:
                    await grpc.refuse(send, error)
                else:
                    await grpc.serve(self._calls, method, scope, headers, receive, send)
        except Disconnected:
            pass

    def _load(self) -> None:
        while self._loaders:
            self._loaders.pop(0)()

    def _find_method(self, path: str) -> Method:
        if path not in self._methods:
            self._load()
        if path not in self._methods:
            raise Unimplemented(f"There is no method {excerpt(path)}.")
        return self._methods[path]

    async def _serve_http(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        started = False

        def answer(event: MutableMapping[str, Any]) -> Any:
            nonlocal started
            started = True
            return send(event)

        try:
            self._guard.check(headers)
            if origin := headers.get(b"origin"):
                send = with_cors(send, origin)
            if scope["method"] == "OPTIONS":
                await respond(answer, 204, b"", preflight_headers(headers))
            elif scope["path"].startswith("/v1/") and (match := self._match(scope)):
                method = self._find_method(match.binding.method)
                await rest.serve(self._calls, method, match, scope, headers, receive, answer)
            else:
                await self._router(scope, receive, answer)
        except (Disconnected, ClientDisconnect):
            if not started:  # or else h2corn logs an unfinished response
                await respond(send, HTTP_STATUS[Code.CANCELLED], b"")
        except HTTPException as error:
            await respond(send, error.status_code, error.detail.encode(), [(b"content-type", b"text/plain")])
        except Exception as error:
            if not started:
                await respond_error(send, as_status(error))
            elif not isinstance(error, OSError):  # which is how `send` says that the client has gone
                raise  # h2corn then breaks the response off, so that it does not pass for complete

    def _match(self, scope: Scope) -> rest.Match | None:
        if match := self.bindings.match(scope):
            return match
        self._load()
        return self.bindings.match(scope)


async def _not_found(scope: Scope, receive: Receive, send: Send) -> None:
    raise NotFound(f"There is nothing at {scope['method']} {excerpt(scope['path'])}.")
