"""Users' accounts, and signing in to them. Unless `serve` has it on, nothing is loaded until it is first asked for."""

import functools
import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from firebrick.accounts import ATTEMPTS_CALL, COMMIT_CALL
from firebrick.app import Node
from firebrick.app.features import user_exports
from firebrick.database import Database, jobs
from firebrick.model import paths

if TYPE_CHECKING:
    from firebrick.server.auth.verifier import Verifier
    from firebrick.server.signin.endpoints import Endpoints
    from firebrick.server.signin.pages import Pages
    from firebrick.server.signin.realms import Realms
    from firebrick.server.signin.upkeep import Upkeep

logger = logging.getLogger(__name__)


class _Parts(NamedTuple):
    realms: "Realms"
    endpoints: "Endpoints"
    pages: "Pages"
    upkeep: "Upkeep"


class _Toolkit:
    """An ASGI application that answers its exchange by itself."""

    def __init__(self, parts: Callable[[], _Parts]) -> None:
        self._parts = parts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._parts().endpoints.toolkit(scope["exchange"])


def install(node: Node, verifier: "Verifier | None") -> None:
    settings, made = node.settings, list[_Parts]()

    def parts() -> _Parts:
        if not made:
            made.append(_make(node, verifier))
        return made[0]

    async def commit(database: Database, request: bytes) -> bytes:
        from firebrick.accounts import directory

        return await directory.commit_here(node.service.committer, database, request)

    async def count(database: Database, request: bytes) -> bytes:
        return await parts().realms[paths.parse_database(database.name)[0]].attempts.serve(database, request)

    async def stop() -> None:
        for each in made:
            await each.realms.stop()

    node.databases.duties.calls |= {COMMIT_CALL: commit, ATTEMPTS_CALL: count}
    node.on_stop.append(stop)
    _add_routes(node, parts)
    user_exports.install(node, lambda: parts().realms)
    if not verifier:
        node.on_reset.append(functools.partial(_reset, node, parts))
    elif settings.sign_in:
        _switch_on(node, verifier, parts().realms)


def _make(node: Node, verifier: "Verifier | None") -> _Parts:
    from firebrick.server.signin import credentials, endpoints, pages, realms, upkeep

    every = realms.Realms(node.settings, node.databases, node.public_url)
    signed = credentials.Credentials(node.settings, verifier.keyring if verifier else None)
    api = endpoints.Endpoints(every, signed, node.calls, node.service)
    return _Parts(every, api, pages.Pages(every, node.calls), upkeep.Upkeep(every, node.app))


def _add_routes(node: Node, parts: Callable[[], _Parts]) -> None:
    def add(verbs: str, path: str, find: Callable[[_Parts], Callable[[Request], Awaitable[Response]]]) -> None:
        async def endpoint(request: Request) -> Response:
            return await find(parts())(request)

        node.app.routes.append(Route(path, endpoint, methods=verbs.split()))

    node.app.handlers[b"/securetoken.googleapis.com/v1/token"] = lambda exchange: parts().endpoints.token(exchange)
    node.app.handlers[b"/auth/sign-out"] = lambda exchange: parts().endpoints.sign_out(exchange)
    for prefix in ("/identitytoolkit.googleapis.com", "/www.googleapis.com/identitytoolkit"):
        node.app.routes.append(Route(f"{prefix}/{{method:path}}", _Toolkit(parts)))
    users = "/firebrick/v1/projects/{project}/users"
    add("GET", users, lambda parts: parts.upkeep.browse)
    add("DELETE", users, lambda parts: parts.upkeep.remove_all)
    add("POST", f"{users}/restore", lambda parts: parts.upkeep.restore)
    add("POST", f"{users}/revoke", lambda parts: parts.upkeep.revoke_all)
    add("POST", f"{users}/rotate-keys", lambda parts: parts.upkeep.rotate_keys)
    if node.settings.sign_in or not node.settings.production:
        add("GET POST", "/auth/action", lambda parts: parts.pages.action)
        add("GET", "/auth/{project}/.well-known/openid-configuration", lambda parts: parts.pages.discovery)
        add("GET", "/auth/{project}/jwks.json", lambda parts: parts.pages.keys)
        add("GET", "/emulator/auth/handler", lambda parts: parts.pages.no_pop_ups)
    if not node.settings.production:
        add("DELETE", "/emulator/v1/projects/{project}/accounts", lambda parts: parts.upkeep.clear)
        add("GET", "/emulator/v1/projects/{project}/oobCodes", lambda parts: parts.upkeep.codes)
        add("GET", "/emulator/v1/projects/{project}/config", lambda parts: parts.upkeep.config)


def _switch_on(node: Node, verifier: "Verifier", realms: "Realms") -> None:
    from firebrick.server.signin.trust import Trust

    settings, url = node.settings, node.public_url
    trusts = {project: Trust(realms[project], verifier, node.calls) for project in settings.projects}

    async def start() -> None:
        for project, trust in trusts.items():
            node.spawn(jobs.until_done(paths.database_name(project), trust.keep_up))
        if not settings.smtp_url and {"password", "email-link"} & set(settings.sign_in):
            logger.warning("Without --smtp-url, users get no mail to verify an address, reset a password or sign in.")
        if not settings.public_url and (settings.trusted_proxy or node.cluster):
            logger.warning("Links in mail and ID tokens name %s. If users know another, give --public-url.", url)

    node.notes["Sign-in"] = ", ".join(settings.sign_in)
    node.on_start.append(start)


async def _reset(node: Node, parts: Callable[[], _Parts]) -> None:
    for name in await node.databases.names():
        project, database_id = paths.parse_database(name)
        if database_id == paths.DEFAULT_DATABASE and await user_exports.has_accounts(node, project):
            await parts().realms[project].directory.clear()
