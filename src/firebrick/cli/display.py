"""Tables for people. What is in them is users' text, which must not be able to steer a terminal."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table
from rich.text import Text

_PIPED_WIDTH = 10_000  # so that `grep` sees whole rows


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    grid = Table(box=SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        grid.add_column(Text(printable(heading)), overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    (console if console.is_terminal else Console(width=_PIPED_WIDTH)).print(grid)


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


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
    return json.dumps(data, ensure_ascii=False)
