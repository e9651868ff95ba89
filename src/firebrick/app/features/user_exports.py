"""Users in `--import` and `--export-on-exit`, where the Firebase CLI keeps them: in `auth_export/accounts.json`.

That file names no project. So `projects.json` beside it says whose it is, and which files hold other projects' users.
"""

import asyncio
import contextlib
import hashlib
import json
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from firebrick.accounts.directory import TABLE, Directory
from firebrick.app import Node
from firebrick.model import clock, jsonc, paths
from firebrick.model.errors import FirestoreError, SetupError
from firebrick.transfer import files, google_export, jsonl
from firebrick.transfer.progress import counted

if TYPE_CHECKING:
    from firebrick.server.signin.realms import Realms

_FOLDER, _ACCOUNTS, _PROJECTS = "auth_export", "accounts.json", "projects.json"

logger = logging.getLogger(__name__)


def install(node: Node, realms: "Callable[[], Realms]") -> None:
    source, destination = node.settings.import_from, node.settings.export_on_exit
    if source and (source / _FOLDER / _ACCOUNTS).is_file():
        node.on_start.append(lambda: _seed(node, realms(), source / _FOLDER))
    if destination and destination.suffix not in jsonl.SUFFIXES:
        node.on_stop.insert(0, lambda: _export(node, destination / _FOLDER))  # so that it follows the documents


async def has_accounts(node: Node, project: str) -> bool:
    rows, _ = await TABLE.page(await Directory(node.databases, project).database(), 1)
    return bool(rows)


@contextlib.contextmanager
def _blaming(flag: str) -> Iterator[None]:
    try:
        with files.reporting():
            yield
    except (FirestoreError, msgspec.ValidationError) as error:
        raise SetupError(f"{flag}: {error}") from None


async def _stored_projects(node: Node) -> list[str]:
    """Those with a default database, the configured ones first."""
    named = map(paths.parse_database, await node.databases.names())
    found = [project for project, database_id in named if database_id == paths.DEFAULT_DATABASE]
    return sorted(found, key=lambda project: project not in node.settings.projects[:1])


async def _seed(node: Node, realms: "Realms", folder: Path) -> None:
    from firebrick.accounts import files as user_files
    from firebrick.accounts import managing, wire

    settings, lines, is_whole = node.settings, [], True
    with _blaming("--import"):
        listed: dict[str, str] = {}
        if (path := folder / _PROJECTS).is_file():
            listed = msgspec.convert(jsonc.parse(path.read_bytes(), path), dict[str, str])
        if not listed or (len(listed) == 1 and len(settings.chosen_projects) == 1):  # they go where documents go
            known = [*settings.chosen_projects, *await _stored_projects(node), *settings.projects]
            listed = {next(iter(known), jsonl.NO_PROJECT): _ACCOUNTS}
        for project, name in listed.items():
            realm = realms[project]
            if await realm.directory.page(1):
                lines.append(f"skipped {project}, which has users")
                is_whole = False
                continue
            users = await asyncio.to_thread(list, user_files.read(files.inside(folder, name)))
            try:
                for start in range(0, len(users), managing.BATCH_MAX):
                    places, batch = zip(*users[start : start + managing.BATCH_MAX], strict=True)
                    for error in (await managing.upload(realm, wire.Request(users=list(batch)))).get("error", ()):
                        raise SetupError(f"--import: {places[error['index']]}: {error['message']}")
            except BaseException:  # or the next start would take a part for the whole
                await realm.directory.clear()
                raise
            lines.append(f"{counted(len(users), 'user')} into {project}")
        if is_whole:
            await node.databases.system.put(_key(folder), _digest(folder))
    node.notes["Users"] = "; ".join(lines)


async def _export(node: Node, folder: Path) -> None:
    """An export that has users whom this server has never seen is left as it is, and the new one goes beside it."""
    from firebrick.accounts import wire

    users: dict[str, list[Any]] = {}
    for project in await _stored_projects(node):
        async for accounts in Directory(node.databases, project).pages():
            users.setdefault(project, []).extend(wire.describe(account, with_hash=True) for account in accounts)
    with _blaming("--export-on-exit"):
        earlier = _digest(folder)
        is_known = earlier is None or earlier == await node.databases.system.get(_key(folder))
        if not users and not (earlier and is_known):
            return
        if not is_known:
            beside = folder.with_name(f"{_FOLDER}-{clock.now() // clock.SECOND}")
            logger.warning("%s has users that this server did not import, so its own are in %s", folder, beside)
            folder = beside
        await asyncio.to_thread(_write, folder, users)
        if is_known:
            await node.databases.system.put(_key(folder), _digest(folder))
    logger.info("Exported %s to %s", counted(sum(map(len, users.values())), "user"), folder)


def _write(folder: Path, users: dict[str, list[Any]]) -> None:
    names = {project: f"project-{number}.json" if number else _ACCOUNTS for number, project in enumerate(users)}
    contents: dict[str, Any] = {_ACCOUNTS: {"users": []}, _PROJECTS: names}
    contents |= {names[project]: {"users": found} for project, found in users.items()}
    for name, content in contents.items():
        with files.replacing_file(folder / name) as file:
            file.write(msgspec.json.format(msgspec.json.encode(content)))
    listing = folder.parent / google_export.FIREBASE_METADATA
    if folder.name == _FOLDER and (listing.exists() or not google_export.locate(folder.parent)):  # or it would hide one
        metadata = google_export.firebase_metadata(folder.parent)
        metadata.setdefault("version", google_export.CLI_VERSION)
        metadata.setdefault("auth", {"version": metadata["version"], "path": _FOLDER})
        with files.replacing_file(listing) as file:
            file.write(json.dumps(metadata, indent=2).encode())


def _key(folder: Path) -> str:
    return f"user-seed/{folder.resolve().parent.name}"


def _digest(folder: Path) -> bytes | None:
    found = sorted([*folder.glob(_ACCOUNTS), *folder.glob("project-*.json")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in found)).digest() if found else None
