"""Backups of whole projects: those that `[backup]` schedules, and those of `firebrick backups create`.

A project's schedule is a job of its default database. So in a cluster one server runs it, and another takes over.
"""

import asyncio
import collections
import logging
from pathlib import Path

from firebrick.admin import backup_health, shelf
from firebrick.admin.backups import DAY, LONGEST_WAIT_SECONDS, RETRY_SECONDS
from firebrick.admin.shelf import Label, Shelf
from firebrick.database import Database, Databases, admin_record
from firebrick.model import audit, clock, paths
from firebrick.model.caller import Caller
from firebrick.model.errors import FailedPrecondition, FirestoreError, InvalidArgument, SetupError
from firebrick.model.timetables import Timetable
from firebrick.settings import Settings
from firebrick.transfer import buckets, dumping

logger = logging.getLogger(__name__)


class ProjectBackups:
    def __init__(self, settings: Settings, databases: Databases, default_folder: Path) -> None:
        self.plan = settings.backup
        self.target = str(settings.backup_target or default_folder)
        self._databases = databases
        self._shelves: dict[str, Shelf] = {}
        self._taking: dict[str, asyncio.Lock] = collections.defaultdict(asyncio.Lock)
        if self.plan:
            try:
                if "://" in self.target:
                    buckets.check(self.target)
                self._timetable = Timetable.parse(self.plan.schedule, self.plan.time_zone, only_cron=True)
            except (SetupError, InvalidArgument) as error:
                raise SetupError(f"{settings.config or 'settings'}: [backup]: {error}") from None

    def next_run(self, after: int) -> int:
        return self._timetable.after(after)

    async def shelf(self, project: str) -> Shelf:
        if project not in self._shelves:
            self._shelves[project] = await asyncio.to_thread(Shelf, self.target, project)
        return self._shelves[project]

    async def take(self, caller: Caller, project: str) -> Label:
        async with self._taking[project]:
            with audit.recording(caller, "CreateBackup", f"projects/{project}") as details:
                own, every = await self.shelf(project), await dumping.select(self._databases, project)
                ready = [each for each in every if each.config.state == "ready"]  # one being restored is of no use
                if every and not ready:
                    raise FailedPrecondition(f"{every[0].name} is being restored, so there is nothing to back up yet.")
                label = await own.add(dumping.backup(self._databases, ready, project, None if ready else clock.now()))
                details |= {"location": own.location(label), "documents": sum(d.documents for d in label.databases)}
                return label

    async def expiries(self, project: str) -> dict[Label, int | None]:
        """The project's backups from the oldest on, each with when it is to be removed, if ever."""
        labels = await (await self.shelf(project)).labels()
        if not self.plan:
            return dict.fromkeys(labels)
        names = [name for name in await self._databases.names() if paths.parse_database(name)[0] == project]
        opened = [await self._databases.open(name) for name in names]
        deleted = {admin_record.uid(each.name, each.config) for each in opened if each.config.state == "deleted"}
        now, retention = clock.now(), int(self.plan.retention_days * DAY)
        return {
            label: expiry if expiry > now or shelf.is_superseded(label, labels, deleted) else None
            for label, expiry in ((label, label.time + retention) for label in labels)
        }

    async def keep_forever(self, database: Database) -> None:
        project, database_id = paths.parse_database(database.name)
        if database_id != paths.DEFAULT_DATABASE:
            await self._databases.open(paths.database_name(project))
            return
        while True:
            health = await backup_health.of(self._databases.system, f"projects/{project}")
            due = self.next_run(health.succeeded_at) if health.target == self.target else 0
            if due <= clock.now():
                if await self._run(project):
                    continue
                due = min(clock.now() + RETRY_SECONDS * clock.SECOND, self.next_run(clock.now()))
            await asyncio.sleep(min((due - clock.now()) / clock.SECOND, LONGEST_WAIT_SECONDS))

    async def _run(self, project: str) -> bool:
        try:
            async with backup_health.attempt(self._databases.system, f"projects/{project}", self.target):
                await self.take(audit.SERVER, project)
        except Exception as error:
            is_bug = not isinstance(error, FirestoreError)
            logger.error("The backup of %s failed and will be tried again: %s", project, error, exc_info=is_bug)
            return False
        try:
            for label, expiry in (await self.expiries(project)).items():
                if expiry and expiry <= clock.now():
                    await self.remove(audit.SERVER, project, label)
        except FirestoreError as error:
            logger.error("The expired backups of %s stay until after the next one: %s", project, error)
        return True

    async def remove(self, caller: Caller, project: str, label: Label) -> None:
        own = await self.shelf(project)
        with audit.recording(caller, "DeleteBackup", f"projects/{project}", location=own.location(label)):
            await own.remove(label)
