"""Two uses of the Changelog: finding what has changed since a time, and undoing it."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence

from msgspec import msgpack

from firebrick.commits import Committer, Origin
from firebrick.database import Database, scans
from firebrick.database.bulk import commit_all
from firebrick.database.changelog import Commit
from firebrick.database.draft import Draft
from firebrick.database.leftovers import wait_until_gone, without_leftovers
from firebrick.database.mutations import Mutation
from firebrick.database.tables import Table
from firebrick.model import clock, paths, wire
from firebrick.model.documents import Document
from firebrick.model.errors import FailedPrecondition, InvalidArgument
from firebrick.transfer import loading

_REWINDS = Table(b"rewind/", survives_clear=True)  # one row: the latest one's id, and the time that it has got back to


async def check_kept(database: Database, time: int) -> None:
    if time > await database.strong_time():
        raise InvalidArgument(f"{clock.rfc3339(time)} is in the future.")
    if time < (earliest := max(database.earliest_time, await database.stored_horizon())):
        advice = "" if database.config.point_in_time_recovery else " Point-in-time recovery would keep them for 7 days."
        raise FailedPrecondition(
            f"The changes to {database.name} are kept only from {clock.rfc3339(earliest)} on, so not those since "
            f"{clock.rfc3339(time)}.{advice}"
        )


async def since(
    database: Database, after: int, time: int, collection_ids: Collection[str]
) -> AsyncIterator[list[bytes]]:
    """Each document that changed between two times, once, as it was at the later one.

    One that was deleted has only its name and, as its update time, when that happened.
    """

    def is_wanted(path: str) -> bool:
        return not collection_ids or paths.id_of(paths.parent_of(path)) in collection_ids

    snapshot = database.at(time)
    while after < time:
        commits, after = await database.changes(after, time, is_wanted)
        last = {change.path: (commit.time, change.new) for commit in commits for change in commit.changes}
        found = []
        for (path, (changed_at, new)), now in zip(last.items(), await snapshot.get_many(list(last)), strict=True):
            if now and now.commit_time == changed_at:
                found.append(now.wire)
            elif not (now or new or await scans.has_version_ended(database, path, changed_at + 1, time + 1)):
                name = paths.document_name(database.name, path).encode()
                found.append(wire.field(1, name) + wire.timestamp(4, changed_at))
        yield found


async def rewind(
    committer: Committer, database: Database, time: int, rewind_id: str, report: Callable[[int, int], Awaitable[None]]
) -> None:
    """Undo every commit since `time`, by new commits, so that the History stays and a rewind can itself be undone.

    It goes from the newest to the oldest, some commits at a time. Each step thus leads to a state that the database
    once had, which its unique indexes allowed. Run again with the same id, it goes on from the step that it was at, and
    so spares what clients have written since it began.
    """
    last_id, until = msgpack.decode(row) if (row := await _REWINDS.get(database)) else ("", 0)
    if last_id != rewind_id:
        await wait_until_gone(database)  # or a cascade under way would delete what we bring back
        until = await database.strong_time()
        await _REWINDS.commit(database, {b"": msgpack.encode((rewind_id, until))})
    steps, total = [time], 0
    while steps[-1] < until:
        commits, reached = await database.changes(steps[-1], until)
        steps.append(reached)
        await report(0, total := total + len(_before(commits)))

    async def prepare(end: int, draft: Draft, part: Sequence[Mutation]) -> None:
        draft.config.check_ready(database.name)
        database.at(time)  # refuses if the database has been cleared meanwhile
        _REWINDS.write(draft, {b"": msgpack.encode((rewind_id, end))})
        await draft.apply(part)

    done, transact = 0, functools.partial(committer.transact, database, Origin.IMPORT)
    while len(steps) > 1:
        end, start = steps.pop(), steps[-1]
        commits, reached = await database.changes(start, end)
        if reached < end:
            steps += [reached, end]
            continue
        before = _before(commits)
        kept = await without_leftovers(database, time, list(filter(None, before.values())))
        writes = [loading.parse(each.wire, database.name, database.config.enterprise, keep_times=True) for each in kept]
        deletes = [Mutation(path, "delete") for path in before.keys() - {each.path for each in kept}]
        if before:
            await commit_all(transact, functools.partial(prepare, end), deletes + writes)
        await report(done := done + len(before), total)


def _before(commits: list[Commit]) -> dict[str, Document | None]:
    return {change.path: change.old for commit in reversed(commits) for change in commit.changes}
