"""Running a codebase's scheduled functions, as a job of its project's default database.

Each run is claimed by a commit before it starts. Only the server that sequences the database can commit, so a run
starts once in a cluster, whatever the clocks say. The runs that were missed while no server was up become one late run.
"""

import asyncio
import logging

from msgspec import Struct, msgpack

from firebrick.automation.functions.codebase import Codebase
from firebrick.automation.functions.manifest import OnSchedule
from firebrick.database import Database, provenance
from firebrick.database.draft import Draft
from firebrick.database.tables import Table
from firebrick.model import clock
from firebrick.model.errors import FirestoreError

_RUNS = Table(b"schedule/", survives_clear=True)  # by codebase and function
_CHECK_SECONDS = 1
_SLEEP_SECONDS_MAX = 60  # so that a clock that is set, or a laptop that wakes, is noticed


class _Last(Struct, array_like=True):
    timetable: str
    time: int  # when it was last due, or else when it got this timetable


async def run_forever(database: Database, codebase: Codebase) -> None:
    table = _RUNS.under(f"{codebase.name}\0".encode())
    running: dict[OnSchedule, asyncio.Task[None]] = {}
    seen = None
    async with asyncio.TaskGroup() as group:
        while True:
            if (manifest := codebase.manifest) and manifest is not seen:
                for removed in running.keys() - manifest.schedules.values():
                    running.pop(removed).cancel()
                if stale := [name for name in await table.every(database) if name.decode() not in manifest.schedules]:
                    await table.commit(database, dict.fromkeys(stale))
                for added in manifest.schedules.values() - running.keys():
                    running[added] = group.create_task(_keep(database, codebase, table, added))
                seen = manifest
            await asyncio.sleep(_CHECK_SECONDS)


async def _keep(database: Database, codebase: Codebase, table: Table, function: OnSchedule) -> None:
    while True:
        await codebase.until_running()
        try:
            due, is_ours = await _claim(database, table, function)
        except FirestoreError as error:
            codebase.log(logging.WARNING, "cannot keep the schedule of %s just now: %s", function.name, error)
            await asyncio.sleep(_CHECK_SECONDS)
            continue
        is_copy = codebase.is_also_run_in(provenance.read(database.config).originals)
        if is_ours and database.config.state != "deleted" and not is_copy:
            await _run(codebase, function, due)
        while (left := (due - clock.now()) / clock.SECOND) > 0:
            await asyncio.sleep(min(left, _SLEEP_SECONDS_MAX))


async def _claim(database: Database, table: Table, function: OnSchedule) -> tuple[int, bool]:
    """When the next run is due, and whether that is now ours to make."""
    name, timetable = function.name.encode(), function.timetable
    text, due, is_ours = f"{timetable.text} {timetable.zone}", 0, False

    async def prepare(draft: Draft) -> None:
        nonlocal due, is_ours
        (row,), now = await table.read(draft, [name]), clock.now()
        last = msgpack.decode(row, type=_Last) if row else None
        is_new = last is None or last.timetable != text
        due = timetable.after(last.time if last and not is_new else now)
        if (is_ours := due <= now) or is_new:
            is_on_time = is_ours and timetable.after(due) > now
            table.write(draft, {name: msgpack.encode(_Last(text, due if is_on_time else now))})

    await database.transact(prepare)
    return due, is_ours


async def _run(codebase: Codebase, function: OnSchedule, due: int) -> None:
    for retry in range(function.retries + 1):
        if not (failure := await codebase.run_scheduled(function, due)):
            return
        codebase.log(
            logging.WARNING, "the run of %s for %s failed: %s", function.name, clock.rfc3339(due), failure.reason
        )
        if retry < function.retries:
            await asyncio.sleep(min(function.first_pause_seconds * 2 ** min(retry, 20), function.longest_pause_seconds))
