"""What keeps the fixed cost of a query low changes no answer, and leaves nothing behind."""

import sys
from dataclasses import replace
from random import Random

from firebrick.database import indexes
from firebrick.insight import shapes
from firebrick.query import And, Execution, Filter, Or, Order, Query, requirements
from tests.query.test_against_brute_force import OVERRIDES
from tests.query.test_first_use import some_queries, some_writes
from tests.support import embedded

PARTS = [Filter(("a",), "==", 1), Filter(("b",), "==", 1)]
QUERIES = [query for _, query in some_queries(Random(0), 100)] + [
    Query.build("", "c", enterprise=False, where=join(PARTS), orders=orders)
    for join in (And, Or)
    for orders in ([], [Order(("s",))])
]


async def test_a_query_lacks_the_same_indexes_whatever_was_asked_before():
    async with embedded.open_database() as database:
        for overrides in OVERRIDES:
            await database.configure(lambda config, time, new=overrides: indexes.with_overrides(config, new, time))
            for query in QUERIES:
                assert requirements.require(database, query) == requirements.undeclared(database.config, query)


async def test_a_query_that_reaches_its_limit_leaves_no_stream_for_the_loop_to_close():
    abandoned, hooks = [], sys.get_asyncgen_hooks()
    async with embedded.open_database() as database:
        await embedded.write(database, some_writes(Random(0), 400) | {f"c/{n}": {"a": 1, "b": 1} for n in range(50)})
        sys.set_asyncgen_hooks(finalizer=lambda stream: abandoned.append(stream.__qualname__))
        try:
            for query in QUERIES:
                for run in (Execution.all, Execution.count):
                    await run(await Execution.start(await database.snapshot(), replace(query, limit=1)))
        finally:
            sys.set_asyncgen_hooks(*hooks)
    assert abandoned == []


async def test_the_long_field_paths_of_a_query_are_not_kept():
    field = tuple(f"n{number}" for number in range(300))
    references = sys.getrefcount(field)
    async with embedded.open_database() as database:
        query = Query.build("", "c", enterprise=False, orders=[Order(field)])
        assert requirements.require(database, query) == [] and "n0.n1" in shapes.shape_of(query)
        del query
        assert sys.getrefcount(field) == references
