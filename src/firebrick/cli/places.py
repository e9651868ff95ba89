"""Where a command reads or writes: a path, an s3:// URL, or `-` for a pipe.

The work is always done on a path. For the other two that is in the system's temporary folder, so a pipe or a bucket
gets nothing until there is a whole result.
"""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from firebrick.model.errors import FailedPrecondition, FirestoreError, NotFound, SetupError
from firebrick.transfer import files
from firebrick.transfer.buckets import Bucket

PIPE = "-"


def is_local(place: str) -> bool:
    return place != PIPE and "://" not in place


@contextlib.contextmanager
def reading(place: str) -> Iterator[Path]:
    if is_local(place):
        yield Path(place)
        return
    with _stand_in(place) as path:
        with files.reporting():
            if place == PIPE:
                with path.open("wb") as file:
                    shutil.copyfileobj(sys.stdin.buffer, file)
            else:
                _download(Bucket(place), path)
        yield path


def _download(bucket: Bucket, path: Path) -> None:
    try:
        bucket.fetch("", path)
    except NotFound:
        if not (names := bucket.names()):
            raise
        for name in names:
            (file := files.inside(path, name)).parent.mkdir(parents=True, exist_ok=True)
            bucket.fetch(name, file)


@contextlib.contextmanager
def writing(place: str, is_folder: bool = False) -> Iterator[Path]:
    """The path holds what is in the place now, so that the block can refuse to replace it."""
    if is_local(place):
        yield Path(place)
        return
    with _stand_in(place) as path:
        bucket = None if place == PIPE else Bucket(place)
        if is_folder and not bucket:
            raise SetupError("Google's format is a folder, which cannot go to standard output")
        if is_folder and bucket and bucket.names():  # several objects cannot be replaced at once
            raise FailedPrecondition(f"{place} is not empty. Export to a new path.")
        if bucket and not is_folder:
            with files.reporting(), contextlib.suppress(NotFound):
                bucket.fetch("", path)
        yield path
        if not bucket:
            with path.open("rb") as file:
                shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.buffer.flush()
        elif is_folder:
            for each in sorted(filter(Path.is_file, path.rglob("*")), key=lambda each: -len(each.parts)):
                bucket.send(each.relative_to(path).as_posix(), each)  # metadata, which is higher up, goes last
        else:
            bucket.send("", path)


@contextlib.contextmanager
def _stand_in(place: str) -> Iterator[Path]:
    """A path with the place's own last name. Errors that mention it name the place instead."""
    with tempfile.TemporaryDirectory(prefix="firebrick-") as folder:
        path = files.inside(Path(folder), PurePosixPath(place).name)
        try:
            yield path
        except FirestoreError as error:
            raise type(error)(str(error).replace(str(path), place.rstrip("/"))) from None
