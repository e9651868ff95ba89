"""Enforces security rules, and keeps each database's in step with its file."""

import asyncio
import functools
import logging
from pathlib import Path

from firebrick.app import Node
from firebrick.app.watching import Watch
from firebrick.database import Database
from firebrick.database.draft import Draft
from firebrick.model import paths
from firebrick.model.errors import FirestoreError, NotFound, SetupError
from firebrick.rules import choice, history
from firebrick.rules.stored import SECTION, StoredRules
from firebrick.server import rules as endpoints

_STORE, _RESET = "store-rules", "reset-rules"
_RETRY_SECONDS = 1

logger = logging.getLogger(__name__)


def install(node: Node) -> None:
    loader = Loader(node)
    node.on_reset.append(loader.forget_uploads)
    node.databases.duties.calls |= {_STORE: _store, _RESET: functools.partial(_store, ends_deploy=True)}
    node.databases.duties.on_open.append(loader.open)
    node.databases.duties.on_redefine += [functools.partial(loader.choose, with_uploads=False), _note_restored]
    if not node.settings.production:
        node.app.routes += endpoints.routes(node.databases, loader.guard, loader.upload)
    if loader.sources.files:
        node.notes["Rules"] = ", ".join(sorted(map(str, loader.sources.files)))


class Loader:
    """Reads and watches the files, and stores in each database the rules that `choice` gives it."""

    def __init__(self, node: Node) -> None:
        self._node, settings = node, node.settings
        self.guard, self.sources = node.service.guard, choice.Sources(settings)
        self._databases: dict[str, Database] = {}  # those that are open, or being opened
        self._mistakes: dict[Path, str] = {}  # in files that have yet to load
        for file in {settings.rules, *(table.rules for table in settings.databases)}:
            if file:
                watch = Watch(file)
                try:
                    self.sources.files[file] = self._read(file)
                except SetupError as error:
                    watch.start_despite(error, node)
                    self._mistakes[file] = str(error)
                node.spawn(watch.reload_forever(functools.partial(self._reload, file)))

    async def open(self, database: Database) -> None:
        self._databases[database.name] = database
        if (file := self.sources.file_of(database)) and file not in self.sources.files:
            self.guard.load_errors[database.name] = self._mistakes[file]
        await self.choose(database, with_uploads=True)

    async def choose(self, database: Database, with_uploads: bool) -> None:
        if (rules := self.sources.choose(database, with_uploads)) != choice.KEEP:
            await _apply(database, rules)

    async def upload(self, project: str, database_id: str | None, rules: StoredRules) -> None:
        """Set the rules of one database, or else of a project."""
        names = {paths.database_name(project, database_id or paths.DEFAULT_DATABASE)}
        if database_id is None:
            self.sources.uploads[project] = rules
            names |= {name for name, each in self._databases.items() if self.sources.uploaded_for(each) is rules}
        for name in names:
            await _apply(await self._node.databases.open(name), rules)

    async def forget_uploads(self) -> None:
        """Put every open database back to the rules of its file, or to none."""
        self.sources.uploads.clear()
        for database in list(self._node.databases.opened.values()):
            if (rules := self.sources.filed_for(database)) != StoredRules.of(database.config):
                await _apply(database, rules, _RESET)

    async def _reload(self, file: Path) -> None:
        try:
            rules = self.sources.files[file] = await asyncio.to_thread(self._read, file)
        except SetupError as error:
            self.guard.load_errors.update({database.name: str(error) for database in self._followers(file)})
            raise
        followers = self._followers(file)
        for database in followers:
            self.guard.load_errors.pop(database.name, None)
            self.guard.of(database).unstored = None if choice.is_overruled(rules, database.config) else rules.encode()
            self.sources.end_upload(database)
        storing = [self._node.spawn(self._apply_in_the_end(database.name, file)) for database in followers]
        if storing and (await asyncio.wait(storing, timeout=_RETRY_SECONDS))[1]:
            self._node.calls.end_streams("The rules have changed.")  # no commit has told their listeners

    async def _try_to_apply(self, name: str, file: Path) -> bool:
        rules = self.sources.files[file]
        try:
            await _apply(await self._node.databases.open(name), rules)
        except NotFound:
            pass
        except FirestoreError as error:
            logger.warning("the new rules of %s apply on this server, but could not be stored yet: %s", name, error)
            return False
        if rules is self.sources.files[file]:
            self.guard.of(self._databases[name]).unstored = None
        return True

    async def _apply_in_the_end(self, name: str, file: Path) -> None:
        """A file is not read again until it changes, so a failover or a full disk must not make us give up on it."""
        while not await self._try_to_apply(name, file):
            await asyncio.sleep(_RETRY_SECONDS)

    def _followers(self, file: Path) -> list[Database]:
        return [database for database in self._databases.values() if self.sources.file_of(database) == file]

    def _read(self, file: Path) -> StoredRules:
        from firebrick.rules.ruleset import Ruleset  # lark is slow to import

        rules = self.sources.read(file)
        ruleset = Ruleset(rules.source)
        if not self._node.settings.production:
            ruleset.check_deployable()
        for warning in ruleset.warnings:
            logger.warning("%s:%d:%d: %s", file, warning.line, warning.column, warning.description)
        return rules


async def _apply(database: Database, rules: StoredRules | None, call: str = _STORE) -> None:
    await database.call(call, rules.encode() if rules else b"")


async def _store(database: Database, section: bytes, ends_deploy: bool = False) -> bytes:
    rules = StoredRules.decode(section) if section else None

    async def prepare(draft: Draft) -> None:
        if rules and not ends_deploy and choice.is_overruled(rules, draft.config):
            return
        await history.add_current(draft)
        await history.add(draft, rules, history.Cause("file"))
        if draft.config.sections.get(SECTION, b"") != section:
            draft.reconfigure = lambda config, time: config.with_section(SECTION, section or None)

    await database.transact(prepare)
    return b""


async def _note_restored(database: Database) -> None:
    await database.transact(history.add_current)
