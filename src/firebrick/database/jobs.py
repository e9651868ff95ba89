"""Background work: jobs that are started again whenever they fail, and tasks that run once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Coroutine
from typing import Any

from firebrick.model.errors import FirestoreError

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 1


class Jobs:
    def __init__(self, database: str) -> None:
        self._database = database
        self._tasks: list[asyncio.Task[None]] = []

    def start(self, job: Callable[[], Awaitable[None]]) -> None:
        self._tasks.append(asyncio.create_task(until_done(self._database, job)))

    async def cancel(self) -> None:
        tasks, self._tasks = self._tasks, []
        await cancel_all(tasks)


class Tasks:
    def __init__(self, failed: Callable[[BaseException], None]) -> None:
        """`failed` is told what a task has raised."""
        self.running: list[asyncio.Task[None]] = []
        self._failed = failed

    def start(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        self.running.append(task := asyncio.create_task(work))
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: "asyncio.Task[None]") -> None:
        self.running.remove(task)
        if not task.cancelled() and (error := task.exception()):
            self._failed(error)


async def cancel_all(tasks: Collection[asyncio.Task[object]]) -> None:
    """And wait until they have ended."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def until_done(database: str, job: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await job()
        except FirestoreError as error:
            logger.warning("background work on %s will be tried again: %s", database, error)
        except Exception:
            logger.exception("background work on %s failed and will be tried again", database)
        await asyncio.sleep(_RETRY_SECONDS)
