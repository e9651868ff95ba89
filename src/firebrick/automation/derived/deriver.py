"""The background job that keeps one database's derived fields right.

It follows the commits in order, behind a *cursor*, and works in steps. Each step is one commit that holds its changes
to the ledger, its writes to documents, the tasks that it leaves for later, and the new cursor. So a crash or a
failover loses a whole step or nothing, and no change is counted twice. Clients never write the ledger, which is why
a like does not contend with another like, or with the post.

Invariant: the ledger describes exactly the documents as they were at the cursor. A backfill keeps this true by walking
the origins *at the cursor's time*: a change to an origin that it has passed is recorded as usual, and a change to one
that it has not is skipped, since the walk will see the result.

Documents are only ever set to what the ledger and their sources say now, never adjusted, so refreshing one twice is
harmless. Every write that this job did not make is checked against the same, which covers imports.

No document can stop the job. One that a limit or a unique index refuses is left out of its step, and gets a stored
*refusal*, which the status shows until a later try succeeds.
"""

import asyncio
import contextlib
import logging
from collections.abc import Iterable, Sequence
from time import monotonic
from typing import NamedTuple

from msgspec import structs

from firebrick.automation.derived import agenda, dependencies
from firebrick.automation.derived.agenda import Build, Phase, Progress, Refusal, Task, Write
from firebrick.automation.derived.backlog import Backlog
from firebrick.automation.derived.declarations import Cascade, Declaration, Mirror
from firebrick.automation.derived.derivation import Derivation
from firebrick.automation.derived.step import BATCH, Step
from firebrick.automation.derived.writer import Outcome, Writer
from firebrick.automation.patterns import any_of
from firebrick.database.database import Database
from firebrick.database.draft import Draft
from firebrick.database.tail import Tail
from firebrick.model.errors import Aborted, AlreadyExists, FailedPrecondition, InvalidArgument, Unavailable

logger = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.02  # between steps that keep up, so that a busy total is written at most 50 times a second
_COURTESY = 0.25  # while clients write, bulk work rests this long for each second that it runs
_CHECKPOINT_SECONDS = 10  # how often the cursor is stored when nothing else is
_TASKS_MAX = 10_000  # tasks are also held in memory; past this the cursor waits for them
_WRITES_PER_STEP = 3 * BATCH
_WRITES_PER_SIFTING = 100  # a step that was refused checks each document against the others


class _Cleared(Aborted):
    """The database was cleared under a step."""


class Moment(NamedTuple):
    """A point between steps. At `time`, documents agree with their inputs at `cursor`, apart from the tasks."""

    cursor: int
    time: int
    tasks: Sequence[Task]


