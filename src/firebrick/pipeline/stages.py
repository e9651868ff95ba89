"""Every stage, as the operators that do its work."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from firebrick.model import paths
from firebrick.model.errors import InvalidArgument, excerpt
from firebrick.model.protos import Message
from firebrick.model.values import Value, Vector
from firebrick.pipeline import bounds, pushdown
from firebrick.pipeline.accumulators import ACCUMULATORS
from firebrick.pipeline.aggregation import Aggregate, Aggregation
from firebrick.pipeline.arguments import Stage
from firebrick.pipeline.expressions import Constant, CurrentDocument, Variable, call, conjuncts, name_of
from firebrick.pipeline.operators import REMOVED, Assignments, Let, Project, Replace, Slice, Union, Unnest, Where
from firebrick.pipeline.parser import Parser, field_path, variable_name
from firebrick.pipeline.plans import Operator, Plan
from firebrick.pipeline.searching import NEWEST, Distances, Score
from firebrick.pipeline.sorting import Ordering, Sort
from firebrick.pipeline.sources import Literals, Lookup, Scan, Subcollection
from firebrick.query.query import Measure, Nearest

Operators = list[Operator]

_LANGUAGE_TAG = r"[A-Za-z]{2,3}(-[A-Za-z0-9]{1,8})*"  # the form of BCP 47


def parse_stages(parser: Parser, messages: Sequence[Message]) -> Operators:
    operators: Operators = []
    if not messages:
        raise InvalidArgument(f"A pipeline must start with one of {', '.join(SOURCES)}.")
    for position, message in enumerate(messages):
        parser.request.stages += 1
        if parser.request.stages > bounds.STAGES:
            raise InvalidArgument(f"A request may have at most {bounds.STAGES} stages.")
        kind = _kind_of(message.name, position)
        stage = Stage(parser, message, kind.arguments, kind.options)
        for operator in kind.build(stage):
            operators.append(operator)
            parser = replace(parser, bound=operator.scope(parser.bound))
        if isinstance(source := operators[0], Scan):
            parser = replace(parser, collection_id=source.collection_id)
    return operators


def _kind_of(name: str, position: int) -> "_Kind":
    if name in WRITES:
        raise InvalidArgument(f"The stage {name!r} must be the last of the outermost pipeline.")
    if name not in SOURCES and name not in TRANSFORMS:
        raise InvalidArgument(f"Unknown stage {excerpt(name)}.")
    if position and name in SOURCES:
        raise InvalidArgument(f"The stage {name!r} must be the first of a pipeline.")
    if not position and name not in SOURCES:
        raise InvalidArgument(f"A pipeline cannot start with {name!r}: use one of {', '.join(SOURCES)}.")
    if name == "search" and position != 1:
        raise InvalidArgument("The stage 'search' must directly follow the source.")
    return SOURCES.get(name) or TRANSFORMS[name]


def _uses_indexes(stage: Stage) -> bool:
    forced = stage.option("force_index")
    return forced is None or stage.text(forced, "force_index") != "primary"


def _collection(stage: Stage) -> Operators:
    parent, _, collection_id = stage.collection(stage.args[0]).rpartition("/")
    return [Scan(parent, collection_id, False, _uses_indexes(stage))]


def _collection_group(stage: Stage) -> Operators:
    parent = stage.path(stage.args[0])
    collection_id = paths.check_id(stage.text(stage.args[1], "collection id"))
    return [Scan(parent and paths.check_document_path(parent), collection_id, True, _uses_indexes(stage))]


def _documents(stage: Stage) -> Operators:
    wanted = [paths.check_document_path(stage.path(argument)) for argument in stage.args]
    if len(set(wanted)) < len(wanted):
        raise stage.invalid("names a document twice")
    return [Lookup(wanted)]


def _subcollection(stage: Stage) -> Operators:
    if not stage.parser.depth:
        raise stage.invalid("can be used only at the start of a nested pipeline, within array() or scalar()")
    path = stage.text(stage.args[0], "path").strip("/")
    paths.check_document_path(f"{path}/id")
    return [Subcollection(path)]


def _literals(stage: Stage) -> Operators:
    rows = map(stage.entries, stage.args)
    return [Literals([{(key,): stage.parser.expression(value) for key, value in row.items()} for row in rows])]


def _let(stage: Stage) -> Operators:
    entries = stage.entries(stage.args[0])
    return [Let({variable_name(name): stage.parser.expression(value) for name, value in entries.items()})]


def _aggregate(stage: Stage) -> Operators:
    accumulators = stage.aliased(stage.args[0], nested=False)
    aggregations = {path: _aggregation(stage, value) for path, value in accumulators.items()}
    groups = stage.assignments(stage.args[1], nested=False)
    if not aggregations:
        raise stage.invalid("requires at least one accumulator; use 'distinct' to list groups")
    for path in aggregations.keys() & groups.keys():
        raise stage.invalid(f"uses the name {excerpt(paths.format_field(path))} twice")
    return [Aggregate(groups, aggregations)]


def _aggregation(stage: Stage, message: Message) -> Aggregation:
    name, arguments = message.function_value.name, message.function_value.args
    if name not in ACCUMULATORS:
        given = excerpt(name) if name else "a plain value"
        raise stage.invalid(f"cannot accumulate with {given}: use one of {', '.join(ACCUMULATORS)}")
    if name == "count" and not arguments:
        return Aggregation(name, Constant(True))
    if len(arguments) != 1:
        raise InvalidArgument(f"The accumulator {name!r} takes one expression; it was given {len(arguments)}.")
    return Aggregation(name, stage.parser.expression(arguments[0]))


def _fields(stage: Stage, nested: bool = True) -> Assignments:
    if not (assignments := stage.assignments(stage.args[0], nested)):
        raise stage.invalid("requires at least one field")
    return assignments


def _select(stage: Stage) -> Operators:
    if len(assignments := _fields(stage)) > bounds.SELECTED_FIELDS:
        raise stage.invalid(f"is limited to {bounds.SELECTED_FIELDS} fields, and has {len(assignments)}")
    return [Project(assignments, keep=False)]


def _orderings(stage: Stage, messages: Iterable[Message]) -> list[Ordering]:
    orderings = []
    for entries in map(stage.entries, messages):
        if entries.keys() != {"direction", "expression"}:
            raise stage.invalid("takes orderings that each have a direction and an expression")
        descending = stage.choice(entries["direction"], "direction", {"ascending": False, "descending": True})
        orderings.append(Ordering(stage.parser.expression(entries["expression"]), descending))
    return orderings


def _replace_with(stage: Stage) -> Operators:
    new, old = stage.parser.expression(stage.args[0]), CurrentDocument()
    modes = {"full_replace": [new], "merge_overwrite_existing": [old, new], "merge_keep_existing": [new, old]}
    return [Replace(stage.choice(stage.args[1], "mode", modes) if stage.args[1:] else [new])]


def _sample(stage: Stage) -> Operators:
    if stage.choice(stage.args[1], "mode", {"documents": True, "percent": False}):
        return [Sort([Ordering(call("rand"))]), Slice(0, stage.count(stage.args[0], "size"))]
    share = stage.parser.constant(stage.args[0], "The share of 'sample'", "a number", int, float)
    if not 0 <= share <= 1:
        raise stage.invalid(f"takes a share from 0 to 1, not {share}")
    return [Where([call("less_than", call("rand"), Constant(share))])]


def _union(stage: Stage) -> Operators:
    if not stage.args[0].HasField("pipeline_value"):
        raise stage.invalid("takes a pipeline")
    other = parse_stages(replace(stage.parser, bound=frozenset()), stage.args[0].pipeline_value.stages)
    return [Union(Plan(other), stage.parser.bound)]


def _unnest(stage: Stage) -> Operators:
    targets = [stage.target(stage.args[1], nested=False)]
    if (index := stage.option("index_field")) is not None:
        targets.append(stage.target(index))
    return [Unnest(stage.parser.expression(stage.args[0]), targets)]


def _find_nearest(stage: Stage) -> Operators:
    """As in a query, rows without a vector of the right dimension are left out."""
    measures = {"euclidean": "euclidean_distance", "cosine": "cosine_distance", "dot_product": "dot_product"}
    measure = stage.choice(stage.args[2], "distance measure", measures)
    stored, target, nearest = stage.parser.expression(stage.args[0]), stage.parser.expression(stage.args[1]), None
    if isinstance(target, Constant):
        target = Constant(_query_vector(stage, target.value, measure))
        if path := pushdown.stored_field(stored):
            nearest = Nearest(path, target.value, cast(Measure, measure.removesuffix("_distance")), limit=0)
    distance = Variable("distance")
    measured = call("if_error", call(measure, stored, target), Constant(None))
    operators = [
        Distances({distance.name: measured}, nearest),
        Where([call("greater_than_or_equal", distance, Constant(-math.inf))]),
        Sort([Ordering(distance, descending=measure == "dot_product")]),
    ]
    if (limit := stage.option("limit")) is not None:
        operators.append(Slice(0, stage.count(limit, "limit")))
    if (field := stage.option("distance_field")) is not None:
        operators.append(Project({stage.target(field): distance}, keep=True))
    return operators


def _query_vector(stage: Stage, value: Value, measure: str) -> Vector:
    if type(value) is list and value and all(type(number) in (int, float) for number in value):
        value = Vector.of(value)
    if type(value) is not Vector:
        raise stage.invalid("takes a vector to compare with")
    if measure == "cosine_distance" and not any(value.numbers):
        raise stage.invalid("cannot measure the cosine distance to a vector of zeros")
    return value


def _search(stage: Stage) -> Operators:
    """Newest documents come first, unless the stage says how to sort."""
    if (query := stage.option("query")) is None:
        raise stage.invalid("needs the option 'query'")
    language, enhancement, code = stage.option("language_code"), stage.option("query_enhancement"), ""
    if language is not None and not re.fullmatch(_LANGUAGE_TAG, code := stage.text(language, "language_code")):
        raise stage.invalid(f"takes a language_code such as 'en' or 'sr-Latn', not {excerpt(code)}")
    stems = enhancement is None or enhancement.string_value.lower() != "disabled"
    stage.parser = replace(stage.parser, searched=[], language=code, stems=stems)
    newest = Sort(NEWEST)
    if name_of(condition := stage.parser.expression(query)) == "or":
        raise stage.invalid("does not support 'or' as its query")
    operators: Operators = [Where(conjuncts(condition))]
    if (depth := stage.option("retrieval_depth")) is not None:
        if not (most := stage.count(depth, "retrieval_depth")):
            raise stage.invalid("takes a retrieval_depth of at least 1")
        operators += [newest, Slice(0, most)]
    if (sort := stage.option("sort")) is not None:
        orderings = _orderings(stage, sort.array_value.values if sort.HasField("array_value") else [sort])
        if any(isinstance(expression, Score) and not descending for expression, descending in orderings):
            raise stage.invalid("can sort by score only in descending order")
        operators.append(Sort([*orderings, *newest.orderings]))
    elif depth is None:
        operators.append(newest)
    if (offset := stage.option("offset")) is not None:
        operators.append(Slice(stage.count(offset, "offset"), None))
    if (limit := stage.option("limit")) is not None:
        operators.append(Slice(0, stage.count(limit, "limit")))
    for option in ("add_fields", "select"):
        if (fields := stage.option(option)) is not None:
            operators.append(Project(stage.assignments(fields), keep=option == "add_fields"))
    return operators


def _remove_fields(stage: Stage) -> Operators:
    if not all(argument.HasField("field_reference_value") for argument in stage.args):
        raise stage.invalid("takes only fields")
    return [Project({field_path(argument.field_reference_value): REMOVED for argument in stage.args}, keep=True)]


class _Kind(NamedTuple):
    build: Callable[[Stage], Operators]
    arguments: tuple[int, int | None]  # at least, at most
    options: tuple[str, ...] = ()


_SEARCH_OPTIONS = ("query", "sort", "offset", "limit", "retrieval_depth", "add_fields", "select")
_LANGUAGE_OPTIONS = ("language_code", "query_enhancement")

SOURCES = {
    "collection": _Kind(_collection, (1, 1), ("force_index",)),
    "collection_group": _Kind(_collection_group, (2, 2), ("force_index",)),
    "database": _Kind(lambda stage: [Scan("", None, True)], (0, 0)),
    "documents": _Kind(_documents, (1, None)),
    "literals": _Kind(_literals, (0, None)),
    "subcollection": _Kind(_subcollection, (1, 1)),
}

TRANSFORMS = {
    "where": _Kind(lambda stage: [Where(conjuncts(stage.parser.expression(stage.args[0])))], (1, 1)),
    "limit": _Kind(lambda stage: [Slice(0, stage.count(stage.args[0], "count"))], (1, 1)),
    "offset": _Kind(lambda stage: [Slice(stage.count(stage.args[0], "count"), None)], (1, 1)),
    "select": _Kind(_select, (1, 1)),
    "add_fields": _Kind(lambda stage: [Project(_fields(stage), keep=True)], (1, 1)),
    "remove_fields": _Kind(_remove_fields, (1, None)),
    "let": _Kind(_let, (1, 1)),
    "aggregate": _Kind(_aggregate, (2, 2)),
    "distinct": _Kind(lambda stage: [Aggregate(_fields(stage, nested=False), {})], (1, 1)),
    "sort": _Kind(lambda stage: [Sort(_orderings(stage, stage.args))], (1, None)),
    "replace_with": _Kind(_replace_with, (1, 2)),
    "sample": _Kind(_sample, (2, 2)),
    "union": _Kind(_union, (1, 1)),
    "unnest": _Kind(_unnest, (2, 2), ("index_field",)),
    "find_nearest": _Kind(_find_nearest, (3, 3), ("limit", "distance_field")),
    "search": _Kind(_search, (0, 0), _SEARCH_OPTIONS + _LANGUAGE_OPTIONS),
}

WRITES = {"update": (0, 1), "delete": (0, 0), "insert": (0, 0), "upsert": (0, 1)}
"""The stages that `writes` handles, and how many arguments they take."""
