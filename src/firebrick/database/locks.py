"""Read-write transactions' locks: wound-wait, with a guarantee of progress for retries.

A read takes a shared lock on a document, or a range lock on whatever a query covers. A commit needs everyone else's
locks on what it changes to be gone. An older transaction *wounds* a younger holder; a younger one waits. A wounded
transaction loses its locks but goes on reading at its last consistent time, and hears ABORTED only at Commit, the one
place where every SDK retries.

Plain wound-wait makes half of 32 clients on one document give up, since each round has a single winner. So a retry
keeps its age and is *firm*: it starts by locking exclusively what it had tried to write, and is wounded only to break
a deadlock. Retries therefore queue up, oldest first.

That is not enough for the Python SDK: threads that share a `@transactional` function mix up their retry ids, or lose
them. So a retry whose earlier attempt we do not know locks all that it reads exclusively, and while many contend for a
document it is *hot*, and whoever reads it is treated as such a retry.

Readers wait behind an older commit that is waiting for the same document, so as to see its write. They pass it on its
other documents: the transaction that it waits for may itself be waiting, in its client, for one of those readers.

Whoever has waited `LOCK_SECONDS` gives up, and the holder keeps its locks.

An optimistic transaction's locks hold nobody back. They only say whom to wound when a commit goes through.
"""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from time import monotonic

from firebrick.database.pacing import Pacer
from firebrick.database.staged import Staged
from firebrick.model import limits, paths
from firebrick.model.documents import Change, Document

_CROWD = 4  # this many holding or awaiting a document as it is written make it hot
_HOT_SECONDS = 1


class Holder:
    """A transaction, or a plain commit that has had to wait."""

    def __init__(self, age: int, optimistic: bool = False, firm: bool = False) -> None:
        self.rank = (age, id(self))  # lower is older
        self.optimistic = optimistic
        self.firm = self.retry = firm
        self.released_at: int | None = None  # the last time at which its reads were known to hold
        self.documents: set[str] = set()
        self.ranges: list[RangeLock] = []
        self.waiting_for: list[Holder] = []
        self.awaited: Collection[str] = ()  # the documents that it is waiting for just now
        self.gives_up_at: float | None = None  # from the first wait of its present call
        self.has_given_up = False
        self.watchers: set[asyncio.Future[None]] = set()

    def is_held_up_elsewhere(self, path: str) -> bool:
        return bool(self.awaited) and path not in self.awaited

    def signal(self) -> None:
        for watcher in self.watchers:
            if not watcher.done():
                watcher.set_result(None)


@dataclass(eq=False)
class RangeLock:
    collection_id: str | None  # None: any
    covers: Callable[[Document], bool]  # may be narrowed while the lock is held

    def covers_any(self, changed: Iterable[Staged | Change]) -> bool:
        return any(version and self.covers(version) for change in changed for version in (change.old, change.new))


