"""What the text in a table stands for: the names of columns, and the cells of a CSV file."""

import base64
import math
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec

from firebrick.model.paths import FieldPath
from firebrick.model.values import INT64_MAX, INT64_MIN

# No field can have such a name.
PATH, ID, CREATED, UPDATED, DELETED = "__path__", "__id__", "__created__", "__updated__", "__deleted__"
OTHER = "__other__"  # as a JSON object by column name, the values that do not fit their column
TYPES = "__types__"  # in a CSV file's first row, the types of the columns whose cells do not show them

EXACT_MAX = 2**53  # a double holds every integer up to this

_BARE = r"[^.`\s](?:[^.`]*[^.`\s])?"
_SEGMENT = re.compile(rf"({_BARE})|`((?:[^`]|``)+)`")
_NAME = re.compile(rf"(?:{_SEGMENT.pattern})(?:\.(?:{_SEGMENT.pattern}))*")
_ACCOUNTANTS = re.compile(r"^(?:\((.+)\)|(.+)-)$")  # their ways to write a negative number
_TYPOGRAPHY = str.maketrans("−－．，０１２３４５６７８９", "--.,0123456789")
_looks_like_formula = re.compile(r"'*(?:[\t\r]|\s*[-=+@－＝＋＠])").match
_looks_like_time = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:").match


def column_name(path: FieldPath) -> str:
    """Names joined by dots. One with a dot of its own is in backticks."""
    return ".".join(name if re.fullmatch(_BARE, name) else f"`{name.replace('`', '``')}`" for name in path)


def field_path(column: str) -> FieldPath:
    """A heading such as `No.`, which `column_name` cannot give, is one name."""
    if not _NAME.fullmatch(column):
        return (column,)
    return tuple(bare or quoted.replace("``", "`") for bare, quoted in _SEGMENT.findall(column))


def guarded(texts: list[Any]) -> list[Any]:
    """An apostrophe keeps a spreadsheet from running a text as a formula."""
    return [f"'{text}" if text and _looks_like_formula(text) else text for text in texts]


def unguarded(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _looks_like_formula(cell) else cell


# Each reader gives a cell's value as `plain` has it, or raises ValueError.


def _number_reader(mark: str, separator: str) -> Callable[[str], int | float]:
    """Leading zeros or a plus are signs of a code or a telephone number, and so is an exponent such as that of 12E3."""
    whole = rf"0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:[{separator}\u00a0\u202f][0-9]{{3}})+"
    matches = re.compile(rf"-?(?:{whole}|(?=[{mark}]))(?:[{mark}][0-9]+(?:[eE][-+]?[0-9]+)?|[eE][-+][0-9]+)?").fullmatch
    plain = str.maketrans({separator: None, "\u00a0": None, "\u202f": None, mark: "."})

    def read(cell: str) -> int | float:
        if not (matches(cell) or matches(cell := _ACCOUNTANTS.sub(r"-\1\2", cell.strip().translate(_TYPOGRAPHY)))):
            raise ValueError
        text = cell.translate(plain)
        number = int(text) if text.lstrip("-").isdigit() else float(text)
        if not (INT64_MIN <= number <= INT64_MAX if type(number) is int else math.isfinite(number)):
            raise ValueError
        return number

    return read


NUMBERS = {".": _number_reader(".", ","), ",": _number_reader(",", ".")}
"""By decimal mark."""


def _boolean(cell: str) -> bool:
    return bool(("false", "true").index(cell.strip().lower()))


def _timestamp(cell: str) -> dict[str, str]:
    moment = datetime.fromisoformat(cell.strip())
    return {"__timestamp__": (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).isoformat()}


def _timestamp_with_zone(cell: str) -> dict[str, str]:
    if not (_looks_like_time(cell := cell.strip()) and datetime.fromisoformat(cell).tzinfo):
        raise ValueError
    return {"__timestamp__": cell}


def _json(cell: str) -> Any:
    if not cell.lstrip().startswith(("[", "{")):
        raise ValueError
    try:
        return msgspec.json.decode(cell)
    except (msgspec.DecodeError, RecursionError):
        raise ValueError from None


def _bytes(cell: str) -> dict[str, str]:
    base64.b64decode(text := unguarded(cell), validate=True)
    return {"__bytes__": text}


EVIDENT: dict[str, Callable[[str], Any]] = {"boolean": _boolean, "timestamp": _timestamp_with_zone, "json": _json}
"""With numbers, the types that a column has if all its cells do."""

DECLARED: dict[str, Callable[[str], Any]] = EVIDENT | {
    "text": unguarded,
    "timestamp": _timestamp,
    "reference": lambda cell: {"__reference__": cell.strip()},
    "bytes": _bytes,
}
"""With "number", the types that a column can be given."""


def can_read(reader: Callable[[str], Any], cell: str) -> bool:
    try:
        reader(cell)
    except ValueError:
        return False
    return True


def is_plainly_text(cell: str) -> bool:
    """Whether this one cell is enough to make its column text."""
    return bool(cell.strip()) and not any(can_read(each, cell) for each in (*NUMBERS.values(), *EVIDENT.values()))
