"""Reading a database as it was at one closed time, without locks and without holding anything in the engine.

A read takes the live rows first and then looks at the Head. If it shows that nothing was written after our time, the
live rows are the answer. Otherwise the newer rows are left out, and those that ended since are brought back from
History. Since readers never go back, a row that was visible at our time is found in one place or the other.

History is searched in one of two ways. For a recent time, the Changelog lists the few rows that ended since. For an
old time, the same range of History is scanned, at a cost that follows the versions kept in that range.

For example, `a` is written at time 10 and again at 30, `b` is written at 20 and deleted at 40, and `c` is written at
35. Every row starts with the time at which it began, and a History key ends with the time at which its row ended:

    Documents             History
    a   30 "new"          a 30   10 "old"
    c   35 "late"         b 40   20 "gone"

    At 45, the Head's last commit (40) is behind us, so the live rows are the answer:         a "new", c "late"
    At 32, `c` began too late. Of History, only `b` began by 32 and ended after it:           a "new", b "gone"
    At 25, both live rows began too late, and both History rows span 25:                      a "old", b "gone"
    At 15, `b` had not begun either:                                                          a "old"

A commit may land between our look at the live rows and our look at History. That does no harm, since it moves a row to
History in the same batch that replaces it: we see that row twice, and keep it once. The other order could miss it.
"""

import asyncio
import bisect
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

from firebrick.database import changelog, replay
from firebrick.database.config import Config
from firebrick.database.head import Head
from firebrick.database.layout import Layout, stamp
from firebrick.model import clock, order
from firebrick.model.documents import Document
from firebrick.storage import contract
from firebrick.storage.contract import PAGE_BYTES, Reader, Row

_RECENT = 10 * clock.SECOND  # older times go straight to History
_RECENT_KEYS_MAX = 50_000
_REREAD_ENTRIES_MAX = 1000  # of the Changelog, while other servers' batches may still fill its gaps
_VERSIONS_PER_FETCH = 64  # bounds memory when they are large documents


