"""The endpoints of Google's emulator that test suites rely on. `serve` has none of them."""

from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from firebrick.app import Node
from firebrick.model import paths
from firebrick.service.api import OWNER


def install(node: Node) -> None:
    async def greet(request: Request) -> Response:
        return PlainTextResponse("Ok\n")

    async def clear(request: Request) -> Response:
        """Needs no credentials, since rules-unit-testing sends none."""
        await node.service.clear(OWNER, paths.database_name(**request.path_params))
        return JSONResponse({})

    if not node.settings.production:
        node.app.routes += [
            Route("/", greet),
            Route("/emulator/v1/projects/{project}/databases/{database}/documents", clear, methods=["DELETE"]),
        ]
