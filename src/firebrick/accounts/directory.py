"""Where a project's accounts are stored: in kept rows of its default database.

Kept rows are not documents, so no query, rule, listener, trigger or export meets them, and they outlast the clearing,
restoring or deleting of the database. They share its commit path, and so its durability and its failover.

    u uid             an Account, with its sessions
    a kind value      the uid that has this address, phone number or identity
    c expiry hash     a one-time code
    e time random     sessions that ended then, for every server to hear of
    k                 the keys that sign ID tokens
    t                 the highest counts of attempts

Any server works out a `Change` from what it reads, taking as long over a password as it needs. The server that
sequences the database commits it if those rows are still the same. Otherwise the work is done again.
"""

import hashlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import TypeVar

from msgspec import Struct, msgpack

from firebrick.accounts import COMMIT_CALL, records
from firebrick.accounts.records import Account, Refused
from firebrick.commits import Committer, Origin
from firebrick.database import Database, Databases
from firebrick.database.draft import Draft
from firebrick.database.tables import Table
from firebrick.model import paths
from firebrick.model.errors import Unknown

Result = TypeVar("Result")

TABLE = Table(b"accounts/", survives_clear=True)
USERS, ALIASES, CODES, ENDED, KEYS, ATTEMPTS = b"u", b"a", b"c", b"e", b"k", b"t"

_TAKEN = {b"e": "EMAIL_EXISTS", b"p": "PHONE_NUMBER_EXISTS", b"i": "FEDERATED_USER_ID_ALREADY_LINKED"}
_ROWS_PER_PAGE = 500


def by_uid(uid: str) -> bytes:
    return USERS + uid.encode()


def by_email(email: str) -> bytes:
    return ALIASES + b"e" + email.encode()


def by_phone(number: str) -> bytes:
    return ALIASES + b"p" + number.encode()


def by_identity(provider_id: str, raw_id: str) -> bytes:
    return ALIASES + b"i" + msgpack.encode((provider_id, raw_id))


def aliases(account: Account | None) -> set[bytes]:
    """The names, other than its uid, that no other account may have."""
    if account is None:
        return set()
    names = {by_identity(each.provider_id, each.raw_id) for each in account.identities}
    if account.email:
        names.add(by_email(account.email))
    if account.phone_number:
        names.add(by_phone(account.phone_number))
    return names


def stamp(milliseconds: int) -> bytes:
    return milliseconds.to_bytes(6)


class _Swap(Struct, array_like=True):
    expected: dict[bytes, bytes]  # the digests of rows
    rows: dict[bytes, bytes | None]
    ended: list[str]
    is_resent: bool = False


def _digest(row: bytes | None) -> bytes:
    return hashlib.blake2b(row, digest_size=16).digest() if row else b""


