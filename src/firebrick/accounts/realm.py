"""All that belongs to signing in to one project, and its sessions.

A session begins with a sign-in. Its refresh token is a secret and a uid; the account keeps only its hash, which is
the session's id. Every ID token names its session. When one ends, a note of that is committed with it, and each
server follows those notes, so rules stop trusting its ID tokens within about a second at no cost to a read.
"""

import base64
import collections
import contextlib
import hashlib
import logging
import secrets
from collections.abc import Callable
from typing import Any

import jwt
from msgspec import msgpack

from firebrick.accounts import directory, records, tokens
from firebrick.accounts.attempts import Attempts
from firebrick.accounts.directory import Change, Directory, by_uid
from firebrick.accounts.mail import Letter, Mailer
from firebrick.accounts.passwords import Passwords
from firebrick.accounts.records import Account, Refused, Session
from firebrick.database import Databases
from firebrick.model.errors import ResourceExhausted
from firebrick.settings import Settings

_DAY = 86_400_000
_RECENT = 300_000  # how long after signing in a user may change how they sign in
_SESSIONS_MAX = 100  # of an account; one more ends the least lately used
_SECRET_BYTES = 32
_TOKEN_LIFE = (tokens.LIFETIME_SECONDS + 2 * tokens.CLOCK_SKEW_SECONDS) * 1000
_NOTE_DELAY = 10_000  # far longer than from when a note is given its time to when its commit is
_LETTERS_KEPT = 1000

logger = logging.getLogger(__name__)


