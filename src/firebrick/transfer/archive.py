"""A backup file: the frames of one snapshot, in gzip, whose checksum shows any damage."""

import contextlib
import gzip
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, cast

from firebrick.database.config import Config
from firebrick.model.errors import InvalidArgument
from firebrick.transfer import files, frames
from firebrick.transfer.frames import Definition, End, Frame, Header, Keys, Page, Users


@dataclass
class Summary:
    time: int = 0
    definitions: dict[str, Config] = field(default_factory=dict)
    documents: dict[str, int] = field(default_factory=dict)
    users: dict[str, int] = field(default_factory=dict)  # by the name of their project's default database
    keys: dict[str, bytes] = field(default_factory=dict)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Callable[[Frame], object]]:
    with files.replacing_file(path, private=True) as file, gzip.GzipFile("", "wb", 1, file) as packed:
        yield lambda frame: packed.write(frames.encode(frame))


def read(path: Path) -> Iterator[Frame]:
    with files.reporting(), path.open("rb") as file, gzip.GzipFile(fileobj=file) as packed:
        try:
            yield from frames.read(cast(IO[bytes], packed))
        except (gzip.BadGzipFile, zlib.error, EOFError, InvalidArgument) as error:
            raise InvalidArgument(
                f"{path}, before byte {file.tell()}: this is not a Firebrick backup, or it is damaged ({error})"
            ) from None


def is_compressed(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def verify(path: Path) -> Summary:
    """Read a whole backup, to be sure of it before anything is replaced."""
    summary, expected = Summary(), None
    for frame in read(path):
        match frame:
            case Header() if frame.version > frames.VERSION:
                raise InvalidArgument(f"{path} was written by a later release of Firebrick: upgrade to restore it.")
            case Header():
                summary.time = frame.time
            case Definition(database, config):
                summary.definitions[database], summary.documents[database] = config, 0
            case Page(database, documents) if database in summary.documents:
                summary.documents[database] += len(documents)
            case Users(database, accounts):
                summary.users[database] = summary.users.get(database, 0) + len(accounts)
            case Keys(keys):
                summary.keys |= keys
            case End(documents=count):
                expected = count
    if expected != sum(summary.documents.values()):
        raise InvalidArgument(f"{path}: this is not a Firebrick backup, or it is incomplete")
    return summary
