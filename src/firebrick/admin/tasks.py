"""Everything that the Admin API can set going, as data: a task is stored, sent between servers and resumed.

A task has up to three parts. `configure` changes the Config, in the commit that records the operation. `run` does the
long part; it starts over after a crash or a failover, so it must be safe to repeat. `undo` tidies up if that fails or
is cancelled.
"""

import asyncio
import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, TypeAlias

from msgspec import Struct, structs

from firebrick.admin import index_report
from firebrick.admin.backups import Backups
from firebrick.commits import Committer
from firebrick.database import Database, Databases, admin_record, indexes, provenance, scans
from firebrick.database.admin_record import Record, Schedule
from firebrick.database.config import Config, Edition, IndexSpec, Override, SingleFieldIndexes
from firebrick.database.rewrites import is_rewritten
from firebrick.deletion import deleting, expiry
from firebrick.model import paths
from firebrick.model.documents import Document
from firebrick.model.errors import (
    Aborted,
    AlreadyExists,
    FailedPrecondition,
    NotFound,
    PermissionDenied,
    excerpt,
)
from firebrick.model.paths import FieldPath
from firebrick.transfer import (
    archive,
    changes,
    dumping,
    exporting,
    google_export,
    importing,
    lifecycle,
    progress,
    staging,
)
from firebrick.transfer.moving import Move

_PROGRESS_SECONDS = 1


@dataclass
class Job:
    """What a running task has to work with."""

    databases: Databases
    database: Database
    committer: Committer
    folder: Path
    backups: Backups
    operation_id: str
    done: int = 0  # documents
    total: int = 0

    def report(self, step: str, done: int, total: int | None) -> None:
        if step != progress.CHECKING:
            self.done, self.total = done, total or done


class _Task(Struct, tag=True, frozen=True, kw_only=True):
    recorded: ClassVar[bool] = True  # as a long-running operation

    def check(self, name: str, config: Config) -> None:
        config.check_ready(name)

    def configure(self, config: Config, time: int, operation: str) -> Config:
        return config

    async def run(self, job: Job) -> None:
        return

    def undo(self, config: Config, time: int) -> Config:
        return config


# Databases


class _NewDatabase(_Task, frozen=True, kw_only=True):
    unseen: bool  # no database of this name had been opened before the request

    def check(self, name: str, config: Config) -> None:
        if config.state != "deleted" and (admin_record.read(config).updated_at or not self.unseen):
            raise AlreadyExists(f"The database {excerpt(name)} already exists.")


class CreateDatabase(_NewDatabase, frozen=True, kw_only=True):
    edition: Edition
    optimistic: bool
    point_in_time_recovery: bool
    protected: bool
    location: str

    def configure(self, config: Config, time: int, operation: str) -> Config:
        record = Record(self.location, self.protected, updated_at=time)
        return structs.replace(
            admin_record.written(provenance.written(config.emptied(time, self.edition), ()), record),
            state="ready",
            created_at=time,
            optimistic=self.optimistic,
            point_in_time_recovery=self.point_in_time_recovery,
        )

    async def run(self, job: Job) -> None:
        for duty in job.database.duties.on_redefine:  # a deleted database of this name may have followed other files
            await duty(job.database)


class _Copy(_NewDatabase, frozen=True, kw_only=True):
    source: str  # the database that is copied
    location: str
    backup: str = ""

    def configure(self, config: Config, time: int, operation: str) -> Config:
        record = Record(self.location, updated_at=time, source_backup=self.backup, source_operation=operation)
        return structs.replace(lifecycle.restoring(admin_record.written(config, record), operation), created_at=time)

    def undo(self, config: Config, time: int) -> Config:
        return lifecycle.deleted(config, time) if self._is_unfinished(config) else config

    @staticmethod
    def _is_unfinished(config: Config) -> bool:
        """A copy that is complete may have taken writes since, and must then be neither repeated nor undone."""
        return lifecycle.is_restoring(config, admin_record.read(config).source_operation)

    async def _copy(self, job: Job, frames: importing.Frames, config: Config, documents: int) -> None:
        definitions = {self.source: lifecycle.definition_without_ttl(config)}
        move = Move([self.source], *paths.parse_database(job.database.name))
        send, token = importing.sender(job.databases), admin_record.read(job.database.config).source_operation
        if self._is_unfinished(job.database.config):
            await importing.restore(frames, definitions, documents, move, send, job.report, token=token)


