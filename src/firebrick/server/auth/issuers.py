"""End users' ID tokens, checked against the public keys that their provider publishes."""

import asyncio
import itertools
import logging
import re
import time
from typing import Any
from urllib.parse import urlsplit

import httpx
import jwt
import msgspec

from firebrick.model.caller import Caller
from firebrick.model.errors import FirestoreError, PermissionDenied, SetupError, Unauthenticated, Unavailable
from firebrick.rules.guard import DENIED
from firebrick.server.auth.keys import CLOCK_SKEW_SECONDS
from firebrick.settings import Issuer, Settings

_FIREBASE = "https://securetoken.google.com/"
_FIREBASE_KEYS = "https://www.googleapis.com/service_accounts/v1/jwk/securetoken@system.gserviceaccount.com"
_FIREBASE_UID_MAX, _SUBJECT_MAX = 128, 255  # characters; the second is OpenID Connect's
_FIREBASE_GRACE_SECONDS = 30  # for which hosted Firestore takes a token that has expired
_LOGOUT_EVENT = "http://schemas.openid.net/event/backchannel-logout"
_OWN_METHODS = ("password", "email-link", "anonymous", "custom")
_PROVIDER_IDS = {"https://accounts.google.com": "google.com", "https://appleid.apple.com": "apple.com"}

_FRESH_SECONDS = 3600  # at most, and unless the provider's Cache-Control says less
_OUTAGE_SECONDS = 24 * 3600  # how long keys are used while the provider cannot be reached
_RETRY_SECONDS = 30
_PAUSE_SECONDS = 1  # between fetches, since anyone can cause one by inventing a key id
_WAITERS = 200  # calls that may wait for a fetch
_FETCH_SECONDS = 5
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError)  # what reading an answer of the wrong shape raises

logger = logging.getLogger(__name__)


def configured(settings: Settings) -> list[Issuer]:
    """Those whose tokens rules trust as they are."""
    issuers = [issuer for issuer in _listed(settings) if provider_id(issuer) not in settings.sign_in]
    for one, other in itertools.permutations(issuers, 2):
        if one.url != other.url and one.project in (None, other.project) and _may_share_uids(one, other):
            raise SetupError(
                f"{one.url} and {other.url} could give two users one uid; set uid-prefix to tell them apart"
            )
    for issuer in issuers if settings.sign_in else ():
        if issuer.uid_prefix is None and not is_firebase(issuer.url):
            raise SetupError(
                f"{issuer.url} could give a user the uid of an account here; set its uid-prefix, or add "
                f"{provider_id(issuer)} to sign-in"
            )
    return issuers


def for_sign_in(settings: Settings) -> list[Issuer]:
    """Those whose tokens are only traded for ours."""
    issuers = [issuer for issuer in _listed(settings) if provider_id(issuer) in settings.sign_in]
    urls = {provider_id(issuer): issuer.url for issuer in issuers}
    for issuer in issuers:
        if urls[provider_id(issuer)] != issuer.url or provider_id(issuer) in _OWN_METHODS:
            raise SetupError(f"the provider id {provider_id(issuer)} is taken; give {issuer.url} one of its own")
    for method in settings.sign_in:
        if method not in (*_OWN_METHODS, *urls):
            known = ", ".join(dict.fromkeys([*_OWN_METHODS, *map(provider_id, _listed(settings))]))
            raise SetupError(f"sign-in: {method!r} is not one of {known}; a provider needs an [[issuer]] table")
    return [msgspec.structs.replace(issuer, uid_prefix=None) for issuer in issuers]


def provider_id(issuer: Issuer) -> str:
    return issuer.provider or _PROVIDER_IDS.get(issuer.url) or f"oidc.{issuer.url.partition('//')[2].split('/')[0]}"


