"""Service-account keys as the server keeps them: the public half, in the system table.

A backend proves that it holds a key by signing a short-lived JWT. The Node SDK sends that with each call. The Python
SDK first trades it at the key's `token_uri`, where it gets the same JWT back. So a server issues nothing of its own,
every server of a cluster accepts every token, and revoking a key ends all its tokens.
"""

import contextlib
import functools
import time
from collections.abc import Callable
from typing import Annotated, Any

import jwt
import msgspec
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from firebrick.database.system import SystemTable
from firebrick.model import audit, clock
from firebrick.model.caller import Caller
from firebrick.model.errors import NotFound, Unauthenticated, excerpt
from firebrick.server.auth.keyfile import EMAIL_DOMAIN, TOKEN_PATH, TOKEN_SECONDS
from firebrick.storage.contract import StorageError

CLOCK_SKEW_SECONDS = 300  # how far ahead of ours a signer's clock may be

_PREFIX = "key/"
_UNRECORDED = "unrecorded-key/"  # acts that wait for a server to put them in its audit log
_OPERATOR = Caller(identity="operator")
_AUDIENCES = (None, "", "https://oauth2.googleapis.com/token", "https://firestore.googleapis.com/")
_SCOPES = {"https://www.googleapis.com/auth/datastore", "https://www.googleapis.com/auth/cloud-platform"}


class Key(msgspec.Struct, frozen=True, kw_only=True):
    id: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{16}$")]
    project: str
    public_key: str  # PEM
    name: str = ""
    read_only: bool = False
    metrics_only: bool = False
    created_at: int  # seconds since 1970
    revoked_at: int | None = None  # the row stays, so that restoring a backup cannot bring the key back


class Keyring:
    def __init__(self, system: SystemTable, *, audits: bool = False) -> None:
        """A server's keyring `audits`: it records what was done to keys, here or by a command that has no log."""
        self._system = system
        self._audits = audits
        self._audited: list[Key] = []
        self.active: dict[str, Key] = {}
        self.on_revoke: Callable[[set[str]], None] = lambda key_ids: None
        self._revoked: set[str] = set()

    async def all(self) -> list[Key]:
        keys = [msgspec.json.decode(row, type=Key) for row in (await self._system.items(_PREFIX)).values()]
        return sorted(keys, key=lambda key: key.created_at)

    async def refresh(self) -> None:
        """Learn what other servers and `firebrick keys` have changed."""
        keys = await self.all()
        newly_revoked = {key.id for key in keys if key.revoked_at} - self._revoked
        self._revoked |= newly_revoked  # for good, so that a slower refresh with older news cannot undo it
        self.active = {key.id: key for key in keys if key.id not in self._revoked}
        if newly_revoked:
            self.on_revoke(newly_revoked)
        if self._audits and keys != self._audited:
            with contextlib.suppress(StorageError):  # they wait for the next refresh
                await self._record_acts()
                self._audited = keys

    async def _record_acts(self) -> None:
        """Of a cluster's servers, the one that removes a row records it."""
        rows: dict[str, bytes] = {}

        async def take() -> dict[str, bytes | None]:
            nonlocal rows
            rows = await self._system.items(_UNRECORDED)
            return dict.fromkeys(_UNRECORDED + name for name in rows)

        await self._system.transact(take)
        for name, row in rows.items():
            (at, _, act), key = name.split("/"), msgspec.json.decode(row, type=Key)
            details: dict[str, Any] = {"id": key.id, "name": key.name, "read_only": key.read_only}
            audit.record(_OPERATOR, act, f"projects/{key.project}", at=clock.rfc3339(int(at)), **details)

    async def repeat_revocations(self) -> None:
        """For an engine that has gone back in time, and may have lost some."""
        for key in await self.all():
            if key.id in self._revoked and not key.revoked_at:
                await self.revoke(key.id)

    async def add(self, key: Key) -> None:
        """Does nothing if there is, or was, a key with that id."""

        async def change() -> dict[str, bytes | None]:
            return {} if await self._system.get(_PREFIX + key.id) else _rows("CreateKey", key)

        await self._system.transact(change)
        await self.refresh()

    async def revoke(self, key_id: str) -> None:
        key = await self._stored(key_id)
        if key is None:
            raise NotFound(f"There is no key {excerpt(key_id)}.")
        revoked = msgspec.structs.replace(key, revoked_at=int(time.time()))

        async def change() -> dict[str, bytes | None]:
            return {} if key.revoked_at else _rows("RevokeKey", revoked)

        await self._system.transact(change)
        await self.refresh()

    async def _stored(self, key_id: str) -> Key | None:
        row = await self._system.get(_PREFIX + key_id) if key_id.isascii() and len(key_id) <= 64 else None
        return msgspec.json.decode(row, type=Key) if row else None

    async def find(self, issuer: str) -> Key | None:
        """The key that a token's `iss` names, unless it has been revoked."""
        key_id = issuer.partition("@")[0]  # firebase-admin names no `kid`
        key = self.active.get(key_id) or await self._stored(key_id)
        return None if key is None or key.revoked_at or key_id in self._revoked else key

    async def verify(self, token: bytes, issuer: str, host: str) -> Caller:
        """Raises Unauthenticated, or one of PyJWT's errors."""
        if (key := await self.find(issuer)) is None:
            raise Unauthenticated("The key is unknown, or has been revoked.")
        claims = jwt.decode(
            token,
            _public_key(key.public_key),
            ["RS256"],
            leeway=CLOCK_SKEW_SECONDS,
            options={"require": ["iat", "exp"], "verify_aud": False},
        )
        if not _is_for_firestore(claims, host) or claims.get("sub", issuer) != issuer:
            raise Unauthenticated("The token was signed for another purpose.")
        expires = float(claims["exp"])
        if expires > time.time() + TOKEN_SECONDS + CLOCK_SKEW_SECONDS and not key.metrics_only:
            raise Unauthenticated("A key's token may last an hour at most.")
        return Caller(
            admin=not key.metrics_only,
            project=key.project,
            read_only=key.read_only,
            identity=f"key {key.id}",
            expires=expires,
            key=key.id,
        )


def _rows(act: str, key: Key) -> dict[str, bytes | None]:
    return dict.fromkeys([_PREFIX + key.id, f"{_UNRECORDED}{clock.now()}/{key.id}/{act}"], msgspec.json.encode(key))


def is_account(issuer: str) -> bool:
    return issuer.endswith(f"@{EMAIL_DOMAIN}")


def _is_for_firestore(claims: dict[str, Any], host: str) -> bool:
    """A key also signs tokens for other services, and Firebase Auth's custom tokens, which are handed to end users.

    Google's libraries say what a token is for by a scope, an audience or both. With a scope, Go's audience is empty.
    """
    if "target_audience" in claims or (claims.get("scope") and _SCOPES.isdisjoint(str(claims["scope"]).split())):
        return False
    audience = claims.get("aud")
    return (
        audience in (*_AUDIENCES, f"https://{host}/")  # the last is Java's, when it has no scope
        or str(audience).endswith(TOKEN_PATH)  # Go's, when it trades a token at the key's `token_uri`
        or str(audience).rpartition("/")[2].startswith("google.firestore.")  # gRPC's own credentials name the service
    )


@functools.lru_cache(maxsize=1024)
def _public_key(pem: str) -> Any:
    return load_pem_public_key(pem.encode())
