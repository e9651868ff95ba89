"""Seeded vectors and texts for the search workloads, loaded into Firebrick and into PostgreSQL."""

import contextlib
import functools
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import asyncpg
import numpy as np

from benchmarks import dataset, targets
from benchmarks.client import Client
from benchmarks.harness import drive
from firebrick.cluster.local.engine import find_program, free_ports
from firebrick.model import wire
from firebrick.model.decoding import DOUBLE

DATABASE = "projects/benchmark-search/databases/(default)"
CHUNK = 500  # documents in a commit
WORDS = 120
COMMONEST = "the of and to a in is it for that with as on be at by this not or are".split()  # noqa: SIM905
_RULES = "service cloud.firestore { match /databases/{name}/documents/c/{id} { allow read: if request.auth != null; } }"
_VOCABULARY = 100_000
_POSTGRES_SETTINGS = "-k '' --shared_buffers=3GB --work_mem=256MB --max_wal_size=8GB --synchronous_commit=off --jit=off"
_ELEMENT = np.dtype([("tag", "S3"), ("number", "<f8")])


@dataclass(frozen=True)
class Corpus:
    """The collection `c`. Each document has a `half` of 0 or 1, and a vector `v` or else a `text`."""

    count: int
    dimension: int = 0

    def __str__(self) -> str:
        return f"{self.count:,} by {self.dimension}" if self.dimension else f"{self.count:,} texts"

    @property
    def name(self) -> str:
        return f"c_{self.count}_{self.dimension}"

    @property
    def chunks(self) -> range:
        return range(-(-self.count // CHUNK))

    def vectors(self, chunk: int) -> np.ndarray:
        return np.random.default_rng(chunk).standard_normal((CHUNK, self.dimension), np.float32)

    def texts(self, chunk: int) -> list[str]:
        return list(map(" ".join, draw_words(np.random.default_rng(chunk), (CHUNK, WORDS)).tolist()))

    def writes(self, chunk: int) -> list[bytes]:
        """Each is a field of a CommitRequest. Going through protobuf's classes would take most of a load's time."""
        if self.dimension:
            name, values = b"v", map(_vector_value, self.vectors(chunk))
        else:
            name, values = b"text", (wire.field(17, text.encode()) for text in self.texts(chunk))
        return [_write(chunk * CHUNK + at, name, value) for at, value in enumerate(values)]

    def index_file(self, folder: Path) -> Path:
        text = {"fieldPath": "text", "searchConfig": {"textSpec": {}}}
        vector = {"fieldPath": "v", "vectorConfig": {"dimension": self.dimension, "flat": {}}}
        shapes = [[vector], [{"fieldPath": "half", "order": "ASCENDING"}, vector]] if self.dimension else [[text]]
        file = folder / "indexes.json"
        file.write_text(json.dumps({"indexes": [{"collectionGroup": "c", "fields": fields} for fields in shapes]}))
        return file


@functools.cache
def _vocabulary() -> tuple[np.ndarray, np.ndarray]:
    """English's commonest words and then made-up ones; and a table from which to draw them by Zipf's law."""
    syllables = np.array([consonant + vowel for consonant in "bdfgklmnprtvz" for vowel in "aiou"])
    picks = syllables[np.random.default_rng(0).integers(len(syllables), size=(2 * _VOCABULARY, 3))]
    made_up = list(dict.fromkeys(map("".join, picks.tolist())))
    words = np.array([*COMMONEST, *made_up][:_VOCABULARY], object)
    return words, np.repeat(np.arange(len(words), dtype=np.int32), len(words) // np.arange(1, len(words) + 1))


def draw_words(random: np.random.Generator, shape: int | tuple[int, int]) -> np.ndarray:
    words, table = _vocabulary()
    return words[table[random.integers(len(table), size=shape)]]


def _entry(number: int, name: bytes, value: bytes) -> bytes:
    return wire.field(number, wire.field(1, name) + wire.field(2, value))


def _vector_value(numbers: np.ndarray) -> bytes:
    elements = np.empty(len(numbers), _ELEMENT)
    elements["tag"], elements["number"] = bytes([0x0A, 9, DOUBLE]), numbers
    kind = _entry(1, b"__type__", wire.field(17, b"__vector__"))
    return wire.field(6, kind + _entry(1, b"value", wire.field(9, elements.tobytes())))


def _write(number: int, name: bytes, value: bytes) -> bytes:
    document = wire.field(1, f"{DATABASE}/documents/c/{number:020}".encode())
    document += _entry(2, b"half", bytes([0x10, number % 2])) + _entry(2, name, value)
    return wire.field(2, wire.field(1, document))


def commit_request(writes: list[bytes]) -> bytes:
    return wire.field(1, DATABASE.encode()) + b"".join(writes)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="firebrick-benchmark-") as scratch:
        Path(scratch).chmod(0o711)  # PostgreSQL may run as another user
        yield Path(scratch)


@contextlib.contextmanager
def _folder(name: str) -> Iterator[Path]:
    """Under $SEARCH_DATA, it is kept for the next run."""
    with scratch_folder() as scratch:
        (folder := Path(os.environ.get("SEARCH_DATA", scratch), name)).mkdir(exist_ok=True)
        yield folder


@contextlib.asynccontextmanager
async def in_firebrick(corpus: Corpus) -> AsyncIterator[Callable[[], contextlib.AbstractAsyncContextManager]]:
    """Gives a function that starts a server on the loaded data, with the corpus's indexes."""
    with _folder(corpus.name) as folder:
        if not (folder / "loaded").exists():
            async with targets.firebrick(cwd=folder) as target:
                with contextlib.closing(await Client.connect(target.address)) as client:

                    async def send(chunk: int) -> None:
                        await client.call("Commit", commit_request(corpus.writes(chunk)))

                    await drive(send, iter(corpus.chunks), 2, None)
                    assert await dataset.count(client, DATABASE, "c") == corpus.count
            (folder / "loaded").touch()
        (rules := folder / "firestore.rules").write_text(_RULES)
        yield lambda: targets.firebrick("--indexes", corpus.index_file(folder), "--rules", rules, cwd=folder)


@contextlib.asynccontextmanager
async def in_postgres(corpus: Corpus) -> AsyncIterator[asyncpg.Connection]:
    """The table `c`, laid out to suit it: vectors in the rows, and texts already parsed, under a GIN index."""
    with _folder(f"postgres-{corpus.name}") as folder:
        async with _postgres(folder) as connection:
            if not (folder / "loaded").exists():
                await connection.execute("DROP TABLE IF EXISTS c; SET maintenance_work_mem = '1GB'")
                await (_load_vectors if corpus.dimension else _load_texts)(connection, corpus)
                await connection.execute("VACUUM ANALYZE c")
                await connection.execute("CHECKPOINT")
                (folder / "loaded").touch()
            yield connection


@contextlib.asynccontextmanager
async def _postgres(folder: Path) -> AsyncIterator[asyncpg.Connection]:
    programs = find_program("initdb", "micromamba install -c conda-forge postgresql pgvector").parent
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    run = functools.partial(subprocess.run, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)
    if user:
        shutil.chown(folder, user)
    if not (folder / "data").exists():
        run([programs / "initdb", "-Ddata", "-Upostgres", "-Atrust", "-EUTF8", "-N"])
    (port,) = free_ports(1)
    run([programs / "pg_ctl", "start", "-Ddata", "-llog", "-o", f"-h 127.0.0.1 -p {port} {_POSTGRES_SETTINGS}"])
    try:
        yield await asyncpg.connect(host="127.0.0.1", port=port, user="postgres")
    finally:
        run([programs / "pg_ctl", "stop", "-Ddata"])


async def _load_vectors(connection: asyncpg.Connection, corpus: Corpus) -> None:
    await connection.execute("CREATE EXTENSION IF NOT EXISTS vector")
    await connection.execute(f"CREATE TABLE c (id int, half int, v vector({corpus.dimension}) STORAGE PLAIN)")
    for chunk in corpus.chunks:
        rows = enumerate(corpus.vectors(chunk).tolist(), chunk * CHUNK)
        await connection.executemany("INSERT INTO c VALUES ($1, $1 % 2, $2::real[]::vector)", list(rows))


async def _load_texts(connection: asyncpg.Connection, corpus: Corpus) -> None:
    parsed = "words tsvector STORAGE MAIN GENERATED ALWAYS AS (to_tsvector('english', text)) STORED"
    await connection.execute(f"CREATE TABLE c (id int, text text, {parsed})")
    for chunk in corpus.chunks:
        rows = enumerate(corpus.texts(chunk), chunk * CHUNK)
        await connection.copy_records_to_table("c", records=list(rows), columns=["id", "text"])
    await connection.execute("CREATE INDEX ON c USING gin (words)")
