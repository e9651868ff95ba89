"""Keeping RocksDB whole through a power cut on macOS, where rocksdict's build of it calls only `fsync`.

For the log it is enough to follow each `fsync` with a full sync. But in the background RocksDB writes a table, lists it
in its manifest and deletes the files that it replaces, and we cannot come between those steps. The drive may keep the
later ones and lose the first.

So each full sync also moves an *anchor*: a folder of hard links to the tables and logs, with a note of how long the
manifest was. These files are only ever appended to, so they hold every acknowledged write whatever RocksDB does next.
After a crash they are put back, and if the folder is still not sound the manifest is cut to the noted length.
"""

import contextlib
import errno
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from firebrick.storage import disk


class Anchor:
    def __init__(self, engine: Path) -> None:
        self._engine = engine
        self._links = engine / "anchor"
        self._note = self._links / "NOTE"

    def _manifest(self) -> str:
        """The name and length of the manifest in use, if there is one."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            name = (self._engine / "CURRENT").read_text().strip()
            return f"{name} {(self._engine / name).stat().st_size}"
        return ""

    def advance(self) -> None:
        """Make durable all that RocksDB has synced. Where its own syncs do that, this does nothing."""
        if disk.FULL_SYNC is None:
            return
        self._links.mkdir(exist_ok=True)
        try:
            manifest, names = self._link()
        except OSError as error:
            if error.errno != errno.ENOTSUP:  # a file system without hard links
                raise
            manifest, names = "", set()
        disk.sync(self._links)
        if manifest and not (self._note.exists() and self._note.read_text() == manifest):
            _replace(self._note, manifest.encode())
        for name in _files_in(self._links) - names if manifest else ():
            (self._links / name).unlink()

    def _link(self) -> tuple[str, set[str]]:
        while True:
            manifest, names = self._manifest(), _files_in(self._engine)
            for name in names - _files_in(self._links):
                with contextlib.suppress(FileNotFoundError):
                    (self._links / name).hardlink_to(self._engine / name)
            if manifest == self._manifest():  # RocksDB deletes a file only after the manifest has let go of it
                return manifest, names

    def recover(self, is_sound: Callable[[], bool]) -> None:
        """Call this before RocksDB opens, on any platform."""
        if self._note.exists():
            for name in _files_in(self._links) - _files_in(self._engine):  # RocksDB removes those that it does not need
                (self._engine / name).hardlink_to(self._links / name)
            if (noted := self._note.read_text()) != self._manifest() and not is_sound():
                name, length = noted.split()
                os.truncate(self._engine / name, int(length))
                _replace(self._engine / "CURRENT", f"{name}\n".encode())
        if disk.FULL_SYNC is None:
            self.remove()
        self.advance()

    def remove(self) -> None:
        """Call this once RocksDB has closed."""
        if self._links.exists():
            disk.sync(self._engine)
            self._note.unlink(missing_ok=True)
            shutil.rmtree(self._links)


def _files_in(folder: Path) -> set[str]:
    names = (entry.name for entry in os.scandir(folder))
    return {name for name in names if name.endswith((".sst", ".blob", ".log")) or name.startswith("MANIFEST-")}


def _replace(path: Path, content: bytes) -> None:
    draft = path.with_suffix(".new")
    draft.write_bytes(content)
    disk.sync(draft)
    draft.replace(path)
    disk.sync(path.parent)
