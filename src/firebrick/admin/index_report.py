"""A database's indexes as people want to see them: their state and use, and the file that would declare them."""

import asyncio
import base64
import hashlib
from collections.abc import Sequence
from typing import Any

from msgspec import msgpack

from firebrick.database import Database, backfill, index_file, indexes, scans
from firebrick.database.config import Config, Index, IndexSpec, Origin, Override
from firebrick.model import paths
from firebrick.query.needs import lent_by_groups


def name_of(database: str, spec: IndexSpec) -> str:
    """An index's resource name. It follows from the definition, so it is the same after a restore."""
    identity = [spec.collection_id, spec.group, [(field.path, field.mode, field.dimension) for field in spec.fields]]
    identity += [spec.unique] if spec.unique else []
    identity += [(field.path, field.geo) for field in spec.fields if field.geo]
    identity += spec.search_options().items()
    index_id = base64.b32encode(hashlib.sha256(msgpack.encode(identity)).digest()[:10]).decode()
    return f"{database}/collectionGroups/{spec.collection_id}/indexes/{index_id}"


def declared(config: Config) -> list[Index]:
    return [index for index in config.indexes if index.origin != "auto" and not index.dropped]


def is_ready(database: Database, index: Index) -> bool:
    return bool(index.ready_at) and database.index_usage.progress_beside(index.spec) is None


def is_enforced(database: Database) -> bool:
    """Whether a query is refused for want of a declared index."""
    return database.index_usage.mode == "enforce" and not database.config.enterprise


async def deployable(databases: Sequence[Database]) -> dict[str, list[Any]]:
    """The firestore.indexes.json that the queries seen so far need.

    What is declared already is in it too, because deploying a file offers to delete whatever the file leaves out.
    """
    specs: list[IndexSpec] = []
    overrides: list[Override] = []
    for database in databases:
        if requests := database.index_usage.requests:  # a query does not wait until its needs are recorded
            await asyncio.wait(requests.values())
        await database.strong_time()
        lent = lent_by_groups(database.config)
        specs += [index.spec for index in declared(database.config)]
        specs += [spec for spec in database.config.wanted if spec not in lent]
        overrides += database.config.overrides
    return index_file.render(specs, overrides)


async def report(database: Database) -> dict[str, Any]:
    file = await deployable([database])
    described = [await _describe(database, index, origin) for index, origin in with_origins(database.config)]
    return {"indexes": described, "file": file}


def with_origins(config: Config) -> list[tuple[Index, Origin]]:
    """Each index, and who asked for it. That of a field override is asked for by whoever made the override."""
    origins = indexes.of_overrides(config.overrides)
    return [(index, origins.get(index.spec, index.origin)) for index in config.indexes if not index.dropped]


async def documents_done(database: Database, index: Index) -> int:
    return database.index_usage.progress_beside(index.spec) or (await backfill.progress(database, index)).documents


async def progress(database: Database, index: Index) -> tuple[int, int]:
    """How many documents a build has done, and of how many."""
    done = await documents_done(database, index)
    return done, await scans.count(database, [index.spec.collection_id])


async def _describe(database: Database, index: Index, origin: Origin) -> dict[str, Any]:
    spec, ready = index.spec, is_ready(database, index)
    description = {
        "name": name_of(database.name, spec),
        "collectionGroup": spec.collection_id,
        "queryScope": "COLLECTION_GROUP" if spec.group else "COLLECTION",
        "fields": [{"fieldPath": paths.format_field(field.path) or "*", "mode": field.mode} for field in spec.fields],
        "origin": origin,
        "state": "READY" if ready else "NEEDS_REPAIR" if index.failure else "CREATING",
        "uses": database.index_usage.uses[index.id],
    }
    if origin == "auto" and is_enforced(database):
        description["refused"] = True  # its rows are there, but a query may use only what is declared
    if index.failure:
        description["failure"] = index.failure
    elif not ready:
        description["documentsDone"], description["documentsTotal"] = await progress(database, index)
    return description
