"""Noticing that files have changed.

Their status is polled, since notifications miss the ways in which certificates get replaced: a swapped symbolic link,
or a mount from outside a container.
"""

import asyncio
import contextlib
import logging
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from firebrick.app import Node
from firebrick.model.errors import FirestoreError, SetupError

_Status: TypeAlias = list[tuple[int, int, int] | None]

_POLL_SECONDS = 0.5

logger = logging.getLogger(__name__)

refused: dict[str, float] = {}
"""For each watch of this process, by its files' names: 1 if what they hold now is not in force, and otherwise 0."""


class Watch:
    """Make one just before reading the files for the first time."""

    def __init__(self, *files: Path) -> None:
        self._files = files
        self._names = " and ".join(map(str, files))
        self._loaded = _status(files)

    def start_despite(self, error: SetupError, node: Node) -> None:
        """The first reading failed. `serve` goes on with what its databases took from the files earlier.

        Raises the error if there is no such thing, now or as the node starts. A missing file is a wrong setting.
        """

        async def check() -> None:
            if not await node.databases.names():
                raise error
            self._refused(error)

        if not node.settings.production or None in self._loaded:
            raise error
        node.on_join.append(check)

    async def reload_forever(self, reload: Callable[[], Awaitable[None]]) -> None:
        """Call `reload` once a change has settled. If it refuses the files, it must leave the old state in force."""
        refused.setdefault(self._names, 0)
        now = self._loaded
        while True:
            before, now = now, await self._look_again()
            if self._loaded != before == now:
                self._loaded = now
                try:
                    await reload()
                    refused[self._names] = 0
                    logger.info("Reloaded %s", self._names)
                except (SetupError, FirestoreError) as error:
                    self._refused(error)

    async def _look_again(self) -> _Status:
        await asyncio.sleep(_POLL_SECONDS)
        return _status(self._files)

    def _refused(self, error: Exception) -> None:
        refused[self._names] = 1
        logger.error("Kept the previous %s: %s", self._names, error)


class FolderWatch(Watch):
    """Of the files in a folder that are `wanted`, in subfolders that are wanted too."""

    def __init__(self, folder: Path, wanted: Callable[[os.DirEntry[str]], bool], skipped: Path) -> None:
        super().__init__(folder)
        self._wanted, self._skipped = wanted, skipped.absolute()
        self._loaded = self._survey()

    async def _look_again(self) -> _Status:
        await asyncio.sleep(_POLL_SECONDS)
        return await asyncio.to_thread(self._survey)

    def _survey(self) -> _Status:
        return _status(sorted(self._walk(self._files[0])))

    def _walk(self, folder: Path) -> Iterator[Path]:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in filter(self._wanted, entries):
                if not entry.is_dir(follow_symlinks=False):
                    yield folder / entry.name
                elif folder / entry.name != self._skipped:
                    yield from self._walk(folder / entry.name)


def _status(files: Sequence[Path]) -> _Status:
    def status(file: Path) -> tuple[int, int, int] | None:
        try:
            stat = file.stat()
        except OSError:
            return None
        return stat.st_ino, stat.st_size, stat.st_ctime_ns

    return [status(file) for file in files]
