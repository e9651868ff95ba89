"""A CSV file as documents. It is read twice: for the type of each column, and then as lines that `jsonl` takes."""

import csv
import hashlib
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from firebrick.model import paths
from firebrick.model.errors import InvalidArgument, excerpt
from firebrick.model.paths import FieldPath
from firebrick.transfer import jsonl
from firebrick.transfer.tables import cells, totals

KINDS = ("number", *cells.DECLARED)

_DELIMITERS = ",;\t|"
_BLANK = f"{_DELIMITERS} \r\n"
_NO_FIELDS = (cells.PATH, cells.ID, cells.CREATED, cells.UPDATED, cells.DELETED, cells.OTHER, cells.TYPES)


class Options(NamedTuple):
    collection: str | None = None  # where rows go that have no path
    id_column: str | None = None
    types: Mapping[str, str] = {}
    decimal: str | None = None
    keeps_total: bool = False
    encoding: str = "utf-8"


@dataclass
class _Column:
    name: str
    possible: dict[str, Callable[[str], Any]]  # readers that take all cells so far, by type or by decimal mark
    fractional: set[str] = field(default_factory=set)  # the decimal marks by which some cell is not an integer
    marked: dict[str, str] = field(default_factory=dict)  # for each mark, where it first is
    is_empty: bool = True
    spoiler: str = ""  # the cell that made it text, if earlier ones were something else

    def see(self, cell: str, line: int) -> None:
        for kind, reader in list(self.possible.items()):
            try:
                if type(reader(cell)) is float:
                    self.fractional.add(kind)
            except ValueError:
                del self.possible[kind]
        if not (self.possible or self.is_empty):
            self.spoiler = f"line {line} has {excerpt(cell, 40)}"
        for mark in cells.NUMBERS:
            if mark in cell and mark not in self.marked:
                self.marked[mark] = f"{line}: {excerpt(cell, 40)}"
        self.is_empty = False


