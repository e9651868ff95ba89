"""Telling people how far a long job has come."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TypeAlias

Report: TypeAlias = Callable[[str, int, int | None], None]
"""Told the step that is under way, how much of it is done, and how much there is, if that is known."""

CHECKING = "Checking"  # the one step that is counted in bytes rather than documents


def ignore(step: str, done: int, total: int | None) -> None:
    pass


def counted(count: int, noun: str = "document") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextlib.contextmanager
def shown(noun: str | None = "document") -> Iterator[Report]:
    """A progress bar, if standard error is a terminal. With no noun, it shows no count."""
    if not sys.stderr.isatty():
        yield ignore
        return
    from rich.console import Console
    from rich.progress import Progress, TaskID, TextColumn

    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[note]}"))
    bars: dict[str, TaskID] = {}
    with Progress(*columns, console=Console(stderr=True), transient=True) as display:

        def report(step: str, done: int, total: int | None) -> None:
            if step not in bars:
                bars[step] = display.add_task(step, total=total, note="")
            display.update(
                bars[step], completed=done, total=total, note=counted(done, noun) if noun and step != CHECKING else ""
            )

        yield report
