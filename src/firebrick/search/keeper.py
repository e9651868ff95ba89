"""Building one search index, and keeping it up with the commits.

A build takes turns with following: it catches up to a closed time, and then reads its next page at that very time. So
the files always hold the documents up to some path as they were at one time, and the manifest notes both. After a
crash the keeper goes on from there, and replays from the Changelog what the files may already have.
"""

import asyncio
import bisect
import contextlib
import logging
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from pathlib import Path
from time import monotonic
from typing import NamedTuple, TypeVar

from firebrick.database import Database, scans
from firebrick.database.changelog import Commit
from firebrick.database.config import EVERY_FIELD
from firebrick.database.pacing import Pacer
from firebrick.database.tail import Tail
from firebrick.model.documents import Change, Document
from firebrick.model.errors import FailedPrecondition, FirestoreError
from firebrick.search.definitions import Definition, Vectors
from firebrick.search.files import Damaged, Files, Memory, View
from firebrick.search.manifest import Manifest, Witness

T = TypeVar("T")

logger = logging.getLogger(__name__)

_COMMIT_SECONDS = 5  # how long changes may wait in memory
_SEARCHED_COMMIT_SECONDS = 0.5  # the same, once a search has had to judge them apart
_SAVE_SECONDS = 10  # how old a manifest may grow while only other collections change
_GATHER_SECONDS = 0.02  # waking for each commit would slow writes
_RETRY_SECONDS_MAX = 60
_FIRST_COMMIT_DOCUMENTS = 4096
_DOCUMENTS_PER_READ = 64  # bounds memory when they are large
_AHEAD_DOCUMENTS_MAX = 64  # with more changes than this since the view, waiting for the next one is quicker
_BEHIND_DOCUMENTS_MAX = 20_000  # with more than this between a past time and the view, a search scans
_CHANGELOG_READS_MAX = 500
_LOG_ENTRIES = 20_000


class Consulted(NamedTuple):
    view: View
    changed: set[str]
    """The paths for which the view may differ from the snapshot."""
    report_damage: Callable[[Damaged], None]


