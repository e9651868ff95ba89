"""What the Firebase CLI calls besides Firestore's Admin API: the Rules API, and its checks of the project.

It uploads a *ruleset*, and then names that in the *release* of a database. A release is a deploy. A ruleset's id is a
digest of its file, which is known for an hour after the upload, and for as long as it is in force.
"""

import hashlib
import zlib
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct, msgpack
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from firebrick.admin import deploys
from firebrick.admin.deploys import Deploy, File
from firebrick.database import Database
from firebrick.model import clock, paths
from firebrick.model.errors import InvalidArgument, NotFound, excerpt
from firebrick.rules import history
from firebrick.server import bodies
from firebrick.server.deploys import Deployer

TOKEN_PATH = "/oauth2/v3/token"

_SERVICE = "cloud.firestore"
_UPLOAD_SECONDS = 3600


class _Source(Struct):
    files: tuple[File]


class _Ruleset(Struct):
    source: _Source


class _Release(Struct, rename="camel"):
    name: str
    ruleset_name: str


class _Update(Struct):
    release: _Release


class _Permissions(Struct):
    permissions: list[str] = []


class _Upload(Struct):
    file: File
    time: int


class _Api:
    def __init__(self, deployer: Deployer) -> None:
        self._deployer = deployer
        self._system = deployer.databases.system

    async def _project(self, request: Request, writes: bool = False) -> str:
        project: str = request.path_params["project"]
        await self._deployer.app.admin(request, paths.database_name(project), writes=writes)
        return project

    # The project

    async def describe(self, request: Request) -> Response:
        project = await self._project(request)
        return JSONResponse({"projectId": project, "projectNumber": str(zlib.crc32(project.encode()))})

    async def service(self, request: Request) -> Response:
        """The CLI asks after the host name that it was given for each API, so any name is ours."""
        await self._project(request)
        return JSONResponse({"state": "ENABLED"})

    async def permissions(self, request: Request) -> Response:
        """Only advice to the CLI. Each call checks its key."""
        await self._project(request)
        return bodies.json_response(await bodies.read_json(request, _Permissions))

    # Rulesets

    async def test(self, request: Request) -> Response:
        await self._project(request)
        (file,) = (await bodies.read_json(request, _Ruleset)).source.files
        issues = await deploys.issues_in(file.source, self._deployer.production)
        return JSONResponse({"issues": [issue.as_googles() for issue in issues]})

    async def upload(self, request: Request) -> Response:
        project = await self._project(request, writes=True)
        (file,) = (await bodies.read_json(request, _Ruleset)).source.files
        await deploys.check_rules(file.source, self._deployer.production)
        name, now = _ruleset_name(project, file), clock.now()

        async def changes() -> dict[str, bytes | None]:
            uploads = await self._system.items("ruleset/")
            ages = {key: now - msgpack.decode(row, type=_Upload).time for key, row in uploads.items()}
            expired = [f"ruleset/{key}" for key, age in ages.items() if age > _UPLOAD_SECONDS * clock.SECOND]
            return {**dict.fromkeys(expired), f"ruleset/{name}": msgpack.encode(_Upload(file, now))}

        await self._system.transact(changes)
        return bodies.json_response({"name": name, "source": _Source((file,)), "createTime": clock.rfc3339(now)})

    async def ruleset(self, request: Request) -> Response:
        project = await self._project(request)
        name = f"projects/{project}/rulesets/{request.path_params['id']}"
        return bodies.json_response({"name": name, "source": _Source((await self._file(project, name),))})

    async def _file(self, project: str, name: str) -> File:
        if name.startswith(f"projects/{project}/rulesets/") and len(name) < 400:
            if row := await self._system.get(f"ruleset/{name}"):
                return msgpack.decode(row, type=_Upload).file
            for _, file in await self._in_force(project):
                if _ruleset_name(project, file) == name:
                    return file
        raise NotFound(f"There is no ruleset {excerpt(name)}.")

    # Releases

    async def releases(self, request: Request) -> Response:
        project, found = await self._project(request), []
        for database, file in await self._in_force(project):
            versions = await history.versions(database)
            created = clock.rfc3339(database.config.created_at)
            suffix = f"/{paths.id_of(database.name)}".replace(f"/{paths.DEFAULT_DATABASE}", "")
            release = {"name": f"projects/{project}/releases/{_SERVICE}{suffix}", "createTime": created}
            updated = versions[0].time if versions else created
            found.append(release | {"rulesetName": _ruleset_name(project, file), "updateTime": updated})
        return JSONResponse({"releases": found})

    async def release(self, request: Request) -> Response:
        project = await self._project(request, writes=True)
        if request.method == "POST":
            wanted = await bodies.read_json(request, _Release)
        else:
            wanted = (await bodies.read_json(request, _Update)).release
        service, _, database_id = wanted.name.removeprefix(f"projects/{project}/releases/").partition("/")
        if service != _SERVICE:
            raise InvalidArgument(f"Only rules for {_SERVICE} can be released here, not {excerpt(wanted.name)}.")
        name = paths.database_name(project, database_id or paths.DEFAULT_DATABASE)
        caller, database = await self._deployer.open(request, name, writes=True)
        file = await self._file(project, wanted.ruleset_name)
        await self._deployer.deploy(caller, database, Deploy(file, message="From the Firebase CLI"))
        return bodies.json_response(wanted)

    async def _in_force(self, project: str) -> list[tuple[Database, File]]:
        databases, found = self._deployer.databases, []
        for name in await databases.names():
            if paths.parse_database(name)[0] == project:
                await (database := await databases.open(name)).strong_time()
                if database.config.state == "ready" and (rules := self._deployer.rules_of(database)):
                    found.append((database, File(rules.name, rules.text)))
        return found


def _ruleset_name(project: str, file: File) -> str:
    return f"projects/{project}/rulesets/{hashlib.sha256(msgspec.json.encode(file)).hexdigest()[:32]}"


async def _no_refresh(request: Request) -> Response:
    """Told that FIREBASE_TOKEN is no refresh token, the CLI sends it as it is."""
    return JSONResponse({"error": "invalid_grant", "error_description": "There are no refresh tokens here."}, 400)


def routes(deployer: Deployer) -> list[Route]:
    api = _Api(deployer)
    table: list[tuple[str, str, Callable[..., Any]]] = [
        ("POST", ":testIamPermissions", api.permissions),
        ("POST", ":test", api.test),
        ("GET", "", api.describe),
        ("GET", "/services/{service}", api.service),
        ("POST", "/rulesets", api.upload),
        ("GET", "/rulesets/{id}", api.ruleset),
        ("GET", "/releases", api.releases),
        ("POST", "/releases", api.release),
        ("PATCH", "/releases/{release:path}", api.release),
    ]
    found = [Route(f"/v1/projects/{{project}}{path}", handler, methods=[verb]) for verb, path, handler in table]
    return [*found, Route(TOKEN_PATH, _no_refresh, methods=["POST"])]
