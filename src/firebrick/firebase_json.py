"""What a Firebase project's `firebase.json` and `.firebaserc` say about Firestore and functions.

These files belong to the Firebase CLI, so keys that we have no use for are ignored, whatever they hold.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Struct, field

from firebrick.model import jsonc
from firebrick.model.errors import SetupError
from firebrick.model.jsonc import Place
from firebrick.model.paths import DEFAULT_DATABASE

FILE_NAME = "firebase.json"

Shape = TypeVar("Shape")


@dataclass(frozen=True)
class DatabaseFiles:
    database: str
    rules: Path | None
    indexes: Path | None
    edition: str | None  # "standard" or "enterprise"


@dataclass(frozen=True)
class FirebaseProject:
    path: Path
    project: str | None
    host: str | None
    port: int | None
    edition: str | None  # the emulator's, for databases that name none
    databases: tuple[DatabaseFiles, ...]
    absent_indexes: tuple[str, ...]  # a complaint for each index file that it names and that does not exist
    functions: tuple[Path, ...]  # the folders of its codebases, as far as they exist


class _Database(Struct):
    database: str | None = None
    target: str | None = None
    rules: str | None = None
    indexes: str | None = None
    edition: str | None = None


class _Emulator(Struct):
    host: str | None = None
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] | None = None
    edition: str | None = None


class _Emulators(Struct):
    firestore: _Emulator = field(default_factory=_Emulator)


class _Firebase(Struct):
    functions: Any = None
    firestore: _Database | list[_Database] | None = None
    emulators: _Emulators = field(default_factory=_Emulators)


class _Targets(Struct):
    firestore: dict[str, list[str]] = {}


class _Aliases(Struct):
    projects: dict[str, str] = {}
    targets: dict[str, _Targets] = {}


class _File(Generic[Shape]):
    """A parsed file that can say on which line a value stands."""

    def __init__(self, path: Path, shape: type[Shape]) -> None:
        self.path = path
        self.absent: list[str] = []
        try:
            self._data = path.read_bytes()
        except OSError as error:
            raise SetupError(f"{path}: {error.strerror}") from None
        try:
            self.content = msgspec.convert(jsonc.parse(self._data, path), shape, strict=False)
        except msgspec.ValidationError as error:
            problem, _, where = str(error).partition(" - at ")
            steps = re.findall(r"\.(\w+)|\[(\d+)\]", where.partition("[...]")[0])
            raise self.error(tuple(key or int(index) for key, index in steps), problem) from None

    def error(self, place: Place, problem: str) -> SetupError:
        name = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place).lstrip(".")
        return SetupError(f"{self.path}:{jsonc.line_of(self._data, place)}: {name and name + ': '}{problem}")

    def named_file(self, place: Place, name: str | None, *, is_needed: bool) -> Path | None:
        if not name:
            return None
        path = self.path.parent / name.replace("\\", "/")
        if path.is_file():
            return path
        error = self.error(place, f"there is no file {name!r}")
        if is_needed:
            raise error
        self.absent.append(str(error))
        return None

    def edition(self, place: Place, name: str | None) -> str | None:
        if name and name.lower() not in ("standard", "enterprise"):
            raise self.error(place, f'use "standard" or "enterprise", not {name!r}')
        return name.lower() if name else None


def project_id(path: Path, name: str) -> str:
    """What a project's alias stands for, by the .firebaserc beside this firebase.json. An id stands for itself."""
    return _aliases(path).projects.get(name, name)


def aliases_of(project: str, folder: Path) -> list[str]:
    """By the Firebase project that a folder is in, if any."""
    path = next((path for each in (folder, *folder.parents) if (path := each / FILE_NAME).is_file()), None)
    return [alias for alias, name in _aliases(path).projects.items() if name == project] if path else []


def _aliases(path: Path) -> _Aliases:
    path = path.with_name(".firebaserc")
    return _File(path, _Aliases).content if path.is_file() else _Aliases()


def read(path: Path, chosen_project: str = "") -> FirebaseProject:
    """Read a firebase.json, and the .firebaserc beside it. A mistake raises SetupError with the file and line."""
    file, aliases = _File(path, _Firebase), _aliases(path)
    known = list(aliases.projects.values())
    project = aliases.projects.get("default") or (known[0] if len(known) == 1 else None)
    emulator = file.content.emulators.firestore
    targets = [aliases.targets.get(name or "", _Targets()).firestore for name in (project, chosen_project)]
    return FirebaseProject(
        path=path,
        project=project,
        host=(emulator.host or "").strip() or None,  # an empty host would mean every interface
        port=emulator.port,
        edition=file.edition(("emulators", "firestore", "edition"), emulator.edition),
        databases=_databases(file, targets[0] | targets[1]),
        absent_indexes=tuple(file.absent),
        functions=_functions(path.parent, file.content.functions),
    )


def _functions(folder: Path, section: Any) -> tuple[Path, ...]:
    entries = [entry for entry in (section if isinstance(section, list) else [section]) if isinstance(entry, dict)]
    sources = [entry.get("source") or "functions" for entry in entries if "remoteSource" not in entry]
    found = [folder / source.replace("\\", "/") for source in sources if isinstance(source, str)]
    return tuple(each for each in found if each.is_dir())


def _databases(file: _File[_Firebase], targets: dict[str, list[str]]) -> tuple[DatabaseFiles, ...]:
    section = file.content.firestore or []
    entries: dict[Place, _Database] = (
        {("firestore", position): entry for position, entry in enumerate(section)}
        if isinstance(section, list)
        else {("firestore",): section}
    )
    databases: dict[str, DatabaseFiles] = {}
    for place, entry in entries.items():
        if entry.target and entry.target not in targets:
            raise file.error((*place, "target"), f".firebaserc gives the project no target {entry.target!r}")
        for name in targets[entry.target] if entry.target else [entry.database or DEFAULT_DATABASE]:
            if name in databases:
                raise file.error(place, f"the database {name!r} is listed twice")
            databases[name] = DatabaseFiles(
                database=name,
                rules=file.named_file((*place, "rules"), entry.rules, is_needed=True),
                indexes=file.named_file((*place, "indexes"), entry.indexes, is_needed=False),
                edition=file.edition((*place, "edition"), entry.edition),
            )
    return tuple(databases.values())