class Restore(_Copy, frozen=True, kw_only=True):
    backup_id: str

    async def run(self, job: Job) -> None:
        path = job.backups.file_of(self.backup_id)
        summary = await asyncio.to_thread(archive.verify, path)
        frames = importing.in_thread(archive.read(path))
        await self._copy(job, frames, summary.definitions[self.source], summary.documents[self.source])


class Clone(_Copy, frozen=True, kw_only=True):
    time: int

    async def run(self, job: Job) -> None:
        source = await job.databases.open(self.source)
        await source.strong_time()
        config = dumping.definition(source.config, self.time)
        await self._copy(job, dumping.dump([source], self.time), config, await scans.count(source))


class _ChangeDatabase(_Task, frozen=True, kw_only=True):
    etag: str

    def check(self, name: str, config: Config) -> None:
        admin_record.check_exists(name, config)
        if self.etag and self.etag != admin_record.etag(config):
            raise Aborted(f"The database {excerpt(name)} has changed since that etag was read.")


class UpdateDatabase(_ChangeDatabase, frozen=True, kw_only=True):
    """None leaves a setting as it is."""

    optimistic: bool | None = None
    point_in_time_recovery: bool | None = None
    protected: bool | None = None

    def configure(self, config: Config, time: int, operation: str) -> Config:
        if self.optimistic is not None:
            config = structs.replace(config, optimistic=self.optimistic)
        if self.point_in_time_recovery is not None:
            config = structs.replace(config, point_in_time_recovery=self.point_in_time_recovery)
        if self.protected is not None:
            config = admin_record.changed(config, protected=self.protected)
        return admin_record.changed(config, updated_at=time)


class DeleteDatabase(_ChangeDatabase, frozen=True, kw_only=True):
    def check(self, name: str, config: Config) -> None:
        super().check(name, config)
        admin_record.check_unprotected(name, config)

    def configure(self, config: Config, time: int, operation: str) -> Config:
        return lifecycle.deleted(config, time)


# Indexes and fields


class CreateIndex(_Task, frozen=True, kw_only=True):
    spec: IndexSpec

    def configure(self, config: Config, time: int, operation: str) -> Config:
        if (index := indexes.find(config, self.spec)) and index.origin != "auto" and not index.failure:
            raise AlreadyExists("This index already exists.")
        return indexes.added(config, self.spec, "admin", time)

    async def run(self, job: Job) -> None:
        database = job.database
        job.total = await scans.count(database, [self.spec.collection_id])
        while index := indexes.find(config := database.config, self.spec):
            if index_report.is_ready(database, index):
                break
            if index.failure:
                raise FailedPrecondition(index.failure)
            job.done = await index_report.documents_done(database, index)
            await database.feed.next_config(config, _PROGRESS_SECONDS)
        if not index:
            raise Aborted("The index was deleted while it was being built.")
        job.done = job.total

    def undo(self, config: Config, time: int) -> Config:
        index = indexes.find(config, self.spec)
        is_unfinished = index is not None and not (index.ready_at and index.spec.has_rows)
        return indexes.dropped(config, {index.id}) if index and is_unfinished else config


class DeleteIndex(_Task, frozen=True, kw_only=True):
    recorded = False
    spec: IndexSpec

    def configure(self, config: Config, time: int, operation: str) -> Config:
        return indexes.dropped(config, {index.id for index in config.indexes if index.spec == self.spec})


class UpdateField(_Task, frozen=True, kw_only=True):
    collection_id: str
    path: FieldPath
    sets_indexes: bool
    indexes: SingleFieldIndexes | None  # None: as inherited
    sets_ttl: bool
    ttl_offset: int | None  # None: no policy
    added: SingleFieldIndexes = frozenset()  # for the operation's metadata
    removed: SingleFieldIndexes = frozenset()

    def configure(self, config: Config, time: int, operation: str) -> Config:
        own = indexes.override_of(config, self.collection_id, self.path)
        others = [override for override in config.overrides if override is not own]
        own = structs.replace(own, origin="admin")
        if self.sets_indexes:
            own = structs.replace(own, indexes=self.indexes)
        if self.sets_ttl:
            own = structs.replace(own, ttl=self.ttl_offset is not None, ttl_offset=self.ttl_offset or 0)
        indexes.check_ttl(own, others)
        return indexes.with_overrides(config, [*others, own] if own.ttl or own.indexes is not None else others, time)

    async def run(self, job: Job) -> None:
        while is_field_building(
            config := job.database.config, indexes.override_of(config, self.collection_id, self.path)
        ):
            await job.database.feed.next_config(config)


