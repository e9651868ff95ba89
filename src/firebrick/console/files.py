"""Exporting and importing from a browser, a part in each request. The lines are those of `firebrick export`."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from firebrick.commits import Committer, Origin
from firebrick.console.api import Api
from firebrick.console.browsing import Place
from firebrick.console.editing import parse_json
from firebrick.database import Database, mutations, scans, tree
from firebrick.database.bulk import COMMIT_BYTES, batches, commit_all
from firebrick.database.draft import Draft
from firebrick.database.mutations import Mutation
from firebrick.database.pacing import Pacer
from firebrick.model import limits, paths, protos
from firebrick.model.errors import InvalidArgument
from firebrick.transfer import jsonl, plain

_PART_BYTES = 2 * limits.MIB
_DOCUMENTS_PER_READ = 64  # bounds memory when they are large
_DOCUMENTS_PER_COMMIT = 500
_EXPORTED_KEYS = {"path", "data", "database", "createTime", "updateTime"}


class Export(Place):
    recursive: bool = False
    time: int | None = None  # these two from the last answer, so that all parts show one moment
    after: str = ""


class Exported(Struct):
    lines: str
    count: int
    time: int
    after: str | None  # None at the end


class Import(Place):
    """`path` is the collection for documents that name none."""

    format: Literal["lines", "json"] = "lines"
    text: str = ""
    first_line: int = 1
    replace: bool = False  # documents that exist; otherwise they are left as they are


class Preview(Struct):
    count: int
    existing: int
    collections: list[str]  # by id
    databases: list[str]  # that its documents were exported from


def register(api: Api, committer: Committer) -> None:
    api.add("GET", "export", Export, export)
    api.add("POST", "check-import", Import, check_import)
    api.add_change("import-file", Import, functools.partial(import_file, committer))


async def export(database: Database, request: Export) -> Exported:
    snapshot, path = await database.snapshot(request.time), request.path
    after = request.after and paths.check_document_path(request.after)
    top, size, pacer = path.count("/") // 2, 0, Pacer()
    lines: list[str] = []
    for level in range(top, await tree.deepest_level(snapshot) + 1 if request.recursive else top + 1):
        more = True
        while more:
            start = scans.position(after) if after else b""
            documents, more = await scans.documents_under(snapshot, path, level, start, _DOCUMENTS_PER_READ)
            for document in documents:
                if size > _PART_BYTES:
                    return Exported("".join(lines), len(lines), snapshot.time, after)
                lines.append(msgspec.json.encode(jsonl.describe(document.message)).decode() + "\n")
                size, after = size + len(lines[-1]), document.path
                if pacer.due():
                    await pacer.rest()
    return Exported("".join(lines), len(lines), snapshot.time, None)


async def check_import(database: Database, request: Import) -> Preview:
    """A whole file is checked before any of it is written."""
    writes, sources = await _read(database, request)
    found, snapshot, existing = [write.path for write in writes], await database.snapshot(), 0
    for start in range(0, len(found), _DOCUMENTS_PER_READ):
        existing += sum(map(bool, await snapshot.get_many(found[start : start + _DOCUMENTS_PER_READ])))
    collections = {paths.id_of(paths.parent_of(path)) for path in found}
    return Preview(len(found), existing, sorted(collections), sorted(sources))


async def import_file(committer: Committer, database: Database, request: Import) -> int:
    """Writes as a client would, so listeners, derived fields and triggers follow. Returns how many changed."""

    async def prepare(draft: Draft, part: Sequence[Mutation]) -> None:
        await draft.stage(write.path for write in part)
        await draft.apply([write for write in part if request.replace or not draft.staged[write.path].old])

    transact = functools.partial(committer.transact, database, Origin.CLIENT)
    writes, _ = await _read(database, request)
    parts = batches(writes, COMMIT_BYTES, _DOCUMENTS_PER_COMMIT, lambda each: len(each.body))
    return sum([await commit_all(transact, prepare, part) for part in parts])


async def _read(database: Database, request: Import) -> tuple[list[Mutation], set[str]]:
    """The writes, and the databases that exported documents name."""
    writes, sources, pacer = [], set(), Pacer()
    for where, document_id, entry in _entries(request):
        try:
            path, fields, source = _place(request.path, document_id, entry)
            sources.add(source)
            document = protos.Document(name=paths.document_name(database.name, paths.check_document_path(path)))
            plain.to_fields(fields, database.name, document.fields)
            writes.append(mutations.parse_update(document, database.name, database.config.enterprise))
        except InvalidArgument as error:
            raise InvalidArgument(f"{where}: {error}") from None
        if pacer.due():
            await pacer.rest()
    return writes, sources - {""}


def _entries(request: Import) -> Iterator[tuple[str, str | None, Any]]:
    """Each document's place in the file, its id if that stands apart, and its JSON."""
    if request.format == "lines":
        for number, line in enumerate(request.text.split("\n"), request.first_line):
            if line.strip():
                yield f"Line {number}", None, parse_json(line, number)
    elif isinstance(content := parse_json(request.text), dict):
        yield from ((f'The document "{name}"', name, entry) for name, entry in content.items())
    elif isinstance(content, list):
        yield from ((f"Item {number}", None, entry) for number, entry in enumerate(content, 1))
    else:
        raise InvalidArgument("The file must hold a list of documents, or an object that has them by id.")


def _place(collection: str, document_id: str | None, entry: Any) -> tuple[str, dict[str, Any], str]:
    """An entry's path and fields, and the database that it says it is from."""
    match entry:
        case {"path": str(path), "data": dict(fields)} if document_id is None and entry.keys() <= _EXPORTED_KEYS:
            return path.removeprefix("/"), fields, str(entry.get("database") or "")
        case {"path": str(), "deleted": True, "database": str(), "updateTime": str()} if document_id is None:
            raise InvalidArgument("It is a deletion. An export made with --since cannot be imported.")
        case dict() if collection:
            if document_id is None:
                document_id = str(entry["id"]) if type(entry.get("id")) in (str, int) else paths.new_id()
            return paths.join(collection, paths.check_id(document_id)), entry, ""
        case dict():
            raise InvalidArgument('It has no "path" and "data", so open a collection to import it into.')
    raise InvalidArgument("A document must be a JSON object.")
