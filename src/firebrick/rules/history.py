"""The rules that a database has had: who put each version in force, when and how.

    rules/ latest      the newest Version
    rules/ v number    a Version
    rules/ t number    its text

A version is written by the commit that puts it in force. Tests' uploads to `dev` get none.
"""

from typing import Literal

from msgspec import Struct, msgpack

from firebrick.database import Database
from firebrick.database.draft import Draft
from firebrick.database.tables import Table
from firebrick.model import clock
from firebrick.model.errors import NotFound
from firebrick.rules.stored import StoredRules

VERSIONS_KEPT = 200  # at most 50 MiB of text

_TABLE = Table(b"rules/", survives_clear=True)
_LATEST, _VERSION, _TEXT = b"latest", b"v", b"t"


class Cause(Struct, frozen=True):
    how: Literal["file", "deploy", "rollback", "restore"]
    who: str = ""
    message: str = ""


class Version(Struct, frozen=True, rename="camel"):
    number: int
    time: str  # RFC 3339
    how: str
    who: str
    message: str
    file: str
    digest: str
    of_dev: bool = False


_decode = msgpack.Decoder(Version).decode


async def latest(draft: Draft) -> Version | None:
    (row,) = await _TABLE.read(draft, [_LATEST])
    return _decode(row) if row else None


async def add(draft: Draft, rules: StoredRules | None, cause: Cause) -> int:
    """Make these the latest version, unless they are. Returns its number."""
    last = await latest(draft)
    number = last.number if last else 0
    if (
        rules is None
        or rules.origin == "endpoint"
        or (last and (last.digest, last.of_dev) == (rules.digest, rules.of_dev))
    ):
        return number
    number += 1
    time = clock.rfc3339(draft.request_time)
    version = Version(number, time, cause.how, cause.who, cause.message, rules.name, rules.digest, rules.of_dev)
    row = msgpack.encode(version)
    _TABLE.write(draft, {_LATEST: row, _name(_VERSION, number): row, _name(_TEXT, number): rules.text.encode()})
    if number > VERSIONS_KEPT:
        _TABLE.write(draft, {_name(kind, number - VERSIONS_KEPT): None for kind in (_VERSION, _TEXT)})
    return number


async def add_current(draft: Draft) -> int:
    """Rules that came with a backup, or were stored by a release that kept no history, get their version late."""
    rules = StoredRules.of(draft.config)
    return await add(draft, rules, Cause("file" if rules and rules.origin == "file" else "restore"))


async def versions(database: Database) -> list[Version]:
    """The newest first."""
    return [_decode(row) for row in reversed((await _TABLE.under(_VERSION).every(database)).values())]


async def read(database: Database, number: int) -> tuple[Version, str]:
    if 0 < number < 2**63:
        row = await _TABLE.get(database, _name(_VERSION, number))
        text = await _TABLE.get(database, _name(_TEXT, number))
        if row and text is not None:
            return _decode(row), text.decode()
    raise NotFound(f"The rules of {database.name} have no such version. The last {VERSIONS_KEPT} are kept.")


def _name(kind: bytes, number: int) -> bytes:
    return kind + number.to_bytes(8)
