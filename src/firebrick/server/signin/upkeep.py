"""Firebrick's own endpoints for accounts, and the Auth emulator's, which test suites use."""

import contextlib

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from firebrick.accounts import codes, managing, records, tokens, wire
from firebrick.accounts.realm import Realm
from firebrick.accounts.records import Account, Refused
from firebrick.model import audit, paths
from firebrick.model.caller import Caller
from firebrick.model.errors import InvalidArgument
from firebrick.server import bodies
from firebrick.server.application import Application
from firebrick.server.signin.realms import Realms

_USERS_PER_PAGE = 50
_TEXT_MAX = 256
_CONFIG = {"signIn": {"allowDuplicateEmails": False}, "emailPrivacyConfig": {"enableImprovedEmailPrivacy": True}}


class Upkeep:
    def __init__(self, realms: Realms, app: Application) -> None:
        self._realms = realms
        self._app = app

    async def _open(self, request: Request, writes: bool = False) -> tuple[Caller, Realm]:
        project = request.path_params["project"]
        return await self._app.admin(request, paths.database_name(project), writes=writes), self._realms[project]

    async def browse(self, request: Request) -> Response:
        """For the console: a page of users, without their hashes."""
        _, realm = await self._open(request)
        search, after = (request.query_params.get(name, "")[:_TEXT_MAX] for name in ("search", "after"))
        directory, limit, settings = realm.directory, _USERS_PER_PAGE, realm.settings
        found = await (directory.search(search, limit + 1) if search else directory.page(limit + 1, after))
        response = bodies.json_response({
            "users": [{**wire.describe(account), "sessions": len(account.sessions)} for account in found[:limit]],
            "more": len(found) > limit,
            "methods": settings.sign_in if settings.production else None,
            "mail": None if settings.production else (await _unused(realm))[: -limit - 1 : -1],
        })  # fmt: skip
        response.headers["cache-control"] = "no-store"
        return response

    async def restore(self, request: Request) -> Response:
        """Take accounts as a backup holds them."""
        caller, realm = await self._open(request, writes=True)
        try:
            accounts = list(map(records.decode, msgspec.msgpack.decode(await bodies.read(request), type=list[bytes])))
        except msgspec.DecodeError as error:
            raise InvalidArgument(f"The backup's users are malformed: {error}") from None
        with audit.recording(caller, "RestoreUsers", f"projects/{realm.project}", users=len(accounts)):
            await managing.restore(realm, list(map(Account.without_secrets, accounts)))
        return bodies.json_response({})

    async def remove_all(self, request: Request) -> Response:
        caller, realm = await self._open(request, writes=True)
        with audit.recording(caller, "DeleteAllUsers", f"projects/{realm.project}"):
            await realm.directory.clear()
        return bodies.json_response({})

    async def revoke_all(self, request: Request) -> Response:
        caller, realm = await self._open(request, writes=True)
        with audit.recording(caller, "RevokeAllSessions", f"projects/{realm.project}"):
            await managing.revoke_all(realm)
        return bodies.json_response({})

    async def rotate_keys(self, request: Request) -> Response:
        caller, realm = await self._open(request, writes=True)
        if isinstance(realm.tokens, tokens.Signed):
            with audit.recording(caller, "RotateSigningKeys", f"projects/{realm.project}"):
                await realm.tokens.rotate(at_once=True)
        return bodies.json_response({})

    # Only in dev, where they need no credentials

    async def clear(self, request: Request) -> Response:
        await self._realms[request.path_params["project"]].directory.clear()
        return bodies.json_response({})

    async def codes(self, request: Request) -> Response:
        return bodies.json_response({"oobCodes": await _unused(self._realms[request.path_params["project"]])})

    async def config(self, request: Request) -> Response:
        return bodies.json_response(_CONFIG)


async def _unused(realm: Realm) -> list[wire.Answer]:
    """The links in `dev`'s mail that still work, oldest first."""
    found = []
    for letter in list(realm.outbox):
        with contextlib.suppress(Refused):
            await codes.peek(realm, letter.code)
            found.append(
                {"email": letter.to, "requestType": letter.kind, "oobCode": letter.code, "oobLink": letter.link}
            )
    return found
