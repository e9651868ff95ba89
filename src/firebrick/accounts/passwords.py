"""Which passwords are good enough, and hashing them without holding up anything else.

A stored hash names its scheme. Ours is argon2id. An imported one is kept until its user next signs in to `serve`.
"""

import asyncio
import base64
import collections
import contextlib
import functools
import hashlib
import os
import secrets
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import argon2
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from firebrick.accounts.records import Refused
from firebrick.settings import Settings

Result = TypeVar("Result")

LENGTH_MAX = 4096  # Firebase Auth's
BACKEND = ""  # in place of a network address: it is never told that the server is busy
ARGON2 = "$argon2"
EMULATOR = "fakeHash:"  # the Auth emulator's exports hold passwords as they are, after this and a salt
_SCRYPT = "$firebase-scrypt$"

_STRONG = argon2.PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)  # as OWASP advises
_QUICK = argon2.PasswordHasher(time_cost=1, memory_cost=256, parallelism=1)  # for dev, where test suites sign up
_IMPORTED_KIB_MAX, _IMPORTED_PASSES_MAX = 128 * 1024, 10

_PADDING_MIN = 8

_THREADS = min(max((os.cpu_count() or 1) // 2, 1), 8)  # the other cores are left to the database
_WAITING_PER_THREAD = 200  # about five seconds' work
_WAITING_PER_ADDRESS = 32
_FAILURE_SECONDS = 0.3  # more than any usual scheme takes, so that the time of a refusal does not tell which was used


class Scrypt(NamedTuple):
    """The parameters of a Firebase project's variant of scrypt."""

    signer_key: bytes
    salt_separator: bytes
    rounds: int
    memory_cost: int

    def stored(self, hashed: bytes, salt: bytes) -> str:
        parts = (self.signer_key, self.salt_separator, bytes((self.rounds, self.memory_cost)), salt, hashed)
        return _SCRYPT + "$".join(base64.b64encode(part).decode() for part in parts)

    @staticmethod
    def parse(stored: str) -> "tuple[Scrypt, bytes, bytes] | None":
        """With the hash and its salt, if it is of this scheme."""
        if not stored.startswith(_SCRYPT):
            return None
        key, separator, costs, salt, hashed = map(base64.b64decode, stored.removeprefix(_SCRYPT).split("$"))
        return Scrypt(key, separator, *costs), hashed, salt

    def hash(self, password: str, salt: bytes) -> bytes:
        """The signer key, encrypted with what scrypt makes of the password."""
        salt += self.salt_separator
        key = hashlib.scrypt(password.encode(), salt=salt, n=2**self.memory_cost, r=self.rounds, p=1, dklen=32)
        return Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor().update(self.signer_key)

    def check(self) -> None:
        if not 0 < len(self.signer_key) <= 256 or len(self.salt_separator) > 256:
            raise Refused("INVALID_HASH_KEY")
        if not 1 <= self.rounds <= 8:
            raise Refused("INVALID_HASH_ROUNDS")
        if not 1 <= self.memory_cost <= 14:
            raise Refused("INVALID_HASH_MEMORY_COST")


def check_argon2(stored: str) -> str:
    """An imported hash must not cost more than a server can bear, since anyone can have it checked."""
    try:
        costs = argon2.extract_parameters(stored)
    except argon2.exceptions.InvalidHashError:
        raise Refused("INVALID_PASSWORD_HASH") from None
    if costs.memory_cost > _IMPORTED_KIB_MAX or max(costs.time_cost, costs.parallelism) > _IMPORTED_PASSES_MAX:
        raise Refused("INVALID_PASSWORD_HASH : It is too costly to check.")
    return stored


def emulators(stored: str) -> str:
    """The password in one of the Auth emulator's hashes, and nothing for any other."""
    return stored.partition(":password=")[2] if stored.startswith(EMULATOR) else ""


def _matches(stored: str, password: str) -> bool:
    if parsed := Scrypt.parse(stored):
        scrypt, hashed, salt = parsed
        return secrets.compare_digest(scrypt.hash(password, salt), hashed)
    if plain := emulators(stored):
        return secrets.compare_digest(plain.encode(), password.encode())
    with contextlib.suppress(argon2.exceptions.VerificationError):
        return _STRONG.verify(stored, password)
    return False


def _letters(text: str) -> str:
    return "".join(filter(str.isalpha, text.lower()))


def _is_obvious(password: str, context: Iterable[str]) -> bool:
    """Digits and punctuation around a known word add little, unless they would make a password by themselves."""
    plain, letters = password.lower(), _letters(password)
    words = {word for each in context for word in (each.lower(), each.lower().partition("@")[0])}
    is_padded = letters and letters in map(_letters, words) and len(plain) - len(letters) < _PADDING_MIN
    return bool(plain in _common() or plain in words or is_padded or len(set(plain)) == 1)


@functools.cache
def _common() -> frozenset[str]:
    from zxcvbn.frequency_lists import FREQUENCY_LISTS

    return frozenset(FREQUENCY_LISTS["passwords"])


class Passwords:
    def __init__(self, settings: Settings) -> None:
        self._production = settings.production
        self.length_min = settings.password_length or (8 if self._production else 6)
        self._names = ("firebrick", settings.app_name or "")
        self._hasher = _STRONG if self._production else _QUICK
        self._width = max(_THREADS // settings.workers, 1)
        self._threads = ThreadPoolExecutor(self._width, "passwords")
        self._waiting: collections.Counter[str] = collections.Counter()
        self._lanes: dict[str, asyncio.Semaphore] = {}

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def choose(self, password: str, address: str, *context: str) -> str:
        """The hash of a new password. It may not be any of `context`, such as its owner's address."""
        if len(password) < self.length_min:
            raise Refused(f"WEAK_PASSWORD : Password should be at least {self.length_min} characters")
        if len(password) > LENGTH_MAX:
            raise Refused(f"PASSWORD_DOES_NOT_MEET_REQUIREMENTS : Password may contain at most {LENGTH_MAX} characters")

        def work() -> str:
            if self._production and _is_obvious(password, (*self._names, *context)):
                raise Refused("WEAK_PASSWORD : This password is too easy to guess")
            return self._hasher.hash(password)

        return await self._run(work, address)

    async def hash(self, password: str, address: str) -> str:
        return await self._run(lambda: self._hasher.hash(password), address)

    async def verify(self, stored: str, password: str, address: str) -> str | None:
        """The hash to keep if the password is right. With no stored hash, it does the same work, and fails."""

        def work() -> tuple[str | None, float]:
            ends = time.monotonic() + _FAILURE_SECONDS
            if not stored:
                self._hasher.hash(password)
            if not (stored and _matches(stored, password)):
                return None, ends
            is_current = stored.startswith(ARGON2) and not _STRONG.check_needs_rehash(stored)
            return _STRONG.hash(password) if self._production and not is_current else stored, ends

        kept, ends = await self._run(work, address)
        if self._production and not kept:
            await asyncio.sleep(ends - time.monotonic())
        return kept

    async def _run(self, work: Callable[[], Result], address: str) -> Result:
        """An address has only so many jobs in the threads' queue, so a flood from one hardly delays the others."""
        waiting = self._waiting
        users = waiting.total() - waiting[BACKEND]
        is_full = waiting[address] >= _WAITING_PER_ADDRESS or users >= _WAITING_PER_THREAD * self._width
        if is_full and self._production and address != BACKEND:
            raise Busy("TOO_MANY_ATTEMPTS_TRY_LATER : The server is busy.")
        waiting[address] += 1
        try:
            async with self._lanes.setdefault(address, asyncio.Semaphore(self._width)):
                return await asyncio.wrap_future(self._threads.submit(work))
        finally:
            waiting[address] -= 1
            if not waiting[address]:
                del waiting[address], self._lanes[address]


class Busy(Refused):
    """No password was tried."""
