"""Whatever the planner picks, and however old the snapshot, the results are those of a plain scan."""

import asyncio
import itertools
from random import Random

import pytest

from firebrick.database import backfill, indexes, snapshot, verify
from firebrick.database.config import Override
from firebrick.model.errors import InvalidArgument
from firebrick.query import And, Execution, Filter, Query, execution, merging, requirements
from tests.query import oracle
from tests.support import embedded

OVERRIDES = [
    [],
    [Override("c", ("a",), frozenset())],
    [Override("c", (), frozenset()), Override("c", ("m",), frozenset({(False, "asc"), (True, "desc")}))],
]


async def check(database, time, documents, arguments, improve=True):
    try:
        query = Query.build(**arguments, enterprise=False, strict=True)
    except InvalidArgument:
        return None
    expected = oracle.results(documents, **arguments)
    run = await Execution.start(database.at(time), query)
    assert [document.path for document in await run.all()] == expected, (arguments, run.plan.branches)
    assert await (await Execution.start(database.at(time), query)).count() == len(expected), (
        arguments,
        run.plan.branches,
    )
    if improve:
        requirements.improve(database, run)
    return run.plan, expected


@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (3, 4, 5))])
async def test_plans_agree_with_a_scan(seed, monkeypatch):
    if seed % 2:  # tiny pages, so that every boundary between them is crossed
        monkeypatch.setattr(merging, "PAGE_ROWS", 3)
        monkeypatch.setattr(execution, "PAGE_ROWS", 3)
        monkeypatch.setattr(execution, "_SORT_ROWS", 4)
        monkeypatch.setattr(execution, "_COUNT_STEP", 5)
        monkeypatch.setattr(backfill, "_DOCUMENTS_PER_STEP", 40)
    if seed % 3 == 0:
        monkeypatch.setattr(snapshot, "_RECENT", 0)  # History rather than the Changelog
    random = Random(seed)
    queries = [oracle.random_query(random) for _ in range(111)]
    bare = {"parent": "", "collection_id": "c", "all_descendants": False, "orders": [], "start": None, "end": None}
    for a, b in itertools.product(oracle.VALUES[3:6], repeat=2):  # few random ones merge scans and find something
        where = And([Filter(("a",), "==", a), Filter(("b",), "==", b)])
        queries.append(bare | {"where": where, "offset": 0, "limit": None})
    documents, past, outcomes = {}, [], []
    async with embedded.open_database() as database:
        for round_number in range(12):
            commits = [
                {
                    oracle.random_path(random): None if random.random() < 0.2 else oracle.random_fields(random)
                    for _ in range(15)
                }
                for _ in range(12 if round_number == 0 else 2)
            ]
            times = await asyncio.gather(*(embedded.write(database, commit) for commit in commits))
            for time, commit in sorted(zip(times, commits, strict=True), key=lambda pair: pair[0]):
                documents = {path: fields for path, fields in (documents | commit).items() if fields is not None}
                past.append((time, documents))
            if round_number == 0:  # later, which queries still merge scans depends on how soon indexes are built
                plain = [await check(database, database.closed, documents, query, False) for query in queries]
                merged = [b for plan, found in filter(None, plain) if found for b in plan.branches if len(b.scans) > 1]
                assert merged
            if random.random() < 0.3:
                overrides = random.choice(OVERRIDES)
                await database.configure(lambda config, time, new=overrides: indexes.with_overrides(config, new, time))
            if random.random() < 0.5:
                await backfill.settled(database)
            for arguments in random.sample(queries, 45):
                time, then = random.choice(past) if random.random() < 0.5 else (database.closed, documents)
                outcomes.append(await check(database, time, then, arguments))
        await backfill.settled(database)
        assert [problem async for problem in verify.Audit(await database.snapshot()).problems()] == []

    branches = [branch for plan, expected in filter(None, outcomes) if expected for branch in plan.branches]
    assert any(branch.scans[0].index_id for branch in branches)
    assert any(not branch.ordered for branch in branches)
