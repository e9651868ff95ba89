"""What keeps the fixed cost of a query low changes no answer, and leaves nothing behind."""

import sys
from random import Random

from firebrick.database import indexes
from firebrick.query import And, Execution, Filter, Or, Order, Query, requirements
from tests.query.test_against_brute_force import OVERRIDES
from tests.query.test_first_use import some_queries, some_writes
from tests.support import embedded


async def test_a_query_lacks_the_same_indexes_whatever_was_asked_before():
    random, parts = Random(0), [Filter(("a",), "==", 1), Filter(("b",), "==", 1)]
    queries = [query for _, query in some_queries(random, 100)]
    queries += [Query.build("", "c", enterprise=False, where=join(parts), orders=[Order(("s",))]) for join in (And, Or)]
    async with embedded.open_database() as database:
        for overrides in OVERRIDES:
            await database.configure(lambda config, time, new=overrides: indexes.with_overrides(config, new, time))
            for query in queries:
                assert requirements.require(database, query) == requirements.undeclared(database.config, query)


async def test_a_query_that_reaches_its_limit_leaves_no_stream_for_the_loop_to_close():
    random, abandoned, hooks = Random(0), [], sys.get_asyncgen_hooks()
    async with embedded.open_database() as database:
        await embedded.write(database, some_writes(random, 400))
        sys.set_asyncgen_hooks(finalizer=lambda stream: abandoned.append(stream.__qualname__))
        try:
            for _, query in some_queries(random, 200):
                await (await Execution.start(await database.snapshot(), query.after(b"", 1))).all()
        finally:
            sys.set_asyncgen_hooks(*hooks)
    assert abandoned == []
