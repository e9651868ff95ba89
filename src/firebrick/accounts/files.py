"""The JSON and CSV files of `firebase auth:export`. A user in memory has the fields that the API gives one."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import msgspec

from firebrick.model.errors import SetupError, reading_text

User: TypeAlias = dict[str, Any]

_COLUMNS = {
    "localId": 0, "email": 1, "emailVerified": 2, "passwordHash": 3, "salt": 4, "displayName": 5, "photoUrl": 6,
    "createdAt": 23, "lastLoginAt": 24, "phoneNumber": 25, "disabled": 26, "customAttributes": 27,
}  # fmt: skip
_PROVIDER_COLUMNS = {
    "google.com": 7, "facebook.com": 11, "twitter.com": 15, "github.com": 19, "apple.com": 28, "microsoft.com": 32,
    "gc.apple.com": 36, "playgames.google.com": 40, "linkedin.com": 44, "yahoo.com": 48,
}  # fmt: skip
_PROVIDER_FIELDS = ("rawId", "email", "displayName", "photoUrl")
_COLUMNS_MIN, _COLUMNS_MAX = 25, 52  # older releases of the Firebase CLI wrote fewer
_CSV_FORM = "The file must have a row for each user, with commas between columns, and no headings"
_ROUNDED = re.compile(r"\d\.\d+E\+\d+")
_STANDARD_BASE64 = str.maketrans("-_", "+/")


class _File(msgspec.Struct):
    users: list[msgspec.Raw]  # each is decoded in its turn, which keeps a million of them small


def is_csv(path: Path) -> bool:
    if path.suffix.lower() not in (".json", ".csv"):
        raise SetupError(f"{path}: the name must end in .json or .csv")
    return path.suffix.lower() == ".csv"


def read(path: Path) -> Iterator[tuple[str, User]]:
    """Each user, after its place in the file."""
    try:
        with reading_text(path):
            yield from _read_csv(path) if is_csv(path) else _read_json(path)
    except (msgspec.DecodeError, RecursionError) as error:
        raise SetupError(f"{path}: this is not a file of users as `firebase auth:export` writes it: {error}") from None


def _read_json(path: Path) -> Iterator[tuple[str, User]]:
    for number, raw in enumerate(msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=_File).users, 1):
        user = msgspec.json.decode(raw, type=User)
        if "lastSignedInAt" in user:
            user["lastLoginAt"] = user.pop("lastSignedInAt")
        yield f"{path}: user {number}", user


def _read_csv(path: Path) -> Iterator[tuple[str, User]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.reader(file, skipinitialspace=True, strict=True)
        try:
            for row in rows:
                if any(map(str.strip, row)):
                    yield f"{path}:{rows.line_num}", _from_row(row)
        except csv.Error as error:
            raise SetupError(f"{path}:{rows.line_num}: {error}. {_CSV_FORM}") from None


def _from_row(row: list[str]) -> User:
    if len(row) < _COLUMNS_MIN:
        raise csv.Error(f"expected {_COLUMNS_MIN} columns or more, found {len(row)}")
    cells = [*row, *[""] * _COLUMNS_MAX]
    user: User = {name: cells[at] for name, at in _COLUMNS.items() if cells[at].strip()}
    user |= {name: user[name].strip() for name in user.keys() - {"localId", "displayName"}}
    user["providerUserInfo"] = providers = [
        {"providerId": provider_id, **dict(zip(_PROVIDER_FIELDS, cells[at:], strict=False))}
        for provider_id, at in _PROVIDER_COLUMNS.items()
        if cells[at].strip()
    ]
    if not (providers or user.keys() & {"email", "emailVerified", "phoneNumber"}):
        raise csv.Error("this row is not a user, whose third column would be true or false")
    if any(_ROUNDED.fullmatch(provider["rawId"]) for provider in providers):
        raise csv.Error("a spreadsheet has rounded a provider's id for this user, so export the users again")
    return user


def write(file: BinaryIO, users: Iterable[User], as_csv: bool) -> int:
    """Returns how many there were."""
    count = 0
    if as_csv:
        text = io.TextIOWrapper(file, encoding="utf-8", newline="")
        rows = csv.writer(text, lineterminator="\r\n")
        for user in users:
            rows.writerow(_as_row(_exported(user)))
            count += 1
        text.detach()
        return count
    file.write(b'{"users": [')
    for count, user in enumerate(map(_exported, users), 1):
        if "lastLoginAt" in user:
            user["lastSignedInAt"] = user.pop("lastLoginAt")
        file.write(b"%b\n%b" % (b"," * (count > 1), msgspec.json.encode(user)))
    file.write(b"\n]}\n")
    return count


def _exported(user: User) -> User:
    """With only the fields that `firebase auth:import` takes."""
    kept = {name: user[name] for name in _COLUMNS if name in user}
    if not kept.get("passwordHash", "").count(":"):  # the Auth emulator's are not base64
        kept |= {name: kept[name].translate(_STANDARD_BASE64) for name in ("passwordHash", "salt") if name in kept}
    kept["providerUserInfo"] = [
        {name: provider[name] for name in ("providerId", *_PROVIDER_FIELDS) if name in provider}
        for provider in user.get("providerUserInfo", ())
        if provider["providerId"] not in ("password", "phone")
    ]
    return kept


def _as_row(user: User) -> list[str]:
    row = [""] * _COLUMNS_MAX
    for name, at in _COLUMNS.items():
        value = user.get(name, "")
        row[at] = str(value).lower() if isinstance(value, bool) else value
    for provider in user["providerUserInfo"]:
        if (start := _PROVIDER_COLUMNS.get(provider["providerId"])) is None:
            raise SetupError(f"CSV has no columns for the provider {provider['providerId']!r}: export as JSON")
        row[start : start + len(_PROVIDER_FIELDS)] = [provider.get(name, "") for name in _PROVIDER_FIELDS]
    return row
