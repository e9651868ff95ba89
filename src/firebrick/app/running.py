"""Running a node from code that has no event loop: a command's main thread, or a test."""

import asyncio
import contextlib
import dataclasses
import gc
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

from firebrick.app.node import Node
from firebrick.model.errors import FirestoreError, SetupError
from firebrick.settings import Settings

if TYPE_CHECKING:
    from firebrick.app.machine import Machine

Result = TypeVar("Result")

logger = logging.getLogger(__name__)

_RESTART_SECONDS = 1  # between attempts
_ECHO_SECONDS = 2  # wrappers such as `npm run` repeat a Ctrl-C, which must not cut an export short


def run(main: Coroutine[Any, Any, Result]) -> Result:
    """`asyncio.run`, on the fastest loop that the platform has."""
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)


async def _serve(settings: Settings, started: Callable[[Node], None], machine: "Machine | None" = None) -> None:
    """Serve until cancelled. A node that becomes outdated gives way to a new one on the same port."""
    task, is_restarting = asyncio.current_task(), False
    assert task
    while True:
        try:
            async with Node(settings, machine) as node:
                if is_restarting:
                    logger.info("serving again")
                else:
                    started(node)
                is_restarting = False
                try:
                    await node.outdated.wait()
                except asyncio.CancelledError:
                    task.uncancel()
                    return
                settings, is_restarting = dataclasses.replace(settings, port=node.port.number), True
        except (SetupError, FirestoreError) as error:
            if not is_restarting:
                raise
            logger.error("cannot start afresh yet: %s", error)
            await asyncio.sleep(_RESTART_SECONDS)


def until_signalled(settings: Settings, announce: Callable[[Node], None], machine: "Machine | None" = None) -> None:
    """Serve as the main job of this process, until a signal stops it. A later Ctrl-C ends it at once."""

    async def main() -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task

        def stop(number: int, frame: object) -> None:
            signalled.append(time.monotonic())
            if len(signalled) == 1:
                loop.call_soon_threadsafe(task.cancel)
            elif number == signal.SIGINT and signalled[-1] - signalled[0] > _ECHO_SECONDS:
                os._exit(128 + number)  # no worse than kill -9, which loses nothing

        signalled: list[float] = []
        on_stop_signals(stop)
        with contextlib.suppress(asyncio.CancelledError):
            await _serve(settings, started, machine)

    def started(node: Node) -> None:
        tune_process()
        announce(node)

    run(main())


def on_stop_signals(handler: Callable[[int, object], None]) -> None:
    """Ctrl-C, SIGTERM and, unless `nohup` has turned that off, the closing of the terminal."""
    signal.signal(signal.SIGINT, handler)
    signal.signal(signal.SIGTERM, handler)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, handler)


def tune_process() -> None:
    """For a process whose job is to serve, once its node has started."""
    # Requests make many short-lived containers and almost no cycles, and what start-up made lives for ever.
    gc.freeze()
    gc.set_threshold(10_000, 3, 300)  # the first two bound a pause, to some milliseconds
    # A busy loop keeps the GIL for this long from a thread that wants it, such as the one that has synced a commit.
    sys.setswitchinterval(0.0005)
    sys.set_asyncgen_hooks(firstiter=None)  # the loop would list every async generator, only to close them at exit


@contextlib.contextmanager
def in_thread(settings: Settings) -> Iterator[Node]:
    """Serve from a thread while the block runs. Failures to start or stop are raised here."""
    started: Future[Node] = Future()
    stop: Future[None] = Future()

    async def main() -> None:
        serving = asyncio.create_task(_serve(settings, started.set_result))
        asyncio.wrap_future(stop).add_done_callback(lambda _: serving.cancel())
        try:
            with contextlib.suppress(asyncio.CancelledError):
                await serving
        except BaseException as error:
            if started.done():
                raise
            started.set_exception(error)

    with ThreadPoolExecutor(1, "firebrick") as thread:
        serving = thread.submit(run, main())
        try:
            yield started.result()
        finally:
            stop.set_result(None)
            serving.result()
