"""The second half of an import, and restoring: feeding checked documents to their databases.

The same code runs in the command line, which reaches a server over HTTP, and inside a server.
"""

import asyncio
import collections
import secrets
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterator, Mapping
from typing import TypeAlias

from firebrick.database import Databases
from firebrick.database.bulk import batches
from firebrick.database.config import Config
from firebrick.model import limits
from firebrick.model.errors import FailedPrecondition, InvalidArgument
from firebrick.transfer import commands, lifecycle, schema
from firebrick.transfer.commands import Begin, Command, Describe, Description, Finish, Load
from firebrick.transfer.frames import Frame, Page
from firebrick.transfer.moving import Move
from firebrick.transfer.progress import Report
from firebrick.transfer.staging import Staged

Send: TypeAlias = Callable[[str, Command], Awaitable[Description]]
"""Has the database of this name carry out a command."""

Frames: TypeAlias = AsyncIterable[Frame]

Counts: TypeAlias = collections.Counter[str]
"""Documents, by the name of their database."""

_REQUEST_BYTES = 2 * limits.MIB  # leaves room under the request limit for a largest document
_REQUESTS_IN_FLIGHT = 2  # one is prepared while the other is stored


def sender(databases: Databases) -> Send:
    async def send(name: str, command: Command) -> Description:
        return await commands.send(await databases.open(name), command)

    return send


async def overwrite(staged: Staged, move: Move, send: Send, report: Report) -> Counts:
    """Write the staged documents over those with the same names."""
    await _check_fit(staged, move, send)
    return await _feed(in_thread(staged.pages()), _total(staged, move), move, send, report)


async def seed(staged: Staged, move: Move, send: Send, report: Report) -> tuple[Counts, list[str]]:
    """Fill those of the destinations that are empty, and also return the names of the others."""
    occupied = [target for target in move.targets.values() if (await send(target, Describe())).occupied]
    move.targets = {source: target for source, target in move.targets.items() if target not in occupied}
    await _check_fit(staged, move, send)
    definitions = dict.fromkeys(move.targets)
    return await restore(in_thread(staged.pages()), definitions, _total(staged, move), move, send, report), occupied


async def restore(
    frames: Frames,
    definitions: Mapping[str, Config | None],
    total: int,
    move: Move,
    send: Send,
    report: Report,
    replace: bool = False,
    token: str = "",
) -> Counts:
    """Make each destination hold exactly these documents. It refuses clients until it has them all."""
    for target in move.targets.values():
        found = await send(target, Describe())
        if found.occupied and not replace:
            raise FailedPrecondition(
                f"{target} already has documents. Restore to another database, or give --replace to discard them."
            )
        if found.occupied and found.protected:
            raise FailedPrecondition(f"{target} has delete protection, so it cannot be replaced.")
    token = token or secrets.token_hex(8)
    for source, target in move.targets.items():
        definition = definitions[source]
        await send(target, Begin(token, definition and lifecycle.of_source(source, definition), replace))
    counts = await _feed(frames, total, move, send, report, token)
    for target in move.targets.values():
        await send(target, Finish(token))
    return counts


def _total(staged: Staged, move: Move) -> int:
    return sum(staged.databases[source].documents for source in move.targets)


async def _check_fit(staged: Staged, move: Move, send: Send) -> None:
    """Refuse what only its destination can tell is wrong: values of another edition, and too many index entries."""
    for source, target in move.targets.items():
        reason = staged.databases[source].needs_enterprise
        if not (await send(target, Describe())).enterprise and reason:
            raise InvalidArgument(reason)
    if any(staged.databases[source].largest_bytes > limits.INDEX_ENTRY_BYTES for source in move.targets):
        async for target, documents in _requests(in_thread(staged.pages()), move, limits.INDEX_ENTRY_BYTES):
            await send(target, Load(documents, rehearse=True))


async def _feed(frames: Frames, total: int, move: Move, send: Send, report: Report, token: str = "") -> Counts:
    """Keep the server busy with a second request, unless it shares a name with the first: the later version wins."""
    counts: Counts = collections.Counter(dict.fromkeys(move.targets.values(), 0))

    async def load(target: str, documents: list[bytes]) -> None:
        await send(target, Load(documents, token))
        counts[target] += len(documents)
        report("Writing", counts.total(), total)

    report("Writing", 0, total)
    sending: collections.deque[tuple[set[str], asyncio.Task[None]]] = collections.deque()
    try:
        async for target, documents in _requests(frames, move):
            names = {schema.Named.FromString(document).name for document in documents}
            while len(sending) == _REQUESTS_IN_FLIGHT or any(not names.isdisjoint(sent) for sent, _ in sending):
                await sending.popleft()[1]
            sending.append((names, asyncio.create_task(load(target, documents))))
        while sending:
            await sending.popleft()[1]
    finally:
        for _, abandoned in sending:
            if not abandoned.cancel():
                abandoned.exception()  # only the first fault is reported
    return counts


async def _requests(frames: Frames, move: Move, above_bytes: int = 0) -> AsyncIterator[tuple[str, list[bytes]]]:
    async for frame in frames:
        if isinstance(frame, Page) and frame.database in move.targets:
            large = [document for document in frame.documents if len(document) > above_bytes]
            for request in batches(await asyncio.to_thread(move.apply, large), _REQUEST_BYTES):
                yield move.targets[frame.database], request


async def in_thread(frames: Iterator[Frame]) -> AsyncIterator[Frame]:
    """Frames from a file, read without holding up the event loop."""
    while frame := await asyncio.to_thread(next, frames, None):
        yield frame