async def commit_here(committer: Committer, database: Database, request: bytes) -> bytes:
    """Answers nothing if a row has changed. A swap that is sent again finds its own rows, and succeeds."""
    swap = msgpack.decode(request, type=_Swap)
    names, holds = list({**swap.expected, **swap.rows}), False

    async def stage(draft: Draft) -> None:
        nonlocal holds
        found = dict(zip(names, await TABLE.read(draft, names), strict=True))
        if holds := all(_digest(found[name]) == digest for name, digest in swap.expected.items()):
            TABLE.write(draft, swap.rows)
            if swap.ended:
                name = ENDED + stamp(draft.request_time // 1000) + secrets.token_bytes(8)
                TABLE.write(draft, {name: msgpack.encode(swap.ended)})
        elif swap.is_resent:
            holds = all(found[name] == row for name, row in swap.rows.items())

    await committer.transact(database, Origin.IMPORT, stage)  # the origin to which no rule or derived field applies
    return b"done" if holds else b""


class Change:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.read: dict[bytes, bytes | None] = {}
        self.rows: dict[bytes, bytes | None] = {}  # to write; None removes one
        self.ended: list[str] = []

    async def fetch(self, names: Iterable[bytes]) -> None:
        """Read ahead, in one round trip."""
        if unread := [name for name in names if name not in self.read]:
            self.read.update(zip(unread, await TABLE.get_many(self.database, unread), strict=True))

    async def get(self, name: bytes) -> bytes | None:
        """A row, as this change has left it so far."""
        if name in self.rows:
            return self.rows[name]
        if name not in self.read:
            self.read[name] = await TABLE.get(self.database, name)
        return self.read[name]

    async def find(self, name: bytes) -> Account | None:
        """By any of its names. Changing it does nothing until it is saved."""
        row = await self.get(name)
        if not row or name.startswith(USERS):
            return records.decode(row) if row else None
        account = await self.find(USERS + row)
        return account if name in aliases(account) else None

    async def save(self, account: Account) -> None:
        """Raises Refused, and changes nothing, if another account has one of its names."""
        before = await self.find(by_uid(account.uid))
        gained = aliases(account) - aliases(before)
        for name in sorted(gained):
            if await self.get(name):
                raise Refused(_TAKEN[name[1:2]])
        self._retire(before, account)
        self.rows.update(dict.fromkeys(gained, account.uid.encode()))
        self.rows[by_uid(account.uid)] = records.encode(account)

    async def remove(self, uid: str) -> None:
        self._retire(await self.find(by_uid(uid)), None)
        self.rows[by_uid(uid)] = None

    def _retire(self, before: Account | None, after: Account | None) -> None:
        if before:
            self.rows.update(dict.fromkeys(aliases(before) - aliases(after)))
            self.ended += before.sessions.keys() - (after.sessions if after else ())


class Directory:
    def __init__(self, databases: Databases, project: str) -> None:
        self.name = paths.database_name(project)
        self.on_end: Callable[[list[str]], None] = lambda sessions: None
        """Hears at once of the sessions that this server has ended."""
        self._databases = databases

    async def database(self) -> Database:
        """Reading it now sees every change that has been acknowledged."""
        database = await self._databases.open(self.name)
        await database.snapshot()
        return database

    async def view(self) -> Change:
        return Change(await self.database())

    async def find(self, name: bytes) -> Account | None:
        return await (await self.view()).find(name)

    async def change(self, work: Callable[[Change], Awaitable[Result]]) -> Result:
        """`work` may run more than once. If it raises, nothing is written."""
        while True:
            change = await self.view()
            result = await work(change)
            if not change.rows:
                return result
            expected = {name: _digest(row) for name, row in change.read.items()}
            swap = _Swap(expected, change.rows, change.ended)
            try:
                is_done = await change.database.call(COMMIT_CALL, msgpack.encode(swap))
            except Unknown:  # the sequencer has failed, and its successor can tell
                swap.is_resent = True
                is_done = await change.database.call(COMMIT_CALL, msgpack.encode(swap))
            if is_done:
                self.on_end(change.ended)
                return result

    async def page(self, limit: int, after: str = "") -> list[Account]:
        """The accounts that follow a uid. There are fewer than `limit` only at the end."""
        database, found, more = await self.database(), list[Account](), True
        while more and len(found) < limit:
            start = (found[-1].uid if found else after).encode() + b"\x00"
            rows, more = await TABLE.under(USERS).page(database, min(limit - len(found), _ROWS_PER_PAGE), start)
            found += map(records.decode, rows.values())
        return found

    async def pages(self) -> AsyncIterator[list[Account]]:
        after = ""
        while accounts := await self.page(_ROWS_PER_PAGE, after):
            after = accounts[-1].uid
            yield accounts

    async def search(self, text: str, limit: int) -> list[Account]:
        """The account with this uid or phone number, and those whose address starts so."""
        change = await self.view()
        holders, _ = await TABLE.under(by_email(text.lower())).page(change.database, limit)
        names = dict.fromkeys([by_uid(text), by_phone(text), *(USERS + uid for uid in holders.values())])
        await change.fetch(names)
        return [account for name in names if (account := await change.find(name))]

    async def remove(self, uids: list[str]) -> None:
        async def work(change: Change) -> None:
            await change.fetch(map(by_uid, uids))
            for uid in uids:
                await change.remove(uid)

        await self.change(work)

    async def clear(self) -> None:
        """Remove every account and code."""
        async for accounts in self.pages():
            await self.remove([account.uid for account in accounts])
        await self.trim(CODES, 2**48 - 1)

    async def trim(self, kind: bytes, until: int) -> None:
        """Remove the codes, or the notes of ended sessions, from before a time."""

        async def work(change: Change) -> bool:
            rows, _ = await TABLE.under(kind).page(change.database, _ROWS_PER_PAGE)
            change.rows = {kind + name: None for name in rows if name < stamp(until)}
            return bool(change.rows)

        while await self.change(work):
            pass