class Realm:
    def __init__(
        self, project: str, settings: Settings, databases: Databases, url: str, passwords: Passwords, mailer: Mailer
    ) -> None:
        self.project = project
        self.settings = settings
        self.url = url  # the server's public one
        self.passwords = passwords
        self.mailer = mailer
        self.directory = Directory(databases, project)
        self.attempts = Attempts(settings, self.directory)
        self.tokens = tokens.Signed(project, url, self.directory) if settings.production else tokens.Unsigned(project)
        self.outbox: collections.deque[Letter] = collections.deque(maxlen=_LETTERS_KEPT)  # only in dev
        self.ended: dict[str, int] = {}
        """Sessions whose ID tokens may not have expired yet, with when we heard, oldest first."""
        self.on_end: Callable[[], None] = lambda: None
        self._heard_until = 0
        if settings.production:
            self.directory.on_end = self._note_ended

    def require(self, method: str, error: str = "OPERATION_NOT_ALLOWED") -> None:
        if self.settings.production and method not in self.settings.sign_in:
            raise Refused(f"{error} : This way of signing in is not in the server's sign-in setting.")

    async def admit_sign_up(self, address: str) -> None:
        if self.settings.closed_sign_up:
            raise Refused("ADMIN_ONLY_OPERATION")
        (await self.directory.database()).store.check_reserve()
        await self.attempts.spend(self.attempts.sign_up(address))

    def post(self, letter: Letter) -> None:
        if not self.settings.production:
            self.outbox.append(letter)
            if letter.link:
                logger.info("Mail to %s: %s", letter.to, letter.link)
        self.mailer.post(self.project, letter)

    def notify(self, account: Account, kind: str) -> None:
        """An address that nobody has verified may be a stranger's."""
        if account.email_verified and account.email:
            self.post(Letter(kind, account.email))

    # Sessions

    async def begin(self, change: Change, account: Account, provider: str, claims: str = "") -> dict[str, Any]:
        """Save the account with a new session, and return the tokens as the protocol has them."""
        if account.disabled:
            raise Refused("USER_DISABLED")
        now, token = records.now(), secrets.token_bytes(_SECRET_BYTES) + account.uid.encode()
        live = sorted((each for each in account.sessions.items() if self._lasts(each[1], now)), key=_last_use)
        session_id, session = _session_id(token), Session(provider, now, now, claims)
        account.sessions, account.signed_in_at = dict([*live[1 - _SESSIONS_MAX :], (session_id, session)]), now
        account.used_at = now
        await change.save(account)
        return {
            "localId": account.uid,
            "idToken": await self.tokens.sign(tokens.claims_of(account, session_id, session)),
            "refreshToken": base64.urlsafe_b64encode(token).decode().rstrip("="),
            "expiresIn": str(tokens.LIFETIME_SECONDS),
        }

    async def refresh(self, refresh_token: str) -> tuple[str, str]:
        """The uid and a new ID token. A session's last use is written down only now and then."""
        uid, session_id = _parse(refresh_token)
        account = await self.directory.find(by_uid(uid))
        account, session = self._check(account, session_id)
        if records.now() - session.used_at > min(self.settings.session_idle_days * _DAY / 20, _DAY):

            async def touch(change: Change) -> None:
                account, session = self._check(await change.find(by_uid(uid)), session_id)
                account.used_at = session.used_at = records.now()
                await change.save(account)

            with contextlib.suppress(ResourceExhausted):  # a full disk must not keep users from reading
                await self.directory.change(touch)
        return uid, await self.tokens.sign(tokens.claims_of(account, session_id, session))

    async def sign_out(self, refresh_token: str, everywhere: bool) -> None:
        uid, session_id = _parse(refresh_token)

        async def work(change: Change) -> None:
            if (account := await change.find(by_uid(uid))) and account.sessions.pop(session_id, None):
                if everywhere:
                    account.end_sessions()
                await change.save(account)

        await self.directory.change(work)

    async def user(self, change: Change, id_token: str, recent: bool = False) -> tuple[Account, str, Session]:
        """Whose ID token it is, and its session with its id. An anonymous user has no way to sign in again."""
        try:
            claims = await self.tokens.verify(id_token)
        except jwt.ExpiredSignatureError:
            raise Refused("TOKEN_EXPIRED") from None
        except (jwt.PyJWTError, ValueError, RecursionError):
            raise Refused("INVALID_ID_TOKEN") from None
        session_id = tokens.session_of(claims) or ""
        account, session = self._check(await change.find(by_uid(claims["sub"][:256])), session_id)
        is_old = records.now() - session.signed_in_at > _RECENT
        if recent and is_old and self.settings.production and not account.is_anonymous:
            raise Refused("CREDENTIAL_TOO_OLD_LOGIN_AGAIN")
        return account, session_id, session

    def _check(self, account: Account | None, session_id: str) -> tuple[Account, Session]:
        """In `serve`, whoever had no session learns nothing of the account: anyone can make up a refresh token."""
        session = account.sessions.get(session_id) if account else None
        if account and session and not account.disabled and self._lasts(session, records.now()):
            return account, session
        if self.settings.production and session_id not in self.ended:
            raise Refused("TOKEN_EXPIRED")
        raise Refused("USER_NOT_FOUND" if not account else "USER_DISABLED" if account.disabled else "TOKEN_EXPIRED")

    def _lasts(self, session: Session, now: int) -> bool:
        idle, longest = self.settings.session_idle_days * _DAY, self.settings.session_days * _DAY
        return now - session.used_at < idle and now - session.signed_in_at < longest

    # Keeping up with other servers

    async def verify(self, id_token: bytes) -> dict[str, Any]:
        """The claims of an ID token that rules may trust. Raises one of PyJWT's errors."""
        if not self._heard_until:
            await self.follow()
        claims = await self.tokens.verify(id_token)
        if tokens.session_of(claims) in self.ended:
            raise jwt.ExpiredSignatureError
        return claims

    async def follow(self) -> None:
        """Hear which sessions have ended, and which keys are in use."""
        database = await self.directory.database()
        until, more = database.closed // 1000, True
        start = directory.stamp(max(self._heard_until - _NOTE_DELAY, until - _TOKEN_LIFE))
        while more:
            rows, more = await directory.TABLE.under(directory.ENDED).page(database, 1000, start)
            self._note_ended([session_id for row in rows.values() for session_id in msgpack.decode(row)])
            start = max(rows, default=start) + b"\x00"
        self._heard_until = until
        if isinstance(self.tokens, tokens.Signed):
            await self.tokens.reload()

    async def tidy(self) -> None:
        now = records.now()
        self.ended = {session_id: heard for session_id, heard in self.ended.items() if heard > now - _TOKEN_LIFE}
        if (await self.directory.database()).is_leading:
            await self.directory.trim(directory.CODES, now)
            await self.directory.trim(directory.ENDED, now - _TOKEN_LIFE)
            if isinstance(self.tokens, tokens.Signed):
                await self.tokens.rotate()

    def _note_ended(self, session_ids: list[str]) -> None:
        if news := [each for each in session_ids if each not in self.ended]:
            self.ended.update(dict.fromkeys(news, records.now()))
            self.on_end()


def _last_use(entry: tuple[str, Session]) -> int:
    return entry[1].used_at


def _session_id(token: bytes) -> str:
    return hashlib.sha256(token).hexdigest()[:32]


def _parse(refresh_token: str) -> tuple[str, str]:
    """The uid and the session's id."""
    if not refresh_token:
        raise Refused("MISSING_REFRESH_TOKEN")
    try:
        raw = base64.urlsafe_b64decode(refresh_token + "==")
        return records.check_uid(raw[_SECRET_BYTES:].decode()), _session_id(raw)
    except (ValueError, Refused):
        raise Refused("INVALID_REFRESH_TOKEN") from None
