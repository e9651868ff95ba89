"""The rules endpoints of Google's emulator, which `@firebase/rules-unit-testing` and the Firebase CLI call.

They take no credentials, so only `dev` has them. Each is for a project, or with `/databases/{id}` for one database.
"""

from collections.abc import Awaitable, Callable

import msgspec
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from firebrick.admin import deploys
from firebrick.database import Databases
from firebrick.model import paths
from firebrick.model.errors import FailedPrecondition, InvalidArgument
from firebrick.rules import coverage_page, limits
from firebrick.rules.coverage import Coverage
from firebrick.rules.guard import RulesGuard
from firebrick.rules.stored import StoredRules
from firebrick.server import bodies

_BODY_BYTES = 7 * limits.SOURCE_BYTES  # JSON takes up to six bytes for one
_NAME_LENGTH = 500


class _File(msgspec.Struct):
    content: str
    name: str = "firestore.rules"


class _Files(msgspec.Struct):
    files: tuple[_File]


class _Upload(msgspec.Struct):
    rules: _Files
    ignore_errors: bool = False


def routes(
    databases: Databases, guard: RulesGuard, push: Callable[[str, str | None, StoredRules], Awaitable[None]]
) -> list[Route]:
    async def put_rules(request: Request) -> Response:
        upload = await bodies.read_json(request, _Upload, _BODY_BYTES)
        (file,) = upload.rules.files
        rules = StoredRules(file.content.removeprefix("\ufeff"), file.name[:_NAME_LENGTH], "endpoint")
        issues = await deploys.issues_in(rules.source, production=False)
        if not (error := deploys.mistake_among(issues, rules.source)):
            await push(request.path_params["project"], request.path_params.get("database"), rules)
        elif not upload.ignore_errors:
            raise InvalidArgument(f"Error compiling rules:\n{error}")
        return JSONResponse({"issues": [issue.as_googles() for issue in issues]} if issues else {})

    async def coverage_of(request: Request) -> Coverage:
        database = await databases.open(paths.database_name(**request.path_params))
        ruleset = guard.of(database).ruleset(database.config)
        if ruleset is None:
            raise FailedPrecondition("This database has no rules, so there is no coverage to report.")
        return ruleset.coverage

    async def get_coverage(request: Request) -> Response:
        return JSONResponse((await coverage_of(request)).report())

    async def get_coverage_page(request: Request) -> Response:
        return HTMLResponse(coverage_page.render(await coverage_of(request)))

    return [
        Route(f"/emulator/v1/projects/{{project}}{database}:{verb}", handler, methods=[method])
        for database in ("", "/databases/{database}")
        for method, verb, handler in (
            ("PUT", "securityRules", put_rules),
            ("GET", "ruleCoverage", get_coverage),
            ("GET", "ruleCoverage.html", get_coverage_page),
        )
    ]
