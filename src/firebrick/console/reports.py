"""The endpoints that answer from `insight`: heat maps, the doctor, the bill, ranges and the life of a write."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from msgspec import Meta, Struct, structs

from firebrick.automation import consequences
from firebrick.automation.derived import dependencies
from firebrick.automation.supervisor import Supervisor
from firebrick.commits import Committer, Origin
from firebrick.console import typed_writes
from firebrick.console.api import Api, Nothing
from firebrick.console.editing import parse_object
from firebrick.database import Database
from firebrick.database.system import SystemTable
from firebrick.insight import billing, doctor, heatmap, splitting, write_plan
from firebrick.insight.history import MINUTE, TRAFFIC
from firebrick.insight.keynames import named_ranges
from firebrick.model.documents import Change
from firebrick.storage import topology


class Period(Struct):
    minutes: Annotated[int, Meta(ge=1, le=TRAFFIC.kept_seconds // MINUTE)] = 15

    def until(self, now: float) -> tuple[int, int]:
        end = int(now) + 1
        return end - self.minutes * MINUTE, end


class Write(Struct):
    path: str
    fields: str = "{}"  # JSON as text, so that a browser's numbers neither round integers nor turn 1.0 into one
    mode: typed_writes.Mode = "update"


class KeyRange(Struct):
    start: str
    shard: str
    kept_until: int | None  # if it was split off for its load


def register(api: Api, committer: Committer, supervisor: Supervisor, collect: Callable[[], Awaitable[None]]) -> None:
    """`collect` has every server store the samples that it has in hand."""
    recorder, history = committer.recorder, committer.recorder.history

    async def draw(database: Database, view: heatmap.View) -> heatmap.Heatmap:
        await collect()
        snapshot, engine = await database.snapshot(), await topology.describe(database.store)
        return await heatmap.draw(history, snapshot, engine, view, int(recorder.wall_clock()))

    async def diagnose(database: Database, period: Period) -> doctor.Diagnosis:
        await collect()
        return await doctor.diagnose(database, history, *period.until(recorder.wall_clock()))

    async def bill(database: Database, period: Period) -> list[billing.Charge]:
        await collect()
        snapshot = await database.snapshot()
        return billing.charges(await history.bill(snapshot, *period.until(recorder.wall_clock())))

    async def explain_write(database: Database, write: Write) -> dict[str, Any]:
        fields = {} if write.mode == "delete" else parse_object(write.fields)
        mutation = typed_writes.mutation_of(database, write.path, write.mode, fields)
        draft = await committer.rehearse(database, Origin.CLIENT, lambda draft: draft.apply([mutation]))
        staged, following = draft.staged[mutation.path], []
        if staged.new is not staged.old:
            declarations = dependencies.of_database(supervisor.declarations, database.name)
            triggers = (await supervisor.status(database)).triggers
            following = consequences.of(Change(staged.path, staged.old, staged.new), declarations, triggers)
        return structs.asdict(await write_plan.explain(database, draft)) | {"consequences": following}

    api.add("GET", "heatmap", heatmap.View, draw)
    api.add("GET", "doctor", Period, diagnose)
    api.add("GET", "billing", Period, bill)
    api.add("GET", "ranges", Nothing, ranges)
    api.add("POST", "explain-write", Write, explain_write)


async def ranges(database: Database, _: Nothing) -> list[KeyRange]:
    """The engine's ranges that hold some of this database."""
    snapshot, engine = await database.snapshot(), await topology.describe(database.store)
    splits = await splitting.splits(SystemTable(database.store))
    return [
        KeyRange(
            name,
            span.shard,
            next((split.kept_until for split in splits if split.start <= span.start < split.end), None),
        )
        for name, span in named_ranges(snapshot, engine)
    ]
