"""Firebase Functions: a runtime for each folder in each project, its way in, its triggers and its schedules."""

import asyncio
import contextlib
import functools
import logging
import os
from pathlib import Path

import msgspec

from firebrick.app import Node
from firebrick.app.watching import FolderWatch
from firebrick.automation.functions import scheduler
from firebrick.automation.functions.codebase import Codebase
from firebrick.automation.functions.delivery import Delivery
from firebrick.automation.functions.launching import Access, is_code
from firebrick.database import Database
from firebrick.database.jobs import until_done
from firebrick.model import paths
from firebrick.model.caller import Caller
from firebrick.model.errors import SetupError
from firebrick.server.auth import mock
from firebrick.server.auth.keyfile import KeyFile
from firebrick.server.http.door import Door
from firebrick.server.http.exchange import Address

_START_SECONDS = 20  # that requests wait for the code to load, so that a new function misses no write

logger = logging.getLogger("firebrick.functions")


def install(node: Node) -> None:
    settings = node.settings
    if os.name != "posix" or not settings.projects:
        node.notes["Functions"] = f"not run: they need {'--project' if os.name == 'posix' else 'Linux, macOS or WSL'}"
        return
    codebases = [
        Codebase(name, folder, project, settings.projects, settings.production)
        for name, folder in _by_name(settings.function_folders).items()
        for project in dict.fromkeys(settings.projects)
    ]
    ways_in = _open_doors(node, codebases)
    node.service.committer.notes_authors = True
    for codebase in codebases:
        delivery = Delivery(codebase)
        node.supervisor.codebases.append(delivery)
        node.databases.duties.on_lead.append(delivery.take_up)
        node.databases.duties.jobs += [delivery.run, functools.partial(_keep_schedules, codebase)]
        node.on_close.append(codebase.close)

    async def load() -> None:
        tried = [asyncio.Event() for _ in codebases]
        for codebase, event in zip(codebases, tried, strict=True):
            watch, access = FolderWatch(codebase.folder, is_code, settings.data), ways_in[codebase.project]
            node.spawn(codebase.supervise(access, event))
            node.spawn(watch.reload_forever(functools.partial(codebase.load, access)))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(event.wait() for event in tried)), _START_SECONDS)
        node.notes["Functions"] = "; ".join(dict.fromkeys(map(_summary, codebases)))
        _warn_of_twins(node, codebases)

    async def open_databases() -> None:
        """Schedules are kept by a job of the default database, which nothing else might open."""
        for project in ways_in:
            await until_done(project, functools.partial(open_default, project))

    async def open_default(project: str) -> None:
        await node.databases.open(paths.database_name(project))

    async def start() -> None:
        node.spawn(open_databases())

    async def wind_down() -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(each.wind_down() for each in codebases)), settings.drain_seconds)

    node.on_join.insert(0, load)
    node.on_start.append(start)
    node.on_wind_down.append(wind_down)
    node.calls.metrics.gauge(
        "function_runtimes_down",
        "Codebases whose functions cannot be called just now.",
        lambda: sum(not codebase.is_running for codebase in codebases),
    )


def _by_name(folders: tuple[Path, ...]) -> dict[str, Path]:
    """A codebase is known by its folder's name, or by as much of the path as tells it from the others."""
    places = list(dict.fromkeys(Path(os.path.normpath(folder.absolute())) for folder in folders))
    named = {}
    for place in places:
        if not place.is_dir():
            raise SetupError(f"--functions: there is no folder {place}")
        common = os.path.commonpath([each.parent for each in places if each.name == place.name])
        named[str(place.relative_to(common))] = place
    return named


def _open_doors(node: Node, codebases: list[Codebase]) -> dict[str, Access]:
    """One for each project. Whoever passes there for a backend, as an emulator judges that, has a key's rights."""
    callers: dict[Address, Caller] = {}
    doors: dict[str, Door] = {}
    for number, project in enumerate(dict.fromkeys(codebase.project for codebase in codebases)):
        doors[project] = door = Door(node.settings, number)
        node.on_close.append(door.close)
        node.on_stop.append(door.close)
        door.serve(node.app.serve, node.app.groups.take)
        callers[door.peer] = Caller(
            admin=True, project=project if node.settings.production else None, identity="functions"
        )
    recognise, authenticate = node.calls.recognise, node.calls.authenticate

    def recognise_functions(authorization: bytes | None, client: Address) -> Caller | None:
        if client[1] < 0 and mock.recognise(authorization, client).admin:
            return callers[client]
        return recognise(authorization, client)

    async def authenticate_functions(authorization: bytes | None, client: Address) -> Caller:
        return recognise_functions(authorization, client) or await authenticate(authorization, client)

    node.calls.recognise, node.calls.authenticate = recognise_functions, authenticate_functions
    return {project: _access(node, project, door) for project, door in doors.items()}


def _access(node: Node, project: str, door: Door) -> Access:
    """Over REST the SDK wants a token even for an emulator. With a key it signs its own, rather than ask Google."""
    key = door.path.with_name("idle-key.json")
    key.write_bytes(msgspec.json.encode(KeyFile.generate(project, "https://none.invalid")[0]))
    sign_in = None if node.settings.production or node.settings.tls_cert else node.address
    return Access(door.path, door.stand_in, key, sign_in)


async def _keep_schedules(codebase: Codebase, database: Database) -> None:
    if database.name == paths.database_name(codebase.project):
        await scheduler.run_forever(database, codebase)


def _summary(codebase: Codebase) -> str:
    if not (found := codebase.manifest):
        return f"{codebase.folder} (not loaded)"
    counts = f"triggers: {len(found.triggers)}, schedules: {len(found.schedules)}, not run: {len(found.not_run)}"
    return f"{codebase.folder} ({counts})"


def _warn_of_twins(node: Node, codebases: list[Codebase]) -> None:
    for function in (trigger for codebase in codebases for trigger in codebase.triggers or ()):
        for trigger in node.supervisor.triggers:
            if trigger.events == function.events and trigger.documents.is_equivalent(function.documents):
                logger.warning(
                    "If the trigger `%s` calls %s, remove it: that now runs here", trigger.name, function.name
                )
