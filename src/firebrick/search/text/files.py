"""A text index on disk. Tantivy commits atomically and merges in the background, but does not look for damage."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

import tantivy
from msgspec import msgpack

from firebrick.database.config import EVERY_FIELD
from firebrick.model.documents import Document
from firebrick.model.limits import MIB
from firebrick.model.values import Value
from firebrick.search.definitions import Text
from firebrick.search.files import Damaged, checksum
from firebrick.search.text import analysis
from firebrick.search.text.analysis import PATH
from firebrick.search.text.queries import IndexStatistics

# Each commit writes out its whole vocabulary, so few large ones cost much less. The writer must have room for one:
# were it to stop and write by itself, its queue would fill and hold up the event loop.
_PENDING_MAX = 100_000
_PENDING_BYTES_MAX = 48 * MIB
_WRITER_BYTES = 256 * MIB


class TextView(IndexStatistics):
    """The number of each of its documents is the time of its creation."""

    @property
    def size(self) -> int:
        return self.searcher.num_docs - 1  # the probe


def searched(definition: Text, document: Document) -> Value:
    if EVERY_FIELD in definition.fields:
        return Document(document.row).fields  # of a copy, which alone keeps what it decodes
    return list(map(document.get, definition.fields))


@contextlib.contextmanager
def suspecting_damage() -> Iterator[None]:
    """Tantivy raises ValueError for files that it cannot read, or panics, which is no Exception."""
    try:
        yield
    except BaseException as error:
        if isinstance(error, ValueError) or type(error).__name__ == "PanicException":
            raise Damaged(str(error)) from None
        raise


class TextFiles:
    def __init__(self, definition: Text, folder: Path, state: bytes) -> None:
        self._definition = definition
        self._folder = folder
        self._listing, self._listed = folder / "meta.json", b""
        self._checksums: dict[str, int] = msgpack.decode(state) if state else {}
        for name, expected in self._checksums.items():  # a merge may have replaced some since
            if (folder / name).exists() and checksum(folder / name) != expected:
                raise Damaged(f"{name} has a wrong checksum")
        with suspecting_damage():
            index = tantivy.Index.open(str(folder)) if state else tantivy.Index(analysis.schema(), str(folder))
            index.config_reader("manual")
            analysis.use_analyzers(index, definition.stemmer, for_plain=True)
            self._index = index
            self._writer = index.writer(_WRITER_BYTES, 1)
            if not state:
                self._writer.add_document(analysis.probe())
        self._pending = self._pending_bytes = 0
        self._takes_only_plain = True  # until it meets another text, since that tokenizer is much quicker
        self._held_back: dict[str, tantivy.Document] = {}  # for the other tokenizer

    @property
    def is_full(self) -> bool:
        return self._pending >= _PENDING_MAX or self._pending_bytes >= _PENDING_BYTES_MAX

    @property
    def has_moved(self) -> bool:
        """After a merge, there are files with no checksum yet."""
        return self._listing.read_bytes() != self._listed

    def put(self, path: str, document: Document | None, is_new: bool) -> None:
        if not is_new:
            self._writer.delete_documents_by_term(PATH, path)
        self._pending += 1
        self._held_back.pop(path, None)
        if document and (texts := analysis.texts_in(searched(self._definition, document))):
            entry = analysis.entry(texts, document.create_time)
            entry.add_text(PATH, path)
            self._pending_bytes += len(document.row)
            if self._takes_only_plain and not all(map(analysis.is_plain, texts)):
                self._held_back[path] = entry
            else:
                self._writer.add_document(entry)

    def commit(self) -> tuple[TextView, bytes]:
        with suspecting_damage():
            if self._held_back:
                analysis.use_analyzers(self._index, self._definition.stemmer, for_plain=False)
                self._writer.commit()  # which ends the segment in hand
                for entry in self._held_back.values():
                    self._writer.add_document(entry)
                self._takes_only_plain, self._held_back = False, {}
            self._writer.commit()
            self._index.reload()
        self._pending = self._pending_bytes = 0
        self._note_checksums()
        return TextView(self._index.searcher()), msgpack.encode(self._checksums)

    def _note_checksums(self) -> None:
        """Of the segments that are complete. Their files never change."""
        self._listed = self._listing.read_bytes()
        segments = {segment["segment_id"].replace("-", "") for segment in json.loads(self._listed)["segments"]}
        known, self._checksums = self._checksums, {}
        for file in self._folder.iterdir():
            if file.name.partition(".")[0] in segments:
                with contextlib.suppress(FileNotFoundError):  # a merge has just ended
                    self._checksums[file.name] = known.get(file.name) or checksum(file)

    def tidy(self) -> None:
        """Tantivy does."""

    def close(self) -> None:
        with suspecting_damage():
            self._writer.rollback()  # which gives up any merge, rather than wait for it
            self._writer.wait_merging_threads()
