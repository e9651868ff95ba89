"""A database's settings and index definitions: one stored row, replaced as a whole by a commit."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from msgspec import Struct, msgpack, structs

from firebrick.model.errors import BeingRestored, NotFound
from firebrick.model.paths import NAME, FieldPath, parse_database

Edition: TypeAlias = Literal["standard", "enterprise"]
Mode: TypeAlias = Literal["asc", "desc", "contains", "vector", "search"]
Origin: TypeAlias = Literal["file", "admin", "auto"]
"""Who asked for an index. An `auto` one was built because a query wanted it, and does not count as declared."""

Density: TypeAlias = Literal["DENSE", "SPARSE_ANY", "SPARSE_ALL"]
"""Which documents count: all, with a missing field as null; those with any of the fields; or those with every one."""

SingleFieldIndexes: TypeAlias = frozenset[tuple[bool, Mode]]
"""Pairs of (collection-group scope?, mode)."""

AUTOMATIC: SingleFieldIndexes = frozenset({(False, "asc"), (False, "desc"), (False, "contains")})
EVERY_FIELD: FieldPath = ()  # written `*`


class IndexField(Struct, frozen=True, omit_defaults=True):
    path: FieldPath
    mode: Mode
    dimension: int = 0  # of a vector
    geo: Literal["", "only", "too"] = ""  # whether a search field is indexed as a place, in place of text or besides

    @staticmethod
    def of(path: FieldPath, mode: Mode, dimension: int, text: bool, geo: bool) -> "IndexField":
        return IndexField(path, mode, dimension, ("too" if text else "only") if geo else "")

    def search_config(self) -> dict[str, Any]:
        """As an index file and the Admin API's JSON spell it. Firestore has only one kind of text index."""
        text = {"textSpec": {"indexSpecs": [{"indexType": "TOKENIZED", "matchType": "MATCH_GLOBALLY"}]}}
        return (text if self.geo != "only" else {}) | ({"geoSpec": {}} if self.geo else {})


class IndexSpec(Struct, frozen=True, omit_defaults=True):
    """What an index holds. Make one with `of`."""

    collection_id: str
    group: bool  # collection-group scope
    fields: tuple[IndexField, ...]
    unique: Density | None = None  # among which documents the values must differ, if they must
    language: str = ""  # in which a text index is searched, unless the search names one
    language_field: str = ""  # is only kept: every text is stemmed in the language of the search

    @staticmethod
    def of(collection_id: str, group: bool, fields: list[IndexField], unique: Density | None = None) -> "IndexSpec":
        """Adds the implied `__name__`, which a vector or search index does without."""
        if any(field.mode in ("vector", "search") for field in fields):
            fields = [field for field in fields if field.path != NAME]
        elif not fields or fields[-1].path != NAME:
            fields = [*fields, IndexField(NAME, "desc" if fields and fields[-1].mode == "desc" else "asc")]
        return IndexSpec(collection_id, group, tuple(fields), unique)

    def in_language(self, language: str, language_field: str) -> "IndexSpec":
        """Only a search index has one."""
        is_search = any(field.mode == "search" for field in self.fields)
        return structs.replace(self, language=language, language_field=language_field) if is_search else self

    def search_options(self) -> dict[str, str]:
        """As an index file and the Admin API's JSON spell them."""
        options = {"textLanguage": self.language, "textLanguageOverrideFieldPath": self.language_field}
        return {name: value for name, value in options.items() if value}

    @property
    def has_rows(self) -> bool:
        """Vector and search indexes have none: they live beside the tables."""
        return self.fields[-1].path == NAME

    @property
    def is_single_field(self) -> bool:
        """Whether Firestore configures this through a field override rather than as a composite index."""
        return (
            self.has_rows
            and len(self.fields) == 2
            and self == IndexSpec.of(self.collection_id, self.group, [self.fields[0]])
        )


class Index(Struct, frozen=True):
    id: int
    spec: IndexSpec
    origin: Origin
    ready_at: int = 0  # it serves reads from this time on; 0 while it is being built
    dropped: bool = False  # its rows are being removed
    failure: str = ""  # why the build of a unique index was given up; it is then never ready
    postponed: bool = False  # a unique index that is built once the restore under way has finished

    def __post_init__(self) -> None:
        if self.failure == "It is built once the restore has finished.":  # how release 0.2.0 stored `postponed`
            structs.force_setattr(self, "failure", "")
            structs.force_setattr(self, "postponed", True)

    @property
    def is_halted(self) -> bool:
        """It is neither being built nor enforced."""
        return bool(self.failure) or self.postponed


