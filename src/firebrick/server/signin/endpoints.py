"""Which method a request calls, for whom, and the form of its answer."""

import contextlib
import functools
import logging
import re
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

import msgspec

from firebrick.accounts import codes, managing, passwords, profiles, signing_in, tokens, wire
from firebrick.accounts.realm import Realm
from firebrick.accounts.records import Refused
from firebrick.accounts.wire import Answer
from firebrick.model import audit, limits, paths
from firebrick.model.caller import Caller
from firebrick.model.errors import FirestoreError, InvalidArgument, NotFound, PermissionDenied
from firebrick.server.calls import Call, Calls
from firebrick.server.http import waiting
from firebrick.server.http.exchange import Exchange
from firebrick.server.http.proxies import subscriber_of
from firebrick.server.signin.credentials import Credentials
from firebrick.server.signin.realms import Realms
from firebrick.server.statuses import HTTP_STATUS, JSON_FIELDS
from firebrick.service.api import Kind, Method, Service
from firebrick.sharing.waiting import queue

_USERS_BODY_BYTES = 32 * limits.KIB
_FIELDS = [*JSON_FIELDS, (b"cache-control", b"no-store")]
_PATH = re.compile(r"/identitytoolkit\.googleapis\.com/v[12]/(?:projects/([^/:]+)[/:])?(.*)|.*/relyingparty/(.*)")
_LOGGED = ("INVALID_LOGIN_CREDENTIALS", "INVALID_CUSTOM_TOKEN", "INVALID_IDP_RESPONSE", "USER_DISABLED")
_AUDITED_FIELDS = (
    "email", "emailVerified", "password", "customAttributes", "disableUser", "validSince", "linkProviderUserInfo",
    "deleteProvider",
)  # fmt: skip
_NOT_OFFERED = "OPERATION_NOT_ALLOWED : This server has no phone, multi-factor, SAML, tenant or pop-up sign-in."

# Version 3's names, which the mobile SDKs and the Firebase CLI use.
_OLDER_NAMES = {
    "signupNewUser": "signUp", "verifyPassword": "signInWithPassword", "emailLinkSignin": "signInWithEmailLink",
    "verifyCustomToken": "signInWithCustomToken", "verifyAssertion": "signInWithIdp", "getAccountInfo": "lookup",
    "setAccountInfo": "update", "deleteAccount": "delete", "getOobConfirmationCode": "sendOobCode",
    "downloadAccount": "batchGet", "uploadAccount": "batchCreate",
}  # fmt: skip
_KINDS = {
    "signUp": "SignupNewUser", "signInWithPassword": "VerifyPassword", "signInWithEmailLink": "EmailLinkSignin",
    "signInWithCustomToken": "VerifyCustomToken", "signInWithIdp": "VerifyAssertion", "lookup": "GetAccountInfo",
    "update": "SetAccountInfo", "delete": "DeleteAccount", "sendOobCode": "GetOobConfirmationCode",
    "resetPassword": "ResetPassword", "createAuthUri": "CreateAuthUri", "batchGet": "DownloadAccount",
    "batchCreate": "UploadAccount",
}  # fmt: skip

logger = logging.getLogger(__name__)


class _Act(NamedTuple):
    """A method for backends."""

    run: Callable[[Realm, Any], Awaitable[Answer]]
    audited_as: str = ""
    run_read_only: Callable[[Realm, Any], Awaitable[Answer]] | None = None
    shape: Any = wire.Request


_ACTS = {
    "signUp": _Act(managing.create, "CreateUser"),
    "lookup": _Act(managing.look_up, run_read_only=managing.look_up, shape=wire.Lookup),
    "update": _Act(managing.update, "UpdateUser"),
    "delete": _Act(managing.delete, "DeleteUser"),
    "batchGet": _Act(managing.download, "ListUsers", functools.partial(managing.download, with_hashes=False)),
    "batchCreate": _Act(managing.upload, "ImportUsers"),
    "batchDelete": _Act(managing.delete_many, "DeleteUsers"),
    "sendOobCode": _Act(managing.send_code, "MakeUserLink"),
    "createSessionCookie": _Act(managing.make_cookie),
}


def method(name: str) -> Method:
    """How quotas and metrics know a call."""
    return Method(f"/SignIn/{name}", Kind.UNARY, None, None, lambda: None)


_REFRESH, _SIGN_OUT, _OTHER = method("refresh"), method("signOut"), method("other")


