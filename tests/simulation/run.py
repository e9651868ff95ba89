"""One seed: start the servers, let clients work while faults strike, end the faults, let things settle, and judge."""

import asyncio
import contextlib
import hashlib
from typing import NamedTuple

from firebrick.database import backfill
from firebrick.database.verify import Audit
from firebrick.model.errors import FirestoreError
from tests.simulation import checks, isolation
from tests.simulation.checks import require
from tests.simulation.engine import Engine
from tests.simulation.faults import Faults
from tests.simulation.plan import Plan
from tests.simulation.record import Record
from tests.simulation.servers import Fleet
from tests.simulation.truth import Truth
from tests.simulation.workload import Workload
from tests.simulation.world import Violation, World

_WORK_SECONDS = 300
_RECOVERY_SECONDS = 60


class Result(NamedTuple):
    digest: str  # of all that happened
    counts: dict[str, int]


def run(seed, is_traced=False):
    """Raises Violation, or whatever went wrong inside the product."""
    isolation.reset(seed)
    world = World(seed, is_traced)
    plan = world.plan = Plan.draw(world.rng)
    plan.set_constants()
    world.trace(plan)
    truth, faults = Truth(), Faults(world)
    world.record = Record(world, truth)
    engine = Engine(world, plan.staleness, plan.short_pages)
    engine.on_landing = truth.hear
    fleet = Fleet(world, engine, faults)
    try:
        world.run(_main(world, fleet, truth))
    finally:
        _raise_uncollected(world)
    takeovers = len({config.started_at for config in truth.configs.values()} - {0}) - 1
    checks.check(world.record, truth, plan, has_had_faults=faults.count + takeovers > 0)
    ending = world.now, world.rng.random(), engine.position, [(call.ended, call.time) for call in world.record.calls]
    databases = [database for server in fleet.by_address.values() for database in server.databases.opened.values()]
    counts = {
        "calls": len(world.record.calls),
        "commits by ticket": sum(database.writer.committed for database in databases),
        "faults": faults.count,
        "changes of sequencer": takeovers,
    }
    return Result(hashlib.sha256(repr(ending).encode()).hexdigest()[:16], counts)


def _raise_uncollected(world):
    for task in world.tasks[1:]:
        if task.done() and not task.cancelled() and (error := task.exception()) and not isolation.is_expected(error):
            raise error


async def _main(world, fleet, truth):
    plan, workload = world.plan, Workload(world, fleet)
    async with _within(_WORK_SECONDS, "the clients' calls did not end"):
        for number in range(plan.servers):
            if is_stranger := plan.has_stranger and 0 < number == plan.servers - 1:
                await _until(lambda: fleet.serving, plan.hop_seconds * 5)
            fleet.add(is_stranger)
            await asyncio.sleep(plan.hop_seconds * world.rng.choice([0, 30, 30]))
        await _until(lambda: len(fleet.serving) == plan.servers, plan.hop_seconds * 5)
        await workload.prepare()
        fleet.faults.left, fleet.faults.stalls = plan.strikes, plan.stalls
        await asyncio.gather(*(workload.client() for _ in range(plan.clients)))

    world.trace("the faults end")
    fleet.faults.left, fleet.faults.stalls = 0, []
    for server in fleet.by_address.values():
        server.route.heal()
    for land in list(fleet.engine.under_way):
        fleet.engine.arrive(land)
    async with _within(_RECOVERY_SECONDS, "commits did not resume"):
        while fleet.faults.count and not await workload.commit():
            pass
    while True:
        landings = truth.landings
        async with _within(_RECOVERY_SECONDS, "background work did not end"):
            await _audit(fleet, truth)
        async with _within(_RECOVERY_SECONDS, "a trigger missed a commit"):
            await _until(lambda: "triggers" not in plan.work or not checks.events_owed(world.record.events, truth))
        async with _within(_RECOVERY_SECONDS, "a listener missed a commit"):
            await _until(lambda: all(_is_current(each, truth) for each in workload.listeners))
        if landings == truth.landings:  # or else a batch has landed late, or the deriver had more to do
            return


@contextlib.asynccontextmanager
async def _within(seconds, problem):
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise Violation(problem) from None


async def _until(condition, seconds=0.005):
    while not condition():
        await asyncio.sleep(seconds := seconds * 1.5)


def _is_current(listener, truth):
    return listener.shown == listener.subject.result(truth.timeline.states[-1])


async def _check_changelog(database, truth, until):
    """As a trigger reads it that has fallen far behind."""
    told, after = [], 0
    while after < until:
        commits, after = await database.changes(after, until)
        told += [(commit.time, {change.path for change in commit.changes}) for commit in commits if commit.changes]
    true = [(time, set(truth.commits[time])) for time in truth.timeline.times if time <= until]
    require(told == true, "the Changelog differs from the commits", told, true)


async def _audit(fleet, truth):
    """Wait for derived fields and index builds. Compare the indexes with the documents, and those with the truth."""

    async def audit(server):
        database = server.database
        if {"counts", "cascades"}.intersection(server.world.plan.work):
            await server.supervisor.status(database, wait=True)
        snapshot = await database.snapshot()
        if backfill._next_step(snapshot.config) or snapshot.time < max(truth.commits, default=0):
            return False
        problems = [problem async for problem in Audit(snapshot).problems()]
        require(not problems, "the indexes differ from the documents", *problems)
        found = {document.path: document.fields async for page in snapshot.documents() for document in page}
        true = {path: version.fields for path, version in truth.timeline.at(snapshot.time).items()}
        require(found == true, "the last state is not that of the last commits", found, true)
        plan = server.world.plan
        if "triggers" in plan.work and plan.retention_seconds > 60 and not plan.clears:
            await _check_changelog(database, truth, snapshot.time)
        return True

    pause = 0.005
    while True:
        server = await fleet.any()
        with contextlib.suppress(FirestoreError):
            if await server.run(audit(server)):
                return
        await asyncio.sleep(pause := pause * 1.5)
