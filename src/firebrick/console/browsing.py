"""Documents by their place in the tree. All of this bypasses the recorder, so it leaves no mark on a heat map."""

import asyncio
import contextlib
import functools
from typing import Annotated, Any

from msgspec import Meta, Struct

from firebrick.commits import Committer
from firebrick.console.api import Api
from firebrick.database import Database, tree
from firebrick.database.changelog import Commit
from firebrick.deletion import deleting
from firebrick.model import limits, order, paths, protos
from firebrick.model.errors import FailedPrecondition, InvalidArgument
from firebrick.query import Execution
from firebrick.query.parse import parse_query
from firebrick.server import protojson

QUIET_SECONDS = 20  # a wait for changes ends after this, before any proxy gives up on it
COUNTED_MAX = 100_000  # documents on one level, before a delete
_ROWS_MAX = 501


class Place(Struct):
    path: str = ""

    def __post_init__(self) -> None:
        if self.path:
            paths.check_document_path(self.path if self.path.count("/") % 2 else f"{self.path}/…")


class Page(Place):
    start: Annotated[str, Meta(max_length=limits.ID_BYTES)] = ""
    inclusive: bool = True
    limit: Annotated[int, Meta(ge=1, le=1000)] = 200


class Wait(Place):
    since: Annotated[int, Meta(ge=0)] | None = None


class Deletion(Place):
    recursive: bool = False
    after: str = ""  # from the last answer


class Selection(Place):
    """`path` is the query's parent."""

    query: dict[str, Any] = {}  # a StructuredQuery, as the REST API has it


class Extent(Struct):
    own: int  # the document itself, or those of the collection
    below: int  # in subcollections
    exact: bool  # otherwise there are more


class Child(Struct, omit_defaults=True):
    id: str
    missing: bool = False  # a document that does not exist, but has subcollections


def register(api: Api, committer: Committer) -> None:
    api.add("GET", "document", Place, document)
    api.add("GET", "children", Page, children)
    api.add("GET", "extent", Place, extent)
    api.add("POST", "rows", Selection, rows)
    api.add("POST", "count", Selection, count)
    api.add("GET", "changes", Wait, next_change)
    api.add_change("delete", Deletion, functools.partial(delete, committer))


async def document(database: Database, place: Place) -> Any:
    """As the REST API has it, or null."""
    found = await (await database.snapshot()).get(paths.check_document_path(place.path))
    return found and protojson.to_data(found.message)


async def children(database: Database, page: Page) -> list[Child]:
    """The documents of a collection, or the collections of a document or the root, from the id `start` on."""
    snapshot = await database.snapshot()
    parent, start, inclusive, limit = page.path, page.start.partition("/")[0], page.inclusive, page.limit
    is_collection = bool(parent) and parent.count("/") % 2 == 0
    ids = set(await tree.children(snapshot, parent, start, limit, only_parents=is_collection))
    if start and inclusive and await tree.children(snapshot, paths.join(parent, start), "", 1):
        ids.add(start)
    existing = await tree.document_ids(snapshot, parent, start, inclusive, limit) if is_collection else ids
    return [Child(each, each not in existing) for each in sorted(ids | existing, key=order.path_key)[:limit]]


async def extent(database: Database, place: Place) -> Extent:
    counts = await tree.count_by_level(await database.snapshot(), place.path, COUNTED_MAX)
    return Extent(sum(counts[:1]), sum(counts[1:]), COUNTED_MAX not in counts)


async def rows(database: Database, selection: Selection) -> list[Any]:
    execution = await _start(database, selection)
    if execution.query.limit is None or execution.query.limit > _ROWS_MAX:
        raise InvalidArgument(f"The query needs a limit of at most {_ROWS_MAX}.")
    return [protojson.to_data(found.message) async for page in execution.pages() for found in page]


async def count(database: Database, selection: Selection) -> int:
    return await (await _start(database, selection)).count()


async def _start(database: Database, selection: Selection) -> Execution:
    """Looking is not the app's business: such a query needs no declared index, and is not taken to want one."""
    message = protos.StructuredQuery()
    protojson.merge(message, selection.query)
    parent = paths.document_name(database.name, selection.path).removesuffix("/")
    query = parse_query(message, parent, database.config.enterprise)
    if query.nearest:
        raise InvalidArgument("A vector search cannot be browsed.")
    return await Execution.start(await database.snapshot(), query)


async def delete(committer: Committer, database: Database, deletion: Deletion) -> tuple[int, str | None]:
    path = deletion.path
    if not (path and deletion.recursive):
        paths.check_document_path(path)
    after = deletion.after and paths.check_document_path(deletion.after)
    return await deleting.delete_tree(committer, database, path, deletion.recursive, after)


async def next_change(database: Database, wait: Wait) -> int:
    """Wait until something at or below `path` has changed after the time `since`, and return the time by then."""
    now = await database.strong_time()
    if wait.since is None:
        return now
    prefix = f"{wait.path}/" if wait.path else ""

    def is_below(path: str) -> bool:
        return path.startswith(prefix)

    def concerns(commit: Commit) -> bool:
        return commit.cleared or any(is_below(change.path) for change in commit.changes)

    # FailedPrecondition says that `since` is no longer in the Changelog.
    with database.feed.watch(concerns) as news, contextlib.suppress(TimeoutError, FailedPrecondition):
        until = database.closed
        commits, reached = await database.changes(min(wait.since, until), until, is_below)
        if reached >= until and not any(map(concerns, commits)):
            await asyncio.wait_for(news.wait(), QUIET_SECONDS)
    return database.closed
