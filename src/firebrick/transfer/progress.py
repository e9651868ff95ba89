"""Telling people how far a long job has come."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TypeAlias

Report: TypeAlias = Callable[[str, int, int], None]
"""Told the step that is under way, how much of it is done, and how much there is."""

CHECKING = "Checking"  # the one step that is counted in bytes rather than documents


def ignore(step: str, done: int, total: int) -> None:
    pass


def documents(count: int) -> str:
    return f"{count:,} document{'' if count == 1 else 's'}"


@contextlib.contextmanager
def shown() -> Iterator[Report]:
    """A progress bar, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield ignore
        return
    from rich.console import Console
    from rich.progress import Progress, TaskID, TextColumn

    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[note]}"))
    bars: dict[str, TaskID] = {}
    with Progress(*columns, console=Console(stderr=True), transient=True) as display:

        def report(step: str, done: int, total: int) -> None:
            if step not in bars:
                bars[step] = display.add_task(step, note="")
            display.update(bars[step], completed=done, total=total, note="" if step == CHECKING else documents(done))

        yield report