def _listed(settings: Settings) -> list[Issuer]:
    issuers = list(settings.issuers)
    if settings.oidc_issuer or settings.oidc_audience or settings.oidc_jwks_url:
        if not (settings.oidc_issuer and settings.oidc_audience):
            raise SetupError("give both --oidc-issuer and --oidc-audience")
        issuers.append(Issuer(settings.oidc_issuer, settings.oidc_audience, settings.oidc_jwks_url))
    if settings.firebase_auth:
        issuers += [Issuer(_FIREBASE + p, p, _FIREBASE_KEYS, p) for p in settings.projects]
    for issuer in issuers:
        if not _is_secure(source := issuer.jwks_url or issuer.url):
            raise SetupError(f"{source} must be an https:// URL, since the keys that sign users in come from it")
        if issuer.project and issuer.project not in settings.projects:
            raise SetupError(f"the issuer {issuer.url} names the project {issuer.project}, which is not served")
        first = next(other for other in issuers if (other.url, other.audience) == (issuer.url, issuer.audience))
        if first.project not in (None, issuer.project):
            raise SetupError(f"the issuer {issuer.url} is listed twice with one audience; give each project its own")
    return issuers


def _may_share_uids(one: Issuer, other: Issuer) -> bool:
    """An empty prefix is the owner's word that they do not."""
    if one.uid_prefix and other.uid_prefix:
        return one.uid_prefix.startswith(other.uid_prefix) or other.uid_prefix.startswith(one.uid_prefix)
    return one.uid_prefix is None and other.uid_prefix is None


def is_firebase(issuer_url: str) -> bool:
    return issuer_url.startswith(_FIREBASE)


def _check(issuer: Issuer, header: dict[str, Any], claims: dict[str, Any]) -> None:
    """What Firebase's "Verify ID tokens" and OpenID Connect Core (2 and 3.1.3.7) ask, beyond a valid JWT."""
    firebase = is_firebase(issuer.url)
    kind = str(header.get("typ", "JWT")).lower().removeprefix("application/")
    if kind not in ("jwt", "jose") or _LOGOUT_EVENT in str(claims.get("events")):  # one key signs all kinds
        raise Unauthenticated("The token is not an ID token.")
    if firebase and not (header["alg"] == "RS256" and header.get("kid") and isinstance(claims["aud"], str)):
        raise Unauthenticated("The token is not a Firebase ID token.")
    if not 0 < len(claims["sub"]) <= (_FIREBASE_UID_MAX if firebase else _SUBJECT_MAX):
        raise Unauthenticated("The token's subject is empty or too long.")
    signed_in: Any = claims.get("auth_time", None if firebase else 0)
    if type(signed_in) not in (int, float) or not signed_in <= time.time() + CLOCK_SKEW_SECONDS:
        raise Unauthenticated("The token's auth_time must be a time in the past.")
    clients = [*(claims["aud"] if isinstance(claims["aud"], list) else []), claims.get("azp", issuer.audience)]
    if any(client not in (issuer.audience, *issuer.other_clients) for client in clients):
        raise Unauthenticated("The token's aud or azp names a client that is not among the issuer's other-clients.")


