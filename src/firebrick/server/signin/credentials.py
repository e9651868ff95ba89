"""Tokens that others have signed: a backend's custom token, or a provider's ID token. `dev` believes them."""

import hashlib
import time
from typing import Any
from urllib.parse import parse_qsl

import jwt
import msgspec

from firebrick.accounts import signing_in
from firebrick.accounts.realm import Realm
from firebrick.accounts.records import Refused
from firebrick.accounts.signing_in import Vouched
from firebrick.accounts.wire import Answer, Request
from firebrick.model.errors import PermissionDenied, Unauthenticated
from firebrick.server.auth import issuers
from firebrick.server.auth.keyfile import TOKEN_SECONDS
from firebrick.server.auth.keys import CLOCK_SKEW_SECONDS, Keyring, is_account
from firebrick.settings import Settings

_CUSTOM_AUDIENCE = "https://identitytoolkit.googleapis.com/google.identity.identitytoolkit.v1.IdentityToolkit"
_MALFORMED = (jwt.PyJWTError, msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError)
_GOOGLE, _APPLE = "google.com", "apple.com"


class Credentials:
    def __init__(self, settings: Settings, keyring: Keyring | None) -> None:
        """There is no keyring in `dev`."""
        self._keyring = keyring
        self._providers = [issuers.Provider(issuer) for issuer in issuers.for_sign_in(settings)] if keyring else []

    async def with_custom_token(self, realm: Realm, request: Request, address: str) -> Answer:
        realm.require("custom")
        if not request.token:
            raise Refused("MISSING_CUSTOM_TOKEN")
        try:
            claims = _believed(request.token)
            if self._keyring:
                claims = await _signed_by_key(self._keyring, realm.project, request.token, claims.get("iss"))
        except _MALFORMED:
            raise Refused("INVALID_CUSTOM_TOKEN") from None
        if claims.get("tenant_id"):
            raise Refused("OPERATION_NOT_ALLOWED : There are no tenants.")
        return await signing_in.with_custom_token(realm, claims)

    async def with_provider(self, realm: Realm, request: Request, address: str) -> Answer:
        form = dict(parse_qsl(request.post_body))
        provider_id = form.get("providerId", "")
        token = form.get("id_token") or (None if self._keyring else form.get("access_token"))
        if not (token and provider_id) or provider_id.startswith("saml."):
            raise Refused("OPERATION_NOT_ALLOWED : Give signInWithCredential an ID token of the provider's.")
        realm.require(provider_id)
        try:
            if self._keyring:
                claims = await self._signed_by_provider(realm.project, provider_id, token)
                _check_nonce(provider_id, claims, form.get("nonce"))
            else:
                claims = {"email_verified": provider_id == _GOOGLE} | _believed(token)
        except (*_MALFORMED, Unauthenticated, PermissionDenied):
            raise Refused("INVALID_IDP_RESPONSE : The provider's ID token is not valid, or not for this app.") from None
        # Google also vouches for an address elsewhere that someone held when they signed up with it.
        is_googles = str(claims.get("email")).lower().endswith("@gmail.com") or "hd" in claims or not self._keyring
        owns_email = provider_id == _APPLE or (provider_id == _GOOGLE and is_googles)
        answer = await signing_in.with_provider(realm, request, address, Vouched(provider_id, claims, owns_email))
        return {**answer, "oauthIdToken": token, **({"nonce": form["nonce"]} if "nonce" in form else {})}

    async def _signed_by_provider(self, project: str, provider_id: str, token: str) -> dict[str, Any]:
        unverified = jwt.decode_complete(token, options={"verify_signature": False})  # only to choose the keys
        named, audience = unverified["payload"].get("iss"), unverified["payload"].get("aud")
        for provider in self._providers:
            issuer = provider.issuer
            spellings = (issuer.url, issuer.url.removeprefix("https://") if provider_id == _GOOGLE else issuer.url)
            is_for_us = issuer.audience in (audience if isinstance(audience, list) else [audience])
            is_ours = issuers.provider_id(issuer) == provider_id and issuer.project in (None, project)
            if is_ours and is_for_us and named in spellings:
                caller = await provider.verify(token.encode(), unverified["header"])
                if caller.claims and time.time() < (caller.expires or 0):
                    return caller.claims
        raise Unauthenticated


def _believed(token: str) -> dict[str, Any]:
    """The Auth emulator takes plain JSON too."""
    if token.lstrip().startswith("{"):
        return msgspec.json.decode(token, type=dict[str, Any])
    return jwt.decode(token, options={"verify_signature": False})


async def _signed_by_key(keyring: Keyring, project: str, token: str, issuer: object) -> dict[str, Any]:
    key = await keyring.find(issuer) if isinstance(issuer, str) and is_account(issuer) else None
    if key is None:
        raise jwt.InvalidIssuerError
    claims = jwt.decode(
        token,
        key.public_key,
        ["RS256"],
        audience=_CUSTOM_AUDIENCE,
        subject=str(issuer),
        leeway=CLOCK_SKEW_SECONDS,
        options={"require": ["iat", "exp", "sub"]},
    )
    if not 0 < float(claims["exp"]) - time.time() <= TOKEN_SECONDS + CLOCK_SKEW_SECONDS:
        raise jwt.ExpiredSignatureError
    if key.project != project or key.read_only or key.metrics_only:
        raise Refused("CREDENTIAL_MISMATCH : The key must be a read-write key of this project.")
    return claims


def _check_nonce(provider_id: str, claims: dict[str, Any], given: str | None) -> None:
    """A token holds the hash of what only its app knows. The SDK has no way to give that for Google."""
    if provider_id != _GOOGLE and claims.get("nonce") != (given and hashlib.sha256(given.encode()).hexdigest()):
        raise Refused("MISSING_OR_INVALID_NONCE")
