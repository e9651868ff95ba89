"""The embedded engine: RocksDB in a folder, or in memory.

Reads run on the event loop, because a hop to a thread costs more than they do. So does the write, since rocksdict
holds the GIL for it anyway. `syncing` says where the log is synced.

After an I/O error RocksDB refuses every write until it is opened afresh, so we do that. For as long as that fails, it
is open for reading only.
"""

import asyncio
import collections
import contextlib
import logging
import math
import operator
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, takewhile
from pathlib import Path
from time import perf_counter
from typing import Any

import rocksdict

from firebrick.model.errors import SetupError
from firebrick.model.limits import MIB
from firebrick.storage import blobs, rocks_opening, write_batches
from firebrick.storage.anchor import Anchor
from firebrick.storage.contract import (
    PAGE_BYTES,
    Batch,
    Conflict,
    Position,
    Reader,
    Room,
    Row,
    StorageError,
    Store,
    Swap,
    Uncertain,
)
from firebrick.storage.counted_runs import CountedRuns
from firebrick.storage.folder import DataFolder
from firebrick.storage.row_cache import RowCache
from firebrick.storage.syncing import Syncer

logger = logging.getLogger(__name__)

_ROWS_PER_SIZE_CHECK = 32
_MULTI_GET_KEYS = 128  # for fewer, what it saves is not worth letting go of the GIL
_SLOW_SEEK_SECONDS = 0.0005  # a hundred times the usual
_SLOW_SEEKS_TOLERATED = 20
_SLOW_SEEKS_REMEMBERED = 1000
_REST_PER_COMPACTION = 5  # so that such compactions take a small share of a core
_STALL_SECONDS = 30  # how long a write waits for compaction before it fails
_STALL_PAUSE_SECONDS = 0.02
_REST_PER_OPENING = 10  # opening holds up the event loop
_MEASURE_BYTES = MIB  # the disk is looked at whenever this much has been written
_LAST_BYTES = MIB // 4  # with less free, a batch is likely to fail
_DATA_SIZES = ("rocksdb.live-sst-files-size", "rocksdb.live-blob-file-size", "rocksdb.size-all-mem-tables")
_value_of = operator.itemgetter(1)


