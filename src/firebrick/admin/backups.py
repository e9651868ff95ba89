"""The backups that schedules take. Each is a file in the server's folder, listed in the system table."""

import asyncio
import logging
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct, msgpack, structs

from firebrick.admin import backup_health, index_report
from firebrick.database import Database, Databases, admin_record
from firebrick.database.admin_record import Schedule
from firebrick.database.config import Config
from firebrick.model import audit, clock, paths
from firebrick.model.errors import FirestoreError, NotFound, excerpt
from firebrick.transfer import archive, dumping, exporting, files, progress

logger = logging.getLogger(__name__)

DAY = 86_400 * clock.SECOND
RETENTION_MAX = 14 * 7 * DAY  # Firestore's

RETRY_SECONDS = 300  # a backup that failed is costly to try again
LONGEST_WAIT_SECONDS = 600  # timers stand still while a laptop sleeps, and the calendar does not


class Backup(Struct, frozen=True):
    id: str
    database: str
    database_uid: str
    location: str
    snapshot_time: int
    expire_time: int
    size_bytes: int
    documents: int
    indexes: int

    @property
    def project(self) -> str:
        return paths.parse_database(self.database)[0]

    @property
    def name(self) -> str:
        return f"projects/{self.project}/locations/{self.location}/backups/{self.id}"


def next_run(schedule: Schedule) -> int:
    """A daily schedule runs at once and every day after. A weekly one runs on its day, in UTC."""
    earliest = schedule.last_run + DAY if schedule.last_run else schedule.created_at
    days = (schedule.weekday - clock.to_datetime(earliest).isoweekday()) % 7 if schedule.weekday else 0
    return (earliest // DAY + days) * DAY if days else earliest


@dataclass
class Backups:
    databases: Databases
    folder: Path

    def file_of(self, backup_id: str) -> Path:
        return self.folder / f"{backup_id}.backup"

    async def _stored(self, project: str) -> list[Backup]:
        rows = await self.databases.system.items(f"backup/{project}/")
        return sorted((msgpack.decode(row, type=Backup) for row in rows.values()), key=lambda b: b.snapshot_time)

    async def of_project(self, project: str) -> list[Backup]:
        stored = await self._stored(project)
        return [backup for backup in stored if _is_kept(backup, stored, clock.now())]

    async def get(self, project: str, name: str) -> Backup:
        for backup in await self.of_project(project):
            if backup.name == name:
                return backup
        raise NotFound(f"The backup {excerpt(name)} does not exist.")

    async def delete(self, backup: Backup) -> None:
        with files.reporting():
            self.file_of(backup.id).unlink(missing_ok=True)
        await self.databases.system.put(f"backup/{backup.project}/{backup.id}", None)

    async def _take(self, database: Database, schedule: Schedule) -> Backup:
        backup_id = str(uuid.uuid5(uuid.NAMESPACE_URL, f"{schedule.id}@{schedule.last_run}"))
        path = self.file_of(backup_id)
        try:  # a run is repeated after a crash, or when older data is put back: what it took the first time stands
            summary = await asyncio.to_thread(archive.verify, path)
            time, config, documents = summary.time, summary.definitions[database.name], summary.documents[database.name]
        except FirestoreError:
            time, config = await database.strong_time(), database.config
            counts = await exporting.save(dumping.dump([database], time), archive.writing(path), progress.ignore)
            documents = counts.total()
            await asyncio.to_thread(archive.verify, path)  # older ones are removed on the strength of it
        backup = Backup(
            id=backup_id,
            database=database.name,
            database_uid=admin_record.uid(database.name, config),
            location=admin_record.read(config).location,
            snapshot_time=time,
            expire_time=time + schedule.retention,
            size_bytes=path.stat().st_size,
            documents=documents,
            indexes=len(index_report.declared(config)),
        )
        await self.databases.system.put(f"backup/{backup.project}/{backup_id}", msgpack.encode(backup))
        return backup

    async def keep_forever(self, database: Database) -> None:
        """Take a database's backups when they are due, and remove them when they expire."""
        while True:
            config = database.config
            try:
                upcoming = [*await self._run_schedules(database), *await self._remove_expired(database)]
            except FirestoreError as error:
                logger.error("The backup of %s failed and will be tried again: %s", database.name, error)
                upcoming = [clock.now() + RETRY_SECONDS * clock.SECOND]
            if upcoming:
                seconds = (min(upcoming) - clock.now()) / clock.SECOND
                await database.feed.next_config(config, min(seconds, LONGEST_WAIT_SECONDS))
            else:  # most databases: stay out of storage until there is a schedule
                while not admin_record.read(database.config).schedules:
                    await database.feed.next_config(database.config)

    async def _run_schedules(self, database: Database) -> list[int]:
        schedules = admin_record.read(database.config).schedules
        for schedule in schedules:
            if next_run(schedule) <= clock.now() and database.config.state == "ready":
                async with backup_health.attempt(self.databases.system, database.name):
                    with audit.recording(audit.SERVER, "CreateBackup", database.name):
                        backup = await self._take(database, schedule)
                await database.configure(_noting(schedule.id, backup.snapshot_time))
        retry = clock.now() + clock.SECOND
        return [max(next_run(schedule), retry) for schedule in schedules]

    async def _remove_expired(self, database: Database) -> list[int]:
        stored = await self._stored(paths.parse_database(database.name)[0])
        own = [backup for backup in stored if backup.database == database.name]
        now = clock.now()
        for backup in own:
            if not _is_kept(backup, own, now):
                with audit.recording(audit.SERVER, "DeleteBackup", backup.name):
                    await self.delete(backup)
        return [backup.expire_time for backup in own if backup.expire_time > now]


def _is_kept(backup: Backup, others: list[Backup], now: int) -> bool:
    """Until it expires; and after that, if it has documents and all later ones are empty or of a new database."""
    if backup.expire_time > now:
        return True
    later = [each for each in others if each.database == backup.database and each.snapshot_time > backup.snapshot_time]
    is_followed = any(each.documents and each.database_uid == backup.database_uid for each in later)
    return bool(backup.documents and later and not is_followed)


def _noting(schedule_id: str, last_run: int) -> Callable[[Config, int], Config]:
    def change(config: Config, time: int) -> Config:
        schedules = admin_record.read(config).schedules
        noted = tuple(structs.replace(s, last_run=last_run) if s.id == schedule_id else s for s in schedules)
        return admin_record.changed(config, schedules=noted)

    return change