class Endpoints:
    def __init__(self, realms: Realms, credentials: Credentials, calls: Calls, service: Service) -> None:
        self._realms = realms
        self._settings = realms.settings
        self._calls = calls
        self._service = service
        self._for_users: dict[str, Callable[[Realm, wire.Request, str], Awaitable[Answer]]] = {
            "signUp": signing_in.sign_up,
            "signInWithPassword": signing_in.with_password,
            "signInWithEmailLink": signing_in.with_link,
            "signInWithCustomToken": credentials.with_custom_token,
            "signInWithIdp": credentials.with_provider,
            "createAuthUri": signing_in.methods_of,
            "lookup": profiles.look_up,
            "update": profiles.update,
            "delete": profiles.delete,
            "sendOobCode": codes.send,
            "resetPassword": codes.reset_password,
            "passwordPolicy": _password_policy,
        }
        self._methods = {name: method(name) for name in (*self._for_users, *_ACTS)}

    async def toolkit(self, exchange: Exchange) -> None:
        match = _PATH.fullmatch(exchange.headers[b":path"].partition(b"?")[0].decode("latin-1"))
        project, name = (match[1], unquote(match[2] or match[3] or "")) if match else (None, "")
        name = "signUp" if name == "accounts" else _OLDER_NAMES.get(name, name.removeprefix("accounts:"))

        async def answer(call: Call) -> Answer:
            caller = await self._admit(call, exchange)
            if project and not caller.admin:
                raise PermissionDenied("INSUFFICIENT_PERMISSION : This needs a service-account key.")
            if not caller.admin:
                self._check_is_on()
            body = await _read(call, exchange)
            if name not in self._methods or any(map(body.get, ("tenantId", "mfa", "mfaInfo"))):
                raise Refused(_NOT_OFFERED)
            named = unquote(project) if project else caller.admin and (body.get("targetProjectId") or caller.project)
            realm = self._realms[str(named)] if named else self._realms.of_api_key(_api_key(exchange))
            if caller.admin and name in _ACTS and (project or not body.get("idToken")):
                result = await self._act(caller, realm, _ACTS[name], body)
            elif name in self._for_users:
                self._check_is_on()
                result = await self._for_user(realm, name, body, subscriber_of(exchange.client[0]))
            else:
                raise PermissionDenied("INSUFFICIENT_PERMISSION : This needs a service-account key.")
            return {"kind": f"identitytoolkit#{_KINDS[name]}Response", **result} if name in _KINDS else result

        await self._serve(self._methods.get(name, _OTHER), exchange, answer)

    async def token(self, exchange: Exchange) -> None:
        async def answer(call: Call) -> Answer:
            realm, body = await self._open(call, exchange)
            if (grant := body.get("grant_type") or body.get("grantType")) != "refresh_token":
                raise Refused("INVALID_GRANT_TYPE" if grant else "MISSING_GRANT_TYPE")
            refresh_token = str(body.get("refresh_token") or body.get("refreshToken") or "")
            uid, id_token = await realm.refresh(refresh_token)
            return {
                "access_token": id_token,
                "expires_in": str(tokens.LIFETIME_SECONDS),
                "token_type": "Bearer",
                "refresh_token": refresh_token,
                "id_token": id_token,
                "user_id": uid,
                "project_id": realm.project,
            }

        await self._serve(_REFRESH, exchange, answer)

    async def sign_out(self, exchange: Exchange) -> None:
        """The SDKs' own `signOut` only forgets the tokens."""

        async def answer(call: Call) -> Answer:
            realm, body = await self._open(call, exchange)
            await realm.sign_out(str(body.get("refreshToken") or ""), body.get("everywhere") is True)
            return {}

        await self._serve(_SIGN_OUT, exchange, answer)

    async def _open(self, call: Call, exchange: Exchange) -> tuple[Realm, dict[str, Any]]:
        await self._admit(call, exchange)
        self._check_is_on()
        body = await _read(call, exchange)
        return self._realms.of_api_key(_api_key(exchange)), body

    async def _admit(self, call: Call, exchange: Exchange) -> Caller:
        calls, authorization = self._calls, exchange.headers.get(b"authorization")
        caller = calls.recognise(authorization, exchange.client)
        return call.admit(caller or await calls.authenticate(authorization, exchange.client))

    def _check_is_on(self) -> None:
        if self._settings.production and not self._settings.sign_in:
            raise PermissionDenied("OPERATION_NOT_ALLOWED : The server's sign-in setting names no way to sign in.")

    async def _for_user(self, realm: Realm, name: str, body: dict[str, Any], address: str) -> Answer:
        request = wire.parse(body, wire.Request)
        request.check_is_users()
        try:
            return await self._for_users[name](realm, request, address)
        except Refused as refusal:
            if self._settings.production and (code := str(refusal).partition(" ")[0]) in _LOGGED:
                fields = {"project": realm.project, "method": name, "code": code, "address": address}
                logger.info("A sign-in was refused", extra={"fields": fields})
            raise

    async def _act(self, caller: Caller, realm: Realm, act: _Act, body: dict[str, Any]) -> Answer:
        self._service.admit(caller, paths.database_name(realm.project))
        run = act.run_read_only if caller.read_only else act.run
        if not run:
            raise PermissionDenied("INSUFFICIENT_PERMISSION : This key is read-only.")
        request = wire.parse(body, act.shape)
        if not act.audited_as:
            return await run(realm, request)
        with audit.recording(caller, act.audited_as, f"projects/{realm.project}", **_details(request, body)) as details:
            answer = await run(realm, request)
            details["uid"] = answer.get("localId", request.local_id)
            return answer

    async def _serve(self, called: Method, exchange: Exchange, answer: Callable[[Call], Awaitable[Answer]]) -> None:
        call = self._calls.begin(called)
        try:
            with call:
                await waiting.respond(exchange, 200, msgspec.json.encode(await answer(call)), _FIELDS)
        except FirestoreError as error:
            _refuse(exchange, error, is_backend=bool(call.caller and call.caller.admin))