def _is_secure(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1"))


class Provider:
    def __init__(self, issuer: Issuer) -> None:
        self.issuer = issuer
        self.fresh_until = 0.0
        """When the keys should be fetched again, and so what was verified with them be verified again."""
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._usable_until = 0.0
        self._attempted = 0.0
        self._fetching: asyncio.Task[None] | None = None
        self._waiters = 0

    async def signed_claims(self, token: bytes, header: dict[str, Any]) -> dict[str, Any]:
        """Of a token that this provider signed, for whomever. Raises a FirestoreError, or one of PyJWT's errors."""
        if token.endswith(b"."):
            raise self._not_signed("The token is unsigned, which only dev allows.")
        key = await self._key(header.get("kid"))
        try:
            return jwt.decode(
                token,
                key,
                [key.algorithm_name],  # the key's own: the token has no say
                leeway=CLOCK_SKEW_SECONDS,
                options={"require": ["iss", "aud", "sub", "iat", "exp"], "verify_aud": False},
            )
        except jwt.InvalidSignatureError:
            raise self._not_signed("The token's signature is wrong.") from None

    def _not_signed(self, why: str) -> FirestoreError:
        """For Firebase Auth's tokens, the status is hosted Firestore's."""
        return PermissionDenied(f"{DENIED} {why}") if is_firebase(self.issuer.url) else Unauthenticated(why)

    async def verify(self, token: bytes, header: dict[str, Any]) -> Caller:
        """For a token that names this provider's issuer and audience."""
        claims = await self.signed_claims(token, header)
        _check(self.issuer, header, claims)
        claims["sub"] = (self.issuer.uid_prefix or "") + claims["sub"]
        identity = f"user {claims['sub']} of {self.issuer.url}"
        expires = float(claims["exp"]) + (_FIREBASE_GRACE_SECONDS if is_firebase(self.issuer.url) else 0)
        return Caller(claims=claims, project=self.issuer.project, identity=identity, expires=expires)

    async def _key(self, key_id: str | None) -> jwt.PyJWK:
        if (time.time() >= self.fresh_until or key_id not in self._keys) and self._waiters < _WAITERS:
            self._fetching = self._fetching or asyncio.create_task(self._refresh())
            self._waiters += 1
            try:
                await asyncio.shield(self._fetching)
            finally:
                self._waiters -= 1
        if time.time() >= self._usable_until:
            raise Unavailable("The keys of the token's issuer cannot be fetched just now.")
        if key_id not in self._keys:
            raise Unauthenticated("The token was signed with a key that its issuer does not list.")
        return self._keys[key_id]

    async def _refresh(self) -> None:
        try:
            await asyncio.sleep(self._attempted + _PAUSE_SECONDS - time.monotonic())
            async with asyncio.timeout(_FETCH_SECONDS):
                self._keys, seconds = await self._fetch()
            self.fresh_until, self._usable_until = time.time() + seconds, time.time() + _OUTAGE_SECONDS
        except (httpx.HTTPError, httpx.InvalidURL, jwt.PyJWTError, TimeoutError, *_MALFORMED) as error:
            logger.warning("Could not fetch the keys of %s: %r", self.issuer.url, error)
            self.fresh_until = time.time() + _RETRY_SECONDS
        finally:
            self._attempted, self._fetching = time.monotonic(), None

    async def _fetch(self) -> tuple[dict[str | None, jwt.PyJWK], int]:
        url = self.issuer.jwks_url
        remote = (url or self.issuer.url).startswith("https:")
        async with await asyncio.to_thread(httpx.AsyncClient, trust_env=remote) as http:  # it loads CA certificates
            if url is None:
                discovery = await http.get(f"{self.issuer.url.rstrip('/')}/.well-known/openid-configuration")
                document = discovery.raise_for_status().json()
                if document["issuer"] != self.issuer.url:
                    raise ValueError(f"the discovery document is that of {document['issuer']}")
                url = document["jwks_uri"]
                if not _is_secure(url):
                    raise ValueError(f"{url} is not an https:// URL")
            response = (await http.get(url)).raise_for_status()
        signing = jwt.PyJWKSet([key for key in response.json()["keys"] if _is_for_signatures(key)]).keys
        keys = {key.key_id: key for key in signing}
        if len(signing) == 1:
            keys[None] = signing[0]  # tokens then need not name it
        max_age = re.search(r"max-age=(\d{1,9})", response.headers.get("cache-control", ""))
        return keys, min(max(int(max_age[1]), _PAUSE_SECONDS), _FRESH_SECONDS) if max_age else _FRESH_SECONDS


def _is_for_signatures(key: dict[str, Any]) -> bool:
    """A symmetric key that is published would let anyone sign."""
    return key.get("kty") in ("RSA", "EC", "OKP") and key.get("use", "sig") == "sig" and key.get("alg") != "none"
