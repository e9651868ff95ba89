"""Output for people. What is in it is users' text, so nothing is read as markup or as a control code.

`firebrick --help` imports this, so rich is imported where it is used.
"""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import click

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.text import Text

Part: TypeAlias = str | tuple[str, str]
"""Text, perhaps with a style."""

_PIPED_WIDTH = 200


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def line(*parts: Part) -> None:
    """One line, however long."""
    _console().print(_text(*parts), soft_wrap=True)


def difference(unified: str) -> None:
    colours = {"+": "green", "-": "red", "@": "cyan"}
    for text in unified.splitlines():
        click.secho(printable(text.expandtabs(4)), fg=colours.get(text[:1]))


def paragraph(*parts: Part) -> None:
    from rich.padding import Padding

    _block(Padding(_text(*parts), (0, 0, 0, 2), expand=False))


def columns(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A line for each row, however long, so that `grep` sees it whole."""
    lines = [list(map(printable, cells)) for cells in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    first, *rest = ("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in lines)
    click.echo("\n".join([click.style(first, bold=True), *rest]))


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """As `columns`, but folded to fit a terminal."""
    if not sys.stdout.isatty():
        columns(headings, rows)
        return
    from rich.box import SIMPLE_HEAD
    from rich.table import Table

    grid = Table(box=SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        grid.add_column(_text(heading), overflow="fold")
    for row in rows:
        grid.add_row(*map(_text, row))
    _block(grid)


def section(title: str, headings: Sequence[str], rows: Sequence[Sequence[str | int]]) -> None:
    """A table under a title, as one part of a report."""
    from rich.table import Table

    grid = Table(box=None, header_style="dim", padding=(0, 0, 0, 2))
    for heading, cell in zip(headings, rows[0], strict=True):
        grid.add_column(heading, justify="right" if isinstance(cell, int) else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(_text(f"{cell:,}" if isinstance(cell, int) else cell) for cell in row))
    line((title, "bold"))
    _block(grid)
    line()


def value(data: Any) -> str:
    """A value in the form of `transfer.plain`, without the tags that only a program needs."""
    match data:
        case {"__timestamp__": text} | {"__double__": text}:
            return str(text)
        case {"__reference__": name}:
            return "/" + str(name).split("/", 5)[5]
        case {"__geopoint__": [latitude, longitude]}:
            return f"geopoint({latitude}, {longitude})"
        case {"__bytes__": text}:
            return f"bytes({text})"
        case {"__type__": "__vector__", "value": numbers}:
            return f"vector({value(numbers)[1:-1]})"
        case dict():
            return "{" + ", ".join(f"{name}: {value(part)}" for name, part in data.items()) + "}"
        case list():
            return f"[{', '.join(map(value, data))}]"
    return _as_json(data)


_as_json = json.JSONEncoder(ensure_ascii=False).encode


def _console() -> "Console":
    from rich.console import Console

    return Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH)


def _block(block: "RenderableType") -> None:
    """Without the spaces that fill out its lines."""
    console = _console()
    with console.capture() as captured:
        console.print(block)
    click.echo("\n".join(map(str.rstrip, captured.get().splitlines())))


def _text(*parts: Part) -> "Text":
    from rich.text import Text

    styled = [(part, "") if isinstance(part, str) else part for part in parts]
    return Text.assemble(*((printable(text), style) for text, style in styled))
