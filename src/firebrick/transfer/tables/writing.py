"""Writing a table. The documents wait in a temporary file until all have been surveyed, so memory stays level."""

import collections
import contextlib
import gc
import importlib.util
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

from firebrick.model import decoding, wire
from firebrick.model.errors import NotFound, SetupError
from firebrick.model.values import Fields
from firebrick.transfer import files, frames, schema
from firebrick.transfer.frames import Frame, Page
from firebrick.transfer.progress import Report
from firebrick.transfer.tables import cells
from firebrick.transfer.tables.columns import Column, Grid, Survey

Batch: TypeAlias = list[list[Any]]
"""Each column's cells."""

_BATCH_DOCUMENTS = 2000  # bounds memory when tiny documents have many columns


class Table:
    def __init__(self, path: Path, is_csv: bool, with_deletions: bool, report: Report) -> None:
        if not (is_csv or importlib.util.find_spec("pyarrow")):
            raise SetupError("Parquet needs a library: pip install 'firebrick[parquet]'")
        self._path = path
        self._is_csv = is_csv
        self._with_deletions = with_deletions
        self._report = report
        self._count = 0
        self.misfits: collections.Counter[str] = collections.Counter()
        """As `Grid.misfits`, once it is written."""

    @contextlib.contextmanager
    def output(self) -> Iterator[Callable[[Frame], None]]:
        survey = Survey()
        with files.replacing_file(self._path) as file, tempfile.TemporaryFile() as spool, _collecting_seldom():

            def take(frame: Frame) -> None:
                if isinstance(frame, Page):
                    spool.write(frames.encode(frame))
                    self._count += len(frame.documents)
                    for documents in _batches(frame):
                        survey.add(_fields(documents))

            yield take
            if not (self._count or self._with_deletions):
                raise NotFound("That collection has no documents, so no table was written. Check the names.")
            spool.seek(0)
            self._write(file, survey.grid(self._is_csv), spool)

    def _write(self, file: IO[bytes], grid: Grid, spool: IO[bytes]) -> None:
        own = [Column(cells.PATH, "text"), Column(cells.ID, "text")]
        times = [Column(cells.CREATED, "micros"), Column(cells.UPDATED, "micros")]
        deleted = [Column(cells.DELETED, "boolean")] * self._with_deletions
        columns = [*own, *grid.columns, Column(cells.OTHER, "json"), *times, *deleted]
        if self._is_csv:
            from firebrick.transfer.tables.csv_writing import write
        else:
            from firebrick.transfer.tables.parquet import write
        write(file, columns, self._rows(grid, spool))
        self.misfits = grid.misfits

    def _rows(self, grid: Grid, spool: IO[bytes]) -> Iterator[Batch]:
        done = 0
        for page in frames.read(spool):
            assert isinstance(page, Page)
            start = len(f"{page.database}/documents/")
            for documents in _batches(page):
                stamped = list(schema.Stamps.FromString(b"".join(wire.fields(1, documents))).documents)
                paths = [each.name[start:] for each in stamped]
                created = _micros([each.created for each in stamped])
                updated = _micros([each.updated for each in stamped])
                batch = [paths, [path.rpartition("/")[2] for path in paths], *grid.split(_fields(documents))]
                yield [*batch, created, updated, *([[not time for time in created]] if self._with_deletions else [])]
                self._report("Writing", done := done + len(documents), self._count)


@contextlib.contextmanager
def _collecting_seldom() -> Iterator[None]:
    """A batch is a great many containers with no cycles, and looking for those would take a quarter of the time."""
    usual = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _batches(page: Page) -> Iterator[list[bytes]]:
    return (page.documents[at : at + _BATCH_DOCUMENTS] for at in range(0, len(page.documents), _BATCH_DOCUMENTS))


def _fields(documents: list[bytes]) -> list[Fields]:
    decoder, past_name, tag = decoding.Decoder, decoding.past_name, decoding.DOCUMENT_ENTRY
    return [decoder(data).fields(past_name(data, 0), len(data), tag) for data in documents]


def _micros(times: list[Any]) -> list[int | None]:
    return [time.seconds * 1_000_000 + time.nanos // 1000 or None for time in times]
