"""Commit, BatchWrite and the single-document writes. Each only turns its request into `Writes`, and the answer back."""

from firebrick.commits import Writes
from firebrick.database import transaction_ids
from firebrick.model import limits, paths, protos, wire
from firebrick.model.caller import Caller
from firebrick.model.documents import Document
from firebrick.model.errors import InvalidArgument, PermissionDenied, Unavailable, Unknown
from firebrick.model.protos import Message
from firebrick.service.api import Service
from firebrick.service.lookups import parse_mask, render
from firebrick.service.plain import commit_response


async def commit(service: Service, caller: Caller, request: Message) -> bytes:
    database = await service.open(caller, request.database)
    writes = Writes(Writes.serialized(request.writes), request.transaction)
    if not (writes.messages or writes.transaction):
        return b""
    if writes.transaction and not transaction_ids.is_held(writes.transaction):
        read_time = database.transaction_ids.read_time(writes.transaction)
        if writes.messages:
            database.transaction_ids.refuse_writes(writes.transaction)
        return wire.timestamp(2, read_time)
    committed = await service.committer.commit(caller, database, writes)
    return commit_response(committed.results, committed.time)


async def batch_write(service: Service, caller: Caller, request: Message) -> bytes:
    """A malformed write fails the request. Otherwise each fails alone, and those that succeed share a commit."""
    database = await service.open(caller, request.database)
    service.require_admin(caller, database, "BatchWrite")
    if len(request.writes) > limits.BATCH_WRITES:
        raise InvalidArgument(f"A BatchWrite may have {limits.BATCH_WRITES:,} writes, not {len(request.writes):,}.")
    writes = Writes(Writes.serialized(request.writes), atomic=False)
    committed = await service.committer.commit(caller, database, writes)
    statuses = [b""] * len(committed.results)
    for at, (code, message) in committed.failures.items():
        statuses[at] = wire.integer(1, code) + wire.field(2, message.encode())
    return b"".join(wire.fields(1, committed.results) + wire.fields(2, statuses))


async def create_document(service: Service, caller: Caller, request: Message) -> bytes:
    if request.document.name:
        raise InvalidArgument("The document to create must not have a name: give its id as document_id.")
    name, parent = paths.parse_parent(request.parent)
    document_id = request.document_id or paths.new_id()
    path = paths.join(parent, f"{paths.check_id(request.collection_id)}/{paths.check_id(document_id)}")
    write = protos.Write(update=request.document, current_document={"exists": False})
    write.update.name = paths.document_name(name, path)
    return await _write_and_read(service, caller, request, write)


async def update_document(service: Service, caller: Caller, request: Message) -> bytes:
    write = protos.Write(update=request.document, current_document=request.current_document)
    if request.HasField("update_mask"):
        write.update_mask.CopyFrom(request.update_mask)
        write.update_mask.SetInParent()
    return await _write_and_read(service, caller, request, write)


async def delete_document(service: Service, caller: Caller, request: Message) -> bytes:
    database = await service.open(caller, paths.split_name(request.name)[0])
    write = protos.Write(delete=request.name, current_document=request.current_document)
    await service.committer.commit(caller, database, Writes([write.SerializeToString()]))
    return b""


async def _write_and_read(service: Service, caller: Caller, request: Message, write: Message) -> bytes:
    database = await service.open(caller, paths.split_name(write.update.name)[0])
    mask = parse_mask(request)
    writes = Writes([write.SerializeToString()], returns_document=True)
    committed = await service.committer.commit(caller, database, writes)
    document = Document(committed.document)
    if guard := service.guard_for(caller):
        try:
            await guard.check_get(caller, database, await database.snapshot(), [(document.path, document)])
        except PermissionDenied:  # the write stands, but stored and derived fields are not this caller's to see
            mask = []
        except Unavailable as error:  # which would tell the caller that nothing was written
            raise Unknown(f"The write was applied, but the document could not be read back: {error}") from None
    return render(document, mask)
