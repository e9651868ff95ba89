"""The first half of an import: reading all of it, checking every document, and setting it aside in a temporary file.

Nothing is written to a database until this has succeeded. Large imports are converted on several cores.
"""

import asyncio
import collections
import contextlib
import tempfile
from collections.abc import AsyncIterator, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple, TypeAlias

from google.protobuf.message import DecodeError

from firebrick.database.bulk import batches
from firebrick.model import admission, paths, protos
from firebrick.model.errors import InvalidArgument, NotFound
from firebrick.model.limits import KIB, MIB
from firebrick.model.protos import Message
from firebrick.transfer import entities, files, frames, google_export, jsonl
from firebrick.transfer.frames import Page
from firebrick.transfer.progress import CHECKING, Report
from firebrick.transfer.workers import Workers

_Record: TypeAlias = tuple[Path, int, bytes]  # after its file, and its offset or line number

_BATCH_BYTES = 1536 * KIB  # becomes one request, which must fit the request limit with a largest document added
_PARALLEL_BYTES = 12 * MIB  # a smaller import is converted before a worker process could start
_WORKERS_MAX = 2  # more would take the command past its share of memory
_BATCHES_MAX = 8  # that wait for a slow one before them


@dataclass
class Contents:
    """What an import holds for one database."""

    documents: int = 0
    largest_bytes: int = 0
    needs_enterprise: str = ""  # the first reason why the Standard edition cannot hold it

    def add(self, other: "Contents") -> None:
        self.documents += other.documents
        self.largest_bytes = max(self.largest_bytes, other.largest_bytes)
        self.needs_enterprise = self.needs_enterprise or other.needs_enterprise


@dataclass
class Staged:
    spool: IO[bytes]
    databases: dict[str, Contents] = field(default_factory=dict)

    def pages(self) -> Iterator[frames.Frame]:
        self.spool.seek(0)
        return frames.read(self.spool)


_Converted: TypeAlias = tuple[bytes, dict[str, Contents]]


class _Recipe(NamedTuple):
    lines: bool  # JSON Lines rather than entities
    default_database: str
    collection_ids: frozenset[str]


@contextlib.asynccontextmanager
async def stage(
    path: Path,
    default_database: str,
    report: Report,
    collection_ids: Collection[str] = (),
    as_lines: Iterator[_Record] | None = None,
) -> AsyncIterator[Staged]:
    """Read an export folder or a JSON Lines file. Lines that name no database are in `default_database`.

    For a file of another format, give it `as_lines`.
    """
    with tempfile.TemporaryFile() as spool:
        staged = Staged(spool)
        with files.reporting():
            await _fill(staged, path, default_database, report, frozenset(collection_ids), as_lines)
        yield staged


async def _fill(
    staged: Staged,
    path: Path,
    default_database: str,
    report: Report,
    collection_ids: frozenset[str],
    as_lines: Iterator[_Record] | None,
) -> None:
    path = path.parent if path.name == google_export.FIREBASE_METADATA else path
    lines = path.is_file() and not path.name.endswith("export_metadata")
    if lines:
        records, size = as_lines or jsonl.records(path), path.stat().st_size
    elif overall := google_export.locate(path):
        export = google_export.Export(overall)
        records, size = export.records(), export.size_bytes
    else:
        raise NotFound(f"{path} holds no Firestore export." if path.exists() else f"{path} does not exist.")
    recipe = _Recipe(lines, default_database, collection_ids)
    done = 0
    with contextlib.closing(Workers(_convert, _WORKERS_MAX if size > _PARALLEL_BYTES else 0)) as workers:
        async for batch_bytes, (pages, found) in _converted(records, recipe, workers):
            await asyncio.to_thread(staged.spool.write, pages)
            for database, contents in found.items():
                staged.databases.setdefault(database, Contents()).add(contents)
            report(CHECKING, done := min(done + batch_bytes, size), size)
    report(CHECKING, size, size)


async def _converted(
    records: Iterator[_Record], recipe: _Recipe, workers: Workers[_Converted]
) -> AsyncIterator[tuple[int, _Converted]]:
    """Each batch's size and outcome, in order. The workers are kept busy, and a thread of ours takes the rest."""
    queue: collections.deque[tuple[int, asyncio.Future[_Converted]]] = collections.deque()
    unread = batches(records, _BATCH_BYTES, size_of=lambda record: len(record[2]))
    try:
        while batch := await asyncio.to_thread(next, unread, None):
            size = sum(len(record) for _, _, record in batch)
            if workers.ready and sum(not outcome.done() for _, outcome in queue) < 2 * workers.count:
                queue.append((size, asyncio.ensure_future(workers.run(batch, recipe))))
            else:
                queue.append((size, asyncio.ensure_future(asyncio.to_thread(_convert, batch, recipe))))
                await asyncio.wait([queue[-1][1]])
            while queue and (queue[0][1].done() or len(queue) > _BATCHES_MAX):
                yield queue[0][0], await queue.popleft()[1]
        while queue:
            yield queue[0][0], await queue.popleft()[1]
    finally:
        for _, abandoned in queue:
            if not abandoned.cancel():
                abandoned.exception()  # only the first fault is reported


def _convert(batch: list[_Record], recipe: _Recipe) -> _Converted:
    """Encoded pages of a batch's documents. Of two with one name the later is kept, so a page has no order."""
    documents: dict[str, dict[str, bytes]] = collections.defaultdict(dict)
    found: dict[str, Contents] = {}
    for file, position, record in batch:
        try:
            if recipe.lines:
                data = jsonl.to_document(record, recipe.default_database).SerializeToString()
            else:
                data = entities.to_document(record)
            ordinary = None if admission.may_be_too_large(data) else admission.admit_ordinary(data)
            database, path = paths.split_name(ordinary[0] if ordinary else protos.Document.FromString(data).name)
            if recipe.collection_ids and paths.id_of(paths.parent_of(path)) not in recipe.collection_ids:
                continue
            paths.check_document_path(path)
            document, reason = (ordinary[1], "") if ordinary else _admit(protos.Document.FromString(data), path)
        except DecodeError:
            raise InvalidArgument(f"{_place(file, position, recipe)}: the record is not a valid entity") from None
        except InvalidArgument as error:
            raise InvalidArgument(f"{_place(file, position, recipe)}: {error}") from None
        documents[database][path] = document
        if reason and database not in found:
            found[database] = Contents(needs_enterprise=f"{_place(file, position, recipe)}: {reason}")
    pages = [Page(database, list(by_path.values())) for database, by_path in documents.items()]
    for page in pages:
        found.setdefault(page.database, Contents()).add(Contents(len(page.documents), max(map(len, page.documents))))
    return b"".join(map(frames.encode, pages)), found


def _admit(message: Message, path: str) -> tuple[bytes, str]:
    """Refuse a document that no database would take. Returns it, and why if only the Enterprise edition would."""
    try:
        (document, fields), reason = admission.admit_document(message, enterprise=False), ""
    except InvalidArgument as error:
        (document, fields), reason = admission.admit_document(message, enterprise=True), str(error)
    if admission.may_be_too_large(document):
        admission.check_document_size(message.name, path, fields)
    return document, reason


def _place(file: Path, position: int, recipe: _Recipe) -> str:
    return f"{file}:{position}" if recipe.lines else f"{file}, byte {position}"
