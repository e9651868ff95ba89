"""HTTP routes for derived fields and triggers: status, the check, set-aside events, and the emulator's calls."""

import contextlib
from functools import partial
from typing import get_args

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from firebrick.automation.supervisor import CheckRequest, Supervisor
from firebrick.automation.triggers import registrations
from firebrick.automation.triggers.requests import Action, Selection
from firebrick.model import audit, paths
from firebrick.model.errors import FailedPrecondition
from firebrick.server import bodies
from firebrick.server.application import Application
from firebrick.service.api import Service

_DATABASE = "/firebrick/v1/projects/{project}/databases/{database}"
_EMULATOR = "/emulator/v1/projects/{project}"


def routes(app: Application, service: Service, supervisor: Supervisor) -> list[Route]:
    async def status(request: Request) -> Response:
        name = paths.database_name(**request.path_params)
        database = await service.open(await app.admin(request, name), name)
        return bodies.json_response(await supervisor.status(database, wait=request.query_params.get("wait") == "true"))

    async def check(request: Request) -> Response:
        name = paths.database_name(**request.path_params)
        await app.admin(request, name)
        wanted = await bodies.read_json(request, CheckRequest)
        caller = await app.admin(request, name, writes=wanted.fix)
        with audit.recording(caller, "FixDerivedFields", name) if wanted.fix else contextlib.nullcontext():
            return bodies.json_response(await supervisor.check(await service.open(caller, name), wanted))

    async def events(action: Action, request: Request) -> Response:
        name = paths.database_name(**request.path_params)
        caller = await app.admin(request, name, writes=action != "list")
        chosen = await bodies.read_json(request, Selection)
        recording = audit.recording(
            caller, f"{action.title()}Events", name, trigger=chosen.trigger, document=chosen.document, id=chosen.id
        )
        with contextlib.nullcontext() if action == "list" else recording:
            return bodies.json_response(await supervisor.events(await service.open(caller, name), action, chosen))

    return [
        Route(f"{_DATABASE}/model", status),
        Route(f"{_DATABASE}/model:check", check, methods=["POST"]),
        *(
            Route(f"{_DATABASE}/model/events:{each}", partial(events, each), methods=["POST"])
            for each in get_args(Action)
        ),
    ]


def emulator_routes(supervisor: Supervisor, functions_emulator: str | None) -> list[Route]:
    """The Firebase CLI calls these for each function that it loads, and sends no credentials."""

    def address() -> str:
        if functions_emulator is None:
            raise FailedPrecondition("There is nowhere to send events: start Firebrick with --functions-emulator.")
        return functions_emulator

    async def first_generation(request: Request) -> Response:
        project, key = request.path_params["project"], request.path_params["key"]
        supervisor.register(registrations.first_generation(project, key, await bodies.read(request), address()))
        return bodies.json_response({})

    async def second_generation(request: Request) -> Response:
        project, key = request.path_params["project"], request.query_params.get("eventarcTriggerId", "")
        supervisor.register(registrations.second_generation(project, key, await bodies.read(request), address()))
        return bodies.json_response({})

    return [
        Route(f"{_EMULATOR}/triggers/{{key:path}}", first_generation, methods=["PUT"]),
        Route(f"{_EMULATOR}/eventarcTrigger", second_generation, methods=["POST"]),
    ]