class Keeper:
    def __init__(self, database: Database, definition: Definition, folder: Path, memory: Memory) -> None:
        self.folder = folder
        self._database = database
        self._definition = definition
        self._memory = memory
        self._names = [path[0].encode() for path in definition.fields if path]
        self._thread = ThreadPoolExecutor(1, "search-keeper")
        self._news = asyncio.Event()  # for searches that wait
        self._failures = 0  # in a row
        self._files: Files | None = None
        self._reset()

    def _reset(self) -> None:
        self._view: View | None = None
        self._view_time = 0
        self._damage: Damaged | None = None
        self._lost_track = asyncio.Event()
        self._tail = Tail(self._database, self._covers)
        self._manifest = Manifest(self._database.closed, after=None)  # as it will next be saved
        self._log: list[tuple[int, str]] = []  # the changes that were put after `_log_start`
        self._log_start = 0
        self._is_dirty = self._is_awaited = False
        self._saved_at = 0.0
        self._patience: float = _COMMIT_SECONDS
        self._opened_at = 0  # the files had nothing later than this
        self._emptied_at = 0  # the same, if they had nothing at all

    @property
    def progress(self) -> int | None:
        """How many documents the build has visited; None once searches can use the index."""
        return None if self._view else self._manifest.visited

    # For searches

    async def consult(self, time: int, wait_for_build: bool) -> Consulted | None:
        """What a search at a closed time needs, or None if it should scan."""
        while not self._failures and (self._manifest.after is None or wait_for_build):
            if (view := self._view) and not self._lost_track.is_set():
                if time <= self._view_time:
                    changed = await self._changed_before_view(time)
                    return None if changed is None else Consulted(view, changed, self._report_damage)
                changed = self._changed_after_view(time)
                # A text's score rests on the view's statistics, so a small view may lack only a few documents.
                if changed is not None and len(changed) <= min(_AHEAD_DOCUMENTS_MAX, view.size // 50):
                    if changed and self._patience != _SEARCHED_COMMIT_SECONDS:
                        self._patience = _SEARCHED_COMMIT_SECONDS
                        self._tail.alarm.set()
                    return Consulted(view, changed, self._report_damage)
            self._is_awaited = True
            self._tail.alarm.set()
            await self._news.wait()
        return None

    def _changed_after_view(self, time: int) -> set[str] | None:
        commits = self._tail.unread(self._manifest.time)
        if commits is None or self._view_time < self._log_start:
            return None
        unread = (change for commit in commits if commit.time <= time for change in commit.changes)
        return self._logged(self._view_time, time) | {change.path for change in unread if self._matters(change)}

    async def _changed_before_view(self, time: int) -> set[str] | None:
        changed, until = self._logged(time, self._view_time), min(self._log_start, self._view_time)

        def note(path: str) -> bool:
            if self._covers(path):
                changed.add(path)
            return False  # so that no document is loaded

        for _ in range(_CHANGELOG_READS_MAX):
            if len(changed) > _BEHIND_DOCUMENTS_MAX:
                break
            if time >= until:
                return changed
            time = (await self._database.changes(time, until, note))[1]
            await Pacer().rest()
        return None

    def _logged(self, after: int, until: int) -> set[str]:
        start, end = (bisect.bisect(self._log, time, key=itemgetter(0)) for time in (after, until))
        return {path for _, path in self._log[start:end]}

    def _report_damage(self, damage: Damaged) -> None:
        self._view, self._damage = None, damage
        self._tail.alarm.set()

    def stop_serving(self) -> None:
        """Searches scan from now on, and so do those that are waiting."""
        self._view, self._failures = None, self._failures + 1
        self._announce()

    def _announce(self) -> None:
        news, self._news = self._news, asyncio.Event()
        news.set()

    # Keeping

    async def keep_forever(self, after: asyncio.Task[None]) -> None:
        """`after` ends once no earlier keeper can be at work in the folder."""
        try:
            await asyncio.wait([after])
            while True:
                try:
                    await self._keep()
                except Exception as error:
                    await self._recover(error)
        finally:
            self.stop_serving()
            self._database.holds.pop(self, None)
            await self._close()
            self._thread.shutdown(wait=False)

    async def _recover(self, error: Exception) -> None:
        self.stop_serving()
        await self._close()
        name = f"{self._definition.collection_id} in {self._database.name}"
        if isinstance(error, FirestoreError) and not isinstance(error, FailedPrecondition):
            logger.warning("A search index of %s will be opened again: %s", name, error)
            await asyncio.sleep(1)
        else:  # the files are at fault, or the Changelog no longer reaches back to them
            is_known = isinstance(error, Damaged | FailedPrecondition | OSError)
            logger.warning("A search index of %s will be built again: %s", name, error, exc_info=not is_known)
            await self._aside(lambda: shutil.rmtree(self.folder, ignore_errors=True))
            await asyncio.sleep(min(2 ** (self._failures - 1) - 1, _RETRY_SECONDS_MAX))

    async def _keep(self) -> None:
        database = self._database
        self._reset()  # a Tail misses the commits between its making and its entry
        with self._tail, database.feed.watch(lambda commit: commit.cleared, None) as self._lost_track:
            await self._open()
            await self._follow(self._opened_at)
            await self._build()
            await self._commit(publish=True)  # only now, since after a crash the files may be ahead of the manifest
            self._failures = 0
            while True:
                await self._tail.wait(self._patience if self._is_dirty else _SAVE_SECONDS)
                if not self._is_awaited:
                    await asyncio.sleep(_GATHER_SECONDS)
                await self._keep_up()

    async def _build(self) -> None:
        """It commits each time that it has come twice as far, so a crash never costs it more than half."""
        manifest, due = self._manifest, max(2 * self._manifest.visited, _FIRST_COMMIT_DOCUMENTS)
        while manifest.after is not None:
            await self._visit(manifest.after)
            await self._follow(self._database.closed)
            if manifest.visited >= due:
                await self._commit(publish=False)
                due *= 2

    async def _keep_up(self) -> None:
        database, age = self._database, monotonic() - self._saved_at
        if age >= _SAVE_SECONDS and not database.is_leading:
            with contextlib.suppress(FirestoreError):  # a follower hears of commits only when it asks
                await database.strong_time()
        is_awaited, self._is_awaited = self._is_awaited, False
        await self._follow(database.closed)
        if self._is_dirty and not is_awaited and age < self._patience:
            return
        if self._is_dirty or (age >= _SAVE_SECONDS and self._files and self._files.has_moved):
            await self._commit(publish=True)
            return
        self._view_time = self._manifest.time
        self._announce()
        if age >= _SAVE_SECONDS and self._manifest.time > database.holds[self]:
            await self._save()  # or after a restart the Changelog might not reach back far enough

    async def _open(self) -> None:
        if stored := await self._aside(lambda: Manifest.load(self.folder)):
            self._database.holds[self] = stored.time
            await stored.check_against(self._database)
        self._opened_at = await self._database.strong_time()
        self._manifest, self._emptied_at = (stored, 0) if stored else (Manifest(self._opened_at), self._opened_at)
        self._log_start = self._database.holds[self] = self._manifest.time
        self._announce()
        await self._aside(self._open_files)

    def _open_files(self) -> None:
        state = self._manifest.state
        if not state:
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder.mkdir(parents=True)
        if isinstance(self._definition, Vectors):
            from firebrick.search.vectors.files import VectorFiles

            self._files = VectorFiles(self._definition, self.folder, state, self._memory)
        else:
            from firebrick.search.text.files import TextFiles

            self._files = TextFiles(self._definition, self.folder, state)

    async def _follow(self, until: int) -> None:
        assert self._files
        while True:
            if self._damage or self._lost_track.is_set():
                raise self._damage or Damaged("the Changelog no longer has all that it missed")
            if self._files.is_full:
                await self._commit(publish=self._view is not None)
            if self._manifest.time >= until:
                return
            commits, reached = await self._tail.read(self._manifest.time)
            await self._take_in(commits)
            self._manifest.time = reached

    async def _take_in(self, commits: list[Commit]) -> None:
        assert self._files
        pacer = Pacer()
        for commit in commits:
            for change in commit.changes:
                if self._matters(change):
                    self._files.put(change.path, change.new, change.old is None and commit.time > self._opened_at)
                    self._log.append((commit.time, change.path))
                    self._is_dirty = True
                if pacer.due():
                    await pacer.rest()
        if last := next((commit for commit in reversed(commits) if commit.changes), None):
            self._manifest.witness = Witness(last.time, last.changes[-1].path, last.changes[-1].new is not None)
        if len(self._log) > 2 * _LOG_ENTRIES:
            self._log_start = self._log[-_LOG_ENTRIES][0]
            del self._log[:-_LOG_ENTRIES]
        await pacer.rest()

    async def _visit(self, after: str) -> None:
        """The next page of the build."""
        assert self._files
        manifest, pacer = self._manifest, Pacer()
        snapshot = self._database.at(manifest.time)
        paths, more = await scans.paths_in_group(snapshot, self._definition.collection_id, after, _DOCUMENTS_PER_READ)
        for document in filter(None, await snapshot.get_many(paths) if paths else ()):
            self._files.put(document.path, document, document.commit_time <= self._emptied_at)
            if document.commit_time > manifest.witness.time:
                manifest.witness = Witness(document.commit_time, document.path, True)
            if pacer.due():
                await pacer.rest()
        manifest.visited, manifest.after = manifest.visited + len(paths), paths[-1] if more else None
        await pacer.rest()

    async def _commit(self, publish: bool) -> None:
        assert self._files
        view, self._manifest.state = await self._aside(self._files.commit)
        self._is_dirty, self._patience = False, _COMMIT_SECONDS
        if publish and not self._damage:
            self._view, self._view_time = view, self._manifest.time
            self._announce()
        await self._save()
        await self._aside(self._files.tidy)

    async def _save(self) -> None:
        await self._aside(lambda: self._manifest.save(self.folder))
        self._database.holds[self], self._saved_at = self._manifest.time, monotonic()

    async def _close(self) -> None:
        def close() -> None:
            files, self._files = self._files, None
            if files:
                with contextlib.suppress(Exception):  # whatever is wrong with them shows when they are next opened
                    files.close()

        await self._aside(close)

    async def _aside(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _covers(self, path: str) -> bool:
        return path.rsplit("/", 2)[-2] == self._definition.collection_id

    def _matters(self, change: Change) -> bool:
        """Most updates leave the indexed fields alone."""
        old, new = change.old, change.new
        if old is None or new is None or old.create_time != new.create_time or EVERY_FIELD in self._definition.fields:
            return True
        return any(_stored(old, name) != _stored(new, name) for name in self._names)


def _stored(document: Document, name: bytes) -> bytes:
    start, end = document.span_of(name)
    return document.row[start:end]
