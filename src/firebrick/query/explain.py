"""A query's plan and cost, as Firestore reports and bills them."""

from typing import NamedTuple

from firebrick.database.config import IndexField, IndexSpec
from firebrick.model import paths, protos
from firebrick.model.paths import NAME
from firebrick.query.execution import Execution
from firebrick.query.needs import Need

_MODES = {"asc": "ASC", "desc": "DESC", "contains": "ARRAY_CONTAINS"}


class Bill(NamedTuple):
    documents: int
    index_entries: int
    vector_entries: int

    @property
    def reads(self) -> int:
        return max(1, self.documents + -(-self.index_entries // 1000) + -(-self.vector_entries // 100))


def bill(execution: Execution, aggregated: bool = False) -> Bill:
    """What hosted Firestore would charge for, had it scanned what we did."""
    query, stats = execution.query, execution.stats
    if query.nearest:
        return Bill(0 if aggregated else stats.returned, 0, stats.vectors)
    if aggregated:
        return Bill(0, stats.index_entries, 0)
    ranged = {field for clause in query.clauses for field in clause.ranges}
    several = len(ranged | {field for field, _ in query.orders if field != NAME}) > 1 and ranged
    return Bill(stats.returned + stats.skipped, stats.index_entries if several else 0, 0)


def _indexes(execution: Execution) -> list[IndexSpec]:
    """What was scanned. Sums, averages and vectors are read from documents here, so name what would hold them there."""
    query = execution.query
    if query.limit == query.offset == 0:
        return []
    if not (query.required or query.nearest):
        return [scan.spec for branch in execution.plan.branches for scan in branch.scans]
    needs = [Need(query, clause, query.orders_for_aggregates(clause.equal)) for clause in query.clauses]
    return [need.vector_index(query.nearest) if query.nearest else need.whole_index() for need in needs]


def _mode(field: IndexField) -> str:
    return f"VECTOR<{field.dimension}>" if field.mode == "vector" else _MODES[field.mode]


def describe(index: IndexSpec) -> str:
    """For example `(city ASC, __name__ ASC)`."""
    return "(" + ", ".join(f"{paths.format_field(field.path)} {_mode(field)}" for field in index.fields) + ")"


def metrics(execution: Execution, seconds: float | None = None, aggregated: bool = False) -> bytes:
    """A serialized `ExplainMetrics`. Without `seconds` the query did not run, and there is only a plan."""
    message = protos.ExplainMetrics()
    message.plan_summary.SetInParent()
    for index in dict.fromkeys(_indexes(execution)):
        scope = "Collection group" if index.group else "Collection"
        message.plan_summary.indexes_used.add().update({"query_scope": scope, "properties": describe(index)})
    if seconds is not None:
        stats, charged = message.execution_stats, bill(execution, aggregated)
        stats.results_returned = 1 if aggregated else execution.stats.returned
        stats.execution_duration.FromMicroseconds(max(1, round(seconds * 1e6)))
        stats.read_operations = charged.reads
        billing = {
            "documents_billable": charged.documents,
            "index_entries_billable": charged.index_entries,
            "min_query_cost": int(not any(charged)),
            "small_ops": 0,
        }
        if execution.query.nearest:
            billing["knn_vector_index_entries_billable"] = charged.vector_entries
        stats.debug_stats.update(
            {
                "index_entries_scanned": str(execution.stats.index_entries),
                "documents_scanned": str(execution.stats.documents),
                "billing_details": {name: str(number) for name, number in billing.items()},
            }
        )
    return bytes(message.SerializeToString())
