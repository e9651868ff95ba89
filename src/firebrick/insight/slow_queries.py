"""Queries that took long, by shape. Each is counted, and neither its values nor its documents' ids are kept."""

from msgspec import Struct

from firebrick.insight.counters import Counters, Summary
from firebrick.query import Execution, explain

SLOW_SECONDS = 0.1

_INDEXES_NAMED = 4  # of one run
_SHAPES_LISTED = 200


class SlowQuery(Struct):
    shape: str
    indexes: list[str]
    runs: float = 0
    unfinished: float = 0  # they failed, or their client gave up
    unindexed: float = 0  # they read documents in place of an index that was not built
    seconds: float = 0  # this and the next three are sums over the runs
    index_entries: float = 0
    documents: float = 0
    results: float = 0
    slowest_seconds: float = 0
    last_time: float = 0


def note(counters: Counters, second: int, shape: str, execution: Execution, seconds: float, is_finished: bool) -> None:
    stats, plan = execution.stats, execution.plan
    sums = {
        "runs": 1,
        "unfinished": not is_finished,
        "unindexed": not plan.stored,
        "seconds": seconds,
        "index_entries": stats.index_entries,
        "documents": stats.documents,
        "results": stats.returned,
    }
    for measure, amount in sums.items():
        counters.add("runs", (shape, measure), amount)
    counters.peak("runs", (shape, "slowest_seconds"), seconds)
    counters.peak("runs", (shape, "last_time"), second)
    indexes = dict.fromkeys(scan.spec for branch in plan.branches for scan in branch.scans)
    for index in list(indexes)[:_INDEXES_NAMED]:
        counters.add("indexes", (shape, explain.describe(index)))


def listed(summary: Summary) -> list[SlowQuery]:
    """Those that took the most time in all come first."""
    found = [
        SlowQuery(shape, sorted(summary.measures("indexes", shape)), **measures)
        for (shape,), measures in summary.subjects("runs")
        if "runs" in measures  # among very many shapes, the smallest counts are forgotten
    ]
    return sorted(found, key=lambda each: -each.seconds)[:_SHAPES_LISTED]
