"""Reading documents by name."""

from collections.abc import AsyncIterator, Sequence
from time import perf_counter

from firebrick.database import Database, Snapshot
from firebrick.database.pacing import Pacer
from firebrick.model import paths, wire
from firebrick.model.documents import Document
from firebrick.model.errors import NotFound
from firebrick.model.paths import FieldPath
from firebrick.model.protos import Message
from firebrick.service.api import Caller, Service
from firebrick.service.transactions import Reading

_DOCUMENTS_PER_READ = 64  # bounds memory when they are large


def parse_mask(request: Message) -> list[FieldPath] | None:
    """The fields that a request wants returned, or None for all."""
    return paths.parse_fields(request.mask.field_paths) if request.HasField("mask") else None


def render(document: Document, mask: list[FieldPath] | None) -> bytes:
    return document.wire if mask is None else document.project(mask)


async def render_all(documents: Sequence[Document], mask: Sequence[FieldPath] | None) -> list[bytes]:
    if mask is None:
        return [document.wire for document in documents]
    rendered = []
    pacer = Pacer()
    for document in documents:
        rendered.append(document.project(mask))
        if pacer.due():
            await pacer.rest()
    return rendered


async def get_document(service: Service, caller: Caller, request: Message) -> bytes:
    began = perf_counter()
    name, path = paths.split_name(request.name)
    paths.check_document_path(path)
    database = await service.open(caller, name)
    mask = parse_mask(request)
    if request.HasField("consistency_selector"):
        with await Reading.of(service, caller, database, request) as reading:
            document = await _read(service, caller, database, await reading.snapshot((path,)), path)
    else:
        document = await _read(service, caller, database, await database.snapshot(), path)
    if service.observer:
        service.observer.lookup(database, (path,), perf_counter() - began)
    if document is None:
        raise NotFound(f'Document "{request.name}" not found.')
    return render(document, mask)


async def _read(service: Service, caller: Caller, database: Database, snapshot: Snapshot, path: str) -> Document | None:
    document = await snapshot.get(path)
    if guard := service.guard_for(caller):
        await guard.check_get(caller, database, snapshot, [(path, document)])
    return document


async def batch_get_documents(service: Service, caller: Caller, request: Message) -> AsyncIterator[list[bytes]]:
    began = perf_counter()
    database = await service.open(caller, request.database)
    name, mask, guard = database.name, parse_mask(request), service.guard_for(caller)
    wanted = [paths.parse_document(document, name) for document in dict.fromkeys(request.documents)]
    with await Reading.of(service, caller, database, request) as reading:
        snapshot = await reading.snapshot(wanted)
        read_time = wire.timestamp(4, snapshot.time)
        pacer, grounds = Pacer(), None
        for start in range(0, len(wanted) or 1, _DOCUMENTS_PER_READ):
            chunk = wanted[start : start + _DOCUMENTS_PER_READ]
            found = list(zip(chunk, await snapshot.get_many(chunk), strict=True))
            if guard:
                grounds = await guard.check_get(caller, database, snapshot, found, grounds)
            responses = reading.announce(3)
            responses += wire.fields(1, await render_all([d for _, d in found if d], mask), read_time)
            missing = [paths.document_name(name, path).encode() for path, document in found if document is None]
            responses += wire.fields(2, missing, read_time)  # these come last, as hosted
            if service.observer and not start:
                service.observer.lookup(database, wanted, perf_counter() - began)
            yield responses
            if pacer.due():
                await pacer.rest()
