"""Where a server keeps its search indexes, and what each kind of index has to offer its keeper."""

import itertools
import logging
import os
import tempfile
import threading
import weakref
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

from firebrick.model.documents import Document
from firebrick.model.limits import MIB

logger = logging.getLogger(__name__)


class Damaged(Exception):
    """An index's files cannot be trusted, so it has to be built again."""


class View(Protocol):
    """An index at one time. It never changes, and any thread may read it."""

    @property
    def size(self) -> int:
        """How many documents it has."""


class Files(Protocol):
    """An open index. `put` is called on the event loop and the rest on a thread, but never two at once."""

    @property
    def is_full(self) -> bool:
        """Whether so much has been put that it is time to commit."""

    @property
    def has_moved(self) -> bool:
        """Whether it has rearranged itself since the last commit. This too is asked on the event loop."""

    def put(self, path: str, document: Document | None, is_new: bool) -> None:
        """Replace whatever the index has for a path. If it `is_new`, the index is known to have nothing."""

    def commit(self) -> tuple[View, bytes]:
        """Make it all durable. The bytes open the index again, as it is now or as a later commit left it."""

    def tidy(self) -> None:
        """Remove what only the commits before the last needed."""

    def close(self) -> None: ...


class Memory:
    """How much of its indexes a server may hold, rather than read from disk for each search."""

    def __init__(self, budget_bytes: int) -> None:
        self._free_bytes = budget_bytes
        self._lock = threading.RLock()  # the collector may give some back at any point

    def take(self, holder: object, size_bytes: int) -> bool:
        """If there is room, reserve it for as long as the holder lives."""
        with self._lock:
            if size_bytes > self._free_bytes:
                return False
            self._free_bytes -= size_bytes
        weakref.finalize(holder, self._give_back, size_bytes)
        return True

    def _give_back(self, size_bytes: int) -> None:
        with self._lock:
            self._free_bytes += size_bytes


def own_folder(parent: Path | None, until: ExitStack) -> Path:
    """A folder that no other process uses. Servers that share a parent each take the first that is free."""
    import filelock

    if parent:
        try:
            parent.mkdir(0o700, parents=True, exist_ok=True)
            (parent / ".gitignore").write_text("*\n")
            for number in itertools.count():
                try:
                    until.enter_context(filelock.FileLock(parent / f"{number}.lock", blocking=False))
                except filelock.Timeout:
                    continue
                return parent / str(number)
        except OSError as error:
            logger.warning("Search indexes will be built again at each start: cannot use %s: %s", parent, error)
    return Path(
        until.enter_context(tempfile.TemporaryDirectory(prefix="firebrick-search-", ignore_cleanup_errors=True))
    )


def checksum(file: Path) -> int:
    total = 0
    with file.open("rb") as source:
        while block := source.read(4 * MIB):
            total = zlib.crc32(block, total)
    return total


def write_durably(file: Path, *parts: bytes | memoryview) -> None:
    """All of it or, after a crash, what was there before."""
    partial = file.with_suffix(".partial")
    with partial.open("wb") as target:
        target.writelines(parts)
        target.flush()
        os.fsync(target.fileno())
    partial.replace(file)
