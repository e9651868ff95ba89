"""firestore.indexes.json, read and written."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import msgspec

from firebrick.database import indexes
from firebrick.database.config import EVERY_FIELD, Density, IndexField, IndexSpec, Mode, Override, single_field_indexes
from firebrick.model import jsonc, limits, paths
from firebrick.model.errors import FirestoreError, InvalidArgument, SetupError
from firebrick.model.paths import FieldPath

_Scope = Literal["COLLECTION", "COLLECTION_GROUP"]
_MODES: dict[str, Mode] = {
    "ASCENDING": "asc",
    "DESCENDING": "desc",
    "CONTAINS": "contains",
    "ARRAY_CONTAINS": "contains",
}


class _VectorConfig(msgspec.Struct):
    dimension: int


class _Field(msgspec.Struct, rename="camel"):
    field_path: str | None = None
    query_scope: _Scope = "COLLECTION"  # in an override
    order: Literal["ASCENDING", "DESCENDING"] | None = None
    array_config: Literal["CONTAINS"] | None = None
    mode: Literal["ASCENDING", "DESCENDING", "ARRAY_CONTAINS"] | None = None  # an older spelling of both
    vector_config: _VectorConfig | None = None
    search_config: dict[str, Any] | None = None

    def index_mode(self) -> Mode:
        modes = [_MODES[word] for word in (self.order, self.array_config, self.mode) if word]
        if self.vector_config is not None:
            modes.append("vector")
        if self.search_config is not None:
            modes.append("search")
        if len(modes) != 1:
            raise InvalidArgument("each field needs exactly one of order, arrayConfig, vectorConfig and searchConfig")
        return modes[0]


class _SearchOptions(msgspec.Struct, rename="camel", frozen=True):
    text_language: str = ""
    text_language_override_field_path: str = ""


class _Index(msgspec.Struct, rename="camel"):
    fields: list[_Field]
    collection_group: str = ""
    collection_id: str = ""  # an older spelling
    query_scope: _Scope = "COLLECTION"
    unique: bool = False
    density: Density | Literal["DENSITY_UNSPECIFIED"] = "DENSE"
    search_index_options: _SearchOptions = _SearchOptions()


class _Override(msgspec.Struct, rename="camel"):
    collection_group: str
    field_path: str
    indexes: list[_Field] | None = None
    ttl: bool = False


class _File(msgspec.Struct, rename="camel"):
    indexes: list[Any] = []
    field_overrides: list[Any] = []


def read(file: Path) -> tuple[list[IndexSpec], list[Override]]:
    try:
        return parse(file.read_bytes(), file)
    except OSError as error:
        raise SetupError(f"cannot read {file}: {error.strerror}") from None


def parse(data: bytes, file: Path | str) -> tuple[list[IndexSpec], list[Override]]:
    content = jsonc.parse(data, file)
    specs: list[IndexSpec] = []
    overrides: list[Override] = []
    place: jsonc.Place = ()
    try:
        parts = msgspec.convert(content, _File)
        if content and not {"indexes", "fieldOverrides"} & content.keys():
            raise InvalidArgument('expected "indexes" or "fieldOverrides"')
        for number, entry in enumerate(parts.indexes):
            place = ("indexes", number)
            specs.append(_spec(msgspec.convert(entry, _Index, strict=False)))
            _check_count(number, limits.COMPOSITE_INDEXES, "composite indexes")
        for number, entry in enumerate(parts.field_overrides):
            place = ("fieldOverrides", number)
            override = _override(msgspec.convert(entry, _Override))
            _check_count(number, limits.FIELD_OVERRIDES, "field overrides")
            indexes.check_ttl(override, overrides)
            overrides.append(override)
    except (msgspec.ValidationError, FirestoreError) as error:
        raise SetupError(f"{file}:{jsonc.line_of(data, place)}: {error}") from None
    return specs, overrides


def _check_count(earlier: int, limit: int, what: str) -> None:
    if earlier >= limit:
        raise InvalidArgument(f"a database may have {limit:,} {what}")


def _field_path(text: str | None) -> FieldPath:
    if not text:
        raise InvalidArgument("each field needs a fieldPath")
    return paths.parse_typed_field(text)


def _index_field(field: _Field) -> IndexField:
    dimension, search = field.vector_config.dimension if field.vector_config else 0, field.search_config or {}
    path = _field_path(field.field_path)
    return IndexField.of(path, field.index_mode(), dimension, "textSpec" in search, "geoSpec" in search)


def _spec(index: _Index) -> IndexSpec:
    if not index.fields or not (index.collection_group or index.collection_id):
        raise InvalidArgument("an index needs a collectionGroup and some fields")
    fields = list(map(_index_field, index.fields))
    density: Density = "DENSE" if index.density == "DENSITY_UNSPECIFIED" else index.density
    collection_id, group = index.collection_group or index.collection_id, index.query_scope == "COLLECTION_GROUP"
    spec = IndexSpec.of(collection_id, group, fields, density if index.unique else None)
    indexes.check_spec(spec)
    return spec.in_language(*msgspec.structs.astuple(index.search_index_options))


def _override(entry: _Override) -> Override:
    path = EVERY_FIELD if entry.field_path == "*" else _field_path(entry.field_path)
    modes = frozenset((f.query_scope == "COLLECTION_GROUP", f.index_mode()) for f in entry.indexes or ())
    collection_id = paths.check_id(entry.collection_group)
    return Override(collection_id, path, None if entry.indexes is None else modes, entry.ttl, "file")


def render(specs: Iterable[IndexSpec], overrides: Iterable[Override] = ()) -> dict[str, list[Any]]:
    """The content of a file that declares these. A single-field index becomes part of its field's override."""
    by_field = {(override.collection_id, override.path): override for override in overrides}
    composites = []
    for spec in dict.fromkeys(specs):
        if spec.is_single_field:
            collection_id, field = spec.collection_id, spec.fields[0]
            others = tuple(o for o in by_field.values() if o.collection_id == collection_id and o.indexes is not None)
            modes = single_field_indexes(others, field.path) | {(spec.group, field.mode)}
            own = by_field.get((collection_id, field.path), Override(collection_id, field.path, None))
            by_field[collection_id, field.path] = msgspec.structs.replace(own, indexes=modes)
        else:
            composites.append(_render_index(spec))
    return {"indexes": composites, "fieldOverrides": [_render_override(override) for override in by_field.values()]}


