"""The triggers of one database, from the settings or from one codebase, each with its dispatcher."""

import asyncio
from collections.abc import Sequence

from firebrick.automation.patterns import Pattern
from firebrick.automation.tables import Scope
from firebrick.automation.triggers import cursors
from firebrick.automation.triggers.cursors import Cursor
from firebrick.automation.triggers.definitions import Trigger
from firebrick.automation.triggers.dispatcher import Dispatcher
from firebrick.database.database import Database
from firebrick.database.jobs import cancel_all
from firebrick.model import paths


class Roster:
    def __init__(self, database: Database, codebase: str = "") -> None:
        self.dispatchers: dict[str, Dispatcher] = {}
        self._codebase = codebase
        self._wanted: tuple[Sequence[Trigger], int] | None = None  # and since when
        self._database = database
        self._changed = asyncio.Event()

    async def resume(self, triggers: Sequence[Trigger], since: int = 0) -> None:
        """Take up the configured triggers at their stored cursors. Await this before the first client's write."""
        kept = self._unchanged_by(triggers)
        others = [trigger for trigger in triggers if trigger.name not in kept]
        starts = await cursors.resume(self._database, others, since or self._database.closed, self._codebase, kept)
        declared, here = (
            {trigger.name: trigger for trigger in triggers},
            Scope(*paths.parse_database(self._database.name)),
        )
        for name, start in starts.items():
            trigger = declared.get(name) or Trigger(name, here, Pattern.parse(start.path), frozenset(start.events), "")
            kept[name] = Dispatcher(self._database, trigger, start)
            await kept[name].set_aside.load()
        self.dispatchers = kept

    def replace(self, triggers: Sequence[Trigger]) -> None:
        """Go over to other configured triggers, as a restart would. Those that stay the same are not disturbed."""
        self._wanted = triggers, self._database.closed
        self._changed.set()

    def _unchanged_by(self, triggers: Sequence[Trigger]) -> dict[str, Dispatcher]:
        return {name: dispatcher for name, dispatcher in self.dispatchers.items() if dispatcher.trigger in triggers}

    def register(self, trigger: Trigger) -> None:
        """Add a trigger for the commits from now on. It replaces a different one of the same name."""
        if trigger.name not in self.dispatchers or self.dispatchers[trigger.name].trigger != trigger:
            start = Cursor(trigger.documents.text, self._database.closed)
            self.dispatchers[trigger.name] = Dispatcher(self._database, trigger, start)
            self._changed.set()

    async def run(self) -> None:
        running: dict[Dispatcher, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                self._changed.clear()
                if wanted := self._wanted:
                    stale = running.keys() - self._unchanged_by(wanted[0]).values()
                    await cancel_all([running.pop(dispatcher) for dispatcher in stale])  # each stores its cursor
                    await self.resume(*wanted)
                    if self._wanted is wanted:
                        self._wanted = None
                for replaced in running.keys() - self.dispatchers.values():
                    running.pop(replaced).cancel()
                for added in self.dispatchers.values() - running.keys():
                    running[added] = group.create_task(added.run())
                await self._changed.wait()
