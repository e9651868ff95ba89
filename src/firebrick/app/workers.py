"""`serve --workers`: a supervisor, and the servers that it forks.

Each worker is an ordinary server of a cluster. They share a port, their quotas and their metrics (`machine.py`). The
supervisor takes no part in any request: it only starts workers, passes signals on, and replaces those that die or hang.
It has no threads and no event loop, which makes it safe to fork.
"""

import asyncio
import contextlib
import gc
import importlib
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from firebrick.app import Node, logs, running
from firebrick.app.machine import Machine
from firebrick.model.errors import FirestoreError, SetupError
from firebrick.settings import Settings
from firebrick.sharing.board import State

logger = logging.getLogger(__name__)

_TICK_SECONDS = 0.05
_HUNG_TICKS = 1200  # a minute, of ticks so that a pause of the whole machine does not count
_STEADY_SECONDS = 10  # a worker that dies sooner is replaced after a pause, which doubles each time
_PAUSE_SECONDS, _PAUSE_SECONDS_MAX = 0.25, 30
_CLOSING_SECONDS = 40  # what a worker may take to stop, beyond `drain_seconds`


def supervise(settings: Settings, announce: Callable[[Node], None]) -> int:
    """Serve until a signal comes. Returns the exit status. Raises SetupError if a worker cannot start at all."""
    if not settings.storage:
        raise SetupError(
            "--workers needs PostgreSQL or MongoDB, since only one process can open the embedded engine. Move the "
            f"data with `firebrick copy --from {settings.data} --to postgresql://...`, and give that URL as --storage"
        )
    if settings.import_from or settings.export_on_exit:
        raise SetupError("with --workers, use `firebrick import` and `firebrick export` in place of those flags")
    if sys.platform == "win32":
        raise SetupError("--workers does not work on Windows: start several servers there, each on its own port")
    return _Supervisor(settings, announce).run()


@dataclass
class _Worker:
    index: int
    process: int = 0  # its id, while it runs
    lives: int = 0
    born_at: float = 0
    due_at: float = 0
    pause_seconds: float = 0
    posts: int = 0
    silent_ticks: int = 0

    def __str__(self) -> str:
        return f"worker {self.index + 1}"


class _Supervisor:
    def __init__(self, settings: Settings, announce: Callable[[Node], None]) -> None:
        self._settings = settings
        self._announce = announce
        self._machine = Machine(settings)
        self._workers = [_Worker(index) for index in range(settings.workers)]
        # Workers say on it why they cannot start, and learn from its end that we have died.
        self._line, self._workers_line = multiprocessing.Pipe()
        self._signals: list[int] = []  # yet to be passed on
        self._deadline: float | None = None  # once we are stopping
        self._failure = ""
        self._status = 0

    def run(self) -> int:
        importlib.import_module("firebrick.app.features")  # once, so that workers share its memory and start quickly
        gc.freeze()
        running.on_stop_signals(lambda number, frame: self._signals.append(number))
        while self._deadline is None or any(worker.process for worker in self._workers):
            while self._signals:
                self._stop(self._signals.pop(0))
            for worker in self._workers:
                if worker.process:
                    self._watch(worker)
                elif self._deadline is None and time.monotonic() >= worker.due_at:
                    self._start(worker)
            time.sleep(_TICK_SECONDS)
            self._reap()
        if self._failure:
            raise SetupError(self._failure)
        return self._status

    def _stop(self, number: int) -> None:
        if self._deadline is None:
            self._deadline = time.monotonic() + self._settings.drain_seconds + _CLOSING_SECONDS
            self._machine.sockets.stop_listening()
        for worker in self._workers:
            if worker.process:
                os.kill(worker.process, number)

    def _watch(self, worker: _Worker) -> None:
        """A worker that is ready posts its metrics every second."""
        posts, is_ready = self._machine.posts.counts[worker.index], self._state_of(worker) == State.READY
        worker.silent_ticks = worker.silent_ticks + 1 if is_ready and posts == worker.posts else 0
        worker.posts = posts
        if worker.silent_ticks > _HUNG_TICKS or (self._deadline and time.monotonic() > self._deadline):
            logger.error("%s has hung", worker)
            os.kill(worker.process, signal.SIGKILL)

    def _state_of(self, worker: _Worker) -> int:
        return self._machine.board.states[worker.index]

    def _reap(self) -> None:
        """In a container, the orphans of a dead worker are ours too."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                for worker in self._workers:
                    if worker.process == ended[0]:
                        self._bury(worker, os.waitstatus_to_exitcode(ended[1]))

    def _bury(self, worker: _Worker, status: int) -> None:
        worker.process = 0
        self._machine.board.states[worker.index] = State.GONE
        self._machine.board.wipe(worker.index)
        how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        if self._deadline is not None or self._signals:
            self._status = max(self._status, status, int(status == -signal.SIGKILL))
        elif not self._machine.posts.counts[worker.index]:  # so the settings are probably at fault
            self._failure = self._line.recv() if self._line.poll() else f"{worker} {how} as it started"
            self._stop(signal.SIGTERM)
        else:
            now, longer = time.monotonic(), min(max(2 * worker.pause_seconds, _PAUSE_SECONDS), _PAUSE_SECONDS_MAX)
            worker.pause_seconds = 0 if now - worker.born_at > _STEADY_SECONDS else longer
            worker.due_at = now + worker.pause_seconds
            logger.error("%s %s, and starts again in %g s", worker, how, worker.pause_seconds)

    def _start(self, worker: _Worker) -> None:
        worker.lives, worker.born_at = worker.lives + 1, time.monotonic()
        try:
            worker.process = os.fork()
        except OSError as error:
            logger.error("cannot start %s yet: %s", worker, error.strerror)
            worker.due_at = worker.born_at + _STEADY_SECONDS
            return
        if not worker.process:
            self._work(worker)

    # In a worker

    def _work(self, worker: _Worker) -> NoReturn:
        self._line.close()
        self._machine.board.me = worker.index
        logs.configure(self._settings, worker.index + 1)
        threading.Thread(target=self._stop_with_supervisor, daemon=True).start()

        def started(node: Node) -> None:
            if self._signals:  # one came before the server's own handlers were in place
                signal.raise_signal(signal.SIGTERM)
            elif worker.lives > 1:
                logger.info("serving again")
            elif worker.index == 0:
                node.spawn(announce_when_all_have_started(node))

        async def announce_when_all_have_started(node: Node) -> None:
            while not all(self._machine.posts.counts):
                await asyncio.sleep(_TICK_SECONDS)
            self._announce(node)

        try:
            running.until_signalled(self._settings, started, self._machine)
        except (SetupError, FirestoreError) as error:
            if self._machine.posts.counts[worker.index]:
                logger.error("cannot serve: %s", error)
            else:
                self._workers_line.send(str(error))
            sys.exit(1)
        sys.exit(0)

    def _stop_with_supervisor(self) -> None:
        self._workers_line.poll(None)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(self._settings.drain_seconds + _CLOSING_SECONDS)
        os._exit(1)
