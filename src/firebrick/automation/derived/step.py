"""One commit's worth of background work. It is planned from durable state, and then staged in a draft."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

from msgspec import structs

from firebrick.automation.derived import agenda, ledger, scanning
from firebrick.automation.derived.agenda import Build, Phase, Progress, Refresh, Refusal, Removal, Sweep, Task, Write
from firebrick.automation.derived.backlog import Backlog
from firebrick.automation.derived.declarations import Cascade, Copy, Declaration, Total
from firebrick.automation.derived.derivation import Derivation, copied_values
from firebrick.automation.derived.writer import Outcome
from firebrick.automation.identical import identical
from firebrick.database.changelog import Commit
from firebrick.database.database import Database
from firebrick.database.draft import Draft
from firebrick.database.pacing import Pacer
from firebrick.model.documents import Change, Document

BATCH = 500  # documents that sweeps, or backfills, visit in one step: clients wait behind its commit
_SWEEPS_PER_STEP = 100  # each costs a scan, even if it finds nothing


class Step:
    def __init__(
        self,
        database: Database,
        declarations: Mapping[str, Declaration],
        downstream: Sequence[Declaration],
        progress: Progress,
        backlog: Backlog,
    ) -> None:
        self.cursor = progress.cursor
        self.builds = dict(progress.builds)
        self.since = database.closed  # the time of the oldest change that it deals with
        self.tasks: dict[bytes, Task | None] = {}  # to store, or to remove
        self.writes: list[Write] = []
        self._database = database
        self._declarations = declarations
        self._downstream = downstream
        self._backlog = backlog
        self._in_force_since = progress.in_force_since
        self._entries = ledger.Entries()
        self._suspects: dict[str, Document] = {}  # as written by somebody else; their derived fields get checked
        self._obsolete: list[bytes] = []  # names of ledger rows

    @property
    def has_work(self) -> bool:
        return bool(self.tasks or self.writes or self._entries or self._suspects or self._obsolete)

    # Planning, in this order: sweeps must not start before their links are durable, and gathering reads at the cursor.

    def resume(self, writes: Iterable[Write]) -> None:
        """Take up writes that earlier steps had no room for."""
        for write in itertools.islice(writes, BATCH):
            self.writes.append(write)
            self.tasks[write.key] = None

    async def sweep(self) -> None:
        runnable = (sweep for sweep in self._backlog.sweeps.values() if self._may_run(sweep))
        for sweep in list(itertools.islice(runnable, _SWEEPS_PER_STEP)):
            if len(self.writes) >= BATCH:
                return
            declaration = self._declarations.get(sweep.declaration_id)
            self.since = min(self.since, self._backlog.since[sweep.key])
            self.tasks[sweep.key] = await self._advance(sweep, declaration) if declaration else None

    def _may_run(self, sweep: Sweep) -> bool:
        return sweep.declaration_id not in self._declarations or self.builds[sweep.declaration_id].is_gathered

    async def _advance(self, sweep: Sweep, declaration: Declaration) -> Sweep | None:
        links = ledger.links(declaration, sweep.target)
        rows, more = await links.page(self._database, BATCH - len(self.writes), sweep.position)
        for name, linked_at in rows.items():
            origin = name.decode()
            if isinstance(declaration, Copy):
                self.writes.append(Refresh(origin))
            elif int.from_bytes(linked_at) <= sweep.time:
                self.writes.append(Removal(declaration.id, origin, sweep.target, sweep.time))
        if more:
            return structs.replace(sweep, position=max(rows) + b"\x00")
        return Sweep(sweep.declaration_id, sweep.target, sweep.time) if sweep.again else None

    async def follow(self, commits: Sequence[Commit], reached: int, derivation: Derivation, own: set[int]) -> None:
        """Move the cursor over some commits. Those at the times in `own` were made by earlier steps."""
        pacer, everyone = Pacer(), self._declarations.values()
        for commit in commits:
            self.since = min(self.since, commit.time) if commit.changes else self.since
            for change in commit.changes:
                is_refresh = commit.time in own and change.new is not None  # so only derived fields changed
                relinked = self._record(change, commit, self._downstream if is_refresh else everyone)
                self._suspects.pop(change.path, None)
                if change.new and (relinked or not is_refresh) and derivation.holds(change.path):
                    self._suspects[change.path] = change.new
                if pacer.due():
                    await pacer.rest()
        self.cursor = reached

    def _record(self, change: Change, commit: Commit, declarations: Iterable[Declaration]) -> bool:
        """Account for a change, and tell whether it gave the document another source to copy from."""
        path, time, relinked = change.path, commit.time, False
        for declaration in declarations:
            pointer = declaration.pointer
            if pointer.origin.matches(path) and self.builds[declaration.id].accounts_for(path):
                recorded = self._entries.record(declaration, change.old, change.new, time)
                relinked |= recorded and isinstance(declaration, Copy)
            if isinstance(declaration, Cascade) and time <= self._in_force_since[declaration.id]:
                continue  # the cursor may be older than the cascade, which must not take existing orphans
            if isinstance(declaration, Cascade) and commit.imported:
                continue  # a rewind deletes exactly what was not there before
            if not isinstance(declaration, Total) and pointer.target.matches(path) and _spreads(declaration, change):
                sweep = Sweep(declaration.id, path, time)
                begun = self.tasks.get(sweep.key, self._backlog.sweeps.get(sweep.key))
                if isinstance(begun, Sweep) and begun.position:
                    sweep = structs.replace(begun, time=time, again=True)
                self.tasks[sweep.key] = sweep
        return relinked

    async def backfill(self) -> None:
        unfinished = [(key, build) for key, build in self.builds.items() if build.phase != Phase.CURRENT]
        for key, build in unfinished:
            declaration, share = self._declarations.get(key), BATCH // len(unfinished) + 1
            if build.phase == Phase.CLEARING:
                position = await self._clear(key, build.position)
            elif build.phase == Phase.GATHERING:
                position = await self._gather(self._declarations[key], build.position, share)
            else:
                position = await self._fill(self._declarations[key], build.position, share)
            if position is not None:
                self.builds[key] = Build(build.phase, position)
            elif declaration:
                self.builds[key] = Build(Phase(build.phase + 1))
            else:
                del self.builds[key]

    async def _clear(self, declaration_id: str, position: bytes) -> bytes | None:
        prefix = declaration_id.encode()
        rows, more = await ledger.ROWS.under(prefix).page(self._database, BATCH, position)
        self._obsolete += [prefix + name for name in rows]
        return max(rows) if more else None

    async def _gather(self, declaration: Declaration, after: bytes, limit: int) -> bytes | None:
        snapshot = self._database.at(self.cursor)
        origins, position = await scanning.page(snapshot, declaration.pointer.origin, after, limit)
        for origin in origins:
            self._entries.record(declaration, None, origin, origin.create_time)
        return position

    async def _fill(self, declaration: Declaration, after: bytes, limit: int) -> bytes | None:
        if not isinstance(declaration, Copy | Total):
            return None
        holders, position = await scanning.page(self._database.at(self.cursor), declaration.holders, after, limit)
        self.writes += [Refresh(holder.path) for holder in holders]
        return position

    # Staging

    async def stage_ledger(self, draft: Draft, derivation: Derivation) -> list[Write]:
        """Stage the changes to the ledger, and return every write, the most urgent first."""
        ledger.ROWS.write(draft, dict.fromkeys(self._obsolete))
        stale = await self._entries.stage(self._database, draft)
        stale += await derivation.find_stale(draft, self._suspects.values())
        return list(dict.fromkeys([*(Refresh(path) for path in stale if derivation.holds(path)), *self.writes]))

    def stage_tasks(self, draft: Draft, outcome: Outcome) -> dict[bytes, Task | None]:
        tasks = self.tasks | {write.key: write for write in (*outcome.unreached, *outcome.locked)}
        for path, reason in outcome.refreshed.items():
            key = Refusal(path).key
            known = self._backlog.refusals.get(key)
            since = known.time if known else self._backlog.since.get(Refresh(path).key, self.since)
            if (refusal := Refusal(path, reason, since) if reason else None) != known:
                tasks[key] = refusal
        agenda.TASKS.write(draft, {key: agenda.encode(task) if task else None for key, task in tasks.items()})
        return tasks


def _spreads(declaration: Declaration, change: Change) -> bool:
    """Whether a change to a target has to reach its origins."""
    if isinstance(declaration, Copy):
        return not identical(copied_values(declaration, change.old), copied_values(declaration, change.new))
    return isinstance(declaration, Cascade) and change.new is None
