"""ID tokens, and the keys that sign them.

`serve` signs with RS256. A project's next key is published a day before it signs, so that no backend's cache lacks it,
and a key is withdrawn a day after it last signed. `dev` signs nothing, which is what the Admin SDKs expect of the
Auth emulator.
"""

import asyncio
import secrets
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import jwt
import msgspec
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from msgspec import Struct, msgpack

from firebrick.accounts import records
from firebrick.accounts.directory import KEYS, TABLE, Change, Directory
from firebrick.accounts.records import Account, Session

LIFETIME_SECONDS = 3600
CLOCK_SKEW_SECONDS = 300  # between the servers of a cluster

_DAY = 86_400_000
_KEY_DAYS = 30


def issuer_path(project: str) -> str:
    return f"/auth/{quote(project, safe='')}"


def claims_of(account: Account, session_id: str, session: Session) -> dict[str, Any]:
    """What an ID token says of its user. Custom claims may replace the name and picture, and nothing else."""
    identities = {each.provider_id: [each.raw_id] for each in account.identities}
    claims: dict[str, Any] = {}
    if account.display_name:
        claims["name"] = account.display_name
    if account.photo_url:
        claims["picture"] = account.photo_url
    if session.provider == "anonymous":
        claims["provider_id"] = "anonymous"
    claims |= records.parse_claims(account.claims) | records.parse_claims(session.claims)
    if account.email:
        claims["email"], claims["email_verified"] = account.email, account.email_verified
        identities["email"] = [account.email]
    if account.phone_number:
        claims["phone_number"], identities["phone"] = account.phone_number, [account.phone_number]
    firebase = {"identities": identities, "sign_in_provider": session.provider, "session_id": session_id}
    signed_in = session.signed_in_at // 1000
    return claims | {"auth_time": signed_in, "user_id": account.uid, "sub": account.uid, "firebase": firebase}


def session_of(claims: dict[str, Any] | None) -> str | None:
    match claims:
        case {"firebase": {"session_id": str(session_id)}}:
            return session_id
    return None


class Unsigned:
    def __init__(self, project: str) -> None:
        self.project = project
        self.issuer = f"https://securetoken.google.com/{project}"

    async def sign(self, claims: dict[str, Any]) -> str:
        return jwt.api_jws.encode(self._payload(claims), "", "none")

    async def verify(self, token: str | bytes) -> dict[str, Any]:
        """Raises one of PyJWT's errors."""
        return jwt.decode(token, options={"verify_signature": False, "verify_sub": True, "require": ["sub"]})

    def _payload(self, claims: dict[str, Any]) -> bytes:
        now = records.now() // 1000
        usual = {"iss": self.issuer, "aud": self.project, "iat": now, "exp": now + LIFETIME_SECONDS}
        return msgspec.json.encode(usual | claims)


class _Key(Struct, array_like=True):
    id: str
    signs_from: int
    private: bytes  # PKCS #8

    @staticmethod
    def generate(signs_from: int) -> "_Key":
        form = serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        return _Key(secrets.token_hex(8), signs_from, rsa.generate_private_key(65537, 2048).private_bytes(*form))

    def load(self) -> rsa.RSAPrivateKey:
        key = serialization.load_der_private_key(self.private, None, unsafe_skip_rsa_key_validation=True)  # we made it
        assert isinstance(key, rsa.RSAPrivateKey)
        return key


class Signed(Unsigned):
    def __init__(self, project: str, public_url: str, directory: Directory) -> None:
        super().__init__(project)
        self.issuer = public_url + issuer_path(project)
        self.on_replace: Callable[[], None] = lambda: None
        """Hears that every key has been withdrawn at once, with tokens that had yet to expire."""
        self._directory = directory
        self._keys: list[_Key] = []  # oldest first
        self._private: dict[str, rsa.RSAPrivateKey] = {}
        self._withdrawn: set[str] = set()
        self._rotating = asyncio.Lock()

    async def sign(self, claims: dict[str, Any]) -> str:
        if not self._keys:
            await self.rotate()
        now = records.now()
        key = next((key for key in reversed(self._keys) if key.signs_from <= now), self._keys[0])
        return jwt.api_jws.encode(self._payload(claims), self._private[key.id], "RS256", {"kid": key.id})

    async def verify(self, token: str | bytes) -> dict[str, Any]:
        """The key shows whose token it is. Its `iss` is not compared, since servers of a cluster may differ in URL."""
        key_id = jwt.get_unverified_header(token).get("kid", "")
        if key_id not in self._private:
            await self.reload()
        if key_id not in self._private:
            raise jwt.InvalidSignatureError
        public = self._private[key_id].public_key()
        claims = jwt.decode(token, public, ["RS256"], audience=self.project, leeway=CLOCK_SKEW_SECONDS)
        if not 0 < claims["exp"] - records.now() / 1000 <= LIFETIME_SECONDS + CLOCK_SKEW_SECONDS:
            raise jwt.ExpiredSignatureError
        return claims

    async def public_keys(self) -> list[dict[str, Any]]:
        """As JSON Web Keys."""
        await self.reload()
        if not self._keys:
            await self.rotate()
        as_jwk = jwt.algorithms.RSAAlgorithm.to_jwk
        found = {key_id: as_jwk(key.public_key(), as_dict=True) for key_id, key in self._private.items()}
        return [
            {"kty": "RSA", "alg": "RS256", "use": "sig", "kid": key_id, "n": key["n"], "e": key["e"]}
            for key_id, key in found.items()
        ]

    async def reload(self) -> None:
        keys = _decode(await TABLE.get(await self._directory.database(), KEYS))
        if keys and keys != self._keys and self._withdrawn.isdisjoint(key.id for key in keys):  # or it is old news
            earlier, self._keys, self._private = set(self._private), keys, {key.id: key.load() for key in keys}
            self._withdrawn |= earlier - self._private.keys()
            if earlier and earlier.isdisjoint(self._private):
                self.on_replace()

    async def rotate(self, at_once: bool = False) -> None:
        """Add and withdraw what is due. `at_once` replaces every key now."""

        async def work(change: Change) -> None:
            now, stored = records.now(), _decode(await change.get(KEYS))
            keys = [] if at_once else stored[:]
            if not keys or keys[-1].signs_from + (_KEY_DAYS - 1) * _DAY <= now:
                keys.append(await asyncio.to_thread(_Key.generate, now + _DAY if keys else now))
            while len(keys) > 1 and keys[1].signs_from + _DAY <= now:
                del keys[0]
            if keys != stored:
                change.rows[KEYS] = msgpack.encode(keys)

        async with self._rotating:
            await self._directory.change(work)
            await self.reload()


def _decode(row: bytes | None) -> list[_Key]:
    return msgpack.decode(row, type=list[_Key]) if row else []
