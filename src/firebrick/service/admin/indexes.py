"""Composite indexes, and fields with their single-field indexes and TTL policies."""

import re

from firebrick.admin import index_report, tasks
from firebrick.admin.operations import start
from firebrick.database import Database, indexes
from firebrick.database.config import EVERY_FIELD, Density, Index, IndexField, IndexSpec, Mode, single_field_indexes
from firebrick.model import clock, paths
from firebrick.model.errors import InvalidArgument, NotFound, Unimplemented, excerpt
from firebrick.model.paths import NAME, FieldPath
from firebrick.model.protos import Message
from firebrick.service.admin import operations, resources
from firebrick.service.admin.context import Context, masked, page, pb
from firebrick.service.admin.resources import DEFAULT_GROUP
from firebrick.service.api import Empty

_EVERY_GROUP = "-"
_TTL_OFFSET_SECONDS_MAX = 2**31 - 1  # Firestore's
_FIELD_NAME = re.compile(r"((?:[^/]*/){5}[^/]*)/fields/(.+)", re.DOTALL)  # a quoted field may hold a slash
_INDEX_ID = re.compile(r"[A-Za-z0-9]{12,}")  # ours have 16 characters, and Google's 12
_OWN_INDEXES = re.compile(r"indexConfig\.usesAncestorConfig\s*[:=]\s*false")
_HAS_TTL = re.compile(r"ttlConfig\s*:\s*\*")


async def create(context: Context, request: Message) -> Message:
    database, (collection_id,) = await context.database(request.parent, "collectionGroups")
    wanted = request.index
    if collection_id == _EVERY_GROUP or not wanted.fields:
        raise InvalidArgument("An index needs a collection group and some fields.")
    if wanted.api_scope != wanted.ANY_API:
        raise Unimplemented("Indexes for the Datastore and MongoDB APIs are not supported.")
    if wanted.unique and not database.config.enterprise:
        raise InvalidArgument("A unique index needs the Enterprise edition.")
    densities: dict[int, Density] = {wanted.SPARSE_ALL: "SPARSE_ALL", wanted.SPARSE_ANY: "SPARSE_ANY"}
    unique = densities.get(wanted.density, "DENSE") if wanted.unique else None
    fields = list(map(_index_field, wanted.fields))
    spec = IndexSpec.of(collection_id, _is_group(wanted), fields, unique)
    options = wanted.search_index_options
    spec = spec.in_language(options.text_language, options.text_language_override_field_path)
    indexes.check_spec(spec)
    if spec.is_single_field and not database.config.enterprise:
        raise InvalidArgument("this index is not necessary, configure using single field index controls")
    return await operations.start(database, tasks.CreateIndex(spec=spec))


def _is_group(index: Message) -> bool:
    if index.query_scope not in (index.COLLECTION, index.COLLECTION_GROUP):
        raise InvalidArgument("An index needs the query scope COLLECTION or COLLECTION_GROUP.")
    return bool(index.query_scope == index.COLLECTION_GROUP)


def _index_field(field: Message) -> IndexField:
    text, geo = map(field.search_config.HasField, ("text_spec", "geo_spec"))
    return IndexField.of(paths.parse_field(field.field_path), _mode(field), field.vector_config.dimension, text, geo)


def _mode(field: Message) -> Mode:
    match field.WhichOneof("value_mode"):
        case "order" if field.order in (field.ASCENDING, field.DESCENDING):
            return "asc" if field.order == field.ASCENDING else "desc"
        case "array_config" if field.array_config == field.CONTAINS:
            return "contains"
        case "vector_config":
            return "vector"
        case "search_config":
            return "search"
    raise InvalidArgument(f"The index field {excerpt(field.field_path)} needs an order, or an array or vector config.")


async def _find(context: Context, name: str) -> tuple[Database, Index | None]:
    database, (_, index_id) = await context.database(name, "collectionGroups", "indexes")
    if not _INDEX_ID.fullmatch(index_id):
        raise InvalidArgument(f"Invalid index resource id {excerpt(index_id)}.")
    for index in index_report.declared(database.config):
        if paths.id_of(index_report.name_of(database.name, index.spec)) == index_id:
            return database, index
    return database, None


async def get(context: Context, request: Message) -> Message:
    database, index = await _find(context, request.name)
    if not index:
        raise NotFound(f"The index {excerpt(request.name)} does not exist.")
    return _resource(database, index)


def _resource(database: Database, index: Index) -> Message:
    return resources.index(database.name, index.spec, index_report.is_ready(database, index), bool(index.failure))


