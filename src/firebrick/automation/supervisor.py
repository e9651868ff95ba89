"""Runs derived fields and triggers in every database that this server sequences."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from firebrick.automation import status, unattended
from firebrick.automation.derived import agenda, check, dependencies, leftovers, pending_deletes, revocations
from firebrick.automation.derived.check import Report
from firebrick.automation.derived.declarations import SECTIONS, Cascade, Declaration
from firebrick.automation.derived.derivation import Derivation
from firebrick.automation.derived.deriver import Deriver
from firebrick.automation.status import Status
from firebrick.automation.triggers import cursors, definitions, requests
from firebrick.automation.triggers.definitions import Trigger
from firebrick.automation.triggers.requests import Action, Answer, Selection
from firebrick.database.catalog import Databases
from firebrick.database.changeset import Changeset
from firebrick.database.database import Database
from firebrick.database.draft import Draft
from firebrick.database.leftovers import CALL as LEFTOVERS_CALL
from firebrick.database.leftovers import FINISH_CALL
from firebrick.database.tickets import Terms
from firebrick.model.errors import InvalidArgument, SetupError
from firebrick.model.paths import FieldPath
from firebrick.settings import Settings, Tables

if TYPE_CHECKING:
    from firebrick.automation.functions.delivery import Delivery
    from firebrick.automation.triggers.dispatcher import Dispatcher
    from firebrick.automation.triggers.roster import Roster


class CheckRequest(msgspec.Struct, forbid_unknown_fields=True):
    fix: bool = False
    tables: dict[str, Tables] | None = None  # by section, as in firebrick.toml; None for the server's own


class Supervisor:
    """A database with no declarations, or no triggers, is left exactly as it is, stored cursors included.

    So starting once without the configuration file loses nothing: the next start catches up.
    """

    def __init__(
        self, settings: Settings, databases: Databases, locked_in: Callable[[Database], list[str]] = lambda _: []
    ) -> None:
        """Raises SetupError for a mistake in the settings. `locked_in` tells what other background work waits for."""
        self.declarations = dependencies.load(settings)
        self.triggers = definitions.parse(settings)
        self.codebases: list[Delivery] = []
        """The functions that this server runs. Their feature adds them, with their duties."""
        self._registered: dict[tuple[str | None, str], Trigger] = {}  # by project and name
        self._databases = databases
        self._locked_in = locked_in
        self._derivations: dict[str, Derivation] = {}  # these three by database name
        self._derivers: dict[str, Deriver] = {}
        self._rosters: dict[str, Roster] = {}
        databases.duties.calls |= {"model-status": self._status_here, "model-check": self._check_here}
        databases.duties.calls["model-events"] = self._events_here
        databases.duties.jobs.append(self._hold_for_undeclared)
        if any(isinstance(declaration, Cascade) for declaration in self.declarations):
            databases.duties.calls[LEFTOVERS_CALL] = self._leftovers_here
            databases.duties.calls[FINISH_CALL] = self._finish_cascades_here
        if self.declarations:
            databases.duties.on_lead.append(self._load_deriver)
            databases.duties.jobs.append(self._derive)
            databases.duties.terms = self._terms
        if self.triggers or settings.functions_emulator:
            databases.duties.on_lead.append(self._load_roster)
            databases.duties.jobs.append(self._dispatch)

    async def status(self, database: Database, wait: bool = False) -> Status:
        """With `wait`, first wait until derived fields have nothing left to do."""
        answer = await database.call("model-status", msgspec.json.encode(wait))
        return msgspec.json.decode(answer, type=Status)

    async def check(self, database: Database, request: CheckRequest) -> list[Report]:
        answer = await database.call("model-check", msgspec.json.encode(request))
        return msgspec.json.decode(answer, type=list[Report])

    async def events(self, database: Database, action: Action, selection: Selection) -> Answer:
        """List, replay or discard events that were set aside."""
        answer = await database.call("model-events", msgspec.json.encode((action, selection)))
        return msgspec.json.decode(answer, type=Answer)

    def local_statuses(self) -> list[Status]:
        """Of the databases that this server sequences."""
        return [self._status_of(database) for database in self._databases.opened.values() if database.is_leading]

    def register(self, trigger: Trigger) -> None:
        """Add a trigger until this process ends."""
        self._registered[trigger.scope.project, trigger.name] = trigger
        for name, roster in self._rosters.items():
            if trigger.scope.covers(name):
                roster.register(trigger)

    # Steps of the write path

    def concerns(self, database: Database, changes: Changeset) -> bool:
        """Whether any of the three steps below may have something to do."""
        return any(map(self._derivation(database).concerns, changes.staged.values()))

    def needs_sequencer(self, database: Database, path: str) -> bool:
        """Whether a write to a document may have removals to finish, which only the sequencer can wait for."""
        return self._derivation(database).is_mirrored_from(path)

    def _terms(self, database: Database) -> Terms:
        """Another server cannot postpone a write. So while a cascade may be pending, it gets no ticket for one."""
        derivation, deriver = self._derivation(database), self._derivers.get(database.name)
        is_pending = deriver is not None and deriver.may_have_cascaded_after(database.closed)
        return Terms(derivation.ids, derivation.may_have_owner if is_pending else None)

    async def postpone_for_cascades(self, database: Database, draft: Draft) -> None:
        if deriver := self._derivers.get(database.name):
            await pending_deletes.postpone_if_pending(deriver, draft)

    async def fill_in(self, database: Database, draft: Draft) -> None:
        await self._derivation(database).amend(draft)

    async def finish_removals(self, database: Database, draft: Draft) -> None:
        if (deriver := self._derivers.get(database.name)) and deriver.mirrors:
            await revocations.finish_removals(deriver, draft)

    def fields_of(self, database: Database, path: str) -> list[FieldPath]:
        return self._derivation(database).fields_of(path)

    # On the server that sequences a database

    async def _status_here(self, database: Database, wait: bytes) -> bytes:
        database.leader()  # raises between sequencers, when what we know is out of date
        if msgspec.json.decode(wait) and (deriver := self._derivers.get(database.name)):
            await deriver.settle()
        return msgspec.json.encode(self._status_of(database))

    def _status_of(self, database: Database) -> Status:
        dispatchers = list(self._dispatchers(database).values())
        return status.of(self._derivers.get(database.name), dispatchers, self._locked_in(database))

    def _dispatchers(self, database: Database) -> "dict[str, Dispatcher]":
        rosters = [each.get(database.name) for each in (self._rosters, *(each.rosters for each in self.codebases))]
        return {name: each for roster in rosters if roster for name, each in roster.dispatchers.items()}

    async def _check_here(self, database: Database, encoded: bytes) -> bytes:
        request = msgspec.json.decode(encoded, type=CheckRequest)
        declarations = self.declarations if request.tables is None else _declared_in(request.tables)
        wanted = dependencies.of_database(declarations, database.name)
        return msgspec.json.encode(await check.check(database, wanted, self._derivers.get(database.name), request.fix))

    async def _events_here(self, database: Database, encoded: bytes) -> bytes:
        database.leader()
        action, selection = msgspec.json.decode(encoded, type=tuple[Action, Selection])
        dispatchers = self._dispatchers(database)
        return msgspec.json.encode(await requests.carry_out(database.name, dispatchers, action, selection))

    async def _leftovers_here(self, database: Database, encoded: bytes) -> bytes:
        database.leader()
        time, paths = msgspec.msgpack.decode(encoded, type=tuple[int, list[str]])
        deriver = self._derivers.get(database.name)
        return msgspec.msgpack.encode(await leftovers.among(deriver, time, paths) if deriver else [])

    async def _finish_cascades_here(self, database: Database, _: bytes) -> bytes:
        database.leader()
        if deriver := self._derivers.get(database.name):
            await deriver.finish_cascades()
        return b""

    async def _hold_for_undeclared(self, database: Database) -> None:
        times = []
        if database.name not in self._derivers:
            row = await agenda.PROGRESS.get(database)
            times += [agenda.decode_progress(row).cursor] if row else []
        attended = {each.name for each in self.codebases if database.name in each.rosters}
        attended |= {"" for trigger in self.triggers if trigger.scope.covers(database.name)}
        times += [each.time for each in (await cursors.stored(database)).values() if each.codebase not in attended]
        await unattended.hold_changelog(database, times)

    async def _load_deriver(self, database: Database) -> None:
        if declarations := dependencies.of_database(self.declarations, database.name):
            deriver = Deriver(database, declarations)
            await deriver.load()
            self._derivers[database.name] = deriver

    async def _derive(self, database: Database) -> None:
        if deriver := self._derivers.get(database.name):
            await deriver.run()

    def _derivation(self, database: Database) -> Derivation:
        if database.name not in self._derivations:
            self._derivations[database.name] = Derivation(dependencies.of_database(self.declarations, database.name))
        return self._derivations[database.name]

    async def _load_roster(self, database: Database) -> None:
        from firebrick.automation.triggers.roster import Roster  # httpx is slow to import

        roster = Roster(database)
        if configured := [trigger for trigger in self.triggers if trigger.scope.covers(database.name)]:
            await roster.resume(configured)
        for trigger in self._registered.values():
            if trigger.scope.covers(database.name):
                roster.register(trigger)
        self._rosters[database.name] = roster

    async def _dispatch(self, database: Database) -> None:
        await self._rosters[database.name].run()


def _declared_in(tables: dict[str, Tables]) -> list[Declaration]:
    sections: dict[str, Any] = {section: tables.get(section, ()) for section in SECTIONS}
    try:
        return dependencies.load(Settings(config=Path("the request"), **sections))
    except SetupError as error:
        raise InvalidArgument(str(error)) from None
