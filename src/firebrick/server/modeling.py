"""HTTP routes for derived fields and triggers: their status, the check, and the emulator's trigger registration."""

from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from firebrick.model import paths
from firebrick.model.errors import FailedPrecondition, InvalidArgument
from firebrick.model.limits import MIB
from firebrick.modeling.keeper import CheckRequest, Keeper
from firebrick.modeling.triggers import registrations
from firebrick.server.application import Application
from firebrick.server.asgi import read_body
from firebrick.service.api import Service

_BODY_BYTES = MIB  # far more than any firebrick.toml
_DATABASE = "/firebrick/v1/projects/{project}/databases/{database}"
_EMULATOR = "/emulator/v1/projects/{project}"


def routes(app: Application, service: Service, keeper: Keeper) -> list[Route]:
    async def status(request: Request) -> Response:
        name = paths.database_name(**request.path_params)
        database = await service.open(await app.admin(request, name), name)
        return _json(await keeper.status(database, wait=request.query_params.get("wait") == "true"))

    async def check(request: Request) -> Response:
        name = paths.database_name(**request.path_params)
        await app.admin(request, name)
        try:
            wanted = msgspec.json.decode(await _body(request) or b"{}", type=CheckRequest)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InvalidArgument(f"The request is malformed: {error}.") from None
        database = await service.open(await app.admin(request, name, writes=wanted.fix), name)
        return _json(await keeper.check(database, wanted))

    return [Route(f"{_DATABASE}/model", status), Route(f"{_DATABASE}/model:check", check, methods=["POST"])]


def emulator_routes(keeper: Keeper, functions_emulator: str | None) -> list[Route]:
    """The Firebase CLI calls these for each function that it loads, and sends no credentials."""

    def address() -> str:
        if functions_emulator is None:
            raise FailedPrecondition("There is nowhere to send events: start Firebrick with --functions-emulator.")
        return functions_emulator

    async def first_generation(request: Request) -> Response:
        project, key = request.path_params["project"], request.path_params["key"]
        keeper.register(registrations.first_generation(project, key, await _body(request), address()))
        return JSONResponse({})

    async def second_generation(request: Request) -> Response:
        project, key = request.path_params["project"], request.query_params.get("eventarcTriggerId", "")
        keeper.register(registrations.second_generation(project, key, await _body(request), address()))
        return JSONResponse({})

    return [
        Route(f"{_EMULATOR}/triggers/{{key:path}}", first_generation, methods=["PUT"]),
        Route(f"{_EMULATOR}/eventarcTrigger", second_generation, methods=["POST"]),
    ]


async def _body(request: Request) -> bytes:
    def check(size: int) -> None:
        if size > _BODY_BYTES:
            raise InvalidArgument(f"The request is larger than {_BODY_BYTES:,} bytes.")

    return await read_body(request.receive, check)


def _json(content: Any) -> Response:
    return Response(msgspec.json.encode(content), media_type="application/json")