async def delete(context: Context, request: Message) -> Message:
    database, index = await _find(context, request.name)
    if index:
        await start(database, tasks.DeleteIndex(spec=index.spec))
    return Empty()


async def list_(context: Context, request: Message) -> Message:
    database, (collection_id,) = await context.database(request.parent, "collectionGroups")
    if request.filter:
        raise InvalidArgument("Indexes cannot be filtered. Name a collection group, or '-' for all of them.")
    every = [
        _resource(database, index)
        for index in index_report.declared(database.config)
        if collection_id in (_EVERY_GROUP, index.spec.collection_id)
    ]
    found, token = page(every, request)
    return pb.ListIndexesResponse(indexes=found, next_page_token=token)


async def _field(context: Context, name: str) -> tuple[Database, str, FieldPath]:
    found = _FIELD_NAME.fullmatch(name)
    if not found:
        raise InvalidArgument(f"{excerpt(name)} is not the name of a field: it should end in /fields/FIELD.")
    database, (collection_id,) = await context.database(found[1], "collectionGroups")
    return database, collection_id, EVERY_FIELD if found[2] == "*" else paths.parse_field(found[2])


async def get_field(context: Context, request: Message) -> Message:
    database, collection_id, path = await _field(context, request.name)
    return resources.field(database.name, database.config, collection_id, path)


async def list_fields(context: Context, request: Message) -> Message:
    database, (collection_id,) = await context.database(request.parent, "collectionGroups")
    terms = [term.strip() for term in request.filter.split(" OR ")]
    if not all(_OWN_INDEXES.fullmatch(term) or _HAS_TTL.fullmatch(term) for term in terms):
        raise InvalidArgument(
            "Filter fields by indexConfig.usesAncestorConfig:false, by ttlConfig:*, or by both with OR."
        )
    own_indexes, has_ttl = (any(map(kind.fullmatch, terms)) for kind in (_OWN_INDEXES, _HAS_TTL))
    config = database.config
    chosen = [
        (o.collection_id, o.path)
        for o in config.overrides
        if (own_indexes and o.indexes is not None) or (has_ttl and o.ttl)
    ]
    chosen += [(DEFAULT_GROUP, EVERY_FIELD)] * own_indexes
    every = [resources.field(database.name, config, *key) for key in chosen if collection_id in (_EVERY_GROUP, key[0])]
    found, token = page(every, request)
    return pb.ListFieldsResponse(fields=found, next_page_token=token)


async def update_field(context: Context, request: Message) -> Message:
    wanted = request.field
    database, collection_id, path = await _field(context, wanted.name)
    if paths.check_id(collection_id) == _EVERY_GROUP or path == NAME:
        raise InvalidArgument(f"The field {excerpt(wanted.name)} cannot be configured.")
    # With no mask and nothing set, the Firebase CLI means to remove an exemption.
    fields = masked(request, wanted, ("index_config", "ttl_config")) - {"name"} or {"index_config"}
    own = None
    if wanted.HasField("index_config") and not wanted.index_config.uses_ancestor_config:
        own = frozenset(map(_single_field, wanted.index_config.indexes))
    overrides = database.config.overrides_of(collection_id)
    before = after = single_field_indexes(overrides, path)
    if "index_config" in fields:
        after = single_field_indexes(tuple(o for o in overrides if o.path != path), path) if own is None else own
    task = tasks.UpdateField(
        collection_id=collection_id,
        path=path,
        sets_indexes="index_config" in fields,
        indexes=own,
        sets_ttl="ttl_config" in fields,
        ttl_offset=_ttl_offset(wanted, path),
        added=after - before,
        removed=before - after,
    )
    return await operations.start(database, task)


def _single_field(index: Message) -> tuple[bool, Mode]:
    modes = [_mode(field) for field in index.fields if field.field_path != "__name__"]
    if modes not in (["asc"], ["desc"], ["contains"]):
        raise InvalidArgument("Each index of a field needs exactly one field: ascending, descending or array-contains.")
    return _is_group(index), modes[0]


def _ttl_offset(field: Message, path: FieldPath) -> int | None:
    if not field.HasField("ttl_config"):
        return None
    if path == EVERY_FIELD:
        raise InvalidArgument("A TTL policy needs one field, not '*'.")
    offset = clock.from_proto(field.ttl_config.expiration_offset)
    if not 0 <= offset <= _TTL_OFFSET_SECONDS_MAX * clock.SECOND:
        raise InvalidArgument(f"The expiration offset must be from 0 to {_TTL_OFFSET_SECONDS_MAX} seconds.")
    return offset
