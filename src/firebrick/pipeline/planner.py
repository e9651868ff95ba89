"""From the operators that a pipeline spells out to those that are run. No step changes the result."""

from collections.abc import Sequence
from dataclasses import replace

from firebrick.pipeline import pushdown
from firebrick.pipeline.expressions import Expression, name_of
from firebrick.pipeline.joins import Join, Key
from firebrick.pipeline.operators import Let, Project, Replace, Slice, Union, Where
from firebrick.pipeline.pages import WHOLE_ROW, Needs
from firebrick.pipeline.plans import Operator, Plan
from firebrick.pipeline.searching import use_search_index
from firebrick.pipeline.sorting import Sort
from firebrick.pipeline.sources import DocumentSource, FilteredSource, Literals, Scan, Subcollection


def plan(operators: Sequence[Operator], database: str, per_owner: bool = False) -> Plan:
    """With `per_owner`, the plan can run for many owners at once. Finish with `decode_only_needed`."""
    steps = _reordered(operators, per_owner)
    _push_filters(steps, database)
    if per_owner and not isinstance(steps[0], Literals | Subcollection):
        shared = next((at for at in range(len(steps)) if Plan(steps[: at + 1]).varies), len(steps))
        inner, rest = _finished(steps[:shared], database, False), steps[shared:]
        steps = [
            Join(inner, _join_keys(rest[0].conditions, inner) if rest and isinstance(rest[0], Where) else ()),
            *rest,
        ]
    return _finished(steps, database, per_owner)


def _finished(steps: list[Operator], database: str, per_owner: bool) -> Plan:
    for at, step in enumerate(steps):
        if isinstance(step, Union):
            steps[at] = replace(step, other=plan(step.other.operators, database, per_owner))
        elif isinstance(step, Slice) and isinstance(before := steps[at - 1], Sort):
            before.keep = step.end
    use_search_index(steps)
    _push_order(steps)
    return Plan(steps)


def _reordered(operators: Sequence[Operator], per_owner: bool) -> list[Operator]:
    """Filters and limits move as early as they can, and merge with their like."""
    steps: list[Operator] = []
    for operator in operators:
        at = len(steps)
        while at and _may_precede(operator, steps[at - 1], per_owner):
            at -= 1
        before = steps[at - 1] if at else None
        if isinstance(operator, Where) and isinstance(before, Where):
            steps[at - 1] = Where([*before.conditions, *operator.conditions])
        elif isinstance(operator, Slice) and isinstance(before, Slice):
            steps[at - 1] = before.then(operator)
        else:
            steps.insert(at, operator)
    return steps


def _may_precede(operator: Operator, other: Operator, per_owner: bool) -> bool:
    if isinstance(operator, Slice):
        return isinstance(other, Project | Let | Replace)
    if not isinstance(operator, Where):
        return False
    if isinstance(other, Let):
        return all(condition.variables.isdisjoint(other.bindings) for condition in operator.conditions)
    if isinstance(other, Project) and other.keep and per_owner:
        # Only to reach a join's key. Elsewhere it would let rules count a filter that hosted Firestore's do not.
        changed = {WHOLE_ROW, *(path[0] for path in other.assignments)}
        return all(condition.fields.isdisjoint(changed) for condition in operator.conditions)
    return isinstance(other, Sort)


def _push_filters(steps: list[Operator], database: str) -> None:
    scan, where = steps[0], steps[1] if steps[1:] else None
    if not (isinstance(scan, FilteredSource) and isinstance(where, Where)):
        return
    rest = []
    for condition in where.conditions:
        if translated := pushdown.translate(condition, database):
            scan.conditions.append(condition)
            scan.filters.append(translated)
        else:
            rest.append(condition)
    steps[1:2] = [Where(rest)] if rest else []


def _push_order(steps: list[Operator]) -> None:
    scan, *rest = steps
    if not isinstance(scan, Scan) or scan.finder:
        return
    while rest and isinstance(rest[0], Where | Let):
        if isinstance(step := rest.pop(0), Where):
            scan.present |= set(filter(None, map(pushdown.required_field, step.conditions)))
    if rest and isinstance(rest[0], Sort):
        scan.sort, scan.expected = rest[0], rest[0].keep
    elif rest and isinstance(rest[0], Slice):
        scan.expected = rest[0].end


def _join_keys(conditions: Sequence[Expression], inner: Plan) -> list[Key]:
    """The equalities between the inner row and the owner; or else one test of membership between them."""

    def is_inner(side: Expression) -> bool:
        return bool(side.fields or side.variables) and side.variables <= inner.bound and not side.volatile

    def is_outer(side: Expression) -> bool:
        return bool(side.variables) and side.variables.isdisjoint(inner.bound) and not (side.fields or side.volatile)

    equalities, memberships = [], []
    for condition in conditions:
        name = name_of(condition)
        if name not in ("equal", "equal_any", "array_contains"):
            continue
        element, array = condition.children[::-1] if name == "array_contains" else condition.children
        if is_inner(element) and is_outer(array):
            key = Key(element, array, "outer")
        elif is_inner(array) and is_outer(element):
            key = Key(array, element, "inner")
        else:
            continue
        if name == "equal":
            equalities.append(Key(key.inner, key.outer))
        else:
            memberships.append(key)
    return equalities or memberships[:1]


def decode_only_needed(plan: Plan, needs: Needs = frozenset([WHOLE_ROW])) -> Plan:
    """Tell each source which fields the operators after it read."""
    for operator in reversed(plan.operators):
        for branch in operator.branches():
            keys = operator.keys if isinstance(operator, Join) else ()
            decode_only_needed(branch, needs.union(*(key.inner.fields for key in keys)))
        needs = operator.passes(needs).union(*(expression.fields for expression in operator.expressions()))
        if isinstance(operator, DocumentSource):
            operator.needs = needs
    return plan
