"""What is stored, as the Admin API's resources."""

from typing import Any, get_args

from google.protobuf import json_format

from firebrick.admin import index_report, tasks
from firebrick.admin.backups import Backup
from firebrick.database import Database, admin_record
from firebrick.database.admin_record import Schedule
from firebrick.database.config import (
    EVERY_FIELD,
    Config,
    IndexField,
    IndexSpec,
    Mode,
    SingleFieldIndexes,
    single_field_indexes,
)
from firebrick.database.indexes import override_of
from firebrick.deletion import expiry
from firebrick.model import clock, paths
from firebrick.model.paths import NAME, FieldPath
from firebrick.model.protos import Message
from firebrick.service.admin.context import pb, timestamp

DEFAULT_GROUP = "__default__"  # its field `*` stands for the automatic indexes


def _switch(prefix: str, on: bool) -> str:
    return f"{prefix}_{'ENABLED' if on else 'DISABLED'}"


async def database(database: Database) -> Message:
    config, record = database.config, admin_record.read(database.config)
    horizon = await database.stored_horizon()  # later than retention says, if that was just lengthened
    resource = pb.Database(
        name=database.name,
        uid=admin_record.uid(database.name, config),
        create_time=timestamp(config.created_at),
        update_time=timestamp(record.updated_at or config.created_at),
        location_id=record.location,
        type_="FIRESTORE_NATIVE",
        concurrency_mode="OPTIMISTIC" if config.optimistic else "PESSIMISTIC",
        version_retention_period=timestamp(int(database.retention_seconds * clock.SECOND)),
        earliest_version_time=timestamp(max(database.earliest_time, config.created_at, horizon)),
        point_in_time_recovery_enablement=_switch("POINT_IN_TIME_RECOVERY", config.point_in_time_recovery),
        app_engine_integration_mode="DISABLED",
        delete_protection_state=_switch("DELETE_PROTECTION", record.protected),
        database_edition=config.edition.upper(),
        realtime_updates_mode="REALTIME_UPDATES_MODE_ENABLED",
        free_tier=False,
        etag=admin_record.etag(config),
    )
    if record.source_operation:
        resource.source_info.operation = record.source_operation
    if record.source_backup:
        resource.source_info.backup.backup = record.source_backup
    if config.state == "deleted":
        clock.set_proto(resource.delete_time, record.deleted_at)
        parent, _, resource.previous_id = database.name.rpartition("/")
        resource.name = f"{parent}/{resource.uid}"
    return resource


def _index_field(field: IndexField) -> dict[str, Any]:
    modes: dict[str, dict[str, Any]] = {
        "asc": {"order": "ASCENDING"},
        "desc": {"order": "DESCENDING"},
        "contains": {"array_config": "CONTAINS"},
        "vector": {"vector_config": {"dimension": field.dimension, "flat": {}}},
        "search": {"search_config": json_format.ParseDict(field.search_config(), pb.Index.IndexField.SearchConfig())},
    }
    return {"field_path": field_text(field.path), **modes[field.mode]}


def _index(group: bool, fields: tuple[IndexField, ...], ready: bool | None) -> Message:
    if fields[-1].mode == "vector":
        fields = (*fields[:-1], IndexField(NAME, "asc"), fields[-1])
    return pb.Index(
        query_scope="COLLECTION_GROUP" if group else "COLLECTION",
        fields=[_index_field(field) for field in fields],
        state={True: "READY", False: "CREATING", None: None}[ready],
    )


def index(database: str, spec: IndexSpec, ready: bool, failed: bool = False) -> Message:
    resource = _index(spec.group, spec.fields, ready)
    resource.name, resource.density = index_report.name_of(database, spec), spec.unique or "SPARSE_ALL"
    resource.unique = spec.unique is not None
    if spec.search_options():
        json_format.ParseDict(spec.search_options(), resource.search_index_options)
    if failed:
        resource.state = "NEEDS_REPAIR"
    return resource


def single_field(path: FieldPath, indexes: SingleFieldIndexes, ready: bool | None = None) -> list[Message]:
    kinds = [(group, mode) for group in (False, True) for mode in get_args(Mode) if (group, mode) in indexes]
    return [_index(group, (IndexField(path, mode),), ready) for group, mode in kinds]


def field_text(path: FieldPath) -> str:
    return paths.format_field(path) or "*"


def field_name(database: str, collection_id: str, path: FieldPath) -> str:
    return f"{database}/collectionGroups/{collection_id}/fields/{field_text(path)}"


def field(database: str, config: Config, collection_id: str, path: FieldPath) -> Message:
    own, overrides = override_of(config, collection_id, path), config.overrides_of(collection_id)
    above = [other.path for other in overrides if other.path != path and path[: len(other.path)] == other.path]
    ancestor = (collection_id, max(above, key=len)) if above else (DEFAULT_GROUP, EVERY_FIELD)
    ready = not tasks.is_field_building(config, own)
    resource = pb.Field(name=field_name(database, collection_id, path))
    resource.index_config.indexes.extend(single_field(path, single_field_indexes(overrides, path), ready))
    if collection_id != DEFAULT_GROUP:
        resource.index_config.uses_ancestor_config = own.indexes is None
        resource.index_config.ancestor_field = field_name(database, *ancestor)
    if own.ttl:
        state = "ACTIVE" if expiry.is_active(config, own) else "CREATING"
        resource.ttl_config.CopyFrom(pb.Field.TtlConfig(state=state, expiration_offset=timestamp(own.ttl_offset)))
    return resource


def backup(backup: Backup) -> Message:
    return pb.Backup(
        name=backup.name,
        database=backup.database,
        database_uid=backup.database_uid,
        snapshot_time=timestamp(backup.snapshot_time),
        expire_time=timestamp(backup.expire_time),
        stats={"size_bytes": backup.size_bytes, "document_count": backup.documents, "index_count": backup.indexes},
        state="READY",
    )


def schedule(database: str, schedule: Schedule) -> Message:
    return pb.BackupSchedule(
        name=f"{database}/backupSchedules/{schedule.id}",
        create_time=timestamp(schedule.created_at),
        update_time=timestamp(schedule.updated_at),
        retention=timestamp(schedule.retention),
        **({"weekly_recurrence": {"day": schedule.weekday}} if schedule.weekday else {"daily_recurrence": {}}),
    )
