"""Columns as a Parquet file."""

from collections.abc import Callable, Iterable
from typing import IO, Any

import pyarrow
from pyarrow import parquet

from firebrick.database.bulk import batches
from firebrick.model.limits import MIB
from firebrick.transfer.tables.columns import Column

_ROW_GROUP_BYTES = 24 * MIB  # in memory; readers work on a group at a time

_TYPES = {
    "text": pyarrow.string(),
    "integer": pyarrow.int64(),
    "double": pyarrow.float64(),
    "boolean": pyarrow.bool_(),
    "timestamp": pyarrow.timestamp("us", "UTC"),
    "micros": pyarrow.timestamp("us", "UTC"),
    "bytes": pyarrow.binary(),
    "reference": pyarrow.string(),
    "geopoint": pyarrow.struct({"latitude": pyarrow.float64(), "longitude": pyarrow.float64()}),
    "vector": pyarrow.list_(pyarrow.float64()),
    "json": pyarrow.string(),
}
_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "timestamp": lambda value: value.micros,
    "reference": lambda value: value.name,
    "geopoint": lambda value: (value.latitude, value.longitude),
    "vector": lambda value: value.numbers,
}


def write(file: IO[bytes], columns: list[Column], rows: Iterable[list[list[Any]]]) -> None:
    schema = pyarrow.schema([(column.name, _type(column)) for column in columns])
    records = (pyarrow.record_batch(list(map(_array, columns, batch)), schema) for batch in rows)
    with parquet.ParquetWriter(file, schema, compression="snappy") as writer:
        for group in batches(records, _ROW_GROUP_BYTES, size_of=lambda record: record.nbytes):
            writer.write_table(pyarrow.Table.from_batches(group, schema))


def _type(column: Column) -> Any:
    return pyarrow.list_(_TYPES[column.element]) if column.kind == "array" else _TYPES[column.kind]


def _array(column: Column, values: list[Any]) -> Any:
    if convert := _CONVERSIONS.get(column.kind):
        values = [value and convert(value) for value in values]
    return pyarrow.array(values, _type(column))
