"""Telling a damaged log from one that simply ends.

RocksDB writes each log over an old one, since a sync takes about half as long when its file does not grow. After a
crash it then cannot tell damage from the old bytes that follow the last record, and stops quietly at either.

So a file beside the log notes how many changes had been synced, and a log that yields fewer is damaged. The note is
written after each sync and is itself synced only now and then. After a power cut it may be a little behind, but it is
never ahead.
"""

import contextlib
from pathlib import Path

from firebrick.storage import disk

_NAME = "SYNCED"
_BYTES = 8


def count_in(engine: Path) -> int | None:
    """None if the folder has no witness yet."""
    path = engine / _NAME
    return int.from_bytes(path.read_bytes()) if path.exists() else None


def begin(engine: Path) -> None:
    """With one that has seen nothing."""
    (engine / _NAME).write_bytes(bytes(_BYTES))
    disk.sync(engine / _NAME, engine)


class Witness:
    def __init__(self, engine: Path) -> None:
        self._path = engine / _NAME
        self._file = self._path.open("r+b", buffering=0)
        self.is_synced = True

    def note(self, count: int) -> None:
        try:
            self._file.seek(0)
            self._file.write(count.to_bytes(_BYTES))
        except OSError:  # as on a full disk. The log is synced all the same.
            return
        self.is_synced = False

    def sync(self) -> None:
        self.is_synced = True
        with contextlib.suppress(OSError):
            disk.sync(self._path)

    def close(self) -> None:
        self._file.close()