class Deriver:
    def __init__(self, database: Database, declarations: Sequence[Declaration]) -> None:
        self.database = database
        self.declarations = {declaration.id: declaration for declaration in declarations}
        self.cascades = [declaration for declaration in declarations if isinstance(declaration, Cascade)]
        self.mirrors = [declaration for declaration in declarations if isinstance(declaration, Mirror)]
        self.progress = Progress(database.config.generation, database.closed, {})
        self.backlog = Backlog()
        self.backfilling_since = database.closed
        self.failure: str | None = None  # why steps are failing just now
        self.last_error: str | None = None
        self._downstream = dependencies.downstream(declarations)
        self._writer = Writer(database, self.declarations)
        self._leader = database.leader()
        self._stored: bytes | None = None  # the Progress row
        self._stored_at = monotonic()
        self._stored_cursor = 0
        self._own_commits: set[int] = set()
        self._gathered: tuple[list[Declaration], Derivation] = ([], Derivation([]))
        self._between_steps = asyncio.Lock()
        self._stepped = asyncio.Event()
        self._tail: Tail | None = None

    async def load(self) -> None:
        """Read the stored state, and fit it to the declarations. Await this before the first client's write."""
        generation = self.database.config.generation
        self._stored = await agenda.PROGRESS.get(self.database)
        stored = agenda.decode_progress(self._stored) if self._stored else None
        known = stored or Progress(generation, self.database.closed, {})
        backlog = Backlog()
        async for rows in agenda.TASKS.pages(self.database):
            tasks = {key: agenda.decode_task(row) for key, row in rows.items()}
            backlog.adopt(tasks, known.behind_since or known.cursor)
        if known.generation != generation:
            known = self._after_clear(known.builds)
        removed = {key: Build(Phase.CLEARING) for key in known.builds if key not in self.declarations}
        declared = {key: known.builds.get(key, Build(Phase.GATHERING)) for key in self.declarations}
        start = {key: known.cursor if key in known.builds else self.database.closed for key in self.declarations}
        since = {key: known.in_force_since.get(key, time) for key, time in start.items()}
        self.progress, self.backlog = structs.replace(known, builds=removed | declared, in_force_since=since), backlog
        self._hold_history()
        if self.progress != stored:
            await self._commit(self._new_step(), checkpoint=True)

    async def run(self) -> None:
        patterns = [end for each in self.declarations.values() for end in (each.pointer.origin, each.pointer.target)]
        try:
            await self.load()
            with Tail(self.database, any_of(patterns)) as self._tail, contextlib.closing(self._writer):
                while True:
                    await self._take_turn(self._tail)
        except Exception as error:
            self.failure = f"the work has stopped, and is being tried again: {error}"
            raise
        finally:
            self._tail = None

    async def _take_turn(self, tail: Tail) -> None:
        started, heard = monotonic(), tail.heard
        async with self._between_steps:
            is_behind = await self._try_step(tail)
        self.failure = None
        self._stepped.set()
        self._stepped = asyncio.Event()
        if is_behind:
            await asyncio.sleep(0)
        elif self._is_ready and (self.backlog.sweeps or self.is_backfilling or self._waiting_writes()):
            clients_are_writing = tail.heard > heard + 1
            await asyncio.sleep((monotonic() - started) * _COURTESY if clients_are_writing else 0)
        else:
            patience = _CHECKPOINT_SECONDS if self._is_unsaved(tail) else None
            await tail.wait(self.backlog.seconds_to_retries if self.backlog.owes_retries(tail.newest) else patience)
            await asyncio.sleep(started + _PAUSE_SECONDS - monotonic())

    @property
    def _is_ready(self) -> bool:
        return self.database.config.state == "ready"

    @property
    def locked(self) -> set[str]:
        """The documents whose writes wait for a transaction."""
        return {write.path for write in self._writer.queueing}

    @property
    def is_backfilling(self) -> bool:
        return any(build.phase != Phase.CURRENT for build in self.progress.builds.values())

    @property
    def _newest_commit(self) -> int:
        return self._tail.newest if self._tail else self.database.closed

    @property
    def unfollowed_since(self) -> int | None:
        """The time of the first commit that matters and that the cursor has not passed, if there is one."""
        cursor = self.progress.cursor
        return self._tail.behind_since(cursor) if self._tail else cursor if cursor < self.database.closed else None

    def may_have_cascaded_after(self, time: int) -> bool:
        """False if every delete so far had surely had its effects by then."""
        has_unseen = self._tail is None or self._tail.last_delete > min(time, self.progress.cursor)
        return bool(self.cascades and (has_unseen or self.backlog))

    async def settle(self) -> None:
        """Wait until every commit so far has had all the effects that it can. While writes go on, that may never be."""
        while (
            self.progress.cursor < self._newest_commit
            or self.backlog
            or self.is_backfilling
            or self._between_steps.locked()
            or self.backlog.owes_retries(self._newest_commit)
        ):
            if self.backlog.owes_retries(self._newest_commit):
                self.backlog.hurry_retries()
                self._wake()
            await self.next_step()

    async def finish_cascades(self) -> None:
        """Wait until the deletes so far have cascaded in full. Other writes may go on meanwhile."""
        ids, was_busy = {cascade.id for cascade in self.cascades}, True
        while was_busy:  # what a cascade deletes may start another
            wanted, was_busy = self._newest_commit, False
            while (is_busy := self._owes_deletes(ids)) or self.progress.cursor < wanted:
                was_busy |= is_busy
                await self.next_step()

    def _owes_deletes(self, cascade_ids: set[str]) -> bool:
        tasks = (*self.backlog.sweeps.values(), *self.backlog.writes.values())
        return any(getattr(task, "declaration_id", None) in cascade_ids for task in tasks)

    async def moment(self) -> Moment:
        """Wait for backfills, and for the cursor to pass the commits so far."""
        wanted = self._newest_commit
        while True:
            async with self._between_steps:
                if not self.is_backfilling and (cursor := self.progress.cursor) >= wanted:
                    now, tasks = self.database.closed, [*self.backlog.sweeps.values(), *self.backlog.writes.values()]
                    return Moment(cursor if cursor < self._newest_commit else now, now, tasks)
            await self.next_step()

    async def rebuild(self, declaration_ids: Iterable[str]) -> None:
        """Backfill declarations again, from nothing."""
        async with self._between_steps:
            step, self.backfilling_since = self._new_step(), self.database.closed
            step.builds |= dict.fromkeys(declaration_ids, Build(Phase.CLEARING))
            await self._commit(step, checkpoint=True)
        self._wake()

    def _wake(self) -> None:
        if self._tail:
            self._tail.alarm.set()

    def _has_queued(self, write: Write, is_done: bool) -> None:
        if is_done and write.key in self.backlog.since:
            self.backlog.since[write.key] = self.progress.cursor
        self._wake()

    def _waiting_writes(self) -> list[Write]:
        return [write for write in self.backlog.writes.values() if write not in self._writer.queueing]

    async def next_step(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._stepped.wait(), 1)
        if self.database.leader() is not self._leader:
            raise Unavailable("Another server has taken over this database.")

    async def _try_step(self, tail: Tail) -> bool:
        """Take a step, and tell whether more commits were already waiting."""
        if self.progress.generation != self.database.config.generation:
            self.progress, self.backlog = self._after_clear(self.declarations), Backlog()
        if not self._is_ready:  # totals of half a restore would overwrite the right ones that it brings
            self._start_over()
            return False
        try:
            return await self._step(tail)
        except _Cleared:
            pass
        except FailedPrecondition:
            if self.progress.generation == self.database.config.generation:
                self._report("the changes that they had yet to follow are no longer kept, so they are being rebuilt")
                self._start_over()
        return True

    def _start_over(self) -> None:
        """Skip the commits so far, and backfill everything instead."""
        builds, now = dict.fromkeys(self.progress.builds, Build(Phase.CLEARING)), self.database.closed
        self.progress = structs.replace(
            self.progress, cursor=now, builds=builds, in_force_since=dict.fromkeys(builds, now)
        )
        self.backfilling_since = now

    async def _step(self, tail: Tail) -> bool:
        step, newest = self._new_step(), tail.newest
        step.resume(waiting := self._waiting_writes())
        await step.sweep()
        step.writes += self.backlog.take_retries(newest)
        if len(self.backlog) < _TASKS_MAX:
            commits, reached = await tail.read(step.cursor)
            await step.follow(commits, reached, self._gathered_derivation(), self._own_commits)
        if not waiting:
            await step.backfill()
        is_due = self._is_unsaved(tail) and monotonic() > self._stored_at + _CHECKPOINT_SECONDS
        checkpoint = is_due or step.builds != self.progress.builds
        if checkpoint or step.has_work:
            await self._commit(step, checkpoint)
        self.progress = structs.replace(self.progress, cursor=step.cursor)
        self._own_commits = {time for time in self._own_commits if time > step.cursor}
        return step.cursor < newest

    async def _commit(self, step: Step, checkpoint: bool) -> None:
        """Commit a step. If it is refused, leave out the documents at fault; and if it is too large, do fewer."""
        behind_since = min([step.since, *self.backlog.since.values()])
        progress = structs.replace(
            self.progress,
            cursor=step.cursor,
            builds=step.builds,
            steps=self.progress.steps + 1,
            behind_since=behind_since,
        )
        derivation, row = self._gathered_derivation(), agenda.encode(progress)
        allowed, is_sifting, attempted = _WRITES_PER_STEP, False, 0
        outcome = Outcome([], [], {})
        tasks: dict[bytes, Task | None] = {}

        async def prepare(draft: Draft) -> None:
            nonlocal attempted, outcome, tasks
            if draft.config.generation != progress.generation:
                raise _Cleared("The database was cleared meanwhile.")
            if await agenda.PROGRESS.read(draft, [b""]) != [self._stored]:
                raise Aborted("A step whose outcome was unknown turned out to be applied.")
            writes = await step.stage_ledger(draft, derivation)
            attempted, draft.atomic = min(len(writes), allowed), not is_sifting
            outcome = await self._writer.stage(draft, derivation, writes, allowed)
            tasks = step.stage_tasks(draft, outcome)
            if checkpoint or draft.rows or any(staged.new is not staged.old for staged in draft.staged.values()):
                agenda.PROGRESS.write(draft, {b"": row})

        while True:  # the first try is atomic, so that documents may swap their values in a unique index
            try:
                draft = await self.database.transact(prepare)
                break
            except (InvalidArgument, AlreadyExists):
                if is_sifting and attempted <= 1:
                    raise
                allowed, is_sifting = max(1, attempted // 4) if is_sifting else _WRITES_PER_SIFTING, True
        if draft.rows:
            self.progress, self._stored, self._stored_at = progress, row, monotonic()
            self._own_commits.add(draft.time)
            self._log_first_refusal(tasks)
            self.backlog.adopt(tasks, step.since)
            self._hold_history()
            self._writer.queue_for_locks(derivation, outcome.locked, self._has_queued)

    def _log_first_refusal(self, tasks: dict[bytes, Task | None]) -> None:
        for key, task in tasks.items():
            if isinstance(task, Refusal) and key not in self.backlog.refusals:
                logger.warning("%s of %s cannot be brought up to date: %s", task.path, self.database.name, task.reason)
                return

    def _hold_history(self) -> None:
        """From the cursor on, and from before any delete that is still cascading, which a backup has to see."""
        self._stored_cursor = self.progress.cursor
        self.database.holds[Deriver] = min([self.progress.cursor, *(time - 1 for time in self.backlog.since.values())])

    def _new_step(self) -> Step:
        return Step(self.database, self.declarations, self._downstream, self.progress, self.backlog)

    def _gathered_derivation(self) -> Derivation:
        """Leaves out the declarations whose ledger is incomplete, so that no partial total is ever written."""
        gathered = [each for key, each in self.declarations.items() if self.progress.builds[key].is_gathered]
        if gathered != self._gathered[0]:
            self._gathered = gathered, Derivation(gathered)
        return self._gathered[1]

    def _after_clear(self, declaration_ids: Iterable[str]) -> Progress:
        """An empty ledger is right for an empty database, so the declarations that were in force need no backfill."""
        builds = dict.fromkeys(declaration_ids, Build(Phase.CURRENT))
        generation, time = self.database.config.generation, self.database.config.cleared_at
        return Progress(generation, time, builds, in_force_since=dict.fromkeys(builds, time))

    def _is_unsaved(self, tail: Tail) -> bool:
        return self._stored_cursor < tail.newest

    def _report(self, problem: str) -> None:
        if problem != self.last_error:
            logger.warning("derived fields of %s: %s", self.database.name, problem)
        self.last_error = problem
