"""Queries: normalise (`parse`, `query`), plan (`planner`, `requirements`) and execute (`execution`)."""

from firebrick.query.execution import Execution
from firebrick.query.filters import And, Clause, Filter, Or
from firebrick.query.query import Cursor, Nearest, Order, Query

__all__ = ["And", "Clause", "Cursor", "Execution", "Filter", "Nearest", "Or", "Order", "Query"]