def _scope(group: bool) -> dict[str, Any]:
    return {"queryScope": "COLLECTION_GROUP" if group else "COLLECTION"}


def _render_mode(field: IndexField) -> dict[str, Any]:
    forms: dict[Mode, dict[str, Any]] = {
        "asc": {"order": "ASCENDING"},
        "desc": {"order": "DESCENDING"},
        "contains": {"arrayConfig": "CONTAINS"},
        "vector": {"vectorConfig": {"dimension": field.dimension, "flat": {}}},
        "search": {"searchConfig": field.search_config()},
    }
    return forms[field.mode]


def _render_index(spec: IndexSpec) -> dict[str, Any]:
    shorter = IndexSpec.of(spec.collection_id, spec.group, list(spec.fields[:-1]), spec.unique)
    implied = len(spec.fields) > 1 and shorter == spec
    fields = [
        {"fieldPath": paths.format_field(field.path), **_render_mode(field)}
        for field in (spec.fields[:-1] if implied else spec.fields)
    ]
    unique = {"unique": True, "density": spec.unique} if spec.unique else {}
    options = {"searchIndexOptions": spec.search_options()} if spec.search_options() else {}
    return {"collectionGroup": spec.collection_id, **_scope(spec.group), "fields": fields, **unique, **options}


def _render_override(override: Override) -> dict[str, Any]:
    modes = sorted(single_field_indexes((override,), override.path))
    return {
        "collectionGroup": override.collection_id,
        "fieldPath": paths.format_field(override.path) or "*",
        **({"ttl": True} if override.ttl else {}),
        "indexes": [{**_render_mode(IndexField(override.path, mode)), **_scope(group)} for group, mode in modes],
    }
