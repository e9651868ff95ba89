"""What an import or a restore asks of a database. `loading` does it, on the server that sequences it.

An import is just `Load`s. A restore, or the seeding of an empty database, wraps them in `Begin` and `Finish`. Between
those two the database refuses clients, across restarts too, so nobody can take half of the data for all of it.
"""

from typing import TypeAlias

import msgspec
from msgspec import Struct

from firebrick.database import Database
from firebrick.database.config import Config

CALL = "transfer"  # the name of `loading.handle` in `Duties.calls`
HOLD_SECONDS = 600


class Describe(Struct, tag=True):
    """Changes nothing."""


class Load(Struct, tag=True):
    """Write documents over any with the same names. They fire no triggers."""

    documents: list[bytes]
    token: str = ""  # of the `Begin` that this belongs to; the documents then keep any times that they have
    rehearse: bool = False  # only check that they could be written


class Begin(Struct, tag=True):
    """Empty the database and close it to clients."""

    token: str
    definition: Config | None = None  # the edition, indexes and rules to take on
    replace: bool = False  # documents may be lost


class Finish(Struct, tag=True):
    token: str


class Hold(Struct, tag=True):
    """Keep the versions at a time for HOLD_SECONDS from now, or with no time, let them go."""

    token: str
    time: int | None


class Description(Struct):
    """The answer to every command."""

    enterprise: bool
    occupied: bool  # it has documents, and they are not the remains of an unfinished restore
    protected: bool


Command: TypeAlias = Describe | Load | Begin | Finish | Hold


async def send(database: Database, command: Command) -> Description:
    return msgspec.msgpack.decode(await database.call(CALL, msgspec.msgpack.encode(command)), type=Description)
