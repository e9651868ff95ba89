"""Which indexes hosted Firestore would demand for a query, and what follows when they are not declared."""

import json
import logging
from collections.abc import Sequence

from firebrick.database import Database, index_file, indexes
from firebrick.database.config import Config, IndexField, IndexSpec, Mode, Override, single_field_indexes
from firebrick.model import paths
from firebrick.model.errors import FailedPrecondition
from firebrick.model.paths import NAME, FieldPath
from firebrick.query.execution import Execution
from firebrick.query.needs import Need, lent_by_groups, term_of
from firebrick.query.query import Query

logger = logging.getLogger(__name__)

_WARNINGS_MAX = 1000
_REMEMBERED_MAX = 256


def undeclared(config: Config, query: Query) -> list[IndexSpec]:
    """The indexes that would have to be declared before hosted Firestore answered this query."""
    if query.collection_id is None or config.enterprise:
        return []
    declared = [index.spec for index in config.indexes if index.origin != "auto" and not index.dropped]
    declared += lent_by_groups(config)
    overrides = config.overrides_of(query.collection_id)
    missing: list[IndexSpec] = []
    for clause in query.clauses:
        need = Need(query, clause, query.orders_for_aggregates(clause.equal))
        if query.nearest:
            ideal = IndexSpec.of(need.collection_id, need.group, list(need.vector_index(query.nearest).fields))
            missing += [] if any(_same_but_for_order(spec, ideal) for spec in declared) else [ideal]
        elif need.terms or need.orders != (IndexField(NAME, "asc"),):
            missing += _lacking(need, declared, overrides)
    return list(dict.fromkeys(missing))


def _lacking(need: Need, declared: Sequence[IndexSpec], overrides: tuple[Override, ...]) -> list[IndexSpec]:
    """Unlike the planner, Google merges only indexes that have every ordered field, even one that an equality fixes."""

    def has_single(field: FieldPath, mode: Mode) -> bool:
        return need.lead_fields <= {field} and (need.group, mode) in single_field_indexes(overrides, field)

    composites = [
        spec
        for spec in declared
        if spec.collection_id == need.collection_id and need.lead_fields <= {field.path for field in spec.fields}
    ]
    chosen, served = need.cover(composites, has_single)
    if served:
        return []
    return [need.whole_index()] if need.lead_fields and len(need.terms) > 1 else need.ideal(chosen)


def _same_but_for_order(spec: IndexSpec, ideal: IndexSpec) -> bool:
    same_scope = (spec.collection_id, spec.group, spec.fields[-1]) == (
        ideal.collection_id,
        ideal.group,
        ideal.fields[-1],
    )
    return same_scope and set(map(term_of, spec.fields)) == set(map(term_of, ideal.fields))


def lacking(database: Database, query: Query) -> list[IndexSpec]:
    """`undeclared`, which an app's queries ask again and again."""
    usage, config, needs = database.index_usage, database.config, query.index_needs
    if usage.lacking_in is not config or len(usage.lacking) > _REMEMBERED_MAX:
        usage.lacking_in, usage.lacking = config, {}
    if (missing := usage.lacking.get(needs)) is None:
        missing = undeclared(config, query)
        if query.is_small:
            usage.lacking[needs] = missing
    return missing


def require(database: Database, query: Query) -> list[IndexSpec]:
    """Note the indexes that a client's query lacks, and refuse it if indexes are enforced. Returns those lacking."""
    missing, usage = lacking(database, query), database.index_usage
    for spec in missing:
        indexes.want_later(database, spec, build=False)
        if usage.mode == "warn" and spec not in usage.warned and len(usage.warned) < _WARNINGS_MAX:
            usage.warned.add(spec)
            logger.warning(
                "a query on %s needs an index that is not declared: %s", database.name, _json(database, [spec])
            )
    if missing and usage.mode == "enforce":
        raise FailedPrecondition(_explain(database, missing))
    return missing


def improve(database: Database, execution: Execution) -> None:
    """Count a query's use of indexes, and start to build those that it wanted."""
    plan = execution.asking(database).plan
    for branch in plan.branches:
        for scan in branch.scans:
            database.index_usage.uses[scan.index_id] += 1
    for spec in plan.wants:
        exempted = len(spec.fields) == 2 and not spec.group and spec.fields[0].mode in ("contains", spec.fields[1].mode)
        if not exempted:
            indexes.want_later(database, spec, build=True)


def _json(database: Database, specs: Sequence[IndexSpec]) -> str:
    changed = {(spec.collection_id, spec.fields[0].path) for spec in specs if spec.is_single_field}
    content = index_file.render(specs, database.config.overrides)
    content["fieldOverrides"] = [
        entry
        for entry in content["fieldOverrides"]
        if any((entry["collectionGroup"], entry["fieldPath"]) == (c, paths.format_field(f)) for c, f in changed)
    ]
    return json.dumps({key: entries for key, entries in content.items() if entries})


def _explain(database: Database, missing: Sequence[IndexSpec]) -> str:
    """Begins as hosted Firestore's message does, since programs and people look for that."""
    spec = missing[0]
    what = "an index"
    if spec.is_single_field:
        kind = f"COLLECTION_{'GROUP_' if spec.group else ''}{spec.fields[0].mode.upper()}"
        what = f"a {kind} index for collection {spec.collection_id} and field {paths.format_field(spec.fields[0].path)}"
    opening = f"The query requires {what}." if spec.has_rows else "Missing vector index configuration."
    link = database.options.index_link(database.name, spec)
    offer = f" You can create it here: {link}" if link else ""
    return f"{opening}{offer} To declare it, add this to firestore.indexes.json: {_json(database, missing[:5])}"
