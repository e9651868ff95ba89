"""Telling a spreadsheet's last row of totals from data. It has to look like one, and it has to add up."""

import re
from collections.abc import Callable, Iterable
from typing import TypeAlias

from firebrick.transfer.tables import cells

Record: TypeAlias = dict[str, str]
"""A row's cells that are not empty, by heading."""

_LABELS = "(grand |sub)?(totals?|sum)|total[et]|totaal|summ?[ae]|som|soma|somme|gesamt(summe)?|итого|[合总總][計计]"
_is_label = re.compile(rf"\W*({_LABELS})\W*", re.IGNORECASE).fullmatch
_UNIT = re.compile(r"^[^\d(.,−-]{1,4}|[^\d).,-]{1,4}$")  # as in $5 or 5 kr
_ROUNDING = 0.005  # of each cell that shows two decimals


def is_total(last: Record, above: Callable[[], Iterable[Record]]) -> bool:
    """Without a label, all its cells must be sums of several, and it must lack one that every other row has."""
    figures = {name: cell for name, cell in last.items() if not _is_label(cell)}
    is_labelled = len(figures) < len(last)
    if not (is_labelled or all(any(map(str.isdigit, cell)) for cell in figures.values())):
        return False
    for mark in cells.NUMBERS:
        gaps = {name: number for name, cell in figures.items() if (number := _number(cell, mark))}
        rounded, always, count = {name for name, gap in gaps.items() if type(gap) is float}, None, 0
        for record in above():
            always, count = (record.keys() if always is None else always) & record.keys(), count + 1
            if not (is_labelled or always - last.keys()):
                return False
            for name in gaps:
                gaps[name] -= _number(record.get(name, ""), mark) or 0
        sums = [name for name, gap in gaps.items() if abs(gap) <= _ROUNDING * (count if name in rounded else 1)]
        if sums and (is_labelled or (count > 1 and len(sums) == len(figures))):
            return True
    return False


def _number(cell: str, mark: str) -> int | float | None:
    try:
        return cells.NUMBERS[mark](_UNIT.sub("", cell.strip()))
    except ValueError:
        return None
