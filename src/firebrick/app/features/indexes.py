"""Applies each firestore.indexes.json to its databases, at start-up and whenever it changes.

`dev` follows the file exactly. `serve` takes only what adds, and the rest when `firebrick indexes apply` says so.
"""

import logging
import shlex
from pathlib import Path

from msgspec import msgpack
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from firebrick.app import Node
from firebrick.app.watching import Watch
from firebrick.database import Database, admin_record, index_changes, index_file, indexes, provenance
from firebrick.database.config import Config, Override
from firebrick.database.index_changes import Declared
from firebrick.model import audit, paths
from firebrick.model.errors import Aborted, FailedPrecondition, ResourceExhausted, SetupError
from firebrick.server import bodies
from firebrick.settings import Settings
from firebrick.transfer import lifecycle

_APPLY = "apply-index-file"

logger = logging.getLogger(__name__)


def install(node: Node) -> None:
    settings = node.settings
    files = {settings.indexes, *(table.indexes for table in settings.databases)}
    watches = {file: Watch(file) for file in files if file}
    declared: dict[Path, Declared] = {}
    for file, watch in watches.items():
        try:
            declared[file] = index_file.read(file)
        except SetupError as error:
            watch.start_despite(error, node)

    def file_of(database: Database) -> Path | None:
        return settings.database(paths.parse_database(database.name)[1]).indexes

    async def enforce(database: Database) -> None:
        if file_of(database):
            database.index_usage.mode = settings.index_mode or "enforce"

    def declared_for(database: Database, file: Path) -> Declared:
        specs, overrides = declared[file]
        if not _takes_ttl_from_file(settings, database):
            overrides = _for_copy(database.config, overrides)
        return specs, overrides

    async def declare(database: Database, is_new: bool = False) -> None:
        if not (file := file_of(database)) or file not in declared:
            return
        wanted = declared_for(database, file)
        if is_new or not index_changes.is_taken(database.config, wanted):
            if is_new or not settings.production:
                await indexes.declare(database, *wanted)
                await index_changes.note_taken(database, wanted)
            else:
                await _add_only(database, file, wanted)
        if settings.production and not index_changes.is_deployed(database.config):
            _warn_of_waiting(database, file, wanted)

    async def redeclare(database: Database) -> None:
        """It has just been created or copied, or else a backup is being restored over it."""
        config = database.config
        is_copy = lifecycle.is_restoring(config, admin_record.read(config).source_operation)
        is_copy |= not _takes_ttl_from_file(settings, database)
        await declare(database, is_new=config.state == "ready" or is_copy)

    async def changes(request: Request) -> Response:
        """GET lists what waits. POST takes that list back and applies it, so that nothing unseen is applied."""
        name = paths.database_name(**request.path_params)
        caller = await node.app.admin(request, name, writes=request.method == "POST")
        database = await node.databases.open(name)
        await database.strong_time()
        database.config.check_ready(name)
        if not (file := file_of(database)):
            raise FailedPrecondition(f"The server has no index file for {name}.")
        if file not in declared:
            raise FailedPrecondition(f"The server's index file {file} has a mistake, which its log shows.")
        wanted = declared_for(database, file)
        if request.method == "GET":
            return bodies.json_response(index_changes.waiting(database.config, *wanted))
        agreed = await bodies.read_json(request, list[str])
        with audit.recording(caller, "ApplyIndexes", name, file=str(file), changes=agreed):
            await database.call(_APPLY, msgpack.encode((wanted, agreed)))
        return bodies.json_response([])

    async def follow(file: Path) -> None:
        async def reload() -> None:
            declared[file] = index_file.read(file)
            for database in list(node.databases.opened.values()):
                if database.is_leading and file_of(database) == file:
                    await declare(database)

        await watches[file].reload_forever(reload)

    node.databases.duties.on_open.append(enforce)
    node.databases.duties.on_lead.append(declare)
    node.databases.duties.on_redefine.append(redeclare)
    node.databases.duties.calls[_APPLY] = _apply
    path = "/firebrick/v1/projects/{project}/databases/{database}/index-changes"
    node.app.routes.append(Route(path, changes, methods=["GET", "POST"]))
    for file in watches:
        node.spawn(follow(file))
    if watches:
        node.notes["Indexes"] = f"{', '.join(sorted(map(str, watches)))} ({settings.index_mode or 'enforce'})"


async def _add_only(database: Database, file: Path, wanted: Declared) -> None:
    try:
        await index_changes.add_only(database, *wanted)
        await index_changes.note_taken(database, wanted)
    except ResourceExhausted as error:  # with what is kept there would be too many
        logger.error("Added nothing from %s to %s: %s", file, database.name, error)


def _warn_of_waiting(database: Database, file: Path, wanted: Declared) -> None:
    if waiting := index_changes.waiting(database.config, *wanted):
        project, database_id = map(shlex.quote, paths.parse_database(database.name))
        logger.warning(
            "Kept the indexes and TTL policies of %s, though %s would: %s. If that is meant, run: %s",
            database.name,
            file,
            "; ".join(waiting),
            f"firebrick indexes apply --project {project} --database {database_id}",
        )


async def _apply(database: Database, request: bytes) -> bytes:
    wanted, agreed = msgpack.decode(request, type=tuple[Declared, list[str]])
    if index_changes.waiting(database.config, *wanted) != agreed:
        raise Aborted("The index file or the database has changed since those changes were listed. Nothing was done.")
    await indexes.declare(database, *wanted)
    await index_changes.note_taken(database, wanted)
    return b""


def _takes_ttl_from_file(settings: Settings, database: Database) -> bool:
    """A copy is often made to get expired documents back, so the general file gives it no TTL policies.

    The exception is a database of the settings that `firebrick restore` has filled.
    """
    database_id = paths.parse_database(database.name)[1]
    if admin_record.read(database.config).source_operation:
        return any(table.id == database_id and table.indexes for table in settings.databases)
    return database_id in settings.database_ids or not provenance.read(database.config).originals


def _for_copy(config: Config, overrides: list[Override]) -> list[Override]:
    """A copy has only the TTL policies that the API, or a restore, has been asked to give it."""
    given = {(each.collection_id, each.path) for each in config.overrides if each.ttl and each.origin == "admin"}
    return [each for each in lifecycle.without_ttl(overrides) if (each.collection_id, each.path) not in given]