def is_field_building(config: Config, override: Override) -> bool:
    reindex = config.reindexes.get(override.collection_id)
    unready = [index.spec for index in config.indexes if not index.ready_at and not index.dropped]
    return (
        bool(reindex and not reindex.done)
        or any(spec.is_single_field and spec.collection_id == override.collection_id for spec in unready)
        or (override.ttl and not expiry.is_active(config, override))
    )


# Documents


class Export(_Task, frozen=True, kw_only=True):
    uri: str
    folder: str  # within the server's own
    collection_ids: tuple[str, ...]
    time: int

    async def run(self, job: Job) -> None:
        frames = dumping.dump([job.database], self.time, self.collection_ids)
        await exporting.save(
            frames, exporting.documents_to(google_export.writing(job.folder / self.folder)), job.report
        )


class Import(_Task, frozen=True, kw_only=True):
    uri: str
    path: str  # within the server's folder
    collection_ids: tuple[str, ...]
    barred_projects: frozenset[str]  # others on this server, whose exports the caller has no right to read

    async def run(self, job: Job) -> None:
        name = job.database.name
        async with staging.stage(job.folder / self.path, name, job.report, self.collection_ids) as staged:
            move = Move(staged.databases, *paths.parse_database(name))
            if any(paths.parse_database(source)[0] in self.barred_projects for source in move.targets):
                raise PermissionDenied("That export belongs to another of this server's projects.")
            await importing.overwrite(staged, move, importing.sender(job.databases), job.report)


class BulkDelete(_Task, frozen=True, kw_only=True):
    """Documents written after `time` are spared."""

    collection_ids: tuple[str, ...]
    time: int

    async def run(self, job: Job) -> None:
        database = job.database
        job.total = job.done + await scans.count(database, self.collection_ids)

        async def is_unchanged(document: Document) -> bool:
            derived = job.committer.derived_fields(database, document.path)
            return not await is_rewritten(database, document, self.time, derived)

        done = job.done
        with contextlib.closing(deleting.Deleter(job.committer, database)) as deleter:
            for collection_id in self.collection_ids:
                page, more = [""], True
                while more:
                    snapshot = database.at(database.closed)
                    page, more = await scans.paths_in_group(snapshot, collection_id, page[-1], deleting.PAGE_DOCUMENTS)
                    await deleter.delete_if(page, is_unchanged)
                    job.done = done + deleter.count
                    await asyncio.sleep(0)
            await deleter.finish()
            job.done = done + deleter.count


class Rewind(_Task, frozen=True, kw_only=True):
    time: int

    async def run(self, job: Job) -> None:
        async with dumping.Holds([job.database], self.time) as holds:

            async def report(done: int, total: int) -> None:
                job.done, job.total = done, total
                await holds.renew()

            await changes.rewind(job.committer, job.database, self.time, job.operation_id, report)


# Backup schedules


class PutSchedule(_Task, frozen=True, kw_only=True):
    recorded = False
    schedule: Schedule
    new: bool

    def configure(self, config: Config, time: int, operation: str) -> Config:
        schedule, schedules = self.schedule, admin_record.read(config).schedules
        if not self.new:
            schedule = structs.replace(schedule, last_run=find_schedule(config, schedule.id).last_run)
        others = [other for other in schedules if other.id != schedule.id]
        if any(bool(other.weekday) == bool(schedule.weekday) for other in others):
            raise AlreadyExists("A database may have one daily and one weekly backup schedule.")
        return admin_record.changed(config, schedules=(*others, schedule))


class DeleteSchedule(_Task, frozen=True, kw_only=True):
    recorded = False
    id: str

    def configure(self, config: Config, time: int, operation: str) -> Config:
        removed = find_schedule(config, self.id)
        others = tuple(each for each in admin_record.read(config).schedules if each != removed)
        return admin_record.changed(config, schedules=others)


def find_schedule(config: Config, schedule_id: str) -> Schedule:
    for schedule in admin_record.read(config).schedules:
        if schedule.id == schedule_id:
            return schedule
    raise NotFound(f"The backup schedule {excerpt(schedule_id)} does not exist.")


Bulk: TypeAlias = Export | Import | BulkDelete
Task: TypeAlias = (
    CreateDatabase | UpdateDatabase | DeleteDatabase | Restore | Clone | CreateIndex | DeleteIndex | UpdateField
    | Bulk | Rewind | PutSchedule | DeleteSchedule
)  # fmt: skip
