"""What `serve` takes from firestore.indexes.json by itself, and what waits for `firebrick indexes apply`.

A file can be emptied by accident, or be out of date on the server that takes over. So by itself it may only add. An
index that is dropped takes long to build again, and what a TTL policy deletes does not come back.

A deploy is another such file, which the database follows exactly. So that a restart does not undo that, or a change
through the Admin API, a database takes each content of the server's own file only once.
"""

import hashlib
from collections.abc import Collection, Iterator
from typing import TypeAlias

import msgspec

from firebrick.database import index_file, indexes
from firebrick.database.config import Config, IndexSpec, Origin, Override, single_field_indexes
from firebrick.database.database import Database
from firebrick.model import order, paths

Declared: TypeAlias = tuple[list[IndexSpec], list[Override]]

_TAKEN = "index-file"  # the section with the digest of what was last taken from the server's file
_DEPLOYED = "deployed-indexes"  # present if there has been a deploy since


def is_taken(config: Config, file: Declared) -> bool:
    return config.sections.get(_TAKEN) == _digest(file)


def is_deployed(config: Config) -> bool:
    return _DEPLOYED in config.sections


async def note_taken(database: Database, file: Declared) -> None:
    digest = _digest(file)
    await database.configure(lambda config, time: config.with_section(_TAKEN, digest).with_section(_DEPLOYED, None))


def _digest(file: Declared) -> bytes:
    return hashlib.sha256(msgspec.json.encode(index_file.render(*file))).digest()


def deployed(config: Config, file: Declared, time: int) -> Config:
    """With no declared indexes and no overrides but the file's."""
    specs, overrides = file
    config = indexes.dropped(config, {i.id for i in config.indexes if i.origin != "auto" and i.spec not in specs})
    for spec in specs:
        config = indexes.added(config, spec, "file", time)
    return indexes.with_overrides(config, overrides, time).with_section(_DEPLOYED, b"")


def of_deploy(config: Config, file: Declared) -> tuple[list[str], list[str]]:
    """What `deployed` would add, and what else it would change, in words."""
    specs, overrides = file
    present = {i.spec for i in config.indexes if i.origin != "auto" and not (i.dropped or i.failure)}
    additions = [f"build the {index_name(spec)}" for spec in dict.fromkeys(specs) if spec not in present]
    removals = _drops(config, specs, ["file", "admin"])
    for override, change in _override_changes(config, overrides, ["file", "admin"]):
        (additions if _only_adds(config, override) else removals).append(change)
    return additions, removals


async def add_only(database: Database, specs: Collection[IndexSpec], overrides: Collection[Override]) -> None:
    """Declare as much as takes nothing away, and keep the rest as it is."""
    unused = set()
    for collection_id in {each.collection_id for each in overrides if not _only_adds(database.config, each)}:
        group = database.layout.group(collection_id)
        if not (await database.reader().scan(group, order.after(group), 1))[0]:
            unused.add(collection_id)

    def is_harmless(config: Config, override: Override) -> bool:
        """It only adds, or it is a field's first override and there is no document for it to affect."""
        siblings = [each for each in config.overrides if each.collection_id == override.collection_id]
        is_first = not any(each.path == override.path or (each.ttl and override.ttl) for each in siblings)
        return _only_adds(config, override) or (is_first and override.collection_id in unused)

    def change(config: Config, time: int) -> Config:
        for spec in specs:
            config = indexes.added(config, spec, "file", time)
        harmless = [override for override in overrides if is_harmless(config, override)]
        return indexes.with_overrides(config, [*config.overrides, *harmless], time)

    await database.configure(change)


def _only_adds(config: Config, new: Override) -> bool:
    old = indexes.override_of(config, new.collection_id, new.path)
    if (old.ttl, old.ttl_offset) != (new.ttl, new.ttl_offset):
        return False
    if new.indexes is None:
        return old.indexes is None
    return new.indexes >= single_field_indexes(config.overrides_of(new.collection_id), new.path)


def waiting(config: Config, specs: Collection[IndexSpec], overrides: Collection[Override]) -> list[str]:
    """What `indexes.declare` would change, beyond adding composite indexes, in words."""
    return _drops(config, specs, ["file"]) + [change for _, change in _override_changes(config, overrides, ["file"])]


def _drops(config: Config, specs: Collection[IndexSpec], origins: Collection[Origin]) -> list[str]:
    return [
        f"drop the {index_name(index.spec)}"
        for index in config.indexes
        if index.origin in origins and not index.dropped and index.spec not in specs
    ]


def _override_changes(
    config: Config, overrides: Collection[Override], origins: Collection[Origin]
) -> Iterator[tuple[Override, str]]:
    """If these replaced the overrides of those origins."""
    removed = [Override(each.collection_id, each.path, None) for each in config.overrides if each.origin in origins]
    for new in {(each.collection_id, each.path): each for each in (*removed, *overrides)}.values():
        old = indexes.override_of(config, new.collection_id, new.path)
        field = f"{paths.format_field(new.path) or '*'} in {new.collection_id}"
        if old.ttl != new.ttl:
            yield new, f"delete documents by TTL on {field}" if new.ttl else f"end the TTL policy on {field}"
        elif old.ttl_offset != new.ttl_offset:
            yield new, f"remove the offset of the TTL policy on {field}"
        if old.indexes != new.indexes:
            yield new, _reindexing(field, new)


def index_name(spec: IndexSpec) -> str:
    fields = ", ".join(f"{paths.format_field(field.path)} {field.mode}" for field in spec.fields)
    return f"{'unique ' * bool(spec.unique)}{'collection-group ' * spec.group}index ({fields}) of {spec.collection_id}"


def _reindexing(field: str, new: Override) -> str:
    if new.indexes is None:
        return f"remove the index override of {field}"
    modes = ", ".join(f"{'collection-group ' * group}{mode}" for group, mode in sorted(new.indexes))
    return f"index {field} only as {modes}" if modes else f"stop indexing {field}"