def _details(request: wire.Request, body: dict[str, Any]) -> dict[str, Any]:
    """For the audit log. A link names no uid, and may let its holder into the account."""
    if request.request_type:
        return {"kind": request.request_type, "address": request.email, "returned": request.return_oob_link}
    sets = [name for name in _AUDITED_FIELDS if name in body]
    return {"uid": request.local_id, "users": len(request.users or request.local_ids) or None, "sets": sets}


def _refuse(exchange: Exchange, error: FirestoreError, is_backend: bool) -> None:
    """As a page loads, the web SDK signs its user out at any error that it can read. A passing one must not do that."""
    status, message = HTTP_STATUS[error.code], str(error)
    if status >= 429 and not is_backend:
        exchange.start(status, [(b"content-type", b"text/plain; charset=utf-8")], message.encode())
        return
    errors = [{"message": message, "domain": "global", "reason": "invalid"}]
    body = {"error": {"code": status, "message": message, "errors": errors, "status": error.code.name}}
    exchange.start(status, _FIELDS, msgspec.json.encode(body))


async def read_body(call: Call, exchange: Exchange) -> bytes:
    """And wait for the caller's turn."""

    def weigh(size: int) -> None:
        if size > _USERS_BODY_BYTES and not (call.caller and call.caller.admin):
            raise InvalidArgument(f"Request payload size exceeds the limit: {_USERS_BODY_BYTES} bytes.")
        call.weigh(size)

    body = exchange.take() if exchange.is_received else await waiting.read_body(exchange, weigh)
    weigh(len(body))
    if call.must_wait(len(body)):
        await queue(call.account)
    return body


async def _read(call: Call, exchange: Exchange) -> dict[str, Any]:
    """Nothing that is secret or changes anything is taken from a URL, which logs keep."""
    if (verb := exchange.headers[b":method"]) == b"GET" and call.method.path.endswith(("batchGet", "Policy", "other")):
        return _query(exchange)
    if verb != b"POST":
        raise NotFound("This method takes a POST.")
    body = await read_body(call, exchange)
    with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        if call.method is _REFRESH and not body.startswith(b"{"):
            return dict(parse_qsl(body.decode()))
        return msgspec.json.decode(body or b"{}", type=dict[str, Any])
    raise Refused("INVALID_ARGUMENT : Invalid JSON payload received.")


def _query(exchange: Exchange) -> dict[str, str]:
    return dict(parse_qsl(exchange.headers[b":path"].partition(b"?")[2].decode("latin-1")))


def _api_key(exchange: Exchange) -> str:
    return _query(exchange).get("key") or exchange.headers.get(b"x-goog-api-key", b"").decode("latin-1")


async def _password_policy(realm: Realm, request: wire.Request, address: str) -> Answer:
    lengths = {"minPasswordLength": realm.passwords.length_min, "maxPasswordLength": passwords.LENGTH_MAX}
    return {"customStrengthOptions": lengths, "schemaVersion": 1, "enforcementState": "ENFORCE"}
