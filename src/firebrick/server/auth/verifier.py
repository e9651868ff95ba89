"""Credentials in `serve`: none, a user's ID token, or a token signed with a service-account key."""

import functools
import math
import secrets
import time
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

import jwt

from firebrick.model.caller import Caller
from firebrick.model.errors import PermissionDenied, Unauthenticated
from firebrick.rules.guard import DENIED
from firebrick.server.auth import issuers, keys
from firebrick.server.http.exchange import Address
from firebrick.server.http.proxies import subscriber_of
from firebrick.settings import Settings

OPERATOR = Caller(admin=True, identity="operator")
"""Someone who can read the data folder, and so can do anything in any case."""

_NOT_BEARER = f"{DENIED} The Authorization header must be `Bearer TOKEN`."
_TOKEN_BYTES = 16 * 1024  # Firebase Auth's are about 1 KiB, and custom claims add at most 1 KiB more
_TOKENS_REMEMBERED = 20_000  # a signature takes as long to check as several reads take to serve


class Verifier:
    def __init__(self, settings: Settings, keyring: keys.Keyring, public_url: str) -> None:
        self.operator_token = secrets.token_hex(32)
        self.keyring = keyring
        self.own: dict[tuple[str, str], Callable[[bytes], Awaitable[tuple[Caller, float]]]] = {}
        """What verifies the ID tokens that we sign, by their audience and how their issuer ends."""
        self._host = urlsplit(public_url).hostname or ""
        self._providers = [issuers.Provider(issuer) for issuer in issuers.configured(settings)]
        self._verified: dict[bytes, tuple[Caller, float]] = {}  # by header, with when to look again

    def recognise(self, authorization: bytes | None, client: Address) -> Caller | None:
        """None if the token has to be verified."""
        if not authorization:
            return _signed_out(client[0])
        if known := self._verified.get(authorization):
            caller, until = known
            if time.time() < until and (not caller.key or caller.key in self.keyring.active):
                return caller
            del self._verified[authorization]
        return None

    def forget(self, is_doubtful: Callable[[Caller], bool]) -> None:
        """Have these callers' tokens verified again."""
        self._verified = {header: known for header, known in self._verified.items() if not is_doubtful(known[0])}

    async def authenticate(self, authorization: bytes | None, client: Address) -> Caller:
        if caller := self.recognise(authorization, client):
            return caller
        assert authorization
        scheme, _, token = authorization.partition(b" ")
        if scheme.lower() != b"bearer" or not token:
            raise PermissionDenied(_NOT_BEARER)
        known = await self.verify(token)
        if scheme != b"Bearer" and issuers.is_firebase((known[0].claims or {}).get("iss", "")):
            raise PermissionDenied(_NOT_BEARER)
        if len(self._verified) >= _TOKENS_REMEMBERED:
            self._verified = dict(list(self._verified.items())[_TOKENS_REMEMBERED // 2 :])
        self._verified[authorization] = known
        return known[0]

    async def verify(self, token: bytes) -> tuple[Caller, float]:
        """Whose token it is, and until when that need not be checked again."""
        if token == b"owner":
            raise Unauthenticated(
                "`Bearer owner` works only in dev. Unset FIRESTORE_EMULATOR_HOST, and use a service-account key."
            )
        if secrets.compare_digest(token, self.operator_token.encode()):
            return OPERATOR, math.inf
        try:
            caller, until = await self._verify_jwt(token)
        except jwt.ExpiredSignatureError:
            raise Unauthenticated("The token has expired.") from None
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError):
            raise Unauthenticated("The token is not valid.") from None
        if not time.time() < (caller.expires or 0):  # the allowance for clocks is for a token's start only
            raise Unauthenticated("The token has expired.")
        return caller, min(until, caller.expires or 0)

    async def _verify_jwt(self, token: bytes) -> tuple[Caller, float]:
        if len(token) > _TOKEN_BYTES:
            raise Unauthenticated("The token is too long.")
        unverified = jwt.decode_complete(token, options={"verify_signature": False})  # only to choose the key
        issuer, audience = unverified["payload"].get("iss"), unverified["payload"].get("aud")
        if isinstance(issuer, str):
            if keys.is_account(issuer) and unverified["signature"]:
                return await self.keyring.verify(token, issuer, self._host), math.inf
            audiences = audience if isinstance(audience, list) else [audience]
            for provider in self._providers:
                if provider.issuer.url == issuer and provider.issuer.audience in audiences:
                    return await provider.verify(token, unverified["header"]), provider.fresh_until
            if isinstance(audience, str) and (own := self.own.get((audience, issuer[issuer.rfind("/auth/") :]))):
                return await own(token)
            firebase = next((each for each in self._providers if issuers.is_firebase(each.issuer.url)), None)
            if firebase and issuers.is_firebase(issuer):  # Google signs for all projects with the same keys
                await firebase.signed_claims(token, unverified["header"])
                raise PermissionDenied(DENIED)  # as hosted Firestore answers another project's user
        raise Unauthenticated("The token is unsigned, or its issuer or audience is not one that this server trusts.")


@functools.lru_cache(maxsize=4096)
def _signed_out(host: str) -> Caller:
    return Caller(identity=f"address {subscriber_of(host)}")
