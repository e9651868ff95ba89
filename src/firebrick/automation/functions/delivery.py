"""A codebase's triggers in each database of its project, kept in step with its code."""

from firebrick.automation.functions.codebase import Codebase
from firebrick.automation.patterns import Pattern
from firebrick.automation.tables import Scope
from firebrick.automation.triggers import cursors
from firebrick.automation.triggers.definitions import Trigger
from firebrick.automation.triggers.roster import Roster
from firebrick.database import Database
from firebrick.model import paths


class Delivery:
    def __init__(self, codebase: Codebase) -> None:
        self.name = codebase.name
        self.rosters: dict[str, Roster] = {}  # by database name
        self._codebase = codebase
        codebase.on_load = self._follow

    async def take_up(self, database: Database) -> None:
        """While the code cannot be loaded, its triggers are those that it last had, and their events wait."""
        codebase, here = self._codebase, Scope(*paths.parse_database(database.name))
        if here.project != codebase.project:
            return
        last_known = [
            codebase.trigger(name, here, Pattern.parse(cursor.path), cursor.events)
            for name, cursor in (await cursors.stored(database)).items()
            if cursor.codebase == codebase.name and not cursor.removed_at
        ]
        roster, manifest = Roster(database, codebase.name), codebase.manifest
        await roster.resume(self._triggers_in(database.name) if manifest else last_known)
        self.rosters[database.name] = roster
        if codebase.manifest is not manifest:
            roster.replace(self._triggers_in(database.name))

    async def run(self, database: Database) -> None:
        if roster := self.rosters.get(database.name):
            await roster.run()

    def _follow(self) -> None:
        for name, roster in self.rosters.items():
            roster.replace(self._triggers_in(name))

    def _triggers_in(self, database_name: str) -> list[Trigger]:
        return [trigger for trigger in self._codebase.triggers or () if trigger.scope.covers(database_name)]