class RocksStore(Store, Reader):
    remote = False
    shared = False

    def __init__(self, folder: Path | None) -> None:
        """Open the data in `folder`, making it if need be. With None, keep data in memory only."""
        self._syncer = Syncer()
        self._compactor = ThreadPoolExecutor(1, "firebrick-compact")
        self._compact_after = 0.0
        self._reclaiming: tuple[bytes, bytes] | None = None
        self._slow_seeks: collections.Counter[bytes] = collections.Counter()
        self._stalled = asyncio.Lock()  # held by the write that is next to try
        self._tried_bytes = (0, 0)  # of the last two writes, refused or not
        self._unmeasured_bytes = 0
        self._cache = RowCache(rocks_opening.CACHE_BYTES)
        self._counted = CountedRuns()
        self._blobs = blobs.Collector()
        self._fault = ""  # why RocksDB has to be opened afresh
        self._reopen_after = 0.0
        self._folder = DataFolder(folder) if folder else None
        if self._folder:
            self._anchor = Anchor(self._folder.engine)
            try:
                self._db: Any = rocks_opening.to_write(self._folder)
            except SetupError:
                self._folder.close()
                raise
        else:
            self._scratch = tempfile.TemporaryDirectory(prefix="firebrick-")
            self._db = rocks_opening.in_memory(self._scratch.name)

    def reader(self, position: Position = 0, nearest: bool = False) -> Reader:
        return self

    async def get(self, key: bytes) -> bytes | None:
        try:
            return self._cache.get(key, self._db.get)
        except Exception as error:
            self._check_open()
            raise _unreadable(error) from error

    async def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        try:
            return self._cache.get_many(keys, self._read_many)
        except Exception as error:
            self._check_open()
            raise _unreadable(error) from error

    def _read_many(self, keys: list[bytes]) -> list[bytes | None]:
        return self._db.get(keys) if len(keys) >= _MULTI_GET_KEYS else list(map(self._db.get, keys))

    async def scan(self, start: bytes, end: bytes, limit: int, reverse: bool = False) -> tuple[list[Row], bool]:
        if start >= end:
            return [], False
        self._check_open()
        bounded = _below(end)
        if reverse:
            # rocksdict's `set_iterate_lower_bound` sets the upper one, so this end is ours to find.
            source = takewhile((start,).__le__, self._db.items(backwards=True, read_opt=bounded))
        else:
            began = perf_counter()
            source = self._db.items(from_key=start, read_opt=bounded)
            if perf_counter() - began > _SLOW_SEEK_SECONDS:
                self._note_slow_seek(start, end)
        rows: list[Row] = []
        size = 0
        while size < PAGE_BYTES and (wanted := min(_ROWS_PER_SIZE_CHECK, limit - len(rows))):
            chunk = list(islice(source, wanted))
            rows += chunk
            if len(chunk) < wanted:
                self._check_end(rows[-1][0] if rows else None, start, end, reverse)
                return rows, False
            size += sum(map(len, map(_value_of, chunk)))
        return rows, True

    def _check_open(self) -> None:
        if self._db is None:
            raise StorageError(f"cannot read the data folder: {self._fault or 'it is closed'}")

    def _note_slow_seek(self, start: bytes, end: bytes) -> None:
        """A seek that is slow time after time is walking over deleted rows, as at the head of a queue. Compact them."""
        if len(self._slow_seeks) > _SLOW_SEEKS_REMEMBERED:
            self._slow_seeks.clear()
        self._slow_seeks[start] += 1
        if self._slow_seeks[start] >= _SLOW_SEEKS_TOLERATED and perf_counter() > self._compact_after:
            self._slow_seeks.clear()
            self._compact_after = math.inf
            first = next(self._db.keys(from_key=start, read_opt=_below(end)), end)
            self._compactor.submit(self._compact, start, first)

    def reclaim(self, start: bytes, end: bytes) -> None:
        self._reclaiming, self._compact_after = (start, end), math.inf
        self._compactor.submit(self._compact, start, end)

    def _reclaim_again(self) -> None:
        """Once a compaction has run out of room, RocksDB begins none unless all its input would fit, removed or not."""
        span = self._reclaiming
        if span and self._db.property_int_value("rocksdb.background-errors"):
            self._fault = "a compaction failed"
            self._reopen()
            self.reclaim(*span)
            self._reclaiming = None

    def _compact(self, start: bytes, end: bytes) -> None:
        began = perf_counter()
        self._db.compact_range(start, end)
        self._compact_after = perf_counter() + max(1, _REST_PER_COMPACTION * (perf_counter() - began))

    async def count(self, start: bytes, end: bytes, limit: int) -> tuple[int, bytes | None]:
        self._check_open()
        return self._counted.count(start, end, limit, self._walk)

    def _walk(self, start: bytes, end: bytes, limit: int) -> tuple[int, bytes]:
        keys = list(islice(self._db.keys(from_key=start, read_opt=_below(end)), limit))
        if len(keys) < limit:
            self._check_end(keys[-1] if keys else None, start, end, False)
        return len(keys), keys[-1] if keys else start

    def _check_end(self, last: bytes | None, start: bytes, end: bytes, reverse: bool) -> None:
        """rocksdict's fast iterators end silently on a damaged block. Repeat the last step with one that tells."""
        cursor = self._db.iter(_below(bound := last if reverse and last else end))
        if reverse:
            cursor.seek_for_prev(bound)
        else:
            cursor.seek(last + b"\x00" if last else start)
        try:
            cursor.status()
        except Exception as error:
            raise _unreadable(error) from error

    async def apply(self, batch: Batch, swap: Swap) -> Position:
        folder = self._folder
        if self._fault:
            self._reopen()
        elif self.room is Room.FULL and not batch and folder and folder.free_bytes() < _LAST_BYTES:
            raise StorageError("No space left on the disk")  # a swap alone is not worth the ballast
        try:
            await self._commit(batch, swap)
        except Uncertain:
            try:
                self._reopen()
                await self._commit(batch, swap)
                return 0
            except StorageError:  # a Conflict too, which may be with the first attempt
                pass
            raise
        return 0

    async def _commit(self, batch: Batch, swap: Swap) -> None:
        try:
            if self._stalled.locked() or not self._write(batch, swap):
                await self._write_slowly(batch, swap)
            if self._folder:
                await self._syncer.run(self._sync, self._tried_bytes[1])
        except StorageError:
            raise
        except Exception as error:
            if self._folder and "Corruption" not in str(error):  # opening afresh would only hide that for a while
                self._fault = str(error)
            raise Uncertain(f"cannot write to the data folder: {error}") from None
        if self._unmeasured_bytes > _MEASURE_BYTES:
            self._measure()

    async def _write_slowly(self, batch: Batch, swap: Swap) -> None:
        """While RocksDB limits its rate, it charges each attempt for the one before, even if it refuses both.

        So attempts take turns, and each waits until the last one's debt and its own charge have both been earned.
        """
        patience = perf_counter() + _STALL_SECONDS
        async with self._stalled:
            tried = perf_counter()
            while perf_counter() < patience:
                await asyncio.sleep(_STALL_PAUSE_SECONDS)
                rate = self._db.property_int_value("rocksdb.actual-delayed-write-rate")
                if not rate or (perf_counter() - tried) * rate > sum(self._tried_bytes):
                    if self._write(batch, swap):
                        return
                    tried = perf_counter()
        raise StorageError("the disk has fallen too far behind in compacting the data folder")

    def _reopen(self) -> None:
        """It does not pause, so that no read finds RocksDB closed. Raises StorageError if writes still cannot work."""
        if self._folder and self._fault and (began := perf_counter()) >= self._reopen_after:
            self._shut()
            try:
                self._db = rocks_opening.to_write(self._folder)
                logger.warning("opened the data folder afresh after an error: %s", self._fault)
                self._fault, self._blobs = "", blobs.Collector()
            except SetupError as error:
                self._fault = str(error.__cause__)
                with contextlib.suppress(Exception):
                    self._db = rocks_opening.to_read(self._folder)
                self._reopen_after = perf_counter() + _REST_PER_OPENING * (perf_counter() - began)
            self._measure()
        if self._fault:
            raise StorageError(f"cannot write to the data folder: {self._fault}")

    def _shut(self) -> None:
        """All that was acknowledged is in the log, so nothing is lost if this fails."""
        self._forget()
        if self._db is not None:
            self._db.cancel_all_background(True)
            for thread in (self._syncer.thread, self._compactor):
                thread.submit(int).result()
            db, self._db = self._db, None
            with contextlib.suppress(Exception):
                db.close()

    def _measure(self) -> None:
        self._unmeasured_bytes = 0
        if self._folder:
            with contextlib.suppress(OSError):  # writes will tell what is wrong
                if self.keeps_ballast and self._db is not None:
                    self._folder.want_ballast(sum(map(self._db.property_int_value, _DATA_SIZES)))
                self.room = self._folder.room(self.reserve_bytes)

    async def examine(self) -> None:
        if self._fault:
            self._reopen()
        self._measure()
        if self.room is not Room.AMPLE:
            self._reclaim_again()
        if self._db is not None and not self._fault:
            free_bytes = self._folder.free_bytes() if self._folder else math.inf
            self._blobs.adjust(self._db, free_bytes, self.room is not Room.AMPLE)
        if self._folder and self.keeps_ballast and self._compact_after < math.inf:  # compacting may need that room
            for _ in self._folder.grow_ballast():
                await asyncio.sleep(0)

    def _sync(self) -> None:
        self._db.flush_wal(True)
        self._anchor.advance()

    def _write(self, batch: Batch, swap: Swap) -> bool:
        """Writes nothing and returns False if RocksDB would make us wait, which would hold up the event loop."""
        if self._cache.get(swap.key, self._db.get) != swap.expected:
            raise Conflict("the row has changed")
        rows, keys = write_batches.of(batch)
        rows[swap.key] = swap.value
        size = rows.size_in_bytes()
        self._tried_bytes = self._tried_bytes[1], size
        self._unmeasured_bytes += size
        try:
            self._db.write(rows)
        except Exception as error:
            if "Write stall" in str(error):
                return False
            self._forget()
            raise
        self._cache.note(batch)
        self._cache.note({swap.key: swap.value})
        keys.append(swap.key)
        self._counted.note(keys)
        return True

    def _forget(self) -> None:
        self._cache.clear()
        self._counted.clear()

    async def close(self) -> None:
        self._reopen_after = math.inf
        if self._folder:
            with contextlib.suppress(Exception):  # as on a full disk. The next opening then reads the log.
                self._db.flush()
            self._shut()
            with contextlib.suppress(OSError):
                self._anchor.remove()
            self._folder.close()
        self._syncer.thread.shutdown()
        self._compactor.shutdown()
        if not self._folder:
            self._db = None  # `close` would try to sync a log that is only in memory
            self._scratch.cleanup()


def _unreadable(error: Exception) -> StorageError:
    """rocksdict raises nothing more particular than Exception."""
    return StorageError(f"cannot read the data folder: {error}")


def _below(end: bytes) -> rocksdict.ReadOptions:
    """RocksDB borrows `end` without copying it: the caller must keep it alive as long as the iterator."""
    options = rocksdict.ReadOptions()
    options.set_iterate_upper_bound(end)
    return options
