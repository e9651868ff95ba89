"""One process that runs a codebase.

It speaks lines of JSON over a socket that it inherits, and exits when that closes.

    from it   {"id": 0, "manifest": ...} or {"id": 0, "error": ...}, once it has loaded the code
    to it     {"id": N, "entry": ..., "style": ..., "payload": ...}, any number at a time
    from it   {"id": N}, with "error" and "trace" if the function failed
"""

import asyncio
import contextlib
import itertools
import logging
import os
import signal
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

import msgspec

from firebrick.model.errors import SetupError
from firebrick.model.limits import MIB

Style: TypeAlias = Literal["background", "cloudEvent", "request"]

LOAD_SECONDS = 60
_EXIT_SECONDS = 2
_ANSWER_BYTES = 64 * MIB
_LINE_BYTES = 256 * 1024  # of output; a longer one is logged in parts
_LEVELS = {"DEBUG": logging.DEBUG, "INFO": logging.INFO, "NOTICE": logging.INFO, "WARNING": logging.WARNING}

logger = logging.getLogger("firebrick.functions")


class Answer(msgspec.Struct):
    id: int
    manifest: Any = None
    error: str | None = None
    trace: str = ""


class Died(Exception):
    """The process ended before it had answered."""


class Runtime:
    def __init__(self, name: str) -> None:
        self.unfit = asyncio.Event()
        """Set when it has died, when a call is stuck in it, or when it has been replaced."""
        self.is_alive = False
        self._name = name
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Answer]] = {}
        self._process: asyncio.subprocess.Process | None = None
        self._readers: list[asyncio.Task[None]] = []

    async def start(self, command: Sequence[str], folder: Path, environment: Mapping[str, str]) -> Any:
        """Returns the manifest. Raises SetupError. Call `stop` in any case."""
        ours, theirs = socket.socketpair()
        with theirs:
            answers, self._calls = await asyncio.open_connection(sock=ours, limit=_ANSWER_BYTES)
            try:
                self._process = process = await asyncio.create_subprocess_exec(
                    *command,
                    str(theirs.fileno()),
                    cwd=folder,
                    env=environment,
                    stdin=asyncio.subprocess.DEVNULL,
                    stdout=asyncio.subprocess.PIPE,
                    stderr=asyncio.subprocess.PIPE,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # so that Ctrl-C lets calls finish, and that we can end its children
                    limit=_LINE_BYTES,
                )
            except (OSError, ValueError) as error:
                self._calls.close()
                raise SetupError(f"cannot run {command[0]}: {error}") from None
        assert process.stdout and process.stderr
        self.is_alive = True
        readers = (
            self._read(answers),
            self._log(process.stdout, logging.INFO),
            self._log(process.stderr, logging.WARNING),
        )
        loaded = self._waiting[0] = asyncio.get_running_loop().create_future()
        self._readers = list(map(asyncio.create_task, readers))
        try:
            answer = await self._answer(0, loaded, LOAD_SECONDS)
        except TimeoutError:
            raise SetupError(f"the code did not load within {LOAD_SECONDS} s") from None
        except Died:
            raise SetupError("the process ended while it was loading the code") from None
        if answer.error is not None:
            raise SetupError(answer.error.strip())
        return answer.manifest

    async def call(self, entry: str, style: Style, payload: Any, seconds: float) -> Answer:
        """Raises TimeoutError or Died."""
        if not self.is_alive:
            raise Died
        number = next(self._ids)
        answered = self._waiting[number] = asyncio.get_running_loop().create_future()
        self._calls.write(
            msgspec.json.encode({"id": number, "entry": entry, "style": style, "payload": payload}) + b"\n"
        )
        return await self._answer(number, answered, seconds)

    async def finish_calls(self) -> None:
        while waiting := [answered for answered in self._waiting.values() if not answered.done()]:
            await asyncio.wait(waiting)

    async def stop(self) -> int | None:
        """Returns its exit code."""
        process, self._process = self._process, None
        if process is None:
            return None
        try:
            self._calls.transport.abort()
            await asyncio.wait(self._readers, timeout=_EXIT_SECONDS)  # they log its last words
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            for reader in self._readers:
                reader.cancel()
        with contextlib.suppress(TimeoutError):  # a child that has left the group may keep its pipes open
            await asyncio.wait_for(process.wait(), _EXIT_SECONDS)
        return process.returncode

    async def _answer(self, number: int, answered: asyncio.Future[Answer], seconds: float) -> Answer:
        try:
            async with asyncio.timeout(seconds):
                return await answered
        except TimeoutError:
            self.unfit.set()  # nothing but the end of the process stops a function
            raise
        finally:
            del self._waiting[number]

    async def _read(self, answers: asyncio.StreamReader) -> None:
        try:
            with contextlib.suppress(OSError, ValueError):
                async for line in answers:
                    answer = msgspec.json.decode(line, type=Answer)
                    if (answered := self._waiting.get(answer.id)) and not answered.done():
                        answered.set_result(answer)
        finally:
            self.is_alive = False
            self.unfit.set()
            for answered in self._waiting.values():
                if not answered.done():
                    answered.set_exception(Died())

    async def _log(self, output: asyncio.StreamReader, level: int) -> None:
        while not output.at_eof():
            try:
                line = await output.readuntil()
            except asyncio.IncompleteReadError as error:
                line = error.partial
            except asyncio.LimitOverrunError:
                line = await output.read(_LINE_BYTES)
            if text := line.decode(errors="replace").rstrip():
                _log_line(self._name, text, level)
            await asyncio.sleep(0)  # a flood of output must not hold up requests


def _log_line(codebase: str, text: str, level: int) -> None:
    """The SDKs' loggers write JSON, with a severity, a message and any fields of the user's."""
    try:
        entry = msgspec.json.decode(text, type=dict)
        level = _LEVELS.get(str(entry.pop("severity")), logging.ERROR)
    except (msgspec.DecodeError, KeyError, RecursionError):
        pass
    else:
        message = entry.pop("message", "")
        text = f"{message} {msgspec.json.encode(entry).decode()}".strip() if entry else str(message)
    logger.log(level, "[%s] %s", codebase, text, extra={"fields": {"codebase": codebase}})
