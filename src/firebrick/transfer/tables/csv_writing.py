"""Columns as a CSV file: RFC 4180, in UTF-8 with the mark by which spreadsheets know that."""

import base64
import codecs
import csv
import io
from collections.abc import Callable, Iterable
from typing import IO, Any

import msgspec
import numpy

from firebrick.transfer.tables import cells
from firebrick.transfer.tables.columns import Column


def _times(micros: list[Any]) -> list[Any]:
    moments = numpy.array([each or 0 for each in micros], "int64").view("datetime64[us]")
    texts = numpy.datetime_as_string(moments, timezone="UTC").tolist()
    return [None if each is None else text for each, text in zip(micros, texts, strict=True)]


_AS_TEXT: dict[str, Callable[[list[Any]], list[Any]]] = {
    "text": cells.guarded,
    "boolean": lambda values: list(map({True: "true", False: "false"}.get, values)),
    "micros": _times,
    "timestamp": lambda values: _times([value and value.micros for value in values]),
    "bytes": lambda values: cells.guarded([value and base64.b64encode(value).decode() for value in values]),
    "reference": lambda values: [value and value.name for value in values],
}


def write(file: IO[bytes], columns: list[Column], rows: Iterable[list[list[Any]]]) -> None:
    types = {column.name: column.kind for column in columns if _hides_its_type(column)}
    file.write(
        codecs.BOM_UTF8 + _lines([cells.guarded([column.name for column in columns] + [cells.TYPES] * bool(types))])
    )
    note = msgspec.json.encode(types).decode()
    for batch in rows:
        texts = [_AS_TEXT.get(column.kind, list)(values) for column, values in zip(columns, batch, strict=True)]
        if types:
            texts.append([note, *[""] * (len(batch[0]) - 1)])
        file.write(_lines(zip(*texts, strict=True)))
        note = ""


def _hides_its_type(column: Column) -> bool:
    return column.kind in ("bytes", "reference") or (
        column.kind == "text" and bool(column.first_text) and not cells.is_plainly_text(column.first_text)
    )


def _lines(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO(newline="")
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
