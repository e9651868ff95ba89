"""Saving a stream of frames as an export or a backup."""

import asyncio
import collections
import contextlib
import os
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeAlias

from firebrick.model.errors import FailedPrecondition, FirestoreError, Unavailable
from firebrick.transfer import files, formats, google_export, jsonl
from firebrick.transfer.frames import End, Failure, Frame, Header, Page
from firebrick.transfer.google_export import Write
from firebrick.transfer.importing import Counts
from firebrick.transfer.progress import Report

Output: TypeAlias = AbstractContextManager[Callable[[Frame], object]]
"""Takes frames, and makes them the new content of a file or folder only if it is left without an exception."""


@contextlib.contextmanager
def documents_to(writing: AbstractContextManager[Write]) -> Iterator[Callable[[Frame], object]]:
    """The output for a format that holds nothing but documents."""
    with writing as write:
        yield lambda frame: write(frame.documents) if isinstance(frame, Page) else None


def output_for(path: Path, lines: bool | None = None) -> Output:
    """JSON Lines if asked for or if the name says so, and otherwise a folder such as the Firebase CLI writes."""
    lines = formats.to_write(path.name) == "jsonl" if lines is None else lines
    return documents_to(jsonl.writing(path) if lines else google_export.writing_for_firebase(path))


def check(path: Path) -> None:
    """Raise now what `output_for(path)` can be expected to raise later. Nothing is written."""
    if (form := formats.to_write(path.name)) in formats.TABLES:
        raise FailedPrecondition(f"{path} would be a table, which only `firebrick export` writes.")
    is_file = form == "jsonl"
    folder = next(above for above in (path / "_").absolute().parents[is_file:] if above.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)) or (is_file and path.is_dir()):
        raise FailedPrecondition(f"{path} cannot be written.")
    if not is_file:
        google_export.check_for_firebase(path)


async def save(frames: AsyncGenerator[Frame], output: Output, report: Report) -> Counts:
    counts: Counts = collections.Counter()
    total = 0
    with files.reporting(), contextlib.ExitStack() as unfinished:
        write = unfinished.enter_context(output)
        async with contextlib.aclosing(frames):
            async for frame in frames:
                if isinstance(frame, Failure):
                    raise FirestoreError.of(frame.code, frame.message)
                await _undisturbed(write, frame)
                match frame:
                    case Header():
                        total = frame.documents
                    case Page():
                        counts[frame.database] += len(frame.documents)
                        report("Saving", counts.total(), max(total, counts.total()))
                    case End():
                        await _undisturbed(unfinished.pop_all().close)
                        report("Saving", counts.total(), counts.total())
                        return counts
        raise Unavailable("The server stopped before it had sent everything. Nothing was replaced.")


async def _undisturbed(work: Callable[..., object], *arguments: object) -> None:
    """Work on a file in a thread. If we are cancelled it ends first, so that cleaning up does not race with it."""
    running = asyncio.ensure_future(asyncio.to_thread(work, *arguments))
    try:
        await asyncio.shield(running)
    finally:
        if not running.done():
            await asyncio.wait([running])