class Snapshot:
    """Bounds on keys must be key prefixes or come from `order.after`; `key + b"\\0"` would split a key's History."""

    __slots__ = (
        "_head",
        "_logged_until",
        "_reader",
        "_recent",
        "_reread",
        "_stamp",
        "config",
        "database",
        "is_past",
        "layout",
        "time",
    )

    def __init__(
        self,
        database: str,
        time: int,
        config: Config,
        layout: Layout,
        reader: Reader,
        head: Callable[[Reader], Awaitable[Head]],
        is_past: bool = False,
    ) -> None:
        self.database = database  # its name
        self.time = time
        self.is_past = is_past  # its time is one that a client chose, or that its transaction keeps to
        self.config = config  # as of now, which may be later than `time`
        self.layout = layout
        self._reader = reader
        self._head = head
        self._stamp = stamp(time + 1)  # rows that sort below this began in time
        self._recent: list[bytes] | None = []  # History keys, sorted, that ended in (time, _logged_until]
        self._logged_until = time
        self._reread = 0

    @property
    def remote(self) -> bool:
        return self._reader.remote

    async def get(self, path: str) -> Document | None:
        key = self.layout.document(path)
        row = await self._reader.get(key)
        if row is None or row > self._stamp:
            (row,) = await self._rewind([key], [row])
        return Document(row, path) if row else None

    async def get_many(self, paths: Sequence[str]) -> list[Document | None]:
        if len(paths) == 1:  # as SDKs read a document
            return [await self.get(paths[0])]
        rows = await self.rows([self.layout.document(path) for path in paths])
        return [Document(row, path) if row else None for path, row in zip(paths, rows, strict=True)]

    async def rows(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """The D or I rows at these keys."""
        rows = await self._reader.get_many(keys)
        if rows and (None in rows or max(filter(None, rows)) > self._stamp):
            return await self._rewind(keys, rows)
        return rows

    async def scan(self, start: bytes, end: bytes, limit: int, reverse: bool = False) -> tuple[list[Row], bool]:
        """As `Reader.scan`, within the D table or the I table."""
        while True:
            rows, more = await self._reader.scan(start, end, limit, reverse)
            head = await self._head(self._reader)
            if head.ends_by(self.time):
                return rows, more
            low, high = _covered(rows, start, end, reverse) if more else (start, end)
            ended, more_ended = await self._ended(low, high, limit, reverse, head)
            await self._check_horizon()
            if more_ended:
                low, high = _covered(ended, low, high, reverse)
            visible = [row for row in rows if row[1] < self._stamp and low <= row[0] < high]
            if ended:
                visible = sorted(dict(visible + ended).items(), reverse=reverse)
            if visible or not more:
                return visible[:limit], more or more_ended or len(visible) > limit
            start, end = (start, low) if reverse else (high, end)
            await asyncio.sleep(0)

    def pages(self, start: bytes, end: bytes, limit: int = 1000) -> AsyncIterator[list[Row]]:
        """A whole range, in order."""
        return contract.pages(self.scan, start, end, limit, order.after)

    async def documents(self) -> AsyncIterator[list[Document]]:
        """Every document, shallowest first."""
        async for rows in self.pages(self.layout.documents, order.after(self.layout.documents)):
            yield [Document(row) for _, row in rows]

    async def count(self, start: bytes, end: bytes, limit: int) -> tuple[int, bytes | None]:
        """As `Reader.count`, except that it may stop short of `limit`."""
        if self._logged_until == self.time and self._recent is not None and not self._reread:
            counted = await self._reader.count(start, end, limit)
            if (await self._head(self._reader)).ends_by(self.time):
                return counted
        rows, more = await self.scan(start, end, limit)
        return len(rows), rows[-1][0] if more else None

    async def _rewind(self, keys: Sequence[bytes], rows: list[bytes | None]) -> list[bytes | None]:
        """Replace the rows that are missing or too new with their versions at our time."""
        head = await self._head(self._reader)
        if head.ends_by(self.time):
            return rows
        doubtful = [at for at, row in enumerate(rows) if row is None or row > self._stamp]
        known = None
        # One look at the Changelog may save a look at History for each.
        if len(doubtful) > 2 or head.ends_by(self._logged_until):
            known = await self._ended_lately(head)
        for at in doubtful:
            versions = self.layout.versions(keys[at])
            if known is None or bisect.bisect(known, versions) < bisect.bisect(known, order.after(versions)):
                rows[at] = await replay.old_version_at(self._reader, versions, self.time)
            else:
                rows[at] = None
        await self._check_horizon()
        return rows

    async def _ended(self, low: bytes, high: bytes, limit: int, reverse: bool, head: Head) -> tuple[list[Row], bool]:
        """The first rows in a range that were visible at our time and have ended since; and whether more may follow."""
        low, high = self.layout.versions(low), self.layout.versions(high)
        known = await self._ended_lately(head)
        recent = None if known is None else _first_to_end(known, low, high, reverse)
        found: list[Row] = []
        more = True
        while more:
            if recent is None:
                versions, more = await self._reader.scan(low, high, 256, reverse)
                if more:
                    low, high = (low, versions[-1][0]) if reverse else (versions[-1][0] + b"\x00", high)
                    await asyncio.sleep(0)
            else:
                keys, recent = recent[:_VERSIONS_PER_FETCH], recent[_VERSIONS_PER_FETCH:]
                rows = await self._reader.get_many(keys) if keys else []
                versions, more = [(key, row) for key, row in zip(keys, rows, strict=True) if row], bool(recent)
            found += [(self.layout.live(key), row) for key, row in versions if row < self._stamp <= key[-8:]]
            if len(found) >= limit or sum(len(row) for _, row in found) > PAGE_BYTES:
                return found, True
        return found, False

    async def _ended_lately(self, head: Head) -> list[bytes] | None:
        """The History keys, sorted, that have ended since our time, unless they are too many to learn.

        While there are slots, a batch may land behind a later one. So what is read then has to be read again.
        """
        recent, until = self._recent, self._logged_until
        if recent is None or head.ends_by(until):
            return recent
        rows: list[Row] = []
        more = True
        if (head.ceiling if head.slots else head.last) - until < _RECENT and self._reread < _REREAD_ENTRIES_MAX:
            start, end = changelog.span_after(self.layout, until)
            rows, more = await self._reader.scan(
                start, end if head.slots else self.layout.changelog(head.last + 1), 256
            )
        recent = recent + [key for _, row in rows for key in changelog.ended_of(row) if key[-8:] >= self._stamp]
        if more or len(recent) > _RECENT_KEYS_MAX:
            self._recent = None
            return None
        recent.sort()
        if head.slots:
            self._reread += len(rows) or 1
        elif rows:  # the Head may tell of a batch that is not yet written
            self._recent, self._logged_until = recent, changelog.time_of(rows[-1][0])
        return recent

    async def _check_horizon(self) -> None:
        if (await self._head(self._reader)).horizon > self.time:
            raise replay.too_old(self.time)


def _first_to_end(recent: list[bytes], low: bytes, high: bytes, reverse: bool) -> list[bytes]:
    """The History keys in a range that may have been visible at a time, out of all that have ended since."""
    keys = recent[bisect.bisect_left(recent, low) : bisect.bisect_left(recent, high)]
    return list({key[:-8]: key for key in reversed(keys)}.values())[:: 1 if reverse else -1]


def _covered(rows: list[Row], start: bytes, end: bytes, reverse: bool) -> tuple[bytes, bytes]:
    """The part of a range that a page of it accounts for."""
    return (rows[-1][0], end) if reverse else (start, order.after(rows[-1][0]))
