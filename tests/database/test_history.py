"""Index rows that have ended must be kept with the time at which they began, however that is found out."""

import asyncio
from random import Random

import pytest

from firebrick.database import snapshot, verify
from firebrick.query import Execution, Filter, Query
from tests.support import embedded


@pytest.fixture
async def database():
    async with embedded.open_database() as database:
        yield database


@pytest.mark.parametrize("made_again", [False, True])
async def test_the_index_rows_of_a_deleted_document_keep_the_time_they_began(database, made_again):
    fields = {"a": 1, "b": 2, "c": 3}
    times = [await embedded.write(database, {"c/d": fields})]
    if made_again:  # the rows of `a` to `c` stay as they are, though the document's create time changes
        writes = [embedded.mutation(database, "c/d", each) for each in (None, fields | {"e": 4})]
        times.append((await database.transact(lambda draft: draft.apply(writes))).time)
    deleted = await embedded.write(database, {"c/d": None})
    query = Query.build("", "c", enterprise=False, where=Filter(("a",), "==", 1))
    for at, count in [(times[0] - 1, 0), *((each, 1) for each in times), (deleted - 1, 1), (deleted, 0)]:
        assert await (await Execution.start(database.at(at), query)).count() == count


async def test_a_document_that_one_commit_deleted_and_made_again_is_not_taken_for_a_first_version(database):
    times = [await embedded.write(database, {"c/d": {"a": 1, "b": 1}})]
    writes = [embedded.mutation(database, "c/d", each) for each in (None, {"a": 1, "b": 2})]
    times.append((await database.transact(lambda draft: draft.apply(writes))).time)
    times.append(await embedded.write(database, {"c/d": {"a": 2, "b": 2}}))
    for time in times:
        assert [problem async for problem in verify.Audit(database.at(time)).problems()] == []


@pytest.mark.parametrize("horizon", [False, True])
async def test_a_row_that_outlasts_a_version_keeps_the_time_it_began(database, horizon):
    versions = [{"a": 0, "b": 0}, {"a": 1, "b": 0}, {"a": 1, "b": 1}, {"a": 2, "b": 2}]
    times = [await embedded.write(database, {"c/d": fields}) for fields in versions[:3]]
    if horizon:
        await database.leader().flush([], times[1])
    times.append(await embedded.write(database, {"c/d": versions[3]}))
    for time in times[horizon:]:
        assert [problem async for problem in verify.Audit(database.at(time)).problems()] == []


def random_write(database, random):
    path = f"c/{random.randrange(3)}"
    fields = {name: random.randrange(3) for name in "abcde" if random.random() < 0.9}
    fields |= {"list": random.sample(range(6), 3), "map": {"x": random.randrange(2)}}
    if random.random() < 0.2:
        fields["large"] = "x" * 5000
    mask = {"update_mask": {"field_paths": random.sample(sorted(fields), 3)}} if random.random() < 0.3 else {}
    return embedded.mutation(database, path, fields if mask or random.random() < 0.8 else None, **mask)


@pytest.mark.parametrize("seed", range(4))
async def test_indexes_agree_with_documents_at_every_past_time(database, seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(snapshot, "_RECENT", 0)  # History rather than the Changelog
    random, times = Random(seed), []

    async def commit():
        writes = [random_write(database, random) for _ in range(random.randint(1, 3))]
        times.append((await database.transact(lambda draft: draft.apply(writes))).time)

    for _ in range(60):
        await asyncio.gather(*(commit() for _ in range(random.randint(1, 3))))  # these share a batch
    await database.strong_time(max(times))
    for time in times:
        assert [problem async for problem in verify.Audit(database.at(time)).problems()] == []
