"""Enforces security rules, and keeps each database's in step with its file."""

import asyncio
import logging
from pathlib import Path

from firebrick.app import Node
from firebrick.app.watching import Watch
from firebrick.database import Database
from firebrick.model import paths
from firebrick.model.errors import SetupError, Unavailable, Unknown
from firebrick.rules.stored import SECTION, StoredRules
from firebrick.server import rules as endpoints
from firebrick.service.rules import RulesGuard

_STORE = "store-rules"
_RETRY_SECONDS = 1

logger = logging.getLogger(__name__)


def install(node: Node) -> RulesGuard:
    node.service.guard = guard = RulesGuard(node.settings.production)
    loader = _Loader(node, guard)
    node.databases.hooks.calls[_STORE] = _store
    node.databases.hooks.on_open.append(loader.open)
    if not node.settings.production:
        node.app.routes += endpoints.routes(node.databases, guard, loader.push)
    if loader.files:
        node.notes["Rules"] = ", ".join(sorted(map(str, loader.files)))
    return guard


class _Loader:
    """A server applies its files when it opens a database and when they change.

    It does not apply them again on taking over a database, which could undo a newer file on another server.
    """

    def __init__(self, node: Node, guard: RulesGuard) -> None:
        self._node, self._guard, self._settings = node, guard, node.settings
        self._pushed: dict[str, StoredRules] = {}  # by project, for its databases that are yet to be opened
        self.files: dict[Path, StoredRules] = {}
        for file in {self._settings.rules, *(table.rules for table in self._settings.databases)}:
            if file:
                watch = Watch(file)
                self.files[file] = _read(file)
                node.spawn(self._follow(file, watch))

    async def open(self, database: Database) -> None:
        project = paths.parse_database(database.name)[0]
        file, stored = self._file_of(database), StoredRules.of(database.config)
        if project in self._pushed and not self._has_own_file(database):
            await _apply(database, self._pushed[project])
        elif file:
            await _apply(database, self.files[file])
        elif stored and stored.origin == "file" and not database.store.shared:
            await _apply(database, None)  # on shared storage, the file may be another server's

    async def push(self, project: str, database_id: str | None, rules: StoredRules) -> None:
        """Set the rules of one database, or else of all in a project but the named ones with files of their own."""
        databases = self._node.databases
        targets = [await databases.open(paths.database_name(project, database_id or paths.DEFAULT_DATABASE))]
        if database_id is None:
            self._pushed[project] = rules
            siblings = (d for d in databases.opened.values() if paths.parse_database(d.name)[0] == project)
            targets += [d for d in siblings if d not in targets and not self._has_own_file(d)]
        for database in targets:
            await _apply(database, rules)

    async def _follow(self, file: Path, watch: Watch) -> None:
        async def reload() -> None:
            problem = None
            try:
                self.files[file] = await asyncio.to_thread(_read, file)
            except SetupError as error:
                problem = error
            for database in list(self._node.databases.opened.values()):
                if self._file_of(database) == file:
                    self._guard.of(database).load_error = str(problem) if problem else None
                    if not problem:
                        self._pushed.pop(paths.parse_database(database.name)[0], None)
                        await self._apply_in_the_end(database, self.files[file])
            if problem:
                raise problem

        await watch.reload_forever(reload)

    async def _apply_in_the_end(self, database: Database, rules: StoredRules) -> None:
        """A file is not read again until it changes, so a failover must not make us give up on it."""
        while True:
            try:
                return await _apply(database, rules)
            except (Unavailable, Unknown) as error:
                logger.warning("could not store the rules of %s, and will try again: %s", database.name, error)
                await asyncio.sleep(_RETRY_SECONDS)

    def _file_of(self, database: Database) -> Path | None:
        return self._settings.database(paths.parse_database(database.name)[1]).rules

    def _has_own_file(self, database: Database) -> bool:
        return self._file_of(database) not in (None, self._settings.database(paths.DEFAULT_DATABASE).rules)


def _read(file: Path) -> StoredRules:
    from firebrick.rules.ruleset import Ruleset  # lark is slow to import

    rules = StoredRules.read(file)
    for warning in Ruleset(rules.source).warnings:
        logger.warning("%s:%d:%d: %s", file, warning.line, warning.column, warning.description)
    return rules


async def _apply(database: Database, rules: StoredRules | None) -> None:
    await database.call(_STORE, rules.encode() if rules else b"")


async def _store(database: Database, section: bytes) -> bytes:
    await database.configure(lambda config, time: config.with_section(SECTION, section or None))
    return b""