class Override(Struct, frozen=True):
    """A field's own single-field indexes, which its subfields inherit, and its TTL policy."""

    collection_id: str
    path: FieldPath
    indexes: SingleFieldIndexes | None  # None: as inherited
    ttl: bool = False
    origin: Origin = "admin"
    ttl_offset: int = 0  # microseconds from the field's timestamp to the document's expiry


class Reindex(Struct, frozen=True):
    """The overrides of one collection group changed, so its single-field rows have to be brought into line."""

    started_at: int
    earlier: tuple[tuple[Override, ...], ...]  # every set of overrides that some rows may still follow
    sound_from: int  # rows that all those sets and the current one agree on are complete from this time
    done: bool = False


class UsedField(Struct, frozen=True, array_like=True):
    wanted_at: int  # writes keep its rows from this time on
    ready_at: int = 0  # they serve reads from this time on; 0 while they are being built


class FieldIndexes(Struct, frozen=True, omit_defaults=True):
    """Which fields have single-field rows: every one, or those that queries have used. `field_indexes` changes this."""

    on_first_use: tuple[Edition, ...] = ()  # an empty database of one of these editions indexes only used fields
    every: bool = True
    settled: bool = True  # or else `every` has changed, and the rows are being brought into line
    since: int = 0  # when `every` changed; once settled, when that was done
    used: dict[str, dict[str, UsedField]] = {}  # by collection id and top-level field, which stands for its subfields
    overflowed: bool = False  # too many were used to list them, so every field is indexed

    def ready_at(self, collection_id: str, name: str) -> int | None:
        """From when a top-level field's rows are complete, if they are."""
        field = self.used.get(collection_id, {}).get(name)
        if field and field.ready_at:
            return field.ready_at
        return self.since if self.every and self.settled else None

    def afresh(self, edition: Edition) -> "FieldIndexes":
        """For an empty database. The used fields stay, since the same queries are likely to come again."""
        every = edition not in self.on_first_use
        return FieldIndexes(self.on_first_use, every, used={} if every else self.used)


class Config(Struct, frozen=True):
    created_at: int = 0
    edition: Edition = "standard"  # may change only together with a clear, since index keys depend on it
    optimistic: bool = False  # the default concurrency mode
    point_in_time_recovery: bool = False
    state: Literal["ready", "restoring", "deleted"] = "ready"  # clients may use only a ready database
    generation: int = 0
    cleared_at: int = 0
    started_at: int = 0  # when a server last started to sequence it
    indexes: tuple[Index, ...] = ()
    next_index_id: int = 1
    overrides: tuple[Override, ...] = ()
    reindexes: dict[str, Reindex] = {}
    field_indexes: FieldIndexes = FieldIndexes()
    wanted: tuple[IndexSpec, ...] = ()  # what the queries seen so far would need on hosted Firestore
    sections: dict[str, bytes] = {}  # owned by features: rules, derived fields

    @property
    def enterprise(self) -> bool:
        return self.edition == "enterprise"

    def check_ready(self, name: str) -> None:
        if self.state == "deleted":
            raise absent(name)
        if self.state == "restoring":
            raise BeingRestored(f"The database {name} is being restored. If that was interrupted, run it again.")

    def emptied(self, time: int, edition: Edition | None = None) -> "Config":
        """Committing this drops every document and hidden row."""
        edition = edition or self.edition
        fields = self.field_indexes.afresh(edition)
        return structs.replace(
            self, generation=self.generation + 1, cleared_at=time, edition=edition, field_indexes=fields
        )

    def with_section(self, name: str, content: bytes | None) -> "Config":
        sections = {key: value for key, value in {**self.sections, name: content}.items() if value is not None}
        return structs.replace(self, sections=sections)

    def overrides_of(self, collection_id: str) -> tuple[Override, ...]:
        return tuple(o for o in self.overrides if o.collection_id == collection_id and o.indexes is not None)

    def encode(self) -> bytes:
        """In an array, which a server of format 1 cannot decode: it would take every field for indexed."""
        return msgpack.encode((self,))

    @staticmethod
    def decode(row: bytes) -> "Config":
        stored = _decode_config(row)
        return stored[0] if isinstance(stored, tuple) else stored


_decode_config: Callable[[bytes], tuple[Config] | Config] = msgpack.Decoder(tuple[Config] | Config).decode


def absent(name: str) -> NotFound:
    """In hosted Firestore's words, which programs look for."""
    project, database_id = parse_database(name)
    return NotFound(f"The database {database_id} does not exist for project {project}")


def single_field_indexes(overrides: tuple[Override, ...], path: FieldPath) -> SingleFieldIndexes:
    """What the nearest of a collection group's overrides gives a field."""
    inherited = [override for override in overrides if path[: len(override.path)] == override.path]
    nearest = max(inherited, key=lambda override: len(override.path), default=None)
    return AUTOMATIC if nearest is None or nearest.indexes is None else nearest.indexes