class Sheet:
    def __init__(self, path: Path, options: Options) -> None:
        """Reads the whole file. Raises InvalidArgument."""
        self._path = path
        self._options = options
        self._delimiter = ","
        self.total_line: int | None = None
        """That of a last row of totals, which is left out."""
        line, headings = next(self._rows(), (1, []))
        self._names = [cells.unguarded(heading).strip() for heading in headings]
        self._check_headings(line)
        marks = [options.decimal] if options.decimal else cells.NUMBERS
        possible = {mark: cells.NUMBERS[mark] for mark in marks} | cells.EVIDENT
        columns = {name: _Column(name, dict(possible)) for name in self._names if name and name not in _NO_FIELDS}
        declared = {**self._survey(columns), **options.types}
        self.kinds: dict[str, str] = {}
        """What each column is read as, in words."""
        self._readers = {name: self._reader(column, declared.get(name)) for name, column in columns.items()}

    @property
    def has_paths(self) -> bool:
        return cells.PATH in self._names

    @property
    def id_column(self) -> str | None:
        return self._options.id_column or (cells.ID if cells.ID in self._names else None)

    def _error(self, line: int | str, problem: str) -> InvalidArgument:
        return InvalidArgument(f"{self._path}:{line}: {problem}")

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """The rows that are not blank, each after the number of its first line."""
        csv.field_size_limit(jsonl.LINE_BYTES_MAX)
        number = 1
        try:
            with self._path.open(encoding=self._options.encoding, newline="") as file:
                lines = iter(lambda: file.readline(jsonl.LINE_BYTES_MAX), "")
                while (first := next(lines, "").removeprefix("\ufeff")) and not first.strip(_BLANK):
                    number += 1
                if hint := re.fullmatch(rf"sep=([{_DELIMITERS}])\s*", first):  # Excel's
                    self._delimiter, first, number = hint[1], next(lines, ""), number + 1
                elif own := re.match(rf"{cells.PATH}([{_DELIMITERS}])", first):  # whatever its other headings hold
                    self._delimiter = own[1]
                else:
                    self._delimiter = max(_DELIMITERS, key=re.sub(r'"[^"]*("|$)', "", first).count)
                is_spaced = first.count(f"{self._delimiter} ") == first.count(self._delimiter) > 0  # as people type it
                text = itertools.chain([first], lines)
                reader = csv.reader(text, delimiter=self._delimiter, skipinitialspace=is_spaced, strict=True)
                start = number
                for row in reader:
                    if any(map(str.strip, row)):
                        yield number, row
                    number = start + reader.line_num
        except csv.Error as error:
            raise self._error(number, f"this is not valid CSV: {error}") from None
        except UnicodeError:
            raise InvalidArgument(
                f"{self._path} is not {self._options.encoding.upper()} text. Save it as CSV "
                "UTF-8, or name its encoding, such as --encoding cp1252 or --encoding utf-16."
            ) from None

    def _records(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row's cells that are not empty, by heading."""
        names = self._names
        for line, row in itertools.islice(self._rows(), 1, None):
            if line == self.total_line:
                return
            if "" in names or len(row) > len(names):
                for name, cell in itertools.zip_longest(names, row, fillvalue=""):
                    if cell.strip() and not name:
                        problem = f"{excerpt(cell, 40)} is in a column with no heading. The first row must name each."
                        raise self._error(line, problem)
            yield line, {name: cell for name, cell in zip(names, row, strict=False) if cell and name}

    def _check_headings(self, line: int) -> None:
        named = [name for name in self._names if name]
        if not named:
            raise self._error(line, "the file is empty")
        if len(set(named)) < len(named):
            raise self._error(line, f"two columns are headed {excerpt(max(named, key=named.count))}")
        for name in (self._options.id_column, *self._options.types):
            if name and name not in named:
                raise self._error(line, f"no column is headed {excerpt(name)}; the first row is {excerpt(str(named))}")
        if self.has_paths and self._options.id_column:
            raise self._error(line, f"the column {cells.PATH} names each document already, so --id cannot")
        if not (self.has_paths or self._options.collection):
            raise self._error(line, f"there is no column {cells.PATH}, so say where the rows go with --collection")

    def _survey(self, columns: dict[str, _Column]) -> dict[str, str]:
        """Show each column its cells, and return the types that the file declares."""
        declared: dict[str, str] = {}
        for line, record in self._until_total():
            for column in columns.values():
                if column.possible and (cell := record.get(column.name, "")).strip():
                    column.see(cell, line)
            if cells.TYPES in record:
                declared |= self._object(line, record, cells.TYPES)
                if not all(kind in KINDS for kind in declared.values()):
                    raise self._error(line, f"the types in {cells.TYPES} must be among {', '.join(KINDS)}")
        return declared

    def _until_total(self) -> Iterator[tuple[int, dict[str, str]]]:
        """As `_records`, and it finds `total_line`."""
        last = None
        for following in self._records():
            if last:
                yield last
            last = following
        if last and not (self.has_paths or self._options.keeps_total):
            self.total_line = last[0]
            if totals.is_total(last[1], lambda: (record for _, record in self._records())):
                return
            self.total_line = None
        if last:
            yield last

    def _reader(self, column: _Column, kind: str | None) -> Callable[[str], Any]:
        marks = [mark for mark in cells.NUMBERS if mark in column.possible]
        if column.is_empty and not kind:
            kind = "text"
        if kind == "number" or (marks and not kind):
            return self._number_reader(column, marks or [self._options.decimal or "."], is_declared=bool(kind))
        if kind:
            self.kinds[column.name] = kind
            return cells.DECLARED[kind]
        kind = next(iter(column.possible), "text")
        self.kinds[column.name] = f"text, since {column.spoiler}" if column.spoiler else kind
        return column.possible.get(kind, cells.unguarded)

    def _number_reader(self, column: _Column, marks: list[str], is_declared: bool) -> Callable[[str], Any]:
        """Where commas divide the cells, a point is a decimal point, but a comma may be anything."""
        is_comma_separated = self._delimiter == ","
        if len(marks) == 2:
            doubt = column.marked.get(",") or (not is_comma_separated and column.marked.get("."))
        else:
            is_list = marks == [","] and is_comma_separated and not (self._options.decimal or is_declared)
            doubt = is_list and (column.marked.get(",") or column.marked.get("."))
        if doubt:
            raise InvalidArgument(
                f"{self._path}:{doubt} can be read in two ways. Give the decimal mark with --decimal . or --decimal , "
                f"or keep the column as it is with --type {excerpt(f'{column.name}=text')}."
            )
        read = cells.NUMBERS[marks[0]]
        self.kinds[column.name] = "double" if marks[0] in column.fractional else "integer"
        if marks[0] not in column.fractional:
            return read
        return lambda cell: number if abs(number := read(cell)) > cells.EXACT_MAX else float(number)

    def _object(self, line: int, record: dict[str, str], name: str) -> dict[str, Any]:
        try:
            return msgspec.json.decode(record[name], type=dict[str, Any])
        except (msgspec.DecodeError, RecursionError):
            raise self._error(line, f"{name} must be a JSON object") from None

    def lines(self) -> Iterator[tuple[Path, int, bytes]]:
        """As `jsonl.records`."""
        fields = {name: cells.field_path(name) for name in self._readers}
        seen: set[bytes] = set()
        for line, record in self._records():
            if record.get(cells.DELETED, "").strip().lower() == "true":
                raise self._error(line, "this row is a deletion, and an import only writes")
            path, data = self._path_of(line, record), dict[str, Any]()
            if (digest := hashlib.blake2b(path.encode(), digest_size=12).digest()) in seen:
                raise self._error(line, f"an earlier row is {excerpt(path)} too")
            seen.add(digest)
            for name, read in self._readers.items():
                if (cell := record.get(name)) and (read is cells.unguarded or cell.strip()):
                    try:
                        value = read(cell)
                    except ValueError:
                        raise self._error(line, f"{excerpt(cell, 40)} in {name} is not of the type given") from None
                    if not _put(data, fields[name], value):
                        raise self._error(line, f"{excerpt(name)} and another column both give that field")
            for name, value in self._object(line, record, cells.OTHER).items() if cells.OTHER in record else ():
                _put(data, cells.field_path(name), value)  # unless someone has since filled in its cell
            yield self._path, line, msgspec.json.encode({"path": path, "data": data})

    def _path_of(self, line: int, record: dict[str, str]) -> str:
        given = self.id_column and cells.unguarded(record.get(self.id_column, ""))
        if self.has_paths:
            if not (path := cells.unguarded(record.get(cells.PATH, ""))):
                raise self._error(line, f"{cells.PATH} is empty")
            return path
        if given is None:  # the same each time, so that an interrupted import can be run again
            given = hashlib.blake2b(msgspec.json.encode((line, record)), digest_size=10).hexdigest()
        if not given.strip() or "/" in given:
            raise self._error(line, f"{excerpt(given)} in {self.id_column} cannot be a document's id")
        return paths.join(self._options.collection or "", given.strip())


def _put(data: dict[str, Any], path: FieldPath, value: Any) -> bool:
    """Unless something is in the way."""
    for name in path[:-1]:
        if type(data := data.setdefault(name, {})) is not dict:
            return False
    return path[-1] not in data and data.setdefault(path[-1], value) is value
