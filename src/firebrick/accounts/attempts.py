"""Limits on guesses, sign-ups and mail.

They are counted in the memory of the server that sequences the project's accounts, so a cluster has one count, and a
guess costs no write. It stores the highest counts every few seconds, and its successor starts from those. They go by
the e-mail address as it was typed, whether or not it has an account, so reaching a limit tells nothing.
"""

import hashlib
import heapq
import statistics
from typing import NamedTuple

from msgspec import msgpack

from firebrick.accounts import ATTEMPTS_CALL, records
from firebrick.accounts.directory import ATTEMPTS, TABLE, Directory
from firebrick.accounts.records import Refused
from firebrick.database import Database
from firebrick.settings import Settings

_HOUR = 3600
_GUESSES_PER_ACCOUNT = 50  # at once, and as many again in an hour: OWASP allows 100 in all
_GUESSES_PER_PAIR = 10  # of an account and a network address, so that one stranger cannot lock its owner out
_MAILS_PER_MAILBOX = 10
_MAILS_PER_PAIR = 5
_TRADES_PER_SUBJECT = 600  # each session that ends is remembered for an hour, and these cost no hash to begin
_COUNTS_MAX = 200_000
_STORED_MAX = 2000
_STORED_SECONDS_MIN = _HOUR / 4  # of a limit's allowance; a slip of the finger costs no write


class Limit(NamedTuple):
    """So many at once, which come back evenly over an hour."""

    key: bytes
    per_hour: int


def _limit(count: int, *about: str) -> Limit:
    return Limit(hashlib.blake2b(msgpack.encode(about), digest_size=16).digest(), count)


class Counts:
    """For each limit, the time by which all that has been spent of it will have come back."""

    def __init__(self, stored: bytes | None = None) -> None:
        self._clear_at = msgpack.decode(stored, type=dict[bytes, float]) if stored else {}

    def highest(self, now: float) -> bytes | None:
        """As they are stored."""
        least = now + _STORED_SECONDS_MIN
        high = heapq.nlargest(_STORED_MAX, [(at, key) for key, at in self._clear_at.items() if at > least])
        return msgpack.encode({key: at for at, key in high}) if high else None

    def spend(self, limits: list[Limit], amount: int, now: float) -> bool:
        """From all of them or none. A negative amount gives back."""
        after = {key: max(self._clear_at.get(key, now), now) + amount * _HOUR / count for key, count in limits}
        if amount > 0 and max(after.values()) > now + _HOUR + 1e-3:
            return False
        for key, clear_at in after.items():
            if clear_at > now:
                self._clear_at[key] = clear_at
            else:
                self._clear_at.pop(key, None)
        if len(self._clear_at) > _COUNTS_MAX:  # a flood of new names must not wipe out the counts that matter
            least = max(statistics.median(list(self._clear_at.values())[::100]), now)
            self._clear_at = {key: at for key, at in self._clear_at.items() if at > least}
        return True


class Attempts:
    def __init__(self, settings: Settings, directory: Directory) -> None:
        self._is_on = settings.production
        self._per_address = settings.sign_in_attempts
        self._directory = directory
        self._counts = Counts()
        self._counted_as: object = None  # the role in which this server read them
        self._stored: bytes | None = None
        self._is_spent = False  # since they were stored

    def guess(self, email: str, address: str) -> list[Limit]:
        name = self._directory.name
        return [
            _limit(_GUESSES_PER_ACCOUNT, "guess", name, email),
            _limit(_GUESSES_PER_PAIR, "guess", name, email, address),
            _limit(self._per_address, "guesses from", name, address),
        ]

    def sign_up(self, address: str) -> list[Limit]:
        return [_limit(self._per_address, "sign-ups from", self._directory.name, address)]

    def trade(self, provider_id: str, subject: str) -> list[Limit]:
        return [_limit(_TRADES_PER_SUBJECT, "trades", self._directory.name, provider_id, subject)]

    def mail(self, kind: str, email: str, address: str) -> list[Limit]:
        name = self._directory.name
        return [
            _limit(_MAILS_PER_MAILBOX, kind, name, email),
            _limit(_MAILS_PER_PAIR, kind, name, email, address),
            _limit(self._per_address, "mails from", name, address),
        ]

    async def spend(self, limits: list[Limit], amount: int = 1) -> None:
        if self._is_on:
            database = await self._directory.database()
            if not await database.call(ATTEMPTS_CALL, msgpack.encode((limits, amount))):
                raise Refused("TOO_MANY_ATTEMPTS_TRY_LATER")

    async def forgive(self, email: str, address: str) -> None:
        """Others' guesses at an old password do not count against a new one."""
        await self.spend(self.guess(email, address)[:2], -_GUESSES_PER_ACCOUNT)

    # On the sequencer

    async def serve(self, database: Database, request: bytes) -> bytes:
        if (role := database.role) is not self._counted_as:
            stored = await TABLE.get(database, ATTEMPTS)
            if role is not self._counted_as:  # or a call beside this one has read them
                self._counts, self._stored, self._counted_as = Counts(stored), stored, role
        limits, amount = msgpack.decode(request, type=tuple[list[Limit], int])
        self._is_spent = True
        return b"done" if self._counts.spend(limits, amount, records.now() / 1000) else b""

    async def store(self) -> None:
        if self._is_spent and (database := await self._directory.database()).role is self._counted_as:
            self._is_spent = False
            if (highest := self._counts.highest(records.now() / 1000)) != self._stored:
                await TABLE.commit(database, {ATTEMPTS: highest})
                self._stored = highest
