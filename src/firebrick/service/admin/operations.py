"""google.longrunning.Operations, and each kind of task as an Operation."""

import re
from typing import Any

from firebrick.admin import index_report, operations, tasks
from firebrick.admin.operations import Operation
from firebrick.database import Database
from firebrick.model.errors import Code, InvalidArgument, excerpt
from firebrick.model.protos import Message
from firebrick.service.admin import resources
from firebrick.service.admin.context import Context, longrunning, page, pb, timestamp
from firebrick.service.api import Empty


async def start(database: Database, task: tasks.Task) -> Message:
    return await _render(database, await operations.start(database, task))


async def get(context: Context, request: Message) -> Message:
    database, (operation_id,) = await context.database(request.name, "operations", deleted=True)
    return await _render(database, await operations.get(database, operation_id))


async def list_(context: Context, request: Message) -> Message:
    database, _ = await context.database(request.name.removesuffix("/operations"), deleted=True)
    wanted = re.fullmatch(r"\s*(?:done\s*[=:]\s*(true|false)\s*)?", request.filter)
    if not wanted:
        raise InvalidArgument(f"The filter {excerpt(request.filter)} is not supported: use done=true or done=false.")
    listed = [one for one in await operations.every(database) if not isinstance(one.task, tasks.CreateDatabase)]
    every = [await _render(database, operation) for operation in listed]
    found, token = page([one for one in every if wanted[1] in (None, str(one.done).lower())], request)
    return longrunning.ListOperationsResponse(operations=found, next_page_token=token)


async def cancel(context: Context, request: Message) -> Message:
    database, (operation_id,) = await context.database(request.name, "operations", deleted=True)
    if isinstance((await operations.get(database, operation_id)).task, tasks.CreateIndex):
        raise InvalidArgument("CancelOperation is not supported for building an index. Delete the index instead.")
    await operations.cancel(database, operation_id)
    return Empty()


async def delete(context: Context, request: Message) -> Message:
    database, (operation_id,) = await context.database(request.name, "operations", deleted=True)
    await operations.forget(database, operation_id)
    return Empty()


async def _render(database: Database, operation: Operation) -> Message:
    result = longrunning.Operation(name=operations.name_of(database.name, operation.id), done=bool(operation.ended))
    metadata, response = await _metadata_and_response(database, operation)
    result.metadata.Pack(metadata)
    if operation.code:
        result.error.code, result.error.message = operation.code, operation.message
    elif operation.ended:
        result.response.Pack(response)
    return result


async def _metadata_and_response(database: Database, operation: Operation) -> tuple[Message, Message]:
    name, task = database.name, operation.task
    outcomes: dict[int, str] = {Code.OK: "SUCCESSFUL", Code.CANCELLED: "CANCELLED"}
    state = outcomes.get(operation.code, "FAILED") if operation.ended else "PROCESSING"
    total = max(operation.done, operation.total)
    times: dict[str, Any] = {"start_time": timestamp(operation.started), "end_time": timestamp(operation.ended)}
    counted = {**times, "progress_documents": {"estimated_work": total, "completed_work": operation.done}}
    percent = 100 if state == "SUCCESSFUL" else 100 * operation.done // max(total, 1)
    copying = {**times, "operation_state": state, "database": name}
    copying["progress_percentage"] = {"estimated_work": 100, "completed_work": percent}
    match task:
        case tasks.CreateIndex(spec=spec):
            metadata = pb.IndexOperationMetadata(**counted, state=state, index=index_report.name_of(name, spec))
            return metadata, resources.index(name, spec, ready=True)
        case tasks.UpdateField():
            field = resources.field(name, database.config, task.collection_id, task.path)
            return pb.FieldOperationMetadata(**counted, state=state, field=field.name, **_deltas(task)), field
        case tasks.Export(uri=uri, collection_ids=ids, time=time):
            metadata = pb.ExportDocumentsMetadata(
                **counted,
                operation_state=state,
                collection_ids=ids,
                output_uri_prefix=uri,
                snapshot_time=timestamp(time),
            )
            return metadata, pb.ExportDocumentsResponse(output_uri_prefix=uri)
        case tasks.Import(uri=uri, collection_ids=ids):
            metadata = pb.ImportDocumentsMetadata(
                **counted, operation_state=state, collection_ids=ids, input_uri_prefix=uri
            )
            return metadata, Empty()
        case tasks.BulkDelete(collection_ids=ids, time=time):
            metadata = pb.BulkDeleteDocumentsMetadata(
                **counted, operation_state=state, collection_ids=ids, snapshot_time=timestamp(time)
            )
            return metadata, pb.BulkDeleteDocumentsResponse()
        case tasks.Restore(backup=backup):
            metadata = pb.RestoreDatabaseMetadata(**copying, backup=backup)
        case tasks.Rewind():
            metadata = pb.RestoreDatabaseMetadata(**copying)
        case tasks.Clone(source=source, time=time):
            snapshot = {"database": source, "snapshot_time": timestamp(time)}
            metadata = pb.CloneDatabaseMetadata(**copying, pitr_snapshot=snapshot)
        case _:
            metadata = getattr(pb, f"{type(task).__name__}Metadata")()  # creating, updating or deleting a database
    return metadata, await resources.database(database)


def _deltas(task: tasks.UpdateField) -> dict[str, Any]:
    changes = [
        {"change_type": change, "index": index}
        for change, indexes in (("REMOVE", task.removed), ("ADD", task.added))
        for index in resources.single_field(task.path, indexes)
    ]
    ttl = {
        "change_type": "REMOVE" if task.ttl_offset is None else "ADD",
        "expiration_offset": timestamp(task.ttl_offset or 0),
    }
    return {"index_config_deltas": changes, "ttl_config_delta": ttl if task.sets_ttl else None}
