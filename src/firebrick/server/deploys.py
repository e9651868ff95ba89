"""The endpoints of `firebrick deploy` and `firebrick rules`, which the console's editor uses too."""

from collections.abc import Callable

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from firebrick.admin import deploys
from firebrick.admin.deploys import Deploy, File, Outcome
from firebrick.database import Database, Databases
from firebrick.model import audit, paths
from firebrick.model.caller import Caller
from firebrick.model.errors import FailedPrecondition
from firebrick.rules import choice, history
from firebrick.rules.history import Cause
from firebrick.rules.stored import StoredRules
from firebrick.server import bodies
from firebrick.server.application import Application


class _Rollback(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    version: int | None = None  # None: the one before the latest
    message: deploys.Message = ""
    dry_run: bool = False
    base_version: int | None = None


class Deployer:
    def __init__(self, app: Application, databases: Databases, production: bool) -> None:
        self.app = app
        self.databases = databases
        self.production = production

    async def open(self, request: Request, name: str = "", writes: bool = False) -> tuple[Caller, Database]:
        """The database of this name, or else the request's, for an admin of it."""
        name = name or paths.database_name(request.path_params["project"], request.path_params["database"])
        caller = await self.app.admin(request, name, writes=writes)
        database = await self.databases.open(name)
        await database.strong_time()
        database.config.check_ready(name)
        return caller, database

    def rules_of(self, database: Database) -> StoredRules | None:
        rules = StoredRules.of(database.config)
        return rules if rules and choice.trusted(rules, self.production) else None

    async def deploy(self, caller: Caller, database: Database, wanted: Deploy, is_rollback: bool = False) -> Outcome:
        cause = Cause("rollback" if is_rollback else "deploy", await self._name_of(caller), wanted.message)
        if wanted.dry_run:
            return await deploys.deploy(database, wanted, cause, self.production)
        files = [file.name for file in (wanted.rules, wanted.indexes) if file]
        act = "RollBackRules" if is_rollback else "Deploy"
        with audit.recording(caller, act, database.name, files=files, message=wanted.message) as details:
            outcome = await deploys.deploy(database, wanted, cause, self.production)
            details.update(version=wanted.rules and outcome.version, changes=outcome.additions + outcome.removals)
        return outcome

    async def _name_of(self, caller: Caller) -> str:
        if not caller.key:
            return caller.identity or "owner"
        from firebrick.server.auth.keys import Keyring  # `dev` does without its imports

        name = next((key.name for key in await Keyring(self.databases.system).all() if key.id == caller.key), "")
        return f"{name} ({caller.identity})" if name else caller.identity


def routes(deployer: Deployer) -> list[Route]:
    async def deploy(request: Request) -> Response:
        await deployer.open(request)
        wanted = await bodies.read_json(request, Deploy)
        caller, database = await deployer.open(request, writes=not wanted.dry_run)
        return bodies.json_response(await deployer.deploy(caller, database, wanted))

    async def builds(request: Request) -> Response:
        return bodies.json_response({"builds": await deploys.builds((await deployer.open(request))[1])})

    async def check(request: Request) -> Response:
        await deployer.open(request)
        source = (await bodies.read_json(request, File)).source
        return bodies.json_response({"issues": await deploys.issues_in(source, deployer.production)})

    async def versions(request: Request) -> Response:
        _, database = await deployer.open(request)
        found, rules = await history.versions(database), deployer.rules_of(database)
        is_current = found and rules and found[0].digest == rules.digest
        return bodies.json_response({"versions": found, "inForce": found[0].number if is_current else None})

    async def version(request: Request) -> Response:
        found, text = await history.read((await deployer.open(request))[1], request.path_params["number"])
        return bodies.json_response({**msgspec.to_builtins(found), "content": text})

    async def roll_back(request: Request) -> Response:
        await deployer.open(request)
        asked = await bodies.read_json(request, _Rollback)
        caller, database = await deployer.open(request, writes=not asked.dry_run)
        if asked.version is None:
            found = await history.versions(database)
            if len(found) < 2 or (found[1].of_dev and deployer.production):  # those of `dev` may be lax
                raise FailedPrecondition(f"The rules of {database.name} have no earlier version.")
            asked.version, asked.base_version = found[1].number, asked.base_version or found[0].number
        old, text = await history.read(database, asked.version)
        message = asked.message or f"Back to version {old.number}"
        wanted = Deploy(File(old.file, text), None, message, asked.dry_run, base_version=asked.base_version)
        return bodies.json_response(await deployer.deploy(caller, database, wanted, is_rollback=True))

    table: list[tuple[str, str, Callable[..., object]]] = [
        ("POST", "deploy", deploy),
        ("GET", "deploy/builds", builds),
        ("POST", "rules:check", check),
        ("POST", "rules:rollback", roll_back),
        ("GET", "rules/versions", versions),
        ("GET", "rules/versions/{number:int}", version),
    ]
    root = "/firebrick/v1/projects/{project}/databases/{database}"
    return [Route(f"{root}/{path}", handler, methods=[verb]) for verb, path, handler in table]
