"""Noticing that files have changed.

Their status is polled, since notifications miss the ways in which certificates get replaced: a swapped symbolic link,
or a mount from outside a container.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from firebrick.model.errors import FirestoreError, SetupError

_POLL_SECONDS = 0.5

logger = logging.getLogger(__name__)


class Watch:
    """Make one just before reading the files for the first time."""

    def __init__(self, *files: Path) -> None:
        self._files = files
        self._loaded = _status(files)

    async def reload_forever(self, reload: Callable[[], Awaitable[None]]) -> None:
        """Call `reload` once a change has settled. If it refuses the files, it must leave the old state in force."""
        names = " and ".join(map(str, self._files))
        while True:
            before = _status(self._files)
            await asyncio.sleep(_POLL_SECONDS)
            if self._loaded != before == _status(self._files):
                self._loaded = before
                try:
                    await reload()
                    logger.info("Reloaded %s", names)
                except (SetupError, FirestoreError) as error:
                    logger.error("Kept the previous %s: %s", names, error)


def _status(files: Sequence[Path]) -> list[tuple[int, int, int] | None]:
    def status(file: Path) -> tuple[int, int, int] | None:
        try:
            stat = file.stat()
        except OSError:
            return None
        return stat.st_ino, stat.st_size, stat.st_ctime_ns

    return [status(file) for file in files]
