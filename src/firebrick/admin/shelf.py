"""One project's backups in a target, which is a folder or a bucket.

    TARGET/PROJECT/2025-03-01T03-00-00Z-1f2e.backup     as `firebrick backup` writes it
    TARGET/PROJECT/2025-03-01T03-00-00Z-1f2e.json       its label, written once the backup has been read back

The labels are the only list of them, so a new server finds the backups of one that was lost.
"""

import asyncio
import contextlib
import logging
import re
import secrets
import tempfile
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

import msgspec

from firebrick.database import admin_record
from firebrick.model import clock
from firebrick.model.errors import InvalidArgument, NotFound
from firebrick.transfer import archive, exporting, files, progress
from firebrick.transfer.buckets import Bucket
from firebrick.transfer.frames import Frame

logger = logging.getLogger(__name__)

_LABEL = re.compile(r"[\dT-]{19}Z-[0-9a-f]{4}\.json")
_ABANDONED_SECONDS = 86_400  # a draft that nobody has written to for so long was left by a crash


class Held(msgspec.Struct, frozen=True):
    """A database in a backup."""

    name: str
    uid: str
    documents: int


class Label(msgspec.Struct, frozen=True):
    id: str
    time: int
    size_bytes: int
    databases: tuple[Held, ...]
    users: int = 0


class _Folder:
    """Like a Bucket, except that its files are used where they are."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def location(self, name: str) -> str:
        return str(self.path / name)

    def names(self) -> list[str]:
        return [file.name for file in self.path.iterdir()] if self.path.exists() else []

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)
        for draft in self.path.glob(".*.partial"):
            with contextlib.suppress(FileNotFoundError):
                if draft.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                    draft.unlink()


class Shelf:
    def __init__(self, target: str, project: str) -> None:
        """This may block."""
        name = re.sub(r"^\.", "%2E", quote(project, safe=""))
        self._store = Bucket(f"{target.rstrip('/')}/{name}") if "://" in target else _Folder(Path(target, name))
        self._labels: dict[str, Label] = {}  # by file name; they never change

    def location(self, label: Label) -> str:
        return self._store.location(f"{label.id}.backup")

    async def labels(self) -> list[Label]:
        """From the oldest to the newest."""
        with files.reporting():
            names = list(filter(_LABEL.fullmatch, await asyncio.to_thread(self._store.names)))
            known = {name: self._labels.get(name) or await self._read_label(name) for name in names}
        self._labels = {name: label for name, label in known.items() if label}
        return sorted(self._labels.values(), key=lambda label: label.time)

    async def _read_label(self, name: str) -> Label | None:
        try:
            async with self._fetched(name) as path:
                label = msgspec.json.decode(await asyncio.to_thread(path.read_bytes), type=Label)
            return msgspec.structs.replace(label, id=name.removesuffix(".json"))
        except (NotFound, FileNotFoundError):  # it has just been removed
            return None
        except msgspec.DecodeError as error:
            logger.warning("%s is damaged, so its backup is left alone: %s", self._store.location(name), error)
            return None

    async def add(self, frames: AsyncGenerator[Frame]) -> Label:
        backup_id = f"{clock.to_datetime(clock.now()):%Y-%m-%dT%H-%M-%SZ}-{secrets.token_hex(2)}"
        name = f"{backup_id}.backup"
        with files.reporting():
            async with self._sent(name) as path:
                counts = await exporting.save(frames, archive.writing(path), progress.ignore)
            try:
                label = await self._read_back(backup_id, counts.total())
            except InvalidArgument as error:
                await asyncio.to_thread(self._store.remove, name)
                raise InvalidArgument(f"{self._store.location(name)} did not read back as written: {error}") from None
            async with self._sent(f"{backup_id}.json") as path:
                await asyncio.to_thread(_write_label, path, label)
        return label

    async def _read_back(self, backup_id: str, documents: int) -> Label:
        async with self._fetched(f"{backup_id}.backup") as path:
            summary, size_bytes = await asyncio.to_thread(archive.verify, path), path.stat().st_size
        if sum(summary.documents.values()) != documents:
            raise InvalidArgument("it has another number of documents")
        held = (
            Held(name, admin_record.uid(name, config), summary.documents[name])
            for name, config in summary.definitions.items()
        )
        return Label(backup_id, summary.time, size_bytes, tuple(held), sum(summary.users.values()))

    def opened(self, label: Label) -> contextlib.AbstractAsyncContextManager[Path]:
        return self._fetched(f"{label.id}.backup")

    async def remove(self, label: Label) -> None:
        with files.reporting():
            for suffix in ("json", "backup"):  # so that what is listed is always there
                await asyncio.to_thread(self._store.remove, f"{label.id}.{suffix}")

    @contextlib.asynccontextmanager
    async def _fetched(self, name: str) -> AsyncIterator[Path]:
        with self._path(name) as path:
            if isinstance(self._store, Bucket):
                await _transfer(self._store.fetch, name, path)
            yield path

    @contextlib.asynccontextmanager
    async def _sent(self, name: str) -> AsyncIterator[Path]:
        with self._path(name) as path:
            yield path
            if isinstance(self._store, Bucket):
                await _transfer(self._store.send, name, path)

    @contextlib.contextmanager
    def _path(self, name: str) -> Iterator[Path]:
        if isinstance(self._store, _Folder):
            yield self._store.path / name
        else:
            with tempfile.TemporaryDirectory(prefix="firebrick-", ignore_cleanup_errors=True) as folder:
                yield Path(folder, name)


def is_superseded(label: Label, labels: Sequence[Label], deleted_uids: Collection[str]) -> bool:
    """Whether later backups have documents of each database of which this one has, and users if it has any.

    A server that has lost its data goes on taking backups. Those must not push out the last good one.
    """
    later = [each for each in labels if each.time > label.time]
    followed = {held.uid for each in later for held in each.databases if held.documents}.union(deleted_uids)
    own = {held.uid for held in label.databases}.difference(deleted_uids)
    if label.users and not any(each.users and own <= {held.uid for held in each.databases} for each in later):
        return False
    return bool(later) and all(held.uid in followed for held in label.databases if held.documents)


def _write_label(path: Path, label: Label) -> None:
    with files.replacing_file(path) as file:
        file.write(msgspec.json.encode(label))


async def _transfer(transfer: Callable[[str, Path, threading.Event], None], name: str, path: Path) -> None:
    """If we are cancelled it stops too, or the server could not exit until it was done."""
    stop = threading.Event()
    try:
        await asyncio.to_thread(transfer, name, path, stop)
    finally:
        stop.set()
