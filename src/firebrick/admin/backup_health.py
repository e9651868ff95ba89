"""How each schedule's backups have been going. It is in the system table, so every server of a cluster can tell."""

import contextlib
from collections.abc import AsyncIterator

from msgspec import Struct, msgpack, structs

from firebrick.database.system import SystemTable
from firebrick.model import clock
from firebrick.model.errors import FirestoreError

_PREFIX = "backup-health/"  # then the name of a project, for `[backup]`, or of a database, for the Admin API's


class Health(Struct, frozen=True):
    first_tried_at: int = 0
    succeeded_at: int = 0  # when the last good backup began
    target: str = ""  # where that went
    failures: int = 0  # since then
    error: str = ""


async def of(system: SystemTable, resource: str) -> Health:
    row = await system.get(_PREFIX + resource)
    return msgpack.decode(row, type=Health) if row else Health()


async def every(system: SystemTable) -> dict[str, Health]:
    return {name: msgpack.decode(row, type=Health) for name, row in (await system.items(_PREFIX)).items()}


@contextlib.asynccontextmanager
async def attempt(system: SystemTable, resource: str, target: str = "") -> AsyncIterator[None]:
    """Note whether the block, which takes a backup, succeeds."""

    async def note(health: Health) -> None:
        await system.put(_PREFIX + resource, msgpack.encode(health))

    began, health = clock.now(), await of(system, resource)
    if not health.first_tried_at:  # so that a first backup which never ends has an age too
        await note(health := Health(began))
    try:
        yield
    except Exception as error:
        problem = str(error) if isinstance(error, FirestoreError) else "An internal error occurred. See the log."
        await note(structs.replace(health, failures=health.failures + 1, error=problem))
        raise
    await note(Health(health.first_tried_at, began, target))