class LockTable:
    def __init__(self, newest_time: Callable[[], int]) -> None:
        self._newest_time = newest_time
        self._holders: dict[str, dict[Holder, bool]] = {}  # by path; True is exclusive
        self._waiters: dict[str, dict[Holder, bool]] = {}
        self._hot_until: dict[str, float] = {}  # soonest first
        self._ranges: dict[str | None, dict[RangeLock, Holder]] = {}
        self._delayed: dict[Holder, Sequence[Staged]] = {}  # commits that have had to wait, with their changes

    def __bool__(self) -> bool:
        return bool(self._holders or self._ranges)

    async def lock(self, holder: Holder, documents: Iterable[str], exclusive: bool) -> None:
        """Returns when the locks are held, or the holder has been wounded."""
        for path in sorted(documents):
            if not holder.optimistic and self._blocker(holder, path, exclusive):
                await self._queue(holder, path, exclusive)
            if holder.released_at is not None:
                return
            holders = self._holders.setdefault(path, {})
            holders[holder] = exclusive or holders.get(holder, False)
            holder.documents.add(path)

    async def lock_for_reading(self, holder: Holder, documents: Collection[str], wants: Collection[str]) -> None:
        """`wants` is what an earlier attempt tried to write."""
        holder.gives_up_at = None
        if not holder.optimistic:
            if wants and not holder.documents:
                await self.lock(holder, wants, True)
            now = monotonic()
            sole = [path for path in documents if (holder.retry and not wants) or self._hot_until.get(path, 0) > now]
            holder.firm |= bool(sole)
            await self.lock(holder, sole, True)
        await self.lock(holder, documents, False)

    async def lock_range(self, holder: Holder, lock: RangeLock) -> None:
        """A commit into the range checks for this lock at the last moment."""
        while holder.released_at is None and (writer := self._writer_ahead(holder, lock)):
            await self._wait(holder, writer)
        if holder.released_at is None:
            self._ranges.setdefault(lock.collection_id, {})[lock] = holder
            holder.ranges.append(lock)

    def _writer_ahead(self, reader: Holder, lock: RangeLock) -> Holder | None:
        """An older commit that is waiting to write into a range, and not for this reader."""
        for writer, changed in () if reader.optimistic else self._delayed.items():
            ahead = (staged for staged in changed if not writer.is_held_up_elsewhere(staged.path))
            if writer.rank < reader.rank and lock.covers_any(ahead) and not _path(writer, reader):
                return writer
        return None

    async def survey(self, changed: Sequence[Staged]) -> dict[RangeLock, bool]:
        """Which range locks cover a change. For a large commit, that is too long to find out at the last moment."""
        covered = {}
        pacer = Pacer()
        for lock, _, candidates in self._ranges_near(changed):
            covered[lock] = lock.covers_any(candidates)
            if pacer.due():
                await pacer.rest()
        return covered

    def clear_the_way(self, writer: Holder, changed: Sequence[Staged], surveyed: Mapping[RangeLock, bool]) -> bool:
        """Wound everyone whose reads these changes would falsify, unless one of them must be waited for."""
        self._note_crowds(changed)
        rivals = self._rivals(writer, changed, surveyed)
        if any(not self._yields(rival, writer) for rival in rivals):
            return False
        for rival in rivals:
            self.release(rival)
        return True

    async def wait_for_way(self, writer: Holder, changed: Sequence[Staged], surveyed: Mapping[RangeLock, bool]) -> None:
        writer.optimistic = False
        self._delayed[writer] = changed
        await self.lock(writer, [staged.path for staged in changed], True)
        rival = next((one for one in self._rivals(writer, changed, surveyed) if not self._yields(one, writer)), None)
        if rival and writer.released_at is None:
            writer.awaited = {staged.path for staged in changed if rival in self.holders_of(staged)}
            writer.signal()
            try:
                await self._wait(writer, rival)
            finally:
                writer.awaited = ()

    def holders_of(self, staged: Staged) -> list[Holder]:
        """Everyone whose locks cover a document."""
        return self._rivals(Holder(0), [staged], {})

    def may_cover(self, path: str) -> bool:
        """Whether anyone holds or awaits a lock that a write to this document might meet, whatever its fields."""
        if path in self._holders or path in self._waiters:
            return True
        return bool(self._ranges) and (None in self._ranges or paths.id_of(paths.parent_of(path)) in self._ranges)

    def release(self, holder: Holder) -> None:
        """End or wound a holder."""
        if holder.released_at is not None:
            return
        holder.released_at = self._newest_time()
        self._delayed.pop(holder, None)
        for path in holder.documents:
            del self._holders[path][holder]
            if not self._holders[path]:
                del self._holders[path]
        for lock in holder.ranges:
            del self._ranges[lock.collection_id][lock]
            if not self._ranges[lock.collection_id]:
                del self._ranges[lock.collection_id]
        holder.signal()

    def _note_crowds(self, changed: Sequence[Staged]) -> None:
        now, hot = monotonic(), self._hot_until
        while hot and next(iter(hot.values())) < now:
            del hot[next(iter(hot))]
        for staged in changed:
            crowd = len(self._holders.get(staged.path, ())) + len(self._waiters.get(staged.path, ()))
            if crowd >= (2 if staged.path in hot else _CROWD):
                hot.pop(staged.path, None)
                hot[staged.path] = now + _HOT_SECONDS

    def _rivals(self, writer: Holder, changed: Sequence[Staged], surveyed: Mapping[RangeLock, bool]) -> list[Holder]:
        rivals = [holder for staged in changed for holder in self._holders.get(staged.path, ())]
        for lock, holder, candidates in self._ranges_near(changed):
            if surveyed[lock] if lock in surveyed else lock.covers_any(candidates):
                rivals.append(holder)
        return [rival for rival in dict.fromkeys(rivals) if rival is not writer]

    def _ranges_near(self, changed: Sequence[Staged]) -> list[tuple[RangeLock, Holder, Sequence[Staged]]]:
        """Each range lock that may cover some of the changes, with its holder and those changes."""
        if not self._ranges:
            return []
        scopes: dict[str | None, list[Staged]] = {None: list(changed)}
        for staged in changed:
            scopes.setdefault(paths.id_of(paths.parent_of(staged.path)), []).append(staged)
        return [
            (lock, holder, candidates)
            for scope, candidates in scopes.items()
            for lock, holder in self._ranges.get(scope, {}).items()
        ]

    @staticmethod
    def _yields(holder: Holder, to: Holder) -> bool:
        return holder.optimistic or (to.rank < holder.rank and not holder.firm)

    def _blocker(self, holder: Holder, path: str, exclusive: bool) -> Holder | None:
        """Whom to wait for before taking a lock. If nobody, those who hold it against us are wounded."""
        holders = self._holders.get(path, {})
        if holder not in holders:
            waiters = self._waiters.get(path, {})
            ahead = [w for w, sole in waiters.items() if (sole or exclusive) and w.rank < holder.rank]
            if ahead:
                return max(ahead, key=lambda waiter: waiter.rank)
        rivals = [h for h, sole in holders.items() if (sole or exclusive) and h is not holder and not h.optimistic]
        if not exclusive and not holder.firm:
            rivals = [rival for rival in rivals if not rival.is_held_up_elsewhere(path)]
        blocker = next((rival for rival in rivals if not self._yields(rival, holder)), None)
        if blocker is None:
            for rival in rivals:
                self.release(rival)
        return blocker

    async def _queue(self, holder: Holder, path: str, exclusive: bool) -> None:
        waiters = self._waiters.setdefault(path, {})
        holder.awaited = (path,)
        holder.signal()  # whoever waits for its other documents may now pass
        try:
            while holder.released_at is None and (blocker := self._blocker(holder, path, exclusive)):
                waiters = self._waiters.setdefault(path, {})
                waiters[holder] = exclusive
                await self._wait(holder, blocker)
        finally:
            holder.awaited = ()
            waiters.pop(holder, None)
            if not waiters and self._waiters.get(path) is waiters:
                del self._waiters[path]
            holder.signal()

    async def _wait(self, holder: Holder, blocker: Holder) -> None:
        """Until something changes for either. A deadlock is ended by a wound."""
        if blocker.released_at is not None:  # a wounded waiter, about to leave the queue
            await asyncio.sleep(0)
            return
        if cycle := _path(blocker, holder):
            self.release(max(cycle, key=lambda member: member.rank))
            return
        loop = asyncio.get_running_loop()
        change = loop.create_future()
        holder.gives_up_at = holder.gives_up_at or monotonic() + limits.LOCK_SECONDS
        timer = loop.call_later(holder.gives_up_at - monotonic(), self._give_up, holder)
        holder.waiting_for.append(blocker)
        holder.watchers.add(change)
        blocker.watchers.add(change)
        try:
            await change
        finally:
            holder.waiting_for.remove(blocker)
            holder.watchers.discard(change)
            blocker.watchers.discard(change)
            timer.cancel()

    def _give_up(self, holder: Holder) -> None:
        holder.has_given_up = True
        self.release(holder)


def _path(start: Holder, goal: Holder) -> list[Holder]:
    """A chain of waits that leads from one holder to another, if there is one."""
    came_from: dict[Holder, Holder | None] = {start: None}
    frontier = [start]
    while frontier:
        holder = frontier.pop()
        if holder is goal:
            chain = [holder]
            while previous := came_from[chain[-1]]:
                chain.append(previous)
            return chain
        for following in holder.waiting_for:
            if following not in came_from and following.released_at is None:
                came_from[following] = holder
                frontier.append(following)
    return []
