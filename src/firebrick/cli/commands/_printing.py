"""Reports for the terminal. Ids and values come from users, so nothing is read as markup or as a control code."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import click

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.text import Text

Part: TypeAlias = str | tuple[str, str]
"""Text, perhaps with a style."""


class Printer:
    def __init__(self) -> None:
        from rich.console import Console

        self._console = Console()
        if not self._console.is_terminal:
            self._console.width = 200

    def line(self, *parts: Part) -> None:
        """One line, however long."""
        self._console.print(_text(*parts), soft_wrap=True)

    def paragraph(self, *parts: Part) -> None:
        from rich.padding import Padding

        self._print_block(Padding(_text(*parts), (0, 0, 0, 2), expand=False))

    def table(self, title: str, headings: Sequence[str], rows: Sequence[Sequence[str | int]]) -> None:
        from rich.table import Table

        table = Table(box=None, header_style="dim", padding=(0, 0, 0, 2))
        for heading, cell in zip(headings, rows[0], strict=True):
            table.add_column(heading, justify="right" if isinstance(cell, int) else "left", overflow="fold")
        for row in rows:
            table.add_row(*(_text(f"{cell:,}" if isinstance(cell, int) else cell) for cell in row))
        self.line((title, "bold"))
        self._print_block(table)
        self.line()

    def _print_block(self, block: "RenderableType") -> None:
        """Without the spaces that fill out its lines."""
        with self._console.capture() as captured:
            self._console.print(block)
        for line in captured.get().splitlines():
            click.echo(line.rstrip())


def _text(*parts: Part) -> "Text":
    from rich.text import Text

    styled = [(part, "") if isinstance(part, str) else part for part in parts]
    return Text.assemble(
        *(("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text), style) for text, style in styled)
    )
