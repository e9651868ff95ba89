"""Checks on what an app asks for."""

from collections.abc import Iterator

from msgspec import msgpack

from firebrick.database import index_file, indexes
from firebrick.database.config import Config, IndexSpec, single_field_indexes
from firebrick.insight.doctor.findings import Case, Finding
from firebrick.insight.keynames import describe_index

REPEATED_LOOKUPS = 20


def missing_index(case: Case) -> Iterator[Finding]:
    for (encoded,), by_shape in case.traffic.subjects("missing indexes"):
        spec = msgpack.decode(encoded, type=IndexSpec)
        if not is_declared(case.config, spec):
            yield Finding(
                kind="missing-index",
                path=spec.collection_id,
                hurts="both" if case.indexes_enforced else "hosted",
                summary="A query needs an index that is not declared. Hosted Firestore refuses such a query"
                + (", as this server does." if case.indexes_enforced else "."),
                evidence={
                    "query": max(by_shape, key=by_shape.__getitem__),
                    "index": describe_index(spec),
                    "times_run": round(sum(by_shape.values())),
                },
                fix="Declare the index in firestore.indexes.json.",
                index_json=index_file.render([spec]),
            )


def is_declared(config: Config, spec: IndexSpec) -> bool:
    if spec.is_single_field:
        field = spec.fields[0]
        if (spec.group, field.mode) in single_field_indexes(config.overrides_of(spec.collection_id), field.path):
            return True
    index = indexes.find(config, spec)
    return index is not None and index.origin != "auto"


def large_transaction(case: Case) -> Iterator[Finding]:
    for (collection,), largest in case.traffic.subjects("large commits"):
        yield Finding(
            kind="large-transaction",
            path=collection,
            hurts="both",
            summary="One atomic commit covers so many documents that others wait for its locks, and a single "
            "conflict undoes all of it.",
            evidence={name: round(amount) for name, amount in largest.items()},
            fix="If the writes need not succeed together, use BulkWriter or batches of a hundred or so. In a "
            "transaction, read only what the decision depends on.",
        )


def repeated_lookups(case: Case) -> Iterator[Finding]:
    for (shape, collection, field, target), counts in case.traffic.subjects("follow-ups"):
        followed = case.traffic.measures("followed", shape).get("queries", 0)
        if counts["gets"] < REPEATED_LOOKUPS or 2 * counts["queries"] < followed:
            continue
        yield Finding(
            kind="repeated-lookups",
            path=collection,
            hurts="both",
            summary=f"After this query the app gets one document of {target} for each result. Each get is a round "
            "trip and a billed read.",
            evidence={
                "query": shape,
                "then_gets": target,
                "by_field": field,
                "gets_per_query": round(counts["gets"] / counts["queries"], 1),
            },
            fix="The query already returns these documents: use its results."
            if target == collection and field == "__name__"
            else f"Copy the fields that the screen needs from {target} into each document of {collection}. On "
            "Firebrick, a [[copy]] in firebrick.toml keeps such copies right.",
        )
