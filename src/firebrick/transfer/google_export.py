"""The folders that hosted Firestore and Google's emulator export.

    DIR/firebase-export-metadata.json             only from the Firebase CLI, beside auth_export/ and the like
    DIR/NAME/NAME.overall_export_metadata         a log: a version, then the parts and their entity counts
    DIR/NAME/all_namespaces/all_kinds/*.export_metadata    one per part: the names of its output files
    DIR/NAME/all_namespaces/all_kinds/output-N    logs of entities

Every entity's key names its project and database, so one export can hold several of each.
"""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf.message import DecodeError

from firebrick.model import clock, jsonc
from firebrick.model.errors import FailedPrecondition, InvalidArgument, SetupError
from firebrick.transfer import entities, files, log, schema

Write: TypeAlias = Callable[[list[bytes]], None]
"""Adds serialized documents to an export."""

FIREBASE_METADATA = "firebase-export-metadata.json"
_OVERALL = ".overall_export_metadata"
_VERSION_RECORD = b"\x33"
_PART = Path("all_namespaces/all_kinds/all_namespaces_all_kinds.export_metadata")
_FIREBASE_NAME = "firestore_export"
# The releases whose layout we write. The Firebase CLI wants both keys.
CLI_VERSION, _EMULATOR_VERSION = "14.10.0", "1.19.9"


def locate(path: Path) -> Path | None:
    """The overall metadata file of the export at `path`: that file, its folder, or the folder above."""
    if path.is_file():
        return path
    if (path / FIREBASE_METADATA).is_file():
        match firebase_metadata(path):
            case {"firestore": {"metadata_file": str(name)}}:
                overall = _named(path, name.encode(errors="replace"))
                interrupted = files.previous_of(overall.parent) / overall.name
                return interrupted if interrupted.exists() and not overall.exists() else overall
            case {"firestore": _}:
                raise InvalidArgument(f"{path / FIREBASE_METADATA}: firestore.metadata_file is missing")
        return None
    found = sorted(path.glob(f"*{_OVERALL}")) or sorted(path.glob(f"[!.]*/*{_OVERALL}"))
    if len(found) > 1:
        raise InvalidArgument(f"{path} holds {len(found)} exports; name one, such as {found[-1].parent}")
    if not found and (path.name == _PART.parts[0] or any(path.glob(f"**/{_PART.parts[0]}"))):
        raise InvalidArgument(f"{path}: the export's *{_OVERALL} file is missing")
    return found[0] if found else None


def is_of_other_emulators(path: Path) -> bool:
    """Whether the Firebase CLI exported this folder while only its Auth or Storage emulators were running."""
    return (path / FIREBASE_METADATA).is_file() and locate(path) is None


def firebase_metadata(folder: Path) -> dict[str, Any]:
    path = folder / FIREBASE_METADATA
    try:
        metadata = jsonc.parse(path.read_bytes(), path) if path.exists() else {}
    except SetupError as error:
        raise InvalidArgument(str(error)) from None
    if not isinstance(metadata, dict):
        raise InvalidArgument(f"{path}:1: expected a JSON object")
    return metadata


class Export:
    """An export that is open for reading."""

    def __init__(self, overall: Path) -> None:
        self._overall = overall
        records = [record for _, record in log.read(overall)]
        if len(records) < 2:
            raise InvalidArgument(f"{overall}: the list of the export's parts is missing")
        self._parts = [
            (self._outputs(overall.parent, part.metadata_file), part.entity_count)
            for record in records[1:]
            for part in _parse(schema.Overall, record, overall).parts
        ]
        self.size_bytes = sum(output.stat().st_size for outputs, _ in self._parts for output in outputs)

    @staticmethod
    def _outputs(folder: Path, metadata_file: bytes) -> list[Path]:
        path = _named(folder, metadata_file)
        groups = _parse(schema.PartMetadata, path.read_bytes(), path).outputs
        return [_named(path.parent, name) for group in groups for name in group.files]

    def records(self) -> Iterator[tuple[Path, int, bytes]]:
        """Each entity, after its file and offset."""
        for outputs, expected in self._parts:
            count = 0
            for output in outputs:
                for offset, record in log.read(output):
                    count += 1
                    yield output, offset, record
            if count != expected:  # the only sign of a file that was cut between two records
                place = outputs[0] if len(outputs) == 1 else outputs[0].parent if outputs else self._overall
                raise InvalidArgument(f"{place}: found {count} documents, but the export's metadata lists {expected}")


def _named(folder: Path, name: bytes) -> Path:
    """The file that an export's metadata names. One made on Windows does so with backslashes."""
    return files.inside(folder, name.decode(errors="replace").replace("\\", "/"))


def _parse(kind: Any, data: bytes, path: Path) -> Any:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidArgument(f"{path}: this is not export metadata, or it is damaged") from None


def _check_replaceable(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()) and not any(folder.glob(f"*{_OVERALL}")):
        raise FailedPrecondition(f"{folder} holds files that are not an export; choose another folder.")


def check_for_firebase(folder: Path) -> None:
    firebase_metadata(folder)
    _check_replaceable(folder / _FIREBASE_NAME)


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[Write]:
    """Write an export as hosted Firestore does. It replaces an earlier one only if the block succeeds."""
    overall_name = folder.name + _OVERALL
    _check_replaceable(folder)
    with files.replacing_folder(folder) as draft:
        started, count = clock.now(), 0
        output = draft / _PART.with_name("output-0")
        output.parent.mkdir(parents=True)
        with output.open("wb") as file:
            writer = log.Writer(file)

            def write(documents: list[bytes]) -> None:
                nonlocal count
                count += len(documents)
                writer.write(map(entities.from_document, documents))

            yield write
        part = schema.PartMetadata(
            export={"name": folder.name.encode(), "start_micros": started, "end_micros": clock.now()},
            outputs=[{"kind": b"", "files": [output.name.encode()]}],
        )
        (draft / _PART).write_bytes(part.SerializeToString())
        overall = schema.Overall()
        overall.parts.add(
            filter={"kinds": 2, "namespaces": 3},  # all of both
            metadata_file=_PART.as_posix().encode(),
            entity_count=count,
            byte_count=output.stat().st_size,
        )
        with (draft / overall_name).open("wb") as file:
            log.Writer(file).write([_VERSION_RECORD, overall.SerializeToString()])


@contextlib.contextmanager
def writing_for_firebase(folder: Path) -> Iterator[Write]:
    """Write an export as the Firebase CLI does, leaving the other emulators' parts of the folder alone."""
    if folder.name == _FIREBASE_NAME and (folder.parent / FIREBASE_METADATA).is_file():
        folder = folder.parent  # an export nested in this one would be hidden by it, and go when it is replaced
    metadata = {"version": CLI_VERSION, **firebase_metadata(folder)}
    metadata["firestore"] = {
        "version": _EMULATOR_VERSION,
        "path": _FIREBASE_NAME,
        "metadata_file": f"{_FIREBASE_NAME}/{_FIREBASE_NAME}{_OVERALL}",
    }
    with files.replacing_file(folder / FIREBASE_METADATA) as file:
        file.write(json.dumps(metadata, indent=2).encode())
        file.flush()  # so that a full disk is noticed before the old export is replaced
        with writing(folder / _FIREBASE_NAME) as write:
            yield write
